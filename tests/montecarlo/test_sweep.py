import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax import plot
from ssml_jax.estimators.units import in_float64
from ssml_jax.montecarlo.engine import executable, plan, program, tracing
from tests.helpers import KEY

GRID = {"scale": [1.0, 2.0, 3.0], "offset": [0.0, 10.0]}


def draw(key, scale, offset):
    x = scale * jax.random.normal(key, (2,)) + offset
    return {"x": x, "positive": x[0] > 0}


def loop(count):
    noise = np.stack([jax.random.normal(jax.random.fold_in(KEY, i), (2,)) for i in range(count)])
    return np.array([[s * noise + o for o in GRID["offset"]] for s in GRID["scale"]])


@pytest.mark.quick
@pytest.mark.parametrize("options", [{}, {"batch_size": 3}, {"static": ["scale"]}])
def test_matches_a_loop(options):
    result = sj.sweep(draw, KEY, num_replicates=7, grid=GRID, **options)
    np.testing.assert_allclose(result.values["x"], loop(7), rtol=1e-5)
    assert result.values["positive"].dtype == bool


@pytest.mark.quick
@pytest.mark.parametrize("batch_size", [None, 3])
def test_pure_form_matches_a_loop_under_jit(batch_size):
    run = jax.jit(
        lambda k: sj.pure_sweep(draw, k, num_replicates=7, grid=GRID, batch_size=batch_size)
    )
    np.testing.assert_allclose(run(KEY)["x"], loop(7), rtol=1e-5)


@pytest.mark.quick
def test_floats_are_traced_once_and_integers_are_passed_as_they_are():
    traces = []

    def fn(key, m, r):
        traces.append(m)
        return {"x": r * jax.random.randint(key, (), 0, m).astype(float)}

    sj.sweep(fn, KEY, num_replicates=10, grid={"m": [5, 50], "r": [0, 0.1, 0.2]}, batch_size=3)
    assert traces == [5, 50]


@pytest.mark.quick
@pytest.mark.filterwarnings("ignore:fn ignores its key")
def test_a_changed_closure_is_never_stale():
    settings = {"shift": 0.0, "table": jnp.zeros(2)}

    def fn(key):
        return {"x": settings["table"] + settings["shift"]}

    for shift, table in [(0.0, 0.0), (1.0, 0.0), (1.0, 5.0)]:
        settings.update(shift=shift, table=jnp.full(2, table))
        assert (sj.sweep(fn, KEY, num_replicates=2).values["x"] == shift + table).all()


@pytest.mark.quick
def test_sizes_strings_and_vectors_can_be_swept():
    seen = set()

    def fn(key, n, count, kind, vector):
        total = jnp.ones(n).sum() * vector.sum() + count
        seen.add((n, kind))
        return {"x": total if kind == "plus" else -total}

    grid = {
        "count": [0, 100],
        "n": [2, 3],
        "kind": ["plus", "minus"],
        "vector": [[1.0, 0], [1.0, 1]],
    }
    values = sj.sweep(fn, KEY, num_replicates=1, grid=grid).values["x"]
    assert len(seen) == 4
    assert values.shape == (2, 2, 2, 2, 1)
    assert (values[1, 1, 1, 1, 0], values[0, 0, 0, 0, 0]) == (-106, 2)


@pytest.mark.quick
def test_frame_has_means_and_standard_errors():
    frame = sj.sweep(draw, KEY, num_replicates=7, grid=GRID).to_frame()
    row = frame.query("scale == 2 and offset == 10 and output == 'x' and `index` == 1").squeeze()
    draws = loop(7)[1, 1, :, 1]
    assert len(frame) == 6 * 3
    assert row["mean"] == pytest.approx(draws.mean(), rel=1e-5)
    assert row.standard_error == pytest.approx(draws.std(ddof=1) / np.sqrt(7), rel=1e-4)


