"""`tight` is true only if the relaxation's solution is the partition itself."""

import cvxpy
import jax
import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.datasets import load_iris

import ssml_jax as sj
from tests.helpers import KEY, assert_mean, keys


def membership(labels):
    together = np.equal.outer(labels, labels)
    return together / together.sum(axis=1)


def test_the_mixture_has_its_separation_and_variances():
    options = {"dim": 4, "num_clusters": 3, "separation": 9.0, "noise": [1.0, 4.0, 0.25]}
    x, y = map(np.asarray, sj.sample_mixture(KEY, num_samples=6000, **options))
    centres = np.asarray(sj.sample_mixture(KEY, num_samples=3, **options | {"noise": 0.0})[0])
    np.testing.assert_allclose(pdist(centres), 9, rtol=1e-6)
    white = (x - centres[y]) / np.sqrt(options["noise"])[y, None]
    assert_mean(np.hstack(np.split(np.c_[white, white**2 - 1], 3)), 0)


def test_far_clusters_are_tight_and_a_tie_between_two_partitions_is_not():
    angles = np.arange(24) // 6 * np.pi / 2
    square = np.c_[np.cos(angles), np.sin(angles)]
    far = square + 20 * (np.arange(24) % 2)[:, None]
    found = [sj.sdp_kmeans(KEY, sj.linear_gram(x), num_clusters=2) for x in (far, square)]
    assert [bool(x.tight) for x in found] == [True, False]
    assert found[1].gap < 1e-3  # So a small gap does not show it.


@pytest.mark.slow
def test_with_cuts_tight_still_speaks_of_the_plain_relaxation():
    iris = load_iris().data
    apart = iris + 20 * (np.arange(150) // 50)[:, None]
    grams = map(sj.linear_gram, (apart, iris))
    found = [sj.sdp_kmeans(KEY, gram, num_clusters=3, cuts=True) for gram in grams]
    assert [bool(x.tight) for x in found] == [True, False]
    assert found[1].gap < 5e-4  # The cuts close the gap that the plain relaxation leaves.


@pytest.mark.slow
@pytest.mark.parametrize("dim", [3, 100])
def test_tight_agrees_with_cvxpy_near_the_cutoff(dim):
    sizes = {"num_samples": 24, "dim": dim, "num_clusters": 3}
    separation, outcomes = sj.theory.recovery_separation(**sizes), []
    z, gram = cvxpy.Variable((24, 24), PSD=True), cvxpy.Parameter((24, 24))
    rules = [z >= 0, cvxpy.sum(z, axis=1) == 1, cvxpy.trace(z) == 3]
    problem = cvxpy.Problem(cvxpy.Maximize(cvxpy.sum(cvxpy.multiply(gram, z))), rules)
    for key in keys(40):
        given = sj.linear_gram(sj.sample_mixture(key, separation=separation, **sizes)[0])
        found = jax.device_get(sj.sdp_kmeans(KEY, given, num_clusters=3))
        gram.value = np.asarray(given, float)
        problem.solve("CLARABEL")
        outcomes.append([found.tight, np.abs(z.value - membership(found.labels)).max() < 1e-5])
    proved, true = np.transpose(outcomes)
    assert not (proved & ~true).any()
    assert 5 <= true.sum() <= 35 and proved.sum() >= 0.8 * true.sum()
