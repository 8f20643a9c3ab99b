import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

import ssml_jax as sj
from tests.helpers import KEY, assert_rate, blobs, inertia_of, keys, working_bytes


@pytest.mark.quick
@pytest.mark.parametrize(("clusters", "far"), [(1, 0), (2, 0), (7, 0), (3, 100)])
def test_lloyd_matches_scikit_learn(clusters, far, x64):
    z = blobs(clusters, 200, dim=4)[0].astype(float)
    start = z[:clusters].copy()
    start[-1] += far
    expected = KMeans(clusters, init=start, n_init=1, tol=0).fit(z)
    result = sj.lloyd(z, start)
    assert result.converged
    np.testing.assert_array_equal(result.labels, expected.labels_)
    np.testing.assert_allclose(result.centroids, expected.cluster_centers_, atol=1e-10)
    assert result.inertia == pytest.approx(expected.inertia_)


@pytest.mark.quick
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_restarts_reach_scikit_learns_inertia(init):
    z, _ = blobs(0, 200, 5, 5, separation=8)
    result = sj.kmeans(KEY, z, num_clusters=5, num_starts=30, init=init)
    assert result.inertia == pytest.approx(
        KMeans(5, n_init=30, random_state=0).fit(z).inertia_, 1e-5
    )


@pytest.mark.parametrize(
    ("init", "chance"), [("random", 1 / 3), ("k-means++", (1 / 10 + 1 / 5) / 3)]
)
def test_starts_are_drawn_with_the_stated_chances(init, chance):
    def start(key):
        options = {"num_clusters": 2, "num_starts": 1, "max_iterations": 0}
        return sj.kmeans(key, [0, 1, 3], init=init, **options).centroids.sum()

    assert_rate(np.isclose(jax.vmap(start)(keys(5000)), 1), chance)


@pytest.mark.quick
@given(st.integers(0, 1000), st.sampled_from([(1, 1e4), (1e-6, 0), (1e6, 0)]))
def test_offset_and_scale_change_no_label(seed, change):
    z = np.round(blobs(seed, 60)[0] * 256) / 256
    moved = np.float32(change[0]) * z + np.float32(change[1])
    np.testing.assert_array_equal(sj.lloyd(moved, moved[:3]).labels, sj.lloyd(z, z[:3]).labels)


def test_stopping_early_returns_a_consistent_result():
    z, _ = blobs(1, 200, separation=2)
    result = sj.lloyd(z, z[:3], max_iterations=1)
    distances = cdist(z, result.centroids, "sqeuclidean")
    assert not result.converged
    assert result.num_iterations == 1
    np.testing.assert_array_equal(result.labels, distances.argmin(axis=1))
    assert result.inertia == pytest.approx(distances.min(axis=1).sum(), rel=1e-5)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_more_clusters_than_distinct_points(init):
    result = sj.kmeans(
        KEY, np.repeat([[0.1, 0], [1.3, 0], [0, 5.7]], 6, 0), num_clusters=5, init=init
    )
    assert np.isfinite(result.centroids).all()
    assert result.inertia < 1e-9
    assert result.converged


def test_bad_input():
    z, _ = blobs(0, 4)
    with pytest.raises(ValueError, match="num_clusters is 5.*4"):
        sj.kmeans(KEY, z, num_clusters=5)
    z[0, 0] = np.nan
    result = sj.kmeans(KEY, z, num_clusters=2)
    assert (result.labels == -1).all()
    assert np.isnan(result.inertia)
    assert not result.converged
    assert np.isnan(sj.misclustering_rate([0, 1, -1], [0, 1, 1], num_clusters=2))


@pytest.mark.quick
@given(st.integers(0, 1000), st.sampled_from([1, 2, 4]))
def test_misclustering_rate_is_the_best_over_all_relabellings(seed, count):
    labels, truth = np.random.default_rng(seed).integers(count, size=(2, 30))
    best = min(np.mean(np.array(p)[labels] != truth) for p in itertools.permutations(range(count)))
    assert sj.misclustering_rate(labels, truth, num_clusters=count) == pytest.approx(best)


@pytest.mark.parametrize("far", [9999999, 1e15])
@pytest.mark.parametrize("count", [1, 45])
def test_far_rows_scramble_nothing(far, count):
    z, truth = blobs(0, 91, separation=20)
    z[:count], truth[:count] = [far, 0], 3
    result = sj.kmeans(KEY, z, num_clusters=4)
    assert sj.misclustering_rate(result.labels, truth, num_clusters=4) == 0
    assert result.inertia == pytest.approx(inertia_of(z, truth), rel=1e-5)


