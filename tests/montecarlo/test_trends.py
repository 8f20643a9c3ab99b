"""The intervals of `slope` and `crossing` keep their level on paired replicates."""

import numpy as np
import pytest
import scipy

import ssml_jax as sj
from tests.helpers import KEY, assert_rate, keys

SIZES, SHIFTS = np.array([20, 40, 80, 160]), np.linspace(0, 5, 11)


def covers(frames, truth):
    return [x.low[0] <= truth <= x.high[0] for x in frames]


def falling(rng, count=50):
    """Errors whose mean is 1 / sqrt(m), and which share nearly all their noise along m."""
    z = rng.normal(size=count) + 0.2 * rng.normal(size=(4, count))
    return sj.SweepResult({"error": np.abs(z) / SIZES[:, None] ** 0.5}, {"m": SIZES.tolist()})


def test_a_slopes_interval_covers_where_a_regressions_does_not():
    rng = np.random.default_rng(0)
    results = [falling(rng) for _ in range(400)]
    assert_rate(covers([x.slope("error", along="m") for x in results], -0.5), 0.95, 3)

    def nested(rng):  # Larger samples extend smaller ones, as they do under one key.
        means = rng.normal(size=(160, 50)).cumsum(axis=0)[SIZES - 1] / SIZES[:, None]
        return sj.SweepResult({"error": means**2}, {"m": SIZES.tolist()})

    results = [nested(rng) for _ in range(400)]
    assert_rate(covers([x.slope("error", along="m") for x in results], -1), 0.95, 3)
    ordinary = [scipy.stats.linregress(np.log(SIZES), np.log(x.mean("error"))) for x in results]
    assert np.mean([abs(x.slope + 1) < 4.303 * x.stderr for x in ordinary]) < 0.9


@pytest.mark.parametrize("count", [100, 1000])
@pytest.mark.parametrize("paired", [True, False])
def test_a_crossings_interval_covers(paired, count):
    rng, frames = np.random.default_rng(0), []
    for _ in range(400):
        rejects = rng.normal(size=(1 if paired else 11, count)) + SHIFTS[:, None] > 1.96
        try:
            result = sj.SweepResult({"power": rejects}, {"r": SHIFTS.tolist()})
            frames.append(result.crossing("power", along="r", level=0.8))
        except ValueError as error:
            assert "twice" in str(error) and not paired
    assert_rate(covers(frames, 1.96 + scipy.special.ndtri(0.8)), 0.95, 3)


@pytest.mark.parametrize(
    ("curve", "level", "truth"),
    [(lambda x: x**2, 2.0, 2**0.5), (lambda x: 1.0 * (x > 1.1), 0.5, 1.1)],
    ids=["bend", "jump"],
)
def test_a_coarse_grid_widens_the_interval_even_with_little_noise(curve, level, truth):
    x = np.arange(4.0)
    noise = np.random.default_rng(0).normal(size=(4, 1000)) / 100
    result = sj.SweepResult({"y": curve(x)[:, None] + noise}, {"x": x.tolist()})
    assert covers([result.crossing("y", along="x", level=level)], truth) == [True]


@pytest.mark.full
@pytest.mark.usefixtures("optimised")
def test_both_cover_over_400_sweeps_of_the_estimator():
    model, grid = sj.factor_model(KEY, dim=6, eigenvalues=[2.0]), {"m": (100.0 * SIZES).tolist()}

    def replicate(key, m):
        metric = sj.spectral_metric(
            sj.sample_moments(key, model, num_samples=m, num_views=2), rank=1
        )
        return {"error": sj.metric_error(metric, sj.target_metric(model))}

    dense = sj.sweep(replicate, KEY, num_replicates=100_000, grid={"m": [*grid["m"], 5000.0]})
    means = dense.mean("error")
    slope = np.polyfit(np.log(SIZES), np.log(means[:4]), 1)[0]
    draws = sj.sweep(replicate, keys(1)[0], num_replicates=400 * 50, grid=grid).values["error"]
    results = [sj.SweepResult({"error": x}, grid) for x in np.split(draws, 400, axis=1)]
    slopes = covers([x.slope("error", along="m") for x in results], slope)
    crossings = covers([x.crossing("error", along="m", level=means[4]) for x in results], 5000)
    assert_rate(slopes, 0.95, 3)
    assert_rate(crossings, 0.95, 3)


def test_verdicts_other_axes_and_failures():
    draws = np.stack([falling(np.random.default_rng(0), 400).values["error"]] * 2)
    draws[1, 2, 7] = np.nan
    result = sj.SweepResult({"error": draws[:, ::-1]}, {"law": ["a", "b"], "m": [160, 80, 40, 20]})
    frame = result.slope("error", along="m", expected=-0.5, tolerance=0.1)
    assert frame[["law", "verdict", "num_failed"]].values.tolist() == [
        ["a", "holds", 0],
        ["b", "inconclusive", 1],
    ]
    assert result.slope("error", along="m", expected=-1, tolerance=0.1).verdict[0] == "fails"
    assert result.crossing("error", along="m", level=0.1).num_failed.tolist() == [0, 1]


def test_a_question_with_no_answer_is_refused():
    result = sj.SweepResult({"y": np.array([[0.0], [2.0], [1.0]]).repeat(3, 1)}, {"x": [1, 2, 3]})
    for call, message in [
        (lambda: result.slope("y", along="x"), "not positive"),
        (lambda: result.slope("y", along="z"), "no axis 'z'"),
        (lambda: result.slope("y", along="x", expected=1), "both expected and tolerance"),
        (lambda: result.crossing("y", along="x", level=3), "never crosses"),
        (lambda: result.crossing("y", along="x", level=1.5), "twice"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_performance_takes_degrees_of_freedom_or_limits():
    x = np.random.default_rng(0).normal(size=(5, 4000))
    b, se, t = x.mean(axis=0), x.std(axis=0, ddof=1) / 5**0.5, scipy.stats.t(4).ppf(0.975)
    values = {"b": b, "se": se, "df": np.full(4000, 4), "lo": b - t * se, "hi": b + t * se}
    normal, *right = (
        sj.SweepResult(values, {}).performance("b", truth=0.0, **options).coverage[0]
        for options in [
            {"standard_error": "se"},
            {"standard_error": "se", "df": "df"},
            {"standard_error": "se", "df": 4},
            {"lower": "lo", "upper": "hi"},
        ]
    )
    assert right == [np.mean(np.abs(b) <= t * se)] * 3 and normal < 0.9 < right[0]


def test_a_tables_digits_follow_the_error_and_names_stay_text():
    draws = np.array([[1.2345, 1.2385], [1000, 1600], [2e-7, 2.2e-7], [5, np.nan]])
    result = sj.SweepResult({"a_b & 5%": draws}, {"x|$": [r"\input{f}", "<b>", "[1]", "*"]})
    assert result.table(format="latex").splitlines()[2:-2] == [
        r"x\textbar{}\$ & a\_b \& 5\% \\",
        r"\hline",
        r"\textbackslash{}input\{f\} & $1.236\,(0.002)$ \\",
        r"\textless{}b\textgreater{} & $1300\,(300)$ \\",
        r"{[}1{]} & $2.10\,(0.10) \times 10^{-7}$ \\",
        r"{*} & $5$ (1 failed) \\",
    ]
    assert result.table().splitlines()[::3] == [
        r"| x\|\$ | a\_b &amp; 5% |",
        "| &lt;b> | 1300 (300) |",
    ]
