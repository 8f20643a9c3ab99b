import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel
from sklearn.utils.estimator_checks import check_estimator

from ssml_jax.estimators import SDPKMeans
from tests.helpers import blobs, inertia_of

X, CIRCLE = make_circles(60, noise=0.03, factor=0.3, random_state=0)


def gram_inertia(gram, labels):
    blocks = [gram[np.ix_(labels == k, labels == k)] for k in set(labels)]
    return np.trace(gram) - sum(block.sum() / len(block) for block in blocks)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    check_estimator(SDPKMeans(n_clusters=2))


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e25, 0), (1, 1e9)])
def test_iris_at_any_scale_and_offset(scale, offset):
    x = load_iris().data * scale + offset
    model = SDPKMeans(3).fit(x)
    assert model.inertia_ / scale**2 == pytest.approx(78.851441, rel=1e-5)
    assert 75.537106 * (1 - 2e-3) < model.lower_bound_ / scale**2 < 75.537107
    assert model.gap_ == pytest.approx(1 - model.lower_bound_ / model.inertia_)
    assert not model.optimal_
    np.testing.assert_array_equal(model.predict(x), model.labels_)
    np.testing.assert_allclose(model.cluster_centers_[0], x[model.labels_ == 0].mean(axis=0))


@pytest.mark.parametrize("max_points", [2000, 30])
@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
def test_a_kernel_parts_two_circles_on_both_routes(kernel, max_points):
    gram = rbf_kernel(X, gamma=1 / (2 * 0.4**2))
    data = gram if kernel == "precomputed" else X
    model = SDPKMeans(
        2, kernel=kernel, bandwidth=0.4 if kernel == "rbf" else None, max_points=max_points
    ).fit(data)
    assert adjusted_rand_score(model.labels_, CIRCLE) == 1
    assert model.inertia_ == pytest.approx(gram_inertia(gram, CIRCLE), rel=1e-4)
    assert 0.99 * model.inertia_ < model.lower_bound_ <= model.inertia_
    assert (model.membership_ is None) == (max_points == 30)
    revived = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(revived.predict(data[:7]), model.labels_[:7])


def test_the_polynomial_kernel_is_scikit_learns_and_stays_finite():
    model = SDPKMeans(2, kernel="polynomial", degree=2, bandwidth=0.5).fit(X)
    gram = polynomial_kernel(X, degree=2, gamma=4, coef0=1)
    assert model.inertia_ == pytest.approx(gram_inertia(gram, model.labels_), rel=1e-4)
    labels = np.arange(60) % 2
    curves = (300 + 5 * labels[:, None] + blobs(0, 60, dim=2000)[0]).astype(np.float32)
    model = SDPKMeans(2, kernel="polynomial", degree=8).fit(curves)
    assert adjusted_rand_score(model.labels_, labels) == 1
    with pytest.raises(ValueError, match="overflows"):
        model.set_params(bandwidth=1.0).fit(curves)


def test_curves_on_an_uneven_grid_of_timestamps():
    grid, curves = 1.7e9 + np.array([0, 0.1, 0.2, 4]), np.outer([0, 3, 100, 103], np.ones(4))
    for kernel in ("l2", "sobolev"):
        model = SDPKMeans(2, kernel=kernel, grid=grid).fit(curves)
        assert model.inertia_ == pytest.approx(2 * 6**2 / 2, rel=1e-2)
        assert model.predict([[90] * 4]) == model.labels_[2]


DATES = pd.date_range("2020", periods=4)


@pytest.mark.parametrize("grid", [DATES, DATES.tz_localize("UTC"), DATES - DATES[0], list(DATES)])
def test_a_grid_of_dates_has_no_unit_and_is_refused(grid):
    with pytest.raises(ValueError, match="grid holds times"):
        SDPKMeans(2, kernel="sobolev", grid=grid).fit(np.eye(4))


@pytest.mark.slow
@pytest.mark.parametrize("separation", [3, 16])
def test_many_points_take_the_large_route(separation):
    x = blobs(0, 2400, clusters=4, dim=10, separation=separation)[0]
    model = SDPKMeans(4).fit(x)
    peer = KMeans(4, n_init=10, random_state=0).fit(x).inertia_
    assert model.inertia_ == pytest.approx(inertia_of(x, model.labels_), rel=1e-5)
    assert model.lower_bound_ <= peer * (1 + 1e-6) and model.inertia_ <= peer * 1.001
    assert model.optimal_ == (separation == 16)
    assert model.gap_ < 0.035


def test_a_separated_gram_matrix_is_proved_optimal():
    x = blobs(0, 60, clusters=2, separation=20)[0].astype(float) + 1e4
    assert SDPKMeans(2, kernel="precomputed").fit(x @ x.T).optimal_


def test_an_early_stop_warns_and_keeps_a_valid_bound():
    with pytest.warns(ConvergenceWarning, match="2 iterations"):
        model = SDPKMeans(3, max_iter=2).fit(load_iris().data)
    assert not model.converged_
    assert model.lower_bound_ < 75.537106


def test_more_clusters_than_distinct_points():
    model = SDPKMeans(5).fit(np.repeat(np.eye(3), 6, axis=0))
    assert np.isfinite(model.cluster_centers_).all()
    assert model.inertia_ == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"kernel": "precomputed"}, cdist(X, X), "distances"),
        ({"kernel": "precomputed"}, np.triu(X @ X.T), "not symmetric at row"),
        ({"kernel": "precomputed"}, X, "square"),
        ({"kernel": "l2"}, X, "grid is None"),
        ({"kernel": "l2", "grid": [1, 1]}, X, "repeats 1"),
        ({"kernel": "l2", "grid": [0, 1]}, [[1, 2], [3, 4], [5]], r"X\[2\] has shape \(1,\)"),
        ({"kernel": "l2", "grid": [0, 1]}, [[1, 2], [3, np.nan]], "NaN at row 1"),
        ({"kernel": "rbf", "bandwidth": 0}, X, "bandwidth is 0"),
        ({"n_clusters": 61}, X, "61, but can be at most the number of rows, 60"),
        ({"debias": True, "max_points": 10}, X, "debias"),
    ],
)
def test_bad_input_is_refused(options, data, message):
    with pytest.raises(ValueError, match=message):
        SDPKMeans(**{"n_clusters": 2, **options}).fit(data)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("values", "k", "best"),
    [([0, 1, 10, 11, *[999999999] * 4], 3, 1), ([0, 1, 2, 3, 10, 11, 12, 1e7], 2, 1132 / 7)],
)
def test_far_rows_give_the_float64_answer(values, k, best):
    model = SDPKMeans(k).fit(np.array(values)[:, None])
    assert model.inertia_ == pytest.approx(best, rel=1e-12)
    assert 0.999 * best < model.lower_bound_ <= best * (1 + 1e-12)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("max_points", [2000, 30])
@pytest.mark.parametrize("far", [1e5, 1e12])
@pytest.mark.usefixtures("optimised")
def test_one_far_row_leaves_the_blobs_as_they_are(far, max_points):
    x, truth = blobs(0, 90, separation=12)
    x, truth = np.vstack([x, [far, 0]]), np.append(truth, 3)
    model = SDPKMeans(4, max_points=max_points).fit(x)
    assert adjusted_rand_score(model.labels_, truth) == 1
    assert model.converged_
    assert model.gap_ < 0.01 or max_points == 30
    np.testing.assert_array_equal(model.predict(x), model.labels_)
