"""Each kernel against its one-line definition."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from ssml_jax._kernels import permutations
from ssml_jax._kernels.clusters import Points, QuickPoints, inertias_of, resolved
from ssml_jax._kernels.energies import energies, mean_shifted_distances
from ssml_jax._kernels.neighbours import commonest
from ssml_jax._kernels.permutations import distinct_draws, random_places, random_subsets
from ssml_jax._kernels.products import scatter, scatter_within
from ssml_jax._kernels.sorting import conformal_quantile, places_in
from ssml_jax._kernels.tiles import TILE_ENTRIES, map_rows
from ssml_jax._kernels.whitening import shrunk, whitener
from tests.helpers import KEY, assert_rate, blobs, inertia_of, keys

X, LABELS = blobs(0, 60)
LABELS = np.int32(LABELS)
FAR = np.where(LABELS[:, None] == 2, np.float32(1e12) + 1e6 * X, X)


@pytest.mark.parametrize(("quick", "z", "size"), [(False, FAR, 4), (True, X, 4), (True, X, 12)])
def test_nearest_and_cluster_means_with_absent_clusters(quick, z, size):
    points = (QuickPoints if quick else Points)(jnp.asarray(z))
    means = np.asarray(jax.jit(points.cluster_means, static_argnums=1)(LABELS, size))
    exact = [z[k == LABELS].mean(axis=0, dtype=float) for k in range(3)]
    np.testing.assert_allclose(means, exact + [[np.inf] * 2] * (size - 3), rtol=1e-6, atol=1e-6)
    for centroids in (means, z[np.arange(size) % 3]):
        found = jax.jit(points.nearest)(centroids)
        np.testing.assert_array_equal(found, cdist(z, centroids).argmin(axis=1))
    assert resolved(means, means) == quick and not resolved(means, z[:size])


@pytest.mark.parametrize("dim", [2, 40])
@pytest.mark.parametrize("lone", [0, 1])
def test_a_lone_point_beside_a_large_cluster_keeps_its_digits(dim, lone):
    z = np.random.default_rng(0).normal(3, size=(20_000, dim)).astype(np.float32)
    labels = np.where(np.arange(20_000) == 7, lone, 1 - lone).astype(np.int32)
    means = jax.jit(lambda z: QuickPoints(z).cluster_means(labels, 2))(z)
    np.testing.assert_allclose(means, [z[labels == k].mean(0, float) for k in (0, 1)], rtol=1e-5)


@pytest.mark.parametrize("apart", [False, True])
def test_inertias_are_right_but_for_a_constant(apart):
    labels = np.stack([LABELS, np.where(np.arange(60) % 6 == 0, 1, LABELS)])
    z = np.where(LABELS[:, None] == 2, 1e4, X) if apart else np.sort(X, axis=0) - X.mean(axis=0)
    means = np.float32([[z[x == k].mean(axis=0) for k in range(3)] for x in labels])
    exact = np.diff([inertia_of(z, x) for x in labels])
    found = jax.jit(lambda z: inertias_of(QuickPoints(z), labels, means, jnp.square(z).sum()))(z)
    np.testing.assert_allclose(np.diff(found), exact, atol=1e-3)


def test_empty_clusters_take_the_farthest_points():
    centroids, labels = np.float32([[0, 0], [9, 9], [np.inf] * 2, [8, 8]]), 0 * LABELS
    found = jax.jit(Points(jnp.asarray(X)).with_none_empty)(labels, centroids)
    labels[np.argsort(-np.square(X).sum(axis=1))[:2]] = 1, 3
    np.testing.assert_array_equal(found, labels)


def test_scatters():
    views = X.reshape(20, 3, 2)
    residuals = (views - views.mean(axis=1, keepdims=True)).reshape(60, 2)
    found = jax.jit(scatter_within)(views, views.mean(axis=1))
    np.testing.assert_allclose(found, residuals.T @ residuals, rtol=1e-5)
    large = np.random.default_rng(0).integers(-2, 3, (512, 515)).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(scatter)(large), large.T @ large)


@pytest.mark.parametrize("exponent", [1, 2])
def test_mean_distances_are_right_but_for_a_term_of_each_point(exponent):
    z, second = X[:15].astype(float), LABELS[:15] == 1
    lengths = np.linalg.norm(z - np.sort(z, axis=0)[7], axis=1) ** exponent
    a, b = lengths[~second].mean(), lengths[second].mean()
    expected = [(cdist(z[~second], z[second]) ** exponent).mean() - a - b]
    expected += [(pdist(z[x]) ** exponent).mean() - 2 * y for x, y in [(~second, a), (second, b)]]
    found = jax.jit(mean_shifted_distances, static_argnums=2)(X[:15], second, exponent)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_conformal_quantile_leaves_out_nan():
    values, rates = (
        np.append(X[:19, 0], np.float32(np.nan)),
        np.float32([0.04, 0.05, 0.35, 0.99, 1]),
    )
    found = jax.jit(jax.vmap(conformal_quantile, (None, 0)))(values, rates)
    np.testing.assert_array_equal(found, [np.inf, *np.sort(values)[[18, 12, 0]], np.nan])


def test_a_whitener_of_columns_in_very_different_units():
    covariance = np.float32(np.cov((X * [1e-6, 1e6]).T))
    basis = np.asarray(jax.jit(whitener)(covariance, covariance), float)
    np.testing.assert_allclose(basis.T @ covariance @ basis, np.eye(2), atol=1e-5)
    assert shrunk(np.float32([[1, 2], [2, 7]]), np.float32(0.5), 4).tolist() == [[1.5, 1], [1, 4.5]]


@pytest.mark.parametrize("classes", [3, 40])
def test_commonest(classes):
    votes = np.random.default_rng(0).integers(classes, size=(50, 8), dtype=np.int32)
    found = jax.jit(commonest, static_argnums=1)(votes, classes)
    assert found.tolist() == [np.bincount(row).argmax() for row in votes]


def test_tiles_change_nothing():
    found = jax.jit(lambda x: map_rows(lambda rows: (2 * rows, rows[:, 0]), x, TILE_ENTRIES, 7))(X)
    np.testing.assert_array_equal(found[0], 2 * X)
    np.testing.assert_array_equal(found[1], X[:, 0])


def test_random_choices_are_uniform():
    labels, bits = np.int32([1, 0, -1, 0, 1, 0]), jax.random.bits(KEY, (3, 4000), np.uint32)
    subsets = np.asarray(jax.jit(random_subsets, static_argnums=2)(KEY, labels, 4000))[labels >= 0]
    picks = np.sort(jax.jit(distinct_draws)(bits, np.uint32(5)), axis=0)
    for chosen in map(np.array, itertools.combinations(range(5), 3)):
        assert_rate((picks == chosen[:, None]).all(axis=0), 0.1)
        assert_rate((subsets == ~np.isin(range(5), chosen)[:, None]).all(axis=0), 0.1)
    places = np.asarray(jax.jit(jax.vmap(random_places, (0, None)))(keys(4000), labels))[
        :, labels == 0
    ]
    for order in itertools.permutations(range(3)):
        assert_rate((places == order).all(axis=1), 1 / 6)


def test_turns_by_counting_are_those_by_sorting(monkeypatch):
    owners = np.random.default_rng(0).integers(-1, 4, 50, np.int32)
    counted = random_places(KEY, owners)
    monkeypatch.setattr(permutations, "_FEW", 0)
    np.testing.assert_array_equal(counted, random_places(KEY, owners))


@pytest.mark.parametrize("exponent", [1, 2])
@pytest.mark.parametrize("size", [3, 9])
def test_energies_and_their_spreads_are_those_of_the_mean_distances(exponent, size):
    rng = np.random.default_rng(0)
    z = rng.uniform(-1, 1, (12, 3)).astype(np.float32)
    members = np.stack([rng.permutation(12) < size for _ in range(5)], axis=1)
    found = jax.jit(energies, static_argnums=2)(z, members, exponent, None)
    distances = np.linalg.norm(z[:, None] - z[None], axis=2) ** exponent
    for i, arm in enumerate(members.T):
        within = [distances[x][:, x].sum() / (x.sum() * (x.sum() - 1)) for x in (arm, ~arm)]
        statistic = 2 * distances[arm][:, ~arm].mean() - sum(within)
        assert found.statistic[i] == pytest.approx(statistic, abs=1e-5)
        assert found.spread[i] == pytest.approx(within[0] / size + within[1] / (12 - size), 1e-4)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("size", [1, 8, 13])
def test_places_are_those_of_searchsorted(side, size):
    ordered = np.sort(np.random.default_rng(0).integers(5, size=size)).astype(np.float32)
    values = np.float32([-np.inf, *np.arange(-1, 6, 0.5), np.inf])
    assert (places_in(ordered, values, side) == np.searchsorted(ordered, values, side)).all()