def test_the_gradient_is_that_at_fixed_labels():
    z, _ = blobs(0, 60)
    result = sj.lloyd(z, z[:3])
    gradient = jax.grad(lambda x: sj.lloyd(x, x[:3]).inertia)(z)
    np.testing.assert_allclose(gradient, 2 * (z - result.centroids[result.labels]), atol=1e-4)


def test_many_clusters_take_little_memory():
    assert working_bytes(lambda z: sj.kmeans(KEY, z, num_clusters=500), (200_000, 10)) < 7e8


@pytest.mark.slow
def test_tiles_give_scikit_learns_labels(x64):
    z = blobs(0, 12_000)[0].astype(float)
    expected = KMeans(100, init=z[:100], n_init=1, tol=0).fit(z)
    np.testing.assert_array_equal(sj.lloyd(z, z[:100]).labels, expected.labels_)


@pytest.mark.parametrize("place", [0, 1])
def test_a_start_with_nan_gives_no_labels(place):
    start = jnp.ones((2, 1)).at[place].set(np.nan)
    assert (sj.lloyd([0, 1, 9, 10], start).labels == -1).all()


def test_a_lane_of_nan_beside_one_that_needs_the_exact_steps():
    far = blobs(0, 60)[0]
    far[0] = 1e15
    found = jax.vmap(lambda z: sj.kmeans(KEY, z, num_clusters=3))(jnp.stack([np.nan * far, far]))
    assert (found.labels[0] == -1).all() and (found.labels[1] == found.labels[1, 0]).sum() == 1


def test_close_starts_beside_a_far_one_are_told_apart():
    z, start = np.float32([-1000, *np.linspace(0.999, 1.001, 59)]), np.float32([-1000, 1, 1.0001])
    expected = cdist(z[:, None], start[:, None]).argmin(axis=1)
    np.testing.assert_array_equal(sj.lloyd(z, start, max_iterations=0).labels, expected)


def test_a_random_start_is_uniform_over_the_rows_that_differ_from_the_first():
    def start(key):
        options = {"num_clusters": 2, "num_starts": 1, "max_iterations": 0}
        return sj.kmeans(key, [0, 0, 0, 1, 3], init="random", **options).centroids.sum()

    sums = np.asarray(jax.vmap(start)(keys(5000))).round()
    assert set(sums) == {1, 3, 4}
    assert_rate(sums == 4, 2 / 5 * 1 / 4)


def test_lanes_keep_their_own_limits_and_counts():
    z, limits = blobs(1, 200, separation=2)[0], np.array([0, 1, 3, 300])
    together = jax.vmap(lambda limit: sj.lloyd(z, z[:3], max_iterations=limit))(limits)
    last = KMeans(3, init=z[:3], n_init=1, tol=0).fit(z).n_iter_ - 1
    assert together.num_iterations.tolist() == [0, 1, 3, last]
    sets = np.stack([z, blobs(1, 200, separation=30)[0]])
    counts = jax.vmap(lambda z: sj.lloyd(z, z[:3]).num_iterations)(sets)
    assert counts.tolist() == [sj.lloyd(x, x[:3]).num_iterations for x in sets] != [last, last]


def test_runs_that_differ_only_among_near_points_are_ranked_beside_a_far_cluster():
    """The far cluster's squares swamp the difference, so the inertias have to be found exactly."""
    near = np.repeat([0.0, 1.0, 2.5], 10) + np.tile(np.linspace(0, 0.1, 10), 3)
    z = np.float32(np.r_[near, np.full(30, 1e4)])[:, None]
    best = inertia_of(z, np.repeat([0, 1, 2], [20, 10, 30]))
    found = jax.vmap(lambda key: sj.kmeans(key, z, num_clusters=3, num_starts=40).inertia)
    np.testing.assert_allclose(found(jax.random.split(KEY, 20)), best, rtol=1e-4)


def test_two_clusters_of_many_rows_keep_few_copies_of_them():
    z, truth = blobs(0, 11_000, 2, dim=100, separation=40)
    cluster = lambda z: sj.kmeans(KEY, z, num_clusters=2, init="random")  # noqa: E731
    assert cluster(z).inertia == pytest.approx(inertia_of(z, truth), rel=1e-5)
    assert working_bytes(cluster, (50_000, 100)) < 5 * 50_000 * 100 * 4
