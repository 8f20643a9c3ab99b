import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier

import ssml_jax as sj
from ssml_jax._kernels.radius import votes_within_radius
from tests.helpers import blobs, working_bytes


def brute_force(z, y, queries, k):
    nearest = np.argsort(cdist(queries, z, "sqeuclidean"), axis=1, kind="stable")[:, :k]
    return [np.bincount(votes).argmax() for votes in y[nearest]]


@pytest.mark.quick
@pytest.mark.parametrize(("rows", "k"), [(3001, 1), (3001, 30), (50, 4), (7, 7)])
def test_matches_scikit_learn(rows, k):
    z, y = blobs(0, rows, 4, 5, separation=2)
    queries, _ = blobs(1, 401, 4, 5, separation=2)
    expected = KNeighborsClassifier(k).fit(z.astype(float), y).predict(queries)
    np.testing.assert_array_equal(
        sj.knn_predict(z, y, queries, num_neighbors=k, num_classes=4), expected
    )


@pytest.mark.quick
@given(st.integers(0, 1000))
def test_ties_go_to_the_earlier_row_alone_or_in_a_batch(seed):
    rng = np.random.default_rng(seed)
    z, queries, y = (
        rng.integers(4, size=(2000, 3)),
        rng.integers(4, size=(301, 3)),
        rng.integers(3, size=2000),
    )
    expected = brute_force(z, y, queries, 5)
    options = {"num_neighbors": 5, "num_classes": 3}
    np.testing.assert_array_equal(sj.knn_predict(z, y, queries, **options), expected)
    assert sj.knn_predict(z, y, queries[-1:], **options)[0] == expected[-1]


@pytest.mark.parametrize("offsets", [(1e4, 1e4), (-1e4, 1e4)])
def test_exact_far_from_the_origin_and_far_from_the_mean(offsets):
    z, y = blobs(0, 2600, 3, 3, separation=1)
    z += np.float32(offsets)[np.arange(2600) % 2, None]
    labels = sj.knn_predict(z[100:], y[100:], z[:100], num_neighbors=3, num_classes=3)
    np.testing.assert_array_equal(labels, brute_force(z[100:], y[100:], z[:100], 3))


def test_bad_input():
    options = {"num_neighbors": 1, "num_classes": 2}
    assert sj.knn_predict([0, 5], [0, 1], [np.nan, 4], **options).tolist() == [-1, 1]
    assert sj.knn_predict([0, np.inf], [0, 1], [1], **options).tolist() == [-1]
    assert sj.knn_predict([0, 5], [-1, 1], [4], **options).tolist() == [-1]
    with pytest.raises(ValueError, match="num_neighbors is 3.*2"):
        sj.knn_predict([0, 5], [0, 1], [4], num_neighbors=3, num_classes=2)


def test_memory_does_not_grow_with_queries_times_rows():
    predict = functools.partial(sj.knn_predict, num_neighbors=5, num_classes=2)
    assert working_bytes(predict, (50_000, 4), (50_000,), (50_000, 4)) < 1e8


@pytest.mark.parametrize(("rows", "k"), [(2, 1), (33, 32), (100, 70), (1025, 3)])
def test_sorted_rows_and_any_number_of_neighbours(rows, k):
    rng = np.random.default_rng(0)
    z, y = (
        np.sort(rng.normal(size=(rows, 1)).astype(np.float32), axis=0),
        rng.integers(9, size=rows),
    )
    queries = np.linspace(-3, 3, 200, dtype=np.float32)[:, None]
    labels = sj.knn_predict(z, y, queries, num_neighbors=k, num_classes=9)
    np.testing.assert_array_equal(labels, brute_force(z, y, queries, k))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_vote_by_radius_on_ties_far_rows_and_crowded_piles(dtype):
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=(1400, 3)), rng.integers(11, size=1200)
    crowded = z / np.where(np.arange(1400) % 64 * (np.arange(1400) < 1200), 1, 1e3)[:, None]
    far = np.where(np.arange(1400)[:, None] == 5, 1e9, z)
    with jax.enable_x64(dtype == np.float64):
        for x in map(dtype, (z, np.round(z), 0 * z, crowded, far, z + 1e3 * np.sign(z))):
            labels = sj.knn_predict(
                jnp.array(x[:1200]), y, x[1200:], num_neighbors=12, num_classes=11
            )
            np.testing.assert_array_equal(labels, brute_force(x[:1200], y, x[1200:], 12))


def test_many_classes_vote_in_little_memory():
    z, y = blobs(0, 300, 40, separation=0)
    labels = sj.knn_predict(z, y, z[:99] + 0.01, num_neighbors=9, num_classes=40)
    np.testing.assert_array_equal(labels, brute_force(z, y, z[:99] + 0.01, 9))
    predict = functools.partial(sj.knn_predict, num_neighbors=5, num_classes=30_000)
    assert working_bytes(predict, (60_000, 4), (60_000,), (60_000, 4)) < 1e8


def test_a_bad_label_or_an_overflowing_row_among_few_rows_and_many_neighbours():
    z, y = jnp.arange(60.0), np.arange(60) // 30
    predict = functools.partial(sj.knn_predict, queries=[0, 70], num_neighbors=35, num_classes=2)
    assert predict(z, jnp.array(y).at[3].set(7)).tolist() == [-1, -1]
    assert predict(z.at[30].set(1e25), y).tolist() == [0, 1]


@pytest.mark.parametrize(("rows", "most"), [(60, 12), (60, 3), (9, 9)])
def test_a_traced_k_and_a_padded_sample_give_scikit_learns_labels(rows, most):
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=(rows, 3)).astype(np.float32), rng.integers(3, size=rows)
    queries, used = rng.normal(size=(40, 3)).astype(np.float32), np.arange(rows) % 3 > 0
    given = np.where(used[:, None], z, np.nan), np.where(used, y, -1), queries

    def predict(k):
        return sj.knn_predict(*given, num_neighbors=most, num_classes=3, num_voters=k, where=used)

    for k, labels in enumerate(jax.vmap(predict)(np.arange(most + 2))):
        expected = -1
        if 0 < k <= min(most, used.sum()):
            expected = KNeighborsClassifier(k).fit(z[used], y[used]).predict(queries)
        np.testing.assert_array_equal(labels, expected)


@pytest.mark.parametrize(("rows", "k"), [(1000, 8), (1000, 30), (90, 60)])
def test_the_radius_is_found_for_nearly_all_queries_and_is_never_wrongly_vouched_for(rows, k):
    """`knn_predict` redoes a query that the radius misses, so its labels cannot show this."""
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=(rows, 3)), rng.integers(3, size=rows)
    queries = np.vstack([rng.normal(size=(150, 3)), z[:50]])
    table = np.column_stack([-2 * z, np.ones(rows), np.square(z).sum(axis=1)])
    probes = np.column_stack([queries, np.square(queries).sum(axis=1), np.ones(200)])
    search = jax.jit(votes_within_radius, static_argnums=(4, 5))
    votes, last, following = jax.device_get(search(table, probes, y, k, k, 3))
    distances = cdist(queries, z, "sqeuclidean")
    order, vouched = distances.argsort(axis=1), following > last
    assert vouched.mean() > (0.95 if rows > 100 else 0.5)
    exact = np.array([np.bincount(x, minlength=3) for x in y[order[:, :k]]])
    np.testing.assert_array_equal(votes[vouched], exact[vouched])
    edges = np.sort(distances, axis=1)[vouched, k - 1 : k + 1].T
    np.testing.assert_allclose([last[vouched], following[vouched]], edges, atol=1e-5)