@pytest.mark.parametrize("moment", ["__init__", "__call__"])
def test_a_device_that_runs_out_of_memory_gets_half_the_batch(monkeypatch, moment):
    original, sizes = getattr(executable.Executable, moment), []

    def limited(self, *arguments):
        result = original(self, *arguments)
        sizes.append(self.batch.replicates)
        if self.batch.replicates > 2:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return result

    monkeypatch.setattr(executable.Executable, moment, limited)
    result = sj.sweep(draw, KEY, num_replicates=7, grid=GRID, batch_size=8)
    assert list(dict.fromkeys(sizes)) == [7, 3, 1]
    np.testing.assert_allclose(result.values["x"], loop(7), rtol=1e-5)


@pytest.mark.parametrize("grid", [{"shift": [0.0]}, {"shift": [0.0, 1.0, 2.0, 3.0]}])
def test_many_eigendecompositions_finish(grid):
    def fn(key, shift):
        x = jax.random.normal(key, (100, 100)) + shift
        return {"gap": jnp.linalg.eigvalsh(x @ x.T).sum() / jnp.square(x).sum() - 1}

    assert np.abs(sj.sweep(fn, KEY, num_replicates=128, grid=grid).values["gap"]).max() < 1e-4


@pytest.mark.parametrize(
    ("fn", "options", "message"),
    [
        (
            lambda key, n: {"x": jax.random.normal(key, (n,))},
            {"grid": {"n": [1, 2]}},
            "same names and shapes",
        ),
        (draw, {"grid": {"scale": []}}, "empty"),
        (draw, {"grid": {"scale": 1.0}}, "list of values"),
        (draw, {"grid": GRID, "static": ["n"]}, "static names"),
        (draw, {"grid": GRID, "batch_size": 0}, "batch_size is 0"),
        (draw, {"grid": GRID, "if_changed": "ignore"}, "if_changed is 'ignore'"),
    ],
)
def test_bad_arguments_are_named(fn, options, message):
    with pytest.raises(ValueError, match=message):
        sj.sweep(fn, KEY, num_replicates=2, **options)


def test_numpy_habits_are_pointed_out():
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="ignores its key"):
        sj.sweep(lambda key: {"x": rng.normal()}, KEY, num_replicates=2)
    with pytest.raises(TypeError, match=r"axes \['s'\].*`static`"):
        sj.sweep(lambda key, s: {"x": 1 if s > 2 else 0}, KEY, num_replicates=2, grid={"s": [1.0]})


def test_a_long_chain_runs_few_replicates_side_by_side():
    def widths(steps):
        def chain(key):
            return {
                "x": jax.lax.fori_loop(
                    0, steps, lambda i, x: x + jax.random.normal(jax.random.fold_in(key, i)), 0.0
                )
            }

        (found,) = program.programs_of(tracing.Traces(chain, KEY, {}, ()))
        return min(plan.plan(found.graph, plan.Hardware("cpu", 2**33), 10**4, (), None).lanes)

    assert widths(200_000) <= 8 < 256 <= widths(100)


def test_scoped_settings_and_nested_values():
    with in_float64():
        wide = sj.sweep(draw, KEY, num_replicates=7, grid=GRID).values["x"]
        expected = loop(7)
    assert wide.dtype == np.float64
    np.testing.assert_allclose(wide, expected, rtol=1e-12)
    with jax.set_mesh(jax.make_mesh((1,), ("data",))):
        meshed = sj.sweep(draw, jax.random.key(0), num_replicates=7, grid=GRID).values["x"]
    np.testing.assert_allclose(meshed, loop(7), rtol=1e-5)

    def fn(key, sizes, law):
        return {"x": jax.random.uniform(key) * 0 + sum(sizes[1]) * law["scale"]}

    grid = {"sizes": [(1, [2, 3]), (1, [4])], "law": [{"scale": 1.0}, {"scale": 2.0}]}
    result = sj.sweep(fn, KEY, num_replicates=2, grid=grid)
    assert result.to_frame()["mean"].tolist() == [5, 10, 4, 8]
    assert plot.sweep(result, "sizes", at={"law": {"scale": 2.0}}).lines[
        0
    ].get_ydata().tolist() == [10, 8]
    assert len(plot.sweep(result, "law").lines) == 2
