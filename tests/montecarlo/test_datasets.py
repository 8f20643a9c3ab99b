"""A sweep goes to xarray and back with nothing lost."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import ssml_jax as sj
from ssml_jax.montecarlo.grid import read_grid
from tests.helpers import KEY

back = sj.SweepResult.from_xarray
OBJECTS = [None, "a", 2, True, 0.5, (1, 2), [1.0, 2.0], np.ones(2), jnp.sin, sj.studies.Design()]
KINDS = [
    st.integers(-(2**70), 2**70),
    st.integers(0, 9) | st.floats(allow_nan=False),
    st.booleans(),
    st.text(max_size=3),
    st.sampled_from(OBJECTS),
    st.sampled_from([None, "a"]),
]
TYPES = [np.float32, np.float64, np.int32, np.uint8, bool, np.complex64, jnp.bfloat16]


@st.composite
def sweeps(draw):
    def column(size):
        return draw(st.lists(draw(st.sampled_from(KINDS)), min_size=size, max_size=size))

    sizes = st.integers(1, 3)
    grid = {k: column(draw(sizes)) for k in draw(st.permutations("mrz"))[: draw(sizes) - 1]}
    points, count = None, draw(sizes)
    if draw(st.booleans()):
        points = [{"q": a, "p": b} for a, b in zip(column(count), column(count), strict=True)]
    grid, rng = read_grid(grid, (), points), np.random.default_rng(draw(st.integers(0, 99)))
    shape, values = (*map(len, grid.values()), draw(sizes)), {}
    for name in draw(st.permutations(["x", "a/b", "m", "replicate", "p"]))[: draw(sizes)]:
        own = draw(st.lists(st.integers(0, 3), max_size=2))
        values[name] = (9 * rng.random((*shape, *own))).astype(draw(st.sampled_from(TYPES)))
    return sj.SweepResult(values, grid, draw(st.sampled_from([None, True, False])))


def same(a, b):
    if isinstance(a, dict):
        return type(a) is type(b) and list(a) == list(b) and all(same(a[k], b[k]) for k in a)
    return a is b or (a == b and isinstance(a, bool) == isinstance(b, bool))


@settings(max_examples=200)
@given(sweeps())
def test_a_random_sweep_comes_back_whole(result):
    found = back(result.to_xarray())
    assert (list(found.grid), list(found.values)) == (list(result.grid), list(result.values))
    assert found.reached_target is result.reached_target
    for name, values in result.grid.items():
        assert all(same(*pair) for pair in zip(values, found.grid[name], strict=True))
    for name, x in result.values.items():
        np.testing.assert_array_equal(found.values[name], x, strict=True)
    if result.num_replicates > 1:
        assert back(result.to_xarray().isel(replicate=[0])).reached_target is None
    assert repr(found).splitlines()[0] == repr(result).splitlines()[0]


def study(key, m, law):
    x = law(key, (4,)) / m
    return {"fit": {"error": jnp.abs(x[0]), "ok": x[0] > 0}, "curve": x**2 / jnp.arange(1.0, 5)}


def run(m, count=6):
    grid = {"m": m, "law": {"flat": sj.laws.uniform, "sharp": sj.laws.laplace}}
    return sj.sweep(study, KEY, num_replicates=count, grid=grid)


def test_selecting_joining_and_saving_agree_with_the_sweep_of_that_grid(tmp_path):
    whole = run([1.0, 2.0, 4.0])
    joined = xr.concat([run([1.0]).to_xarray(), run([2.0, 4.0], 9).to_xarray()], "m", join="inner")
    joined.to_netcdf(tmp_path / "study.nc", engine="scipy")
    found = back(xr.load_dataset(tmp_path / "study.nc", engine="scipy"))
    assert found.grid == whole.grid and found.values["fit/ok"].dtype == bool
    for name, x in whole.values.items():
        np.testing.assert_allclose(found.values[name], x, rtol=1e-6)
    part = back(joined.transpose().sel(law="sharp"))
    assert part.slope("fit/error", along="m").slope.item() == pytest.approx(-1, abs=1e-5)
    data = whole.to_xarray()
    data["curve"] *= 0
    assert whole.values["curve"].all()


def test_an_outputs_dimension_becomes_an_axis():
    steps = np.arange(1, 3001)
    draws = np.random.default_rng(0).uniform(1, 2, size=(2, 20, 1)) / np.sqrt(steps)
    data = sj.SweepResult({"last": draws[..., -1], "curve": draws}, {"m": [1, 2]}).to_xarray()
    found = back(data.rename(curve_dim_0="step").assign_coords(step=steps))
    rates = found.slope("curve", along="step", expected=-0.5, tolerance=0.01)
    assert list(found.grid) == ["m", "step"] and rates.verdict.tolist() == ["holds"] * 2
    np.testing.assert_array_equal(found.values["last"][:, 7], draws[..., -1])


def test_a_list_of_points_can_be_selected_and_a_study_from_elsewhere_read():
    points = [{"m": 1.0, "r": 3.0}, {"m": 2.0, "r": 1.0}, {"m": 4.0, "r": 2.0}]
    fn = lambda key, m, r: jax.random.uniform(key) * m  # noqa: E731
    data = sj.sweep(fn, KEY, num_replicates=3, points=points).to_xarray()
    found = back(data.isel(point=data.r < 3))
    assert found.grid == {"point": points[1:]}
    assert found.slope(along="m").slope.item() == pytest.approx(1)
    rows = pd.DataFrame({"replicate": [0, 1, 0, 1], "n": [5, 5, 9, 9], "b": [1.0, 3.0, 2.0, 6.0]})
    found = back(rows.set_index(["replicate", "n"]).to_xarray())
    assert found.performance("b", truth=2.0).bias.tolist() == [0, 2]


def test_what_is_no_sweep_is_refused_with_what_it_lacks():
    data = sj.SweepResult({"x": np.ones((2, 3))}, {"m": [1, 2]}).to_xarray()
    for bad, message in [
        (data.mean("replicate"), "needs one named 'replicate'"),
        (data.assign(usual=data.x.mean("replicate")), r"data\['usual'\] has the dimensions"),
        (data.astype(str), "needs numbers"),
        (data.sel(m=[]), r"no values along \['m'\]"),
        (data.drop_vars("x"), "no variables"),
        (data.to_dataframe(), "data is a DataFrame"),
    ]:
        with pytest.raises(ValueError, match=message):
            back(bad)
    with pytest.raises(ValueError, match=r"sets \['replicate'\]"):
        sj.SweepResult({"x": np.ones((1, 3))}, {"replicate": [1]}).to_xarray()
