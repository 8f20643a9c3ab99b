"""Sweeps and their summaries on coarse grids, plateaus, failures and values that are no numbers."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pytest
import scipy
from scipy.special import ndtr

import ssml_jax as sj
from tests.helpers import KEY


def power(r):
    return ndtr(r - 1.96) + ndtr(-r - 1.96)


def crossings(curve, grid, count, level=0.8, trials=60):
    rng, x = np.random.default_rng(0), np.array(grid, float)
    events = rng.random((trials, 1, count)) < curve(x)[None, :, None]
    result = sj.SweepResult({"p": events}, {"trial": list(range(trials)), "r": x.tolist()})
    frame = result.crossing("p", along="r", level=level)
    root = scipy.optimize.brentq(lambda r: curve(r) - level, x[0], x[-1])
    return frame.assign(covers=(frame.low <= root) & (root <= frame.high))


@pytest.mark.parametrize("count", [50, 2000])
@pytest.mark.parametrize(
    ("curve", "grid"),
    [
        *(
            (power, x)
            for x in ([0, 2, 4], [0, 4], [0, 2, 4, 6], [0, 1, 2, 3, 4], [0.5, 1, 2, 4, 8])
        ),
        (lambda r: ndtr(8 * (r - 2.2)), range(6)),
        (lambda r: 1 - np.exp(-r), [0, 1.5, 3, 4.5]),
        (lambda r: np.minimum(r / 3, 0.85), range(6)),
    ],
)
def test_a_crossings_interval_covers_on_any_grid(curve, grid, count):
    frame = crossings(curve, grid, count).dropna()
    assert frame.covers.mean() >= 0.95 - 3 * (0.05 * 0.95 / len(frame)) ** 0.5


def test_a_crossing_says_what_limits_it():
    coarse, fine = (crossings(power, x, 2000) for x in ([0, 2, 4], np.linspace(0, 5, 21)))
    assert set(coarse.limited_by) == {"grid"} and set(fine.limited_by) == {"replicates"}
    delta_method = 2 * 1.96 * (0.16 / 2000) ** 0.5 / scipy.stats.norm.pdf(0.84)
    assert (fine.high - fine.low).mean() < 1.1 * delta_method


def test_a_row_with_no_answer_is_nan_with_its_reason():
    means = np.array([[0.2, 0.9], [0.0, 0.3]])
    result = sj.SweepResult({"p": means[..., None].repeat(12, 2)}, {"n": [9, 3], "r": [1, 2]})
    for frame, reason in [
        (result.crossing("p", along="r", level=0.8), "never crosses 0.8"),
        (result.slope("p", along="r", expected=2.2, tolerance=0.1), "not positive"),
    ]:
        assert frame.low.isna().tolist() == [False, True]
        assert frame.reason[0] == "" and reason in frame.reason[1]


@pytest.mark.parametrize(
    "means",
    [[0.1, 0.025, 0.00625, 0.00625, 0.00625], [1, 1, 1, 1 / 4, 1 / 16], [1, 0.5, 2, 0.125, 0.0625]],
)
def test_a_slope_that_no_stretch_has_does_not_hold(means):
    noise = 1 + 0.05 * np.random.default_rng(0).normal(size=(5, 100))
    grid = {"m": [100 * 4**i for i in range(5)]}
    for curve, verdict in [(means, "inconclusive"), (0.5 ** np.arange(5), "holds")]:
        result = sj.SweepResult({"e": np.array(curve)[:, None] * noise}, grid)
        row = result.slope("e", along="m", expected=-0.5, tolerance=0.1).iloc[0]
        assert row.verdict == verdict and ("bends" in row.reason) == (verdict != "holds")


def test_tables_and_pictures_leave_out_failures_and_count_them():
    draws = np.random.default_rng(0).normal(0.5, 0.1, size=(2, 100))
    draws[1, :3] = [np.nan, np.nan, np.inf]
    result, means = (
        sj.SweepResult({"y": draws}, {"x": [1, 2]}),
        [draws[0].mean(), draws[1, 3:].mean()],
    )
    line, frame = sj.plot.sweep(result).lines[0], result.to_frame()
    np.testing.assert_allclose([line.get_ydata(), frame["mean"]], [means, means])
    assert frame.num_failed.tolist() == [0, 3]
    assert "(3 failed)" in line.get_label() and "(3 failed)" in result.table()
    plt.close("all")


def test_each_entry_of_an_error_and_each_grid_point_has_its_own_curve():
    errors = np.arange(1.0, 11).reshape(5, 2)
    fit = sj.EncoderFit(None, np.zeros(5), 5, 0.0, True, errors)
    assert [x.get_ydata().tolist() for x in sj.plot.convergence(fit).lines] == errors.T.tolist()
    swept = errors.T[:, None].repeat(3, axis=1)
    for given in (swept, sj.SweepResult({"fit/errors": swept}, {"m": [10, 20]})):
        lines = sj.plot.convergence(given).lines
        assert [x.get_ydata().tolist() for x in lines] == errors.T.tolist()
    assert lines[1].get_label() == "m = 20"
    plt.close("all")


def test_laws_have_names_and_a_dict_names_anything_else(tmp_path):
    def fn(key, law, solver):
        return solver.update(jnp.ones(()), solver.init(jnp.ones(())))[0] + 0 * law(key, ())

    laws = [sj.laws.student_t(3.0), sj.laws.student_t(5.0), sj.laws.uniform]
    grid = {"law": laws, "solver": {"slow": optax.sgd(1.0), "fast": optax.sgd(2.0)}}
    result = sj.sweep(fn, KEY, num_replicates=2, grid=grid, store=tmp_path)
    assert result.mean("value").tolist() == [[-1, -2]] * 3
    assert sj.pure_sweep(fn, KEY, num_replicates=1, grid=grid)[0, :, 0].tolist() == [-1, -2]
    assert result.grid["solver"] == sj.load_sweep(tmp_path).grid["solver"] == ["slow", "fast"]
    assert all(x in result.table() for x in ("t(3.0)", "t(5.0)", "| uniform |", "solver = fast"))
    more = sj.sweep(
        fn,
        KEY,
        num_replicates=2,
        store=tmp_path,
        grid=grid | {"solver": {"fast": optax.sgd(2.0), "new": optax.sgd(4.0)}},
    )
    assert more.mean("value")[0].tolist() == [-2, -4]
    with pytest.raises(ValueError, match="another computation"):
        sj.sweep(
            fn,
            KEY,
            num_replicates=2,
            store=tmp_path,
            grid=grid | {"solver": {"fast": optax.sgd(3.0)}},
        )
    plain = sj.SweepResult(result.values, grid | {"solver": list(grid["solver"].values())})
    shown = (
        plain.table() + plain.to_frame().to_string() + str(sj.plot.sweep(plain).get_legend().texts)
    )
    assert "0x" not in shown and "solver 1" in shown
    plt.close("all")


def scaled(key, r):
    return r * jax.random.normal(key)


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ([0, 1, 2], [0, 0.5, 1, 2], 4),
        ([0.5, 1.0], [1, 2], 3),
        (np.arange(0, 0.35, 0.1), [0.3, 0.4], 5),
        ([float(np.float32(0.1))], [0.1, 0.2], 2),
    ],
)
def test_a_store_is_extended_by_each_new_value_once(tmp_path, first, second, count):
    for values in (first, second):
        result = sj.sweep(scaled, KEY, num_replicates=3, grid={"r": values}, store=tmp_path)
    stored = sj.load_sweep(tmp_path, grid={"r": second})
    np.testing.assert_array_equal(stored.values["value"], result.values["value"])
    assert len(sj.load_sweep(tmp_path).grid["r"]) == count
    with pytest.raises(ValueError, match="another computation"):
        edited = lambda key, r: 2 * scaled(key, r)  # noqa: E731
        sj.sweep(edited, KEY, num_replicates=3, grid={"r": second}, store=tmp_path)


def test_float32_shows_no_digits_of_its_rounding():
    def fn(key, r):
        return {"x": 0.1 + 0 * jax.random.normal(key), "y": (r + 0.1) - r}

    result = sj.sweep(fn, KEY, num_replicates=30, grid={"r": jnp.linspace(0, 1, 11)})
    rows = [line.split(" | ") for line in result.table().splitlines()[2:]]
    assert [x[0] for x in rows] == [f"| {i / 10:g}" for i in range(11)]
    assert {x[1] for x in rows} == {"0.1 (0)"} and result.grid["r"][1] == 0.1
    nearly = np.float32(0.1) + np.float32(2**-27) * (np.arange(30) % 2).astype(np.float32)
    for draws in (np.full(30, 0.1), result.values["x"][0], nearly):
        found = sj.verdicts.mean(draws)
        assert found.low <= 0.1 <= found.high
        assert "| 0.1 (0) |" in sj.SweepResult({"x": draws}, {}).table()


def test_an_interval_is_compared_with_the_truth_at_its_own_precision():
    low, high = np.full(4, 0.1, np.float32), np.full(4, 0.7, np.float32)
    result = sj.SweepResult({"b": low, "low": low, "high": high}, {})
    for truth, covered in [(0.1, 1), (0.7, 1), (0.0999999, 0)]:
        row = result.performance("b", truth=truth, null=truth, lower="low", upper="high").iloc[0]
        assert (row.coverage, row.power) == (covered, 1 - covered)


def test_a_replicate_may_use_float64_and_complex_numbers(tmp_path, standard_promotion):
    def fn(key, r):
        with jax.enable_x64(True):
            fine = 1 + 1e-12 * r * jax.random.uniform(key, dtype=jnp.float64, minval=1, maxval=2)
        return {"fine": fine, "turn": r * jnp.exp(1j * jax.random.uniform(key))}

    result = sj.sweep(fn, KEY, num_replicates=20, grid={"r": [1.0, 2.0]}, store=tmp_path)
    assert (np.abs((result.values["fine"][0] - 1) * 1e12 - 1.5) <= 0.5).all()
    mean = result.values["turn"].mean(axis=1)
    np.testing.assert_allclose(sj.load_sweep(tmp_path).mean("turn"), mean, rtol=1e-5)
    np.testing.assert_allclose(
        result.to_frame().query("output == 'turn.imag'")["mean"], mean.imag, rtol=1e-5
    )
    assert "turn.imag" in result.table()


def test_a_callback_and_sizes_that_are_floats_say_what_to_write():
    def fn(key, r, **options):
        return jax.pure_callback(scipy.special.erf, x := r * jax.random.normal(key), x, **options)

    grid = {"r": [1.0, 2.0]}
    with pytest.raises(ValueError, match='vmap_method="sequential"'):
        sj.sweep(fn, KEY, num_replicates=4, grid=grid)
    model = sj.factor_model(KEY, dim=2, eigenvalues=[1.0])
    for sized in (
        jax.random.normal,
        lambda key, m: sj.sample_views(key, model, num_samples=m[0], num_views=2),
    ):
        with pytest.raises(ValueError, match=r"round\(\).astype\(int\)"):
            fn = lambda key, m, sized=sized: sized(key, (m,)).mean()  # noqa: E731
            sj.sweep(fn, KEY, num_replicates=2, grid={"m": np.logspace(1, 2, 3)})
