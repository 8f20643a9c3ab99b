"""Lists of points, stopping at a stated error, and the summaries."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.stats

import ssml_jax as sj
from ssml_jax import plot
from tests.helpers import KEY

POINTS = [{"size": 2, "mean": 0.5}, {"size": 5, "mean": 1.0}, {"size": 2, "mean": -1.0}]
MEASURES = ["bias", "empirical_se", "mse", "model_se", "coverage", "power"]


def estimate(key, size, mean, scale=1.0):
    x = mean + scale * jax.random.normal(key, (size,))
    return {"b": x.mean(), "se": x.std(ddof=1) / size**0.5}


def test_points_match_their_replicates_and_share_programs():
    traces = []

    def fn(key, size, mean, scale):
        x = estimate(key, size, mean, scale)
        traces.append(size)
        return x

    result = sj.sweep(fn, KEY, num_replicates=4, points=POINTS, grid={"scale": [1.0, 3.0]})
    assert traces == [2, 5]
    for i, j, k in np.ndindex(3, 2, 4):
        again = sj.run_replicate(estimate, KEY, k, {**POINTS[i], "scale": [1.0, 3.0][j]})
        assert result.values["b"][i, j, k] == pytest.approx(float(again["b"]), abs=1e-5)
    rows = result.replicates()
    assert list(rows) == ["size", "mean", "scale", "replicate", "b", "se"]
    assert (
        rows.query("size == 5 and scale == 3 and replicate == 2").b.item()
        == (result.values["b"][1, 1, 2])
    )


def test_a_store_of_points_resumes_extends_and_refuses_another_study(tmp_path):
    sj.sweep(estimate, KEY, num_replicates=3, points=pd.DataFrame(POINTS[:2]), store=tmp_path)
    assert sj.load_sweep(tmp_path).grid == {"point": POINTS[:2]}
    turned = [dict(reversed(point.items())) for point in POINTS[::-1]]
    longer = sj.sweep(estimate, KEY, num_replicates=5, points=turned, store=tmp_path)
    fresh = sj.sweep(estimate, KEY, num_replicates=5, points=POINTS)
    np.testing.assert_allclose(longer.values["b"][::-1], fresh.values["b"], atol=1e-6)
    loaded = sj.load_sweep(tmp_path, points=POINTS[1:])
    np.testing.assert_allclose(loaded.values["b"], fresh.values["b"][1:], atol=1e-6)
    with pytest.raises(ValueError, match="another computation"):
        sj.sweep(
            lambda key, size, mean: estimate(key, size, mean, 2.0),
            KEY,
            num_replicates=5,
            points=POINTS,
            store=tmp_path,
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"points": []}, "list of dicts"),
        ({"points": {"size": [2]}}, "list of dicts"),
        ({"points": [*POINTS, {"size": 2}]}, r"points\[3\] sets"),
        ({"points": POINTS, "grid": {"mean": [0.0]}}, "both set"),
        ({"points": POINTS, "target_error": {"c": 0.1}}, "names 'c'"),
        ({"points": POINTS, "target_error": 0.1}, "needs a dict"),
    ],
)
def test_a_bad_design_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        sj.sweep(estimate, KEY, num_replicates=2, **options)


def test_a_sweep_stops_at_its_target_error_or_says_that_it_did_not(tmp_path):
    options = {"points": POINTS, "target_error": {"b": 0.02}, "store": tmp_path}
    with pytest.warns(UserWarning, match="stopped at num_replicates = 300"):
        short = sj.sweep(estimate, KEY, num_replicates=300, **options)
    assert (short.num_replicates, short.reached_target) == (300, False)
    result = sj.sweep(estimate, KEY, num_replicates=10**5, **options)
    assert result.reached_target and "target_error met" in repr(result)
    assert 0.8 * 0.02 < result.standard_error("b").max() <= 0.02
    plain = sj.sweep(estimate, KEY, num_replicates=result.num_replicates, points=POINTS)
    np.testing.assert_allclose(result.values["b"], plain.values["b"], atol=1e-6)


def test_a_run_of_failures_meets_no_target():
    def fn(key):
        return {"x": jnp.where(jax.random.uniform(key) < 0.05, jax.random.normal(key), jnp.nan)}

    with pytest.warns(UserWarning, match="rests on about"):
        assert not sj.sweep(fn, KEY, num_replicates=200, target_error={"x": 9}).reached_target


def simulated(points, count):
    rng = np.random.default_rng(0)
    b, se = 0.6 + rng.normal(size=(points, count)) / 4, rng.uniform(0.1, 0.4, (points, count))
    b[rng.random(b.shape) < 0.1], se[:, :3] = np.nan, [np.inf, -1, np.nan]
    other = b + rng.normal(size=b.shape) / 100
    return sj.SweepResult({"b": b, "se": se, "other": other}, {"run": list(range(points))})


def test_each_measure_is_its_formula_on_the_replicates_that_succeeded():
    result = simulated(2, 200)
    row = result.performance("b", truth=0.5, standard_error="se").iloc[1]
    b, s = (result.values[name][1, 3:] for name in ("b", "se"))
    b, s, z = b[~np.isnan(b)], s[~np.isnan(b)], scipy.stats.norm.ppf(0.975)
    n, sd, squares, model = len(b), b.std(ddof=1), (b - 0.5) ** 2, np.sqrt(np.mean(s**2))
    shares = np.mean(abs(b - 0.5) <= z * s), np.mean(abs(b) > z * s)
    expected = [
        (b.mean() - 0.5, sd / n**0.5),
        (sd, sd / (2 * (n - 1)) ** 0.5),
        (squares.mean(), scipy.stats.sem(squares)),
        (model, scipy.stats.sem(s**2) / (2 * model)),
        *((p, (p * (1 - p) / n) ** 0.5) for p in shares),
    ]
    np.testing.assert_allclose([(row[k], row[f"{k}_mcse"]) for k in MEASURES], expected)
    assert (row.num_replicates, row.num_failed) == (200, 200 - n)
    test = scipy.stats.ttest_rel(*(result.values[k][1] for k in ("b", "other")), nan_policy="omit")
    row = result.compare("b", "other").iloc[1]
    assert row.difference / row.difference_mcse == pytest.approx(test.statistic)
    assert row.num_failed == 199 - test.df


def test_each_monte_carlo_error_is_the_spread_over_repeated_sweeps():
    result = simulated(2000, 300)
    frame = result.performance("b", truth=0.5, standard_error="se")
    frame = frame.join(result.compare("b", "other").filter(like="difference"))
    for name in [*MEASURES, "difference"]:
        assert frame[f"{name}_mcse"].mean() == pytest.approx(frame[name].std(), rel=4 / 4000**0.5)


def test_every_way_to_give_the_truth():
    grid = {"m": [1, 2], "k": [0, 10]}
    truth = np.add.outer(grid["m"], [0, 0])
    b = truth[..., None] + np.array([0.0, 2.0])
    result = sj.SweepResult({"b": b, "t": b - 1, "both": np.stack([b, b + 1], axis=-1)}, grid)
    for given in ("m", "t", truth, lambda m, k: m):
        assert result.performance("b", truth=given).bias.tolist() == [1] * 4
    assert result.performance("both", truth="m").bias.tolist() == [1, 2] * 4
    assert list(result.replicates())[-2:] == ["both[0]", "both[1]"]
    with pytest.raises(ValueError, match="truth has shape"):
        result.performance("b", truth=[1, 2])


def test_a_point_at_which_all_fail_is_nan_and_counted():
    result = sj.SweepResult({"b": np.full(3, np.nan)}, {})
    row = result.performance("b", truth=0, standard_error="b").iloc[0]
    assert row.num_failed == 3 and row[MEASURES].isna().all()
    assert repr(result).splitlines()[-1].split() == ["b", "(3", "failed)"]
    assert "<table" in result._repr_html_()


def test_the_zip_plot_shows_the_coverage():
    result = sj.sweep(estimate, KEY, num_replicates=200, points=POINTS)
    options = {"truth": "mean", "standard_error": "se"}
    ax = plot.zip_plot(result, "b", **options, at={"point": POINTS[1]})
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    covers = (ends[:, 0] <= 0) & (ends[:, 1] >= 0)
    assert covers.mean() == result.performance("b", **options).coverage[1]
    assert (np.diff(covers * 1) <= 0).all()
