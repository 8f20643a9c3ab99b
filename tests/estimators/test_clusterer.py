import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV

import ssml_jax as sj
from experiments.chen_yang import choices
from ssml_jax import plot
from ssml_jax.estimators import SDPKMeans
from ssml_jax.estimators.curves import CurveFiller
from ssml_jax.estimators.spaces import fit_space
from tests.helpers import blobs

X, GRID = blobs(0, 60, separation=3)[0].astype(float), choices.GRID
CURVES, TRUTH = choices.curves_with_gaps(np.random.default_rng(0), "scattered")


def test_cuts_narrow_the_gap_and_stop_at_the_time_limit():
    plain, tight = (SDPKMeans(3, cuts=cuts).fit(X) for cuts in (False, True))
    assert tight.gap_ < 1e-3 < 0.01 < plain.gap_ and tight.inertia_ <= plain.inertia_
    own = plain.labels_[:, None] == plain.labels_
    np.testing.assert_allclose(plain.firmness_, (plain.membership_ * own).sum(axis=1), atol=1e-3)
    margins = np.diff(np.sort(plain.transform(X))[:, :2])[:, 0]
    assert np.corrcoef(plain.firmness_, margins)[0, 1] > 0.5
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        early = SDPKMeans(3, cuts=True, time_limit=0).fit(X)
    assert early.n_iter_ <= 100 and not early.converged_ and early.lower_bound_ < tight.inertia_


def test_transform_and_score_are_distances_to_the_centroids():
    model, new = SDPKMeans(3).fit(X + 1e6), X[:7] + 1e6 + 0.5
    np.testing.assert_allclose(model.transform(new), cdist(new, model.cluster_centers_))
    assert model.score(X + 1e6) == pytest.approx(-model.inertia_)
    model = SDPKMeans(3, kernel="rbf", bandwidth=1.0).fit(X)
    means = np.eye(3)[model.labels_] / np.bincount(model.labels_)
    products = rbf_kernel(X, gamma=0.5) @ means
    expected = 1 - 2 * products + (means * products).sum(axis=0)
    np.testing.assert_allclose(model.transform(X) ** 2, expected, atol=1e-5)


@pytest.mark.slow
def test_a_grid_search_runs_on_points_and_on_a_gram_matrix():
    for kernel, table in {"linear": X, "precomputed": X @ X.T}.items():
        search = GridSearchCV(SDPKMeans(kernel=kernel), {"n_clusters": [1, 3]}, cv=2).fit(table)
        assert search.best_params_ == {"n_clusters": 3}


def test_auto_finds_the_clusters_or_says_that_there_are_none():
    x = blobs(0, 60, separation=12)[0] * 5.0
    model = SDPKMeans("auto").fit(x)
    assert model.n_clusters_ == len(model.cluster_centers_) == 3
    assert model.path_.inertias[3] == pytest.approx(model.inertia_)
    penalty = np.sqrt(model.path_.lowest_penalty[3] * model.path_.highest_penalty[3])
    assert (model.path_.inertias + penalty * model.path_.index).idxmin() == 3
    assert [line.get_ydata()[0] for line in plot.cluster_path(model).lines][:1] == [1]
    with pytest.warns(UserWarning, match="No number of clusters from 2 to 8 stands out"):
        assert SDPKMeans("auto").fit(blobs(0, 60, separation=0)[0]).n_clusters_ == 1


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_auto_is_right_on_separated_mixtures_and_on_one_cloud():
    rng = np.random.default_rng(1)
    counts = [1, 2, 3, 4, 5, 6, 7, 8] * 25
    assert np.mean([choices.by_path(choices.mixture(rng, k, 10)) == k for k in counts]) >= 0.95


def test_with_gaps_the_bound_is_for_the_completed_curves():
    model = SDPKMeans(3, kernel="l2", grid=GRID, missing="use").fit(CURVES)
    completed, seen = model.complete(CURVES), ~np.isnan(CURVES)
    np.testing.assert_array_equal(completed[seen], CURVES[seen])
    residuals = completed - model.cluster_centers_[model.labels_]
    assert model.inertia_ == pytest.approx(np.trapezoid(residuals**2, GRID).sum())
    assert model.lower_bound_ <= SDPKMeans(3, kernel="l2", grid=GRID).fit(completed).inertia_ + 1e-9
    np.testing.assert_array_equal(model.predict(CURVES), model.labels_)
    assert len(plot.curves(CURVES, GRID, model.labels_, model.cluster_centers_).lines) == 63


