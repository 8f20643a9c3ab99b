"""Assertions and data that several test modules use."""

import jax
import numpy as np
import scipy.linalg

KEY = jax.random.key(0)


def assert_mean(draws, expected, standard_errors=4.0):
    """The mean over the first axis is within so many standard errors of `expected`."""
    draws = np.asarray(draws, float)
    error = draws.std(axis=0, ddof=1) / np.sqrt(len(draws))
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - expected), standard_errors * error)


def assert_rate(events, expected, standard_errors=4.0):
    """The share of true events is within so many binomial standard errors of `expected`."""
    error = np.sqrt(expected * (1 - expected) / len(events))
    assert abs(np.mean(events) - expected) <= standard_errors * error


def assert_trees_close(a, b, tol=1e-4):
    for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        np.testing.assert_allclose(np.asarray(x, float), np.asarray(y, float), rtol=tol, atol=tol)


def keys(count, seed=0):
    return jax.random.split(jax.random.key(seed), count)


def make_views(seed=0, m=40, n=3, d=5, rank=2):
    rng = np.random.default_rng(seed)
    signal = 2 * rng.normal(size=(m, 1, rank)) @ rng.normal(size=(rank, d))
    return (signal + rng.normal(size=(m, n, d))).astype(np.float32)


def inertia_of(x, labels):
    x, labels = np.asarray(x, float), np.asarray(labels)
    return sum(np.square(x[labels == k] - x[labels == k].mean(axis=0)).sum() for k in set(labels))


def blobs(seed, size, clusters=3, dim=2, separation=4.0):
    """Unit Gaussians whose centres are all `separation` apart if dim >= clusters."""
    rng = np.random.default_rng(seed)
    labels = np.arange(size) % clusters
    centres = np.eye(clusters, dim) * separation / np.sqrt(2)
    return (centres[labels] + rng.normal(size=(size, dim))).astype(np.float32), labels


def working_bytes(fn, *shapes):
    """The temporary memory of `fn` compiled for a CPU, and float32 arguments of these shapes."""
    cpu = jax.sharding.SingleDeviceSharding(jax.devices("cpu")[0])
    arguments = [jax.ShapeDtypeStruct(shape, np.float32, sharding=cpu) for shape in shapes]
    return jax.jit(fn).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def repeated_rows(seed, subjects=24, views=4, dim=6, rank=3, noise=1.0):
    """Rows of a factor model whose noise has a large common part, and each row's subject."""
    loadings = np.random.default_rng(99).normal(size=(rank + 1, dim))
    rng, ids = np.random.default_rng(seed), np.repeat(np.arange(subjects), views)
    signal = (rng.normal(size=(subjects, rank)) @ loadings[1:])[ids]
    errors = rng.normal(size=(len(ids), dim)) + 2 * rng.normal(size=(len(ids), 1)) * loadings[:1]
    return signal + noise * errors, ids


def two_covariances(x, ids, shrinkage, floor):
    """The signal and noise covariances of `subject_model`, from their definition."""
    counts, dim = np.bincount(ids), x.shape[1]
    means = np.stack([x[ids == i].mean(axis=0) for i in range(len(counts))])
    within = (x - means[ids]).T @ (x - means[ids]) / (len(x) - len(counts))
    between = (means - x.mean(0))[ids].T @ (means - x.mean(0))[ids] / (len(counts) - 1)
    r_hat = (between - within) * (len(counts) - 1) / (len(x) - counts @ counts / len(x))
    noise = (1 - shrinkage) * within + shrinkage * np.trace(within) / dim * np.eye(dim)
    values, vectors = scipy.linalg.eigh(r_hat, noise)
    return noise @ vectors * (np.maximum(values, 0) + floor) @ vectors.T @ noise, noise
