"""The methods that are compared. The labelled images choose each one's settings."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import threadpoolctl
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

import ssml_jax as sj
from ssml_jax.estimators import SpectralMetric

RANKS, SHRINKAGES, TEMPERATURES = (16, 32, 64, 128, 256), (0.03, 0.2, 0.5), (0.1, 0.2, 0.5)

Map = Callable[[np.ndarray], np.ndarray]


def candidates(seed: int, views: np.ndarray) -> dict[str, list[Map]]:
    """For each method, the maps that it learns from (images, 2, d) views at its settings."""
    rows, images = views.reshape(-1, views.shape[2]), np.arange(len(views)).repeat(2)
    mean, moments = rows.mean(axis=0), sj.view_moments(views)

    def linear(factor: Any) -> Map:
        return lambda x: (x - mean) @ np.asarray(factor)

    def at_each_rank(factor: Any) -> list[Map]:
        return [linear(np.asarray(factor)[:, :rank]) for rank in RANKS]

    def spectral(**options: Any) -> list[Map]:
        return at_each_rank(sj.spectral_metric(moments, rank=RANKS[-1], **options).factor)

    pca = PCA(RANKS[-1], svd_solver="covariance_eigh").fit(rows)
    return {
        "Raw features": [lambda x: x, lambda x: x - mean, StandardScaler().fit(rows).transform],
        "PCA whitening": at_each_rank(pca.components_.T / np.sqrt(pca.explained_variance_)),
        "D*": spectral(weighting="anisotropic"),
        "D**": spectral(weighting="isotropic"),
        "Whitened metric": [
            f for g in SHRINKAGES for f in spectral(weighting="whitened", shrinkage=g)
        ],
        "SpectralMetric()": [SpectralMetric(random_state=seed).fit(rows, groups=images).transform],
        "InfoNCE head": [linear(head(seed, views - mean, t)) for t in TEMPERATURES],
    }


def head(seed: int, views: np.ndarray, temperature: float) -> jax.Array:
    """A linear map to 128 features, trained so that two views of an image have a large cosine."""
    start_key, fit_key = jax.random.split(jax.random.key(seed))
    start = jax.random.normal(start_key, (views.shape[2], 128)) / views.shape[2] ** 0.5
    options: dict[str, Any] = {"num_steps": 600, "batch_size": 256, "learning_rate": 0.003}
    views = views / views.std()
    fit = sj.fit_encoder(
        fit_key, views, _apply, start, loss="info_nce", margin=temperature, **options
    )
    return fit.params


def _apply(weights: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.matmul(x, weights)


def neighbours_error(
    maps: list[Map], x: np.ndarray, y: np.ndarray, tested: np.ndarray, truth: np.ndarray
) -> float:
    """The test error of 5-NN, under the map and the distance with the least leave-one-out error."""

    def cosine(transform: Map, x: np.ndarray) -> np.ndarray:
        return Normalizer().transform(transform(x))

    every: list[Map] = [*(functools.partial(cosine, transform) for transform in maps), *maps]
    fits = [KNeighborsClassifier(5, algorithm="brute").fit(transform(x), y) for transform in every]
    best = np.argmax([fit.score(None, y) for fit in fits])
    return 1 - fits[best].score(every[best](tested), truth)


def probe_error(x: np.ndarray, y: np.ndarray, tested: np.ndarray, truth: np.ndarray) -> float:
    """The test error of logistic regression, with its penalty chosen by cross-validation."""
    model = LogisticRegressionCV(Cs=np.geomspace(1e-3, 1e2, 6), cv=KFold(5), max_iter=1000)
    with threadpoolctl.threadpool_limits(1):  # Threads make its small steps several times slower.
        return 1 - make_pipeline(StandardScaler(), model).fit(x, y).score(tested, truth)
