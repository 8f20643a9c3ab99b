"""Replicates that more than one benchmark uses, and the four studies at the paper's sizes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import ssml_jax as sj

# Each study's axis, its values, and its replicates in the paper.
STUDIES: dict[str, tuple[str, list[float], int]] = {
    "identification": ("separation", [1.0, 2.0, 3.0, 4.0, 5.0], 500),
    "two_sample": ("r", [i / 20 for i in range(11)], 500),
    "clustering": ("r", [0.4, 0.6, 0.8, 1.0], 500),
    "classification": ("r", [i / 10 for i in range(1, 11)], 100),
}


def estimator(key: Array, draw: Callable[..., sj.Moments] = sj.sample_moments) -> dict[str, Array]:
    """Draw m = 5000, n = 10, d = 100, fit D**, and measure its error."""
    model_key, data_key = jax.random.split(key)
    model = sj.studies.Design().model(model_key, lam=2.0, rank=10)
    metric = sj.spectral_metric(draw(data_key, model, num_samples=5000, num_views=10), rank=10)
    return {"error": jnp.square(metric.matrix - sj.target_metric(model).matrix).sum()}


def neighbours(key: Array) -> dict[str, Array]:
    """Classify 500 queries by their 36 nearest among 2,000 points in ten dimensions."""
    z = jax.random.normal(key, (2500, 10))
    y = z[:, 0] > 0
    labels = sj.knn_predict(z[500:], y[500:], z[:500], num_neighbors=36, num_classes=2)
    return {"error": ((labels == 1) != y[:500]).mean()}


def readme(key: Array, r: Array) -> dict[str, Array]:
    """The README's replicate."""
    keys = jax.random.split(key, 4)
    model = sj.factor_model(keys[0], dim=100, eigenvalues=[2.0, 1.0], shift=[0.0, r])
    moments = sj.sample_moments(keys[1], model, num_samples=5000, num_views=10)
    x, y = sj.sample_labelled(keys[2], model, num_samples=100)
    points = {"Euclidean": x, "learnt": sj.spectral_metric(moments, rank=2).transform(x)}
    return {name: sj.energy_test(keys[3], z, y).rejects(0.05) for name, z in points.items()}


# The function, the grid and the number of replicates.
SWEEPS: dict[str, tuple[Any, dict[str, list[float]], int]] = {
    "estimator": (estimator, {}, 5000),
    "knn": (neighbours, {}, 500),
    "readme": (readme, {"r": [0.0, 0.4]}, 200),
    **{k: (getattr(sj.studies, k), {axis: x}, count) for k, (axis, x, count) in STUDIES.items()},
}
