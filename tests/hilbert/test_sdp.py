import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import ssml_jax as sj
from experiments.benchmarks.relaxation import cvxpy_problem
from ssml_jax.hilbert import admm
from tests.helpers import KEY, blobs, inertia_of

IRIS = datasets.load_iris().data


@pytest.mark.slow
@pytest.mark.parametrize(
    ("x", "k", "value", "best"),
    [
        (IRIS, 2, 150.683071, 152.347952),
        (IRIS, 3, 75.537106, 78.851441),
        (scale(datasets.load_wine().data), 3, 1266.92491, 1277.92849),
    ],
    ids=["iris2", "iris3", "wine"],
)
def test_reference_values(x, k, value, best, x64):
    result = sj.sdp_kmeans(KEY, sj.linear_gram(x), num_clusters=k, tol=1e-7)
    assert result.converged
    assert result.lower_bound == pytest.approx(value, rel=1e-6)
    assert result.inertia == pytest.approx(best, rel=1e-7)


@pytest.mark.quick
def test_iris_in_float32():
    result = sj.sdp_kmeans(KEY, sj.linear_gram(IRIS), num_clusters=3)
    assert result.converged
    assert 75.537106 * (1 - 2e-3) <= result.lower_bound <= 75.537106
    assert result.inertia == pytest.approx(inertia_of(IRIS, result.labels), rel=1e-5)


@pytest.mark.quick
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("debias", [False, True])
def test_matches_cvxpy(seed, debias, x64):
    x = blobs(seed, 18, dim=4, separation=2)[0].astype(float)
    gram = np.array(sj.rbf_gram(x, bandwidth=2.0) if seed else sj.linear_gram(x))
    result = sj.sdp_kmeans(KEY, gram, num_clusters=3, tol=1e-8, debias=debias)
    problem = cvxpy_problem(gram, 3)
    assert result.lower_bound <= problem.solve("CLARABEL") * (1 + 1e-7)
    if debias:
        centred = (np.eye(18) - 1 / 18) @ gram @ (np.eye(18) - 1 / 18)
        problem = cvxpy_problem(centred - np.diag(np.diag(centred)), 3)
        problem.solve("CLARABEL")
        assert result.debiased_objective >= result.debiased_lower_bound
    bound = result.debiased_lower_bound if debias else result.lower_bound
    assert bound == pytest.approx(problem.value, rel=1e-6)
    np.testing.assert_allclose(result.membership, problem.variables()[0].value, atol=2e-3)


@pytest.mark.slow
def test_a_saturated_rank_is_outgrown():
    x = np.random.default_rng(0).normal(size=(120, 30))
    result = sj.sdp_kmeans(KEY, sj.linear_gram(x), num_clusters=4)
    assert result.converged
    assert result.rank > 1 + admm.rank_ladder(120, 4)[0]


def test_the_iteration_limit_is_reported():
    result = sj.sdp_kmeans(KEY, sj.linear_gram(IRIS), num_clusters=3, max_iterations=7)
    assert (result.num_iterations, result.converged) == (7, False)
    assert 0 < result.lower_bound < 75.537106


@given(st.integers(0, 99), st.sampled_from([(1e-6, 0), (1e6, 0), (1, 1e4)]))
def test_scale_and_offset_change_nothing(seed, change):
    x = blobs(seed, 18, dim=4, separation=5)[0]
    moved = x * np.float32(change[0]) + np.float32(change[1])
    a, b = (sj.sdp_kmeans(KEY, sj.linear_gram(z), num_clusters=3) for z in (x, moved))
    assert adjusted_rand_score(a.labels, b.labels) == 1
    assert b.lower_bound / change[0] ** 2 == pytest.approx(float(a.lower_bound), rel=1e-3)
    np.testing.assert_allclose(a.membership, b.membership, atol=5e-3)


@pytest.mark.slow
def test_a_batch_of_problems_that_need_different_ranks():
    grams = np.stack([sj.linear_gram(blobs(0, 60, dim=20, separation=s)[0]) for s in (0, 9)])
    solve = jax.jit(lambda gram: sj.sdp_kmeans(KEY, gram, num_clusters=3))
    together = jax.vmap(solve)(grams)
    assert together.converged.all()
    np.testing.assert_allclose(together.lower_bound, [solve(a).lower_bound for a in grams], 2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("distinct", "k"), [(6, 1), (6, 6), (1, 2), (2, 3)])
def test_degenerate_problems(distinct, k):
    x = blobs(0, 6)[0][np.arange(6) % distinct]
    result = sj.sdp_kmeans(KEY, sj.linear_gram(x), num_clusters=k)
    best = inertia_of(x, np.zeros(6)) if k == 1 else 0
    # Copies of two points have the Gram matrix that rounding gives any two very far clusters.
    # So the solver stops, but cannot promise that rounding did not set the labels.
    assert result.num_iterations < 1000
    assert result.converged == ((distinct, k) != (2, 3))
    np.testing.assert_allclose([result.inertia, result.lower_bound], best, rtol=1e-4, atol=1e-4)


def test_bad_input():
    x = blobs(0, 18, dim=4)[0]
    gram = np.array(sj.linear_gram(x))
    for bad in (np.triu(gram), cdist(x, x), np.where(gram > 8, np.nan, gram)):
        result = sj.sdp_kmeans(KEY, bad, num_clusters=3)
        assert (result.labels == -1).all()
        assert np.isnan(result.lower_bound)
        assert not result.converged
    with pytest.raises(ValueError, match="num_clusters is 19.*18"):
        sj.sdp_kmeans(KEY, gram, num_clusters=19)
    with pytest.raises(ValueError, match=r"\(18, 4\).*\(18, 18\)"):
        sj.sdp_kmeans(KEY, x, num_clusters=3)
    with pytest.raises(ValueError, match="5001 rows.*at most 5000.*certified_gap"):
        sj.sdp_kmeans(KEY, np.broadcast_to(np.float32(0), (5001, 5001)), num_clusters=2)


def test_the_papers_rounding_is_first_come_first_served():
    z = np.array([[4, 2, 0, 0], [2, 4, 2, 0], [0, 2, 4, 1], [0, 0, 1, 4]]) / 6
    rounding = sj.round_membership(z)
    assert (rounding.labels.tolist(), rounding.num_clusters) == ([0, 0, 1, 2], 3)
    assert sj.round_membership(z[[1, 0, 2, 3]][:, [1, 0, 2, 3]]).num_clusters == 2
    assert sj.round_membership(z * np.nan).num_clusters == -1
