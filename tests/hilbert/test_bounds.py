"""Bounds and certificates against the enumeration of every partition."""

import functools
import itertools

import jax
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import ssml_jax as sj
from tests.helpers import KEY, blobs, inertia_of

PARTITIONS = np.array([(0, *rest) for rest in itertools.product(range(3), repeat=7)])


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    if request.param is np.float64:
        request.getfixturevalue("x64")
    return request.param


def problems(dtype, dim):
    """Eight points: overlapping, apart, far apart, at an offset, and on a lattice with ties."""
    for seed in range(8):
        for separation in (0, 3, 8, 1000):
            yield blobs(seed, 8, dim=dim, separation=separation)[0].astype(dtype)
        yield blobs(seed, 8, dim=dim, separation=6)[0].astype(dtype) + dtype(1e4)
        lattice = np.random.default_rng(seed).integers(3, size=(8, dim))
        yield (lattice + blobs(seed, 8, dim=dim)[0] * 1e-6 * (seed % 2)).astype(dtype)


def all_inertias(x):
    squared = np.square(x.astype(float)[:, None] - x).sum(axis=-1)
    together = PARTITIONS[:, :, None] == PARTITIONS[:, None]
    return (together / together.sum(axis=2, keepdims=True) * squared).sum(axis=(1, 2)) / 2


def test_no_bound_is_above_the_optimum(dtype):
    tight = []
    for x in problems(dtype, 2):
        best = all_inertias(x).min()
        for limit, center in itertools.product((1, 2, 10, 30, 2000), (True, False)):
            gram = sj.linear_gram(x, center=center)
            result = sj.sdp_kmeans(KEY, gram, num_clusters=3, max_iterations=limit, tol=1e-9)
            assert result.lower_bound <= best
            tight.append(bool(result.lower_bound > 0.999 * best))
        assert sj.certified_gap(KEY, x, PARTITIONS[5], num_clusters=3).lower_bound <= best
    assert sum(tight) > 40


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("dim", [2, 5], ids=["scatter", "rows"])
def test_only_optimal_partitions_are_certified(dtype, dim):
    certify = jax.jit(jax.vmap(functools.partial(sj.certify, num_clusters=3), (None, 0)))
    proved = 0
    for x in problems(dtype, dim):
        inertias, certificates = all_inertias(x), certify(x, PARTITIONS)
        np.testing.assert_allclose(certificates.inertia, inertias, rtol=1e-3, atol=1e-5)
        assert (inertias[np.asarray(certificates.optimal)] == inertias.min()).all()
        proved += bool(certificates.optimal.any())
    assert proved >= 16


@pytest.mark.parametrize("dim", [3, 30])
def test_the_slack_is_that_of_the_explicit_dual(dim, x64):
    x, labels = blobs(0, 40, dim=dim, separation=12)
    x, sizes = x.astype(float), np.bincount(labels)
    squared = np.square(x[:, None] - [x[labels == k].mean(axis=0) for k in range(3)]).sum(axis=-1)
    margins = squared - squared[np.arange(40), labels][:, None]
    harmonic = (np.outer(sizes, sizes) / np.add.outer(sizes, sizes))[labels]
    lam = (harmonic * margins)[labels[:, None] != np.arange(3)].min()
    r = (sizes / 2 * (margins - lam / harmonic))[:, labels]
    together = labels[:, None] == labels
    dual = np.where(together, 0, r * r.T / (together @ r))
    projector = np.eye(40) - together / sizes[labels]
    top = np.linalg.eigvalsh(projector @ (x @ x.T + dual) @ projector)[-1]
    assert sj.certify(x, labels, num_clusters=3).slack == pytest.approx(lam - top, rel=1e-5)


def test_many_points_are_certified_until_one_label_is_wrong():
    x, labels = blobs(0, 50_000, clusters=4, dim=10, separation=16)
    assert sj.certify(x + np.float32(1e4), labels, num_clusters=4).optimal
    assert not sj.certify(x, labels, num_clusters=5).optimal
    assert sj.certify(x, 0 * labels, num_clusters=1).optimal
    labels[0] = 1
    assert not sj.certify(x, labels, num_clusters=4).optimal
    labels[0] = -1
    assert np.isnan(sj.certify(x, labels, num_clusters=4).inertia)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [None, functools.partial(sj.rbf_gram, bandwidth=3.0)])
def test_subsets_bound_the_whole_relaxation(kernel):
    x, labels = blobs(0, 203, dim=4)
    gram = rbf_kernel(x.astype(float), gamma=1 / 18) if kernel else x @ x.T
    together = labels[:, None] == labels
    result = sj.certified_gap(KEY, x, labels, num_clusters=3, kernel=kernel, group_size=70)
    whole = sj.sdp_kmeans(KEY, gram, num_clusters=3).lower_bound
    expected = np.trace(gram) - (gram * together / together.sum(axis=1)).sum()
    assert result.inertia == pytest.approx(expected, rel=1e-4)
    assert kernel or result.inertia == pytest.approx(inertia_of(x, labels), rel=1e-5)
    assert 0.9 * whole < result.lower_bound < whole
    x[0, 0] = np.nan
    assert np.isnan(
        sj.certified_gap(KEY, x, labels, num_clusters=3, kernel=kernel, group_size=70).gap
    )


def test_subsets_form_no_square_matrix():
    kernel = functools.partial(sj.rbf_gram, bandwidth=1.0)
    bound = jax.jit(
        functools.partial(sj.certified_gap, num_clusters=2, kernel=kernel, group_size=30)
    )
    compiled = bound.lower(KEY, np.zeros((200_000, 5)), np.zeros(200_000, int)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 3e8


@pytest.mark.filterwarnings("ignore:x.* is so far")
def test_labels_that_rounding_may_have_set_are_not_called_converged():
    x = np.float32([0, 1, 10, 11, *[999999999] * 4])
    result = sj.sdp_kmeans(KEY, sj.linear_gram(x), num_clusters=3)
    assert not result.converged
    assert result.gap == 1