def test_the_diagonal_gains_the_noise_that_the_filled_points_lack():
    filler, gaps = CurveFiller.of(CURVES, GRID), np.isnan(CURVES)
    space = fit_space(filler(CURVES, CURVES), "l2", None, 3, GRID, None)
    added = np.asarray(filler.correction(gaps, space)(np.zeros((60, 60), np.float32))) * space.unit
    expected = filler.model.noise * np.trapezoid(gaps.astype(float), GRID)
    np.testing.assert_allclose(added, np.diag(expected), rtol=1e-5)


@pytest.mark.usefixtures("optimised")
def test_a_gap_takes_the_gaussian_conditional_mean_and_the_noise_is_found(x64):
    rng = np.random.default_rng(0)
    many = np.vstack([choices.curves_with_gaps(rng, "scattered")[0] for _ in range(20)])
    model = sj.curve_model(many, GRID)
    mean, root = np.asarray(model.basis @ model.mean), np.asarray(model.basis @ model.root)
    c, g = root @ root.T + float(model.noise) * np.eye(50), np.isnan(CURVES[0])
    expected = mean[g] + c[g][:, ~g] @ np.linalg.solve(c[~g][:, ~g], (CURVES[0] - mean)[~g])
    np.testing.assert_allclose(np.asarray(model.complete(CURVES))[0, g], expected, atol=1e-8)
    # A curve's 30 points leave about 20 degrees of freedom.
    assert abs(model.noise / 0.09 - 1) < 4 * np.sqrt(2 / (1200 * 20))


@pytest.mark.slow
def test_curves_on_their_own_grids_go_on_the_union():
    rng = np.random.default_rng(0)
    times = [np.sort(rng.random(12)) for _ in TRUTH]
    rows = [
        pd.Series(np.sin(6 * t + 2 * k) + 0.1 * rng.normal(size=12), t)
        for t, k in zip(times, TRUTH, strict=True)
    ]
    table = pd.DataFrame(rows)
    labels = SDPKMeans(3, kernel="sobolev", grid=table.columns, missing="use").fit_predict(table)
    assert sj.misclustering_rate(labels, TRUTH, num_clusters=3) == 0


@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["scattered", "one stretch"])
def test_gaps_cost_no_more_than_under_linear_interpolation(pattern):
    rng = np.random.default_rng(1)
    errors = pd.DataFrame([choices.gap_errors(rng, pattern) for _ in range(12)]).mean()
    assert errors["missing='use'"] <= errors["interpolation"]


def test_a_far_cell_and_an_unobserved_end_are_named():
    curves = CURVES.copy()
    curves[5, 10], curves[:, -2:] = 12345, np.nan
    with pytest.warns(UserWarning) as caught:
        SDPKMeans(3, kernel="l2", grid=GRID, missing="use", max_iter=25).fit(curves)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "12345 at row 5, column 10" in messages and "observed outside 0 to 0.959" in messages


def test_auto_weights_do_not_depend_on_the_unit_of_time():
    curves = np.nan_to_num(CURVES)
    options = {"kernel": "sobolev", "derivative_weights": "auto"}
    years, days = (SDPKMeans(3, grid=GRID * u + 9, **options).fit(curves) for u in (2, 730))
    unit = SDPKMeans(3, kernel="sobolev", grid=GRID).fit(curves)
    assert (years.inertia_, days.inertia_) == pytest.approx((unit.inertia_,) * 2)
    points = sj.sobolev_points(curves, 7 * GRID, weights="auto")
    np.testing.assert_allclose(sj.linear_gram(points), sj.sobolev_gram(curves, GRID), atol=2e-2)


@pytest.mark.parametrize(
    ("options", "table", "message"),
    [
        ({"cuts": True}, np.zeros((2001, 2)), "at most 2000.*certified_gap"),
        (
            {"kernel": "l2", "grid": [1, 2, 10]},
            pd.DataFrame(X[:, [0, 1, 1]], columns=["1", "10", "2"]),
            "another order",
        ),
        ({"time_limit": 5}, X, "cuts=True"),
        ({"missing": "use"}, X, "is for curves"),
        ({"derivative_weights": [1, 2]}, X, "needs the kernel 'sobolev'"),
        ({"kernel": "l2", "grid": GRID}, CURVES, 'missing="use"'),
        (
            {"kernel": "l2", "grid": GRID, "missing": "use"},
            pd.DataFrame([*CURVES, [1] + [np.nan] * 49]).rename({60: "Eve"}),
            "row Eve of X has 1 point",
        ),
    ],
)
def test_what_cannot_be_done_is_refused(options, table, message):
    with pytest.raises(ValueError, match=message):
        SDPKMeans(3, **options).fit(table)
