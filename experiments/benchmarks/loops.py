"""The peers of the sweeps: one replicate of each, in NumPy and scikit-learn, from raw views."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import threadpoolctl
from numpy.random import Generator

from ssml_jax.montecarlo.executable import cpu_cores

DIM, VIEWS = 100, 10


def loop(replicate: Callable[[Generator], np.ndarray], count: int) -> np.ndarray:
    """The replicates in turn. BLAS and OpenMP have every core."""
    return np.stack([replicate(np.random.default_rng(i)) for i in range(count)], axis=-1)


def threaded(replicate: Callable[[Generator], np.ndarray], count: int) -> np.ndarray:
    """The replicates on a thread for each core."""
    with threadpoolctl.threadpool_limits(1), ThreadPoolExecutor(cpu_cores()) as pool:
        return np.stack(list(pool.map(replicate, map(np.random.default_rng, range(count)))), -1)


def loadings(rng: Generator, lam: float, rank: int) -> np.ndarray:
    """B, as in Wang's Section 6.1."""
    directions = np.linalg.qr(rng.standard_normal((DIM, rank)))[0]
    return directions * lam * np.sqrt(np.arange(rank, 0, -1) / rank)


def r_hat(views: np.ndarray) -> np.ndarray:
    """R-hat from (m, n, d) views. NumPy computes one triangle of each X'X."""
    m, n, d = views.shape
    means = views.mean(axis=1)
    within, between = (views - means[:, None]).reshape(-1, d), means - means.mean(axis=0)
    return between.T @ between / (m - 1) - within.T @ within / (m * n * (n - 1))


def top_factors(matrix: np.ndarray, rank: int) -> list[np.ndarray]:
    """The factors of D* and D**, up to scale."""
    values, vectors = np.linalg.eigh(matrix)
    return [vectors[:, -rank:] * np.sqrt(values[-rank:].clip(0)), vectors[:, -rank:]]


def fit(rng: Generator, b: np.ndarray, m: int) -> list[np.ndarray]:
    """Draw m samples, and estimate D* and D**."""
    views = rng.standard_normal((m, VIEWS, DIM))
    views += (rng.standard_normal((m, b.shape[1])) @ b.T)[:, None]
    return top_factors(r_hat(views), b.shape[1])


def estimator(rng: Generator) -> np.ndarray:
    """The squared error of D** at m = 5000."""
    b = loadings(rng, 2.0, 10)
    fitted, true = fit(rng, b, 5000)[1], b / np.linalg.norm(b, axis=0)
    return np.square(fitted @ fitted.T - true @ true.T).sum() / 10
