"""The sweeps as most people would write them: a plain loop in float64, from raw views."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from sklearn.cluster import KMeans

DIM, VIEWS = 100, 10


def loop(replicate: Callable[[Generator], np.ndarray], count: int) -> np.ndarray:
    """The replicates in turn. BLAS and OpenMP have every core."""
    return np.stack([replicate(np.random.default_rng(i)) for i in range(count)], axis=-1)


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


def seven_distances(rng: Generator, b: np.ndarray) -> list[np.ndarray | None]:
    """The factors, in the order of the studies' sorted outputs. None is the Euclidean distance."""
    fits = [fit(rng, b, 1000), fit(rng, b, 5000), [b, b / np.linalg.norm(b, axis=0)]]
    return [*(x[0] for x in fits), None, *(x[1] for x in fits)]


def table3(rng: Generator) -> np.ndarray:
    """Whether a pair is told apart, by distance, rank and separation."""
    rejects = np.zeros((7, 2, 5))
    for j, rank in enumerate((10, 50)):
        b = loadings(rng, 4.0, rank)
        step = b[:, rank // 2 :].sum(axis=1) / np.sqrt(rank // 2)
        noise = np.sqrt(2) * rng.standard_normal((500, DIM))
        differences = np.concatenate([noise[1:], noise[0] + np.outer(np.arange(1, 6), step)])
        for i, factor in enumerate(seven_distances(rng, b)):
            squares = np.square(differences if factor is None else differences @ factor).sum(axis=1)
            rejects[i, j] = squares[499:] > np.partition(squares[:499], 474)[474]
    return rejects


def table4(rng: Generator) -> np.ndarray:
    """The mis-clustering rate, by start, distance and r. Each metric is fitted once."""
    b, rates = loadings(rng, 2.0, 10), np.zeros((2, 7, 4))
    factors, y = seven_distances(rng, b), rng.integers(2, size=500)
    latent, noise = rng.standard_normal((500, 10)), rng.standard_normal((500, DIM))
    for j, r in enumerate((0.4, 0.6, 0.8, 1.0)):
        alpha = r / 2 * (np.arange(10) < 4)
        root = np.eye(10) - np.outer(alpha, alpha) / (1 + np.sqrt(1 - r**2))
        x = (np.outer(2 * y - 1, alpha) + latent @ root) @ b.T + noise
        points = np.concatenate([np.outer([-1, 1], b @ alpha), x]).astype(np.float32)
        for i, factor in enumerate(factors):
            z = points if factor is None else points @ factor.astype(np.float32)
            for start, (init, starts) in enumerate([(z[:2], 1), ("random", 10)]):
                options = {"max_iter": 100, "tol": 0, "random_state": rng.integers(2**31)}
                labels = KMeans(2, init=init, n_init=starts, **options).fit(z[2:]).labels_
                rates[start, i, j] = min((labels != y).mean(), (labels == y).mean())
    return rates.reshape(14, 4)
