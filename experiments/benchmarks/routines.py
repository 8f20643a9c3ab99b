"""Single routines on given float32 data, beside the libraries that people use for them."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import KMeans
from sklearn.neighbors import KNeighborsClassifier

import ssml_jax as sj
from experiments.benchmarks import experts, loops
from experiments.benchmarks.harness import Contender, Workload, same_means
from experiments.benchmarks.sweeps import KEY, against_loops
from ssml_jax.estimators import compare_groups


def labelled(size: int, dim: int, r: float = 0.8, seed: int = 0) -> tuple[Any, Any]:
    """Two overlapping classes from the model of Table 4."""
    shift = r / 2 * (np.arange(10) < 4)
    model = sj.studies.Design(dim=dim).model(KEY, lam=2.0, rank=10, shift=shift)
    return jax.device_get(sj.sample_labelled(jax.random.key(seed), model, num_samples=size))


def _ours(call: Callable[..., Any], *data: Any) -> Contender:
    return Contender(functools.partial(call, *jax.device_put(data)))


def _sklearn_inertia(x: np.ndarray, seed: int = 0) -> float:
    return KMeans(2, init="random", n_init=10, tol=0, random_state=seed).fit(x).inertia_


def _inertia(key: Array, x: Array, most: int = 300) -> Array:
    return sj.kmeans(key, x, num_clusters=2, init="random", max_iterations=most).inertia


def kmeans(dim: int, apart: bool = False) -> Workload:
    """One call. Both run ten random starts until no label changes.

    More points need more iterations, so the growth in time is that of calls with ten of them.
    """
    (x, y), larger = labelled(500, dim), labelled(5000, dim)[0]
    if apart:
        x = x + np.outer(y, np.full(dim, 20 / dim**0.5)).astype(x.dtype)
    counted = functools.partial(_inertia, most=10)

    def agree(ours: Array, theirs: float) -> bool:
        """The starts are random, so hold the laws together, and the answers within their range."""
        mine = np.array([_inertia(key, x) for key in jax.random.split(KEY, 100)])
        peers = np.array([_sklearn_inertia(x, seed) for seed in range(100)])
        room = 2 * np.ptp(peers) + 1e-4 * theirs
        # Clusters that are well apart are found from every start, so only rounding differs.
        same = same_means(mine, peers) or np.allclose(mine.mean(), peers.mean(), rtol=1e-5)
        return same and bool(abs(ours - theirs) <= room)

    return Workload(
        f"k-means, d = {dim}, {'well apart' if apart else 'overlapping'}",
        _ours(_inertia, KEY, x),
        {"scikit-learn": Contender(lambda: _sklearn_inertia(x))},
        agree,
        None if apart else _ours(counted, KEY, larger),
        smaller=None if apart else _ours(counted, KEY, x),
    )


def kmeans_sweep() -> Workload:
    """The same for d = 10 in a sweep, whose replicates pick among 64 given data sets."""
    sets = labelled(64 * 500, 10)[0].reshape(64, 500, 10)

    def replicate(key: Array) -> dict[str, Array]:
        data_key, start_key = jax.random.split(key)
        return {"inertia": _inertia(start_key, jax.random.choice(data_key, sets))}

    peer = functools.partial(experts.kmeans_inertia, sets)
    peers = ("scikit-learn", peer, 200), (peer, 64)
    return against_loops("k-means, d = 10, in a sweep", replicate, 2000, *peers)


def energy(size: int) -> Workload:
    """d = 10, exponent 1 and 999 permutations."""
    dcor, (x, y) = importlib.import_module("dcor"), labelled(size, 10, r=0.1)
    call = functools.partial(sj.energy_test, KEY, exponent=1)

    def peer() -> Any:
        options = {"num_resamples": 999, "estimation_stat": "u_statistic", "random_state": 0}
        return dcor.homogeneity.energy_test(x[y == 0], x[y == 1], exponent=1, **options)

    def agree(ours: sj.EnergyTest, theirs: Any) -> bool:
        statistic, p = theirs.statistic / (y.sum() * (1 - y).sum() / len(y)), theirs.pvalue
        close = abs(ours.pvalue - p) <= 4.5 * np.sqrt(2 * p * (1 - p) / 999)
        return bool(close and abs(ours.statistic / statistic - 1) < 1e-3)

    larger = _ours(call, *labelled(5000, 10, r=0.1)) if size == 500 else None
    peers = {"dcor": Contender(peer)}
    return Workload(f"Energy test, s = {size}", _ours(call, x, y), peers, agree, larger, 100)


def permanova(distance: str) -> Workload:
    """2000 rows of 50 features in three arms, and 999 permutations. The peer is given distances."""
    skbio, x = importlib.import_module("skbio.stats.distance"), labelled(2000, 50, r=0.0)[0]
    matrix, labels = squareform(pdist(x)), np.arange(2000) % 3
    given, table = skbio.DistanceMatrix(matrix), matrix if distance == "precomputed" else x

    def agree(ours: Any, theirs: Any) -> bool:
        close = abs(ours.pvalue - theirs["p-value"]) <= 4.5 * np.sqrt(0.5 / 999)
        return bool(close and abs(ours.statistic / theirs["test statistic"] - 1) < 1e-6)

    return Workload(
        f"PERMANOVA, {distance}",
        Contender(lambda: compare_groups(table, labels, distance=distance, pairwise=False)),
        {"scikit-bio": Contender(lambda: skbio.permanova(given, labels, seed=0))},
        agree,
    )


def knn(dim: int) -> Workload:
    """5000 rows, 1000 queries and k = 30. Each contender builds its index and votes."""
    (x, y), queries = labelled(5000, dim), labelled(1000, dim, seed=1)[0]
    call = functools.partial(sj.knn_predict, num_neighbors=30, num_classes=2)

    def with_faiss() -> np.ndarray:
        return y[importlib.import_module("faiss").knn(queries, x, 30)[1]].sum(axis=1) > 15

    def with_sklearn() -> np.ndarray:  # Brute force is its fastest here.
        return KNeighborsClassifier(30, algorithm="brute").fit(x, y).predict(queries)

    return Workload(
        f"k-NN, d = {dim}",
        _ours(call, x, y, queries),
        {"scikit-learn": Contender(with_sklearn), "FAISS": Contender(with_faiss)},
        lambda ours, theirs: (ours != theirs).sum() <= 1,  # FAISS may round a near tie.
        _ours(call, *labelled(50_000, dim), queries),
    )


def fit() -> Workload:
    """D** of rank 60, from 10,000 x 5 x 784 views."""
    model = sj.factor_model(KEY, dim=784, eigenvalues=np.linspace(10, 2, 60))
    views = np.asarray(sj.sample_views(KEY, model, num_samples=10_000, num_views=5))

    def call(views: Array) -> Array:
        return sj.spectral_metric(sj.view_moments(views), rank=60).factor

    def agree(ours: Any, theirs: np.ndarray) -> bool:
        return bool(np.linalg.norm(ours @ ours.T - theirs @ theirs.T / np.sqrt(60)) < 1e-3)

    tenfold = functools.cache(lambda: jax.numpy.tile(views, (10, 1, 1)))  # Made when first timed.
    peer = Contender(lambda: experts.top_factors(loops.r_hat(views), 60)[1])
    larger = Contender(lambda: call(tenfold()))
    return Workload("Fit 10,000 x 5 x 784", _ours(call, views), {"NumPy": peer}, agree, larger)
