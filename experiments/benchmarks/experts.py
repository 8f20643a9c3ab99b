"""The sweeps' peers as an expert would write them in NumPy, SciPy and scikit-learn.

They use the library's exact sampler, float32, a partial eigendecomposition and a process a core.
They also work in B's own basis, which is free under isotropic noise. The library's studies put the
factors along the axes too, but the routines that they call cannot know that.
"""

import functools
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import scipy.linalg
import sklearn
import threadpoolctl
from numpy.random import Generator
from sklearn.cluster import KMeans

from experiments.benchmarks import loops
from ssml_jax.montecarlo.engine.plan import cpu_cores

DIM, VIEWS, F32 = 100, 10, np.float32
_UPPER = np.triu(np.ones((DIM, DIM), F32), 1)

Replicate = Callable[[Generator], np.ndarray]


@functools.cache
def pool() -> ProcessPoolExecutor:
    """A process for each core. It is kept between calls, so that its start is not timed."""
    return ProcessPoolExecutor(cpu_cores(), multiprocessing.get_context("spawn"))


def _share(replicate: Replicate, count: int, seed: int) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    unchecked = sklearn.config_context(assume_finite=True, skip_parameter_validation=True)
    with threadpoolctl.threadpool_limits(1), unchecked:
        return [replicate(rng) for _ in range(count)]


def on_processes(replicate: Replicate, count: int) -> np.ndarray:
    """The replicates, shared among the cores."""
    counts = [len(part) for part in np.array_split(np.arange(count), cpu_cores())]
    shares = pool().map(_share, [replicate] * len(counts), counts, range(len(counts)))
    return np.stack([x for share in shares for x in share], axis=-1)


def lengths(lam: float, rank: int) -> np.ndarray:
    """The lengths of B's columns, as in Wang's Section 6.1."""
    return lam * np.sqrt(np.arange(rank, 0, -1, dtype=F32) / rank)


def fit(rng: Generator, b: np.ndarray, m: int) -> list[np.ndarray]:
    """Draw R-hat from two Bartlett triangles, and return the factors of D* and D**."""
    normals, df = rng.standard_normal((DIM, DIM), F32), np.array([m - 1, m * (VIEWS - 1)])
    between, within = normals * _UPPER, normals.T * _UPPER
    chi = np.sqrt(rng.chisquare(df[:, None] - np.arange(DIM)))
    between.flat[:: DIM + 1], within.flat[:: DIM + 1] = chi
    between *= np.sqrt((np.concatenate([b**2, np.zeros(DIM - len(b), F32)]) + 1 / VIEWS) / (m - 1))
    r_hat = between.T @ between - within.T @ within / (m * VIEWS * (VIEWS - 1))
    return top_factors(r_hat, len(b))


def top_factors(r_hat: np.ndarray, rank: int) -> list[np.ndarray]:
    """The factors of D* and D**, up to scale."""
    if rank > len(r_hat) // 4:  # For many eigenpairs, divide and conquer is faster.
        values, vectors = scipy.linalg.eigh(r_hat, driver="evd", check_finite=False)
    else:
        wanted = len(r_hat) - rank, len(r_hat) - 1
        values, vectors = scipy.linalg.eigh(r_hat, subset_by_index=wanted, check_finite=False)
    values, vectors = values[-rank:], vectors[:, -rank:]
    return [vectors * np.sqrt(values.clip(0)), vectors]


def estimator(rng: Generator) -> np.ndarray:
    """The squared error of D** at m = 5000."""
    return 2 - np.square(fit(rng, lengths(2.0, 10), 5000)[1][:10]).sum() / 5


def raw_estimator(rng: Generator) -> np.ndarray:
    """The same from raw views."""
    views = rng.standard_normal((5000, VIEWS, DIM), F32)
    views[..., :10] += rng.standard_normal((5000, 1, 10), F32) * lengths(2.0, 10)
    return 2 - np.square(top_factors(loops.r_hat(views), 10)[1][:10]).sum() / 5


def kmeans_inertia(sets: np.ndarray, rng: Generator) -> np.ndarray:
    """The best of ten random starts, on one of the data sets."""
    model = KMeans(2, init="random", n_init=10, tol=0, random_state=0)
    return np.array(model.fit(sets[rng.integers(len(sets))]).inertia_)


def seven_views(rng: Generator, b: np.ndarray) -> list[Callable[[np.ndarray], np.ndarray]]:
    """The map of each distance, in the order of the studies' sorted outputs."""
    small, large = ([lambda x, f=f: x @ f for f in fit(rng, b, m)] for m in (1000, 5000))
    known = [lambda x: x[:, : len(b)] * b, lambda x: x[:, : len(b)]]
    return [small[0], large[0], known[0], lambda x: x, small[1], large[1], known[1]]


def table3(rng: Generator) -> np.ndarray:
    """Whether a pair is told apart, by distance, rank and separation."""
    rejects = np.zeros((7, 2, 5))
    for j, rank in enumerate((10, 50)):
        b, half = lengths(4.0, rank), rank // 2
        differences = 2**0.5 * rng.standard_normal((504, DIM), F32)
        differences[500:] = differences[499]
        differences[499:, half:rank] += np.outer(np.arange(1, 6), b[half:] / half**0.5)
        for i, view in enumerate(seven_views(rng, b)):
            z = view(differences)
            squares = np.einsum("ij,ij->i", z, z)
            rejects[i, j] = squares[499:] > np.partition(squares[:499], 474)[474]
    return rejects


def table4(rng: Generator) -> np.ndarray:
    """The mis-clustering rate, by start, distance and r. Each metric is fitted once."""
    b, rates = lengths(2.0, 10), np.zeros((2, 7, 4))
    views, y = seven_views(rng, b), rng.integers(2, size=500)
    latent, noise = rng.standard_normal((500, 10), F32), rng.standard_normal((500, DIM), F32)
    for j, r in enumerate((0.4, 0.6, 0.8, 1.0)):
        alpha = r / 2 * (np.arange(10) < 4)
        root = np.eye(10) - np.outer(alpha, alpha) / (1 + np.sqrt(1 - r**2))
        points = np.concatenate([np.zeros((2, DIM), F32), noise])
        points[:2, :10] = np.outer([-1, 1], b * alpha)
        points[2:, :10] += (np.outer(2 * y - 1, alpha) + latent @ root) * b
        for i, view in enumerate(views):
            rates[:, i, j] = kmeans_errors(rng, view(points), y)
    return rates.reshape(14, 4)


def kmeans_errors(rng: Generator, z: np.ndarray, y: np.ndarray) -> list[float]:
    """The errors on z[2:] from the centroids z[:2], and from the best of ten random starts."""
    options = {"max_iter": 100, "tol": 0, "random_state": rng.integers(2**31)}
    starts = [(z[:2], 1), ("random", 10)]
    wrong = (KMeans(2, init=x, n_init=n, **options).fit(z[2:]).labels_ != y for x, n in starts)
    return [min(x.mean(), 1 - x.mean()) for x in wrong]
