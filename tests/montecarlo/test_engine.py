"""`sweep` is `pure_sweep`, whatever the plan, and does no work twice."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssml_jax as sj
from experiments.benchmarks import replicates
from ssml_jax.montecarlo.engine import executable, plan
from ssml_jax.montecarlo.engine.compiling import lower
from ssml_jax.montecarlo.engine.pieces import cutter, graph
from ssml_jax.montecarlo.engine.program import programs_of
from ssml_jax.montecarlo.engine.tracing import Traces
from tests.helpers import KEY, assert_trees_close
from tests.platforms import cutting, forms_of, planned_for

pytestmark = pytest.mark.usefixtures("standard_promotion")

GRID = {"m": [50, 70, 90], "r": [0.0, 0.3, 0.6, 0.8, 0.9], "size": [3, 4]}
TABLE = np.float32([0.5, 1.5])


def replicate(key, m, r, size):
    """It has parts that depend on each set of axes, a loop, a branch and a factorisation."""
    first, second = jax.random.split(key)
    x = jax.random.normal(first, (size, 40))
    top = jnp.linalg.eigvalsh(x @ x.T)[-1]
    halvings = jax.lax.while_loop(lambda y: y[0] > r + 1, lambda y: (y[0] / 2, y[1] + 1), (top, 0))
    wide = jnp.cumsum(jax.random.normal(second, (2000,)) * r + m).mean()
    small = top / m
    return {
        "top": top * TABLE,
        "halvings": halvings[1],
        "branch": jax.lax.cond(x[0, 0] > r, lambda: wide, lambda: small),
        "fixed": m * size + r,
        "given": r,
        "one": 1.0,
    }


@pytest.fixture(scope="module")
def definition():
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return jax.jit(lambda: sj.pure_sweep(replicate, KEY, num_replicates=7, grid=GRID))()


@pytest.fixture
def calls(monkeypatch):
    """The replicates and the grid points of each call, all of whose outputs are fetched at once."""
    found, fetch = [], executable.Executable._fetch

    def counted(self, arrays, block, count):
        found.append((count, int(np.prod(list(map(len, block))))))
        return fetch(self, arrays, block, count)

    monkeypatch.setattr(executable.Executable, "_fetch", counted)
    return found


def test_the_definition_is_a_loop(definition):
    for i, j, k, n in [(0, 0, 0, 0), (2, 3, 1, 6), (1, 4, 0, 3)]:
        point = {"m": GRID["m"][i], "r": GRID["r"][j], "size": GRID["size"][k]}
        cell = jax.tree.map(lambda x, place=(i, j, k, n): x[place], definition)
        assert_trees_close(cell, sj.run_replicate(replicate, KEY, n, point))


@pytest.mark.parametrize("cut", [True, False])
@pytest.mark.parametrize(
    ("platform", "memory"), [("cpu", None), ("cuda", 16e9), ("cuda", 1.5e6), ("tpu", 2e5)]
)
def test_every_plan_gives_the_cells_of_the_definition(definition, calls, cut, platform, memory):
    options = {"num_replicates": 7, "grid": GRID, "memory": memory}
    with cutting(cut), planned_for(platform):
        result = sj.sweep(replicate, KEY, **options)
    assert list(result.values) == ["top", "halvings", "branch", "fixed", "given", "one"]
    assert_trees_close(result.values, definition)
    assert sum(count * points for count, points in calls) == 7 * 30
    if memory == 16e9:
        assert calls == [(7, 15)] * 2
    elif memory == 1.5e6:
        assert all(count < 7 and points == 15 for count, points in calls)
    elif memory == 2e5:
        assert all(points < 15 for _, points in calls)


@pytest.mark.parametrize("cut", [True, False])
@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_work_that_an_axis_does_not_change_is_done_once(cut, platform):
    values, seen = [1.0, 2.0, 3.0], []

    def costly(x):
        seen.append(float(x))
        return np.asarray(x)

    def fn(key, scale):
        x = jax.random.normal(key)
        return {"x": scale * jax.pure_callback(costly, x, x, vmap_method="sequential")}

    with cutting(cut), planned_for(platform), forms_of("cpu"):
        result = sj.sweep(fn, KEY, num_replicates=4, grid={"scale": values}, batch_size=4)
    assert len(seen) == 4
    np.testing.assert_allclose(result.values["x"], np.outer(values, seen), rtol=1e-6)


def test_a_repeated_call_runs_once_and_one_on_other_inputs_runs_again():
    def traced_afresh():
        def long(x):
            for _ in range(60):
                x = x + jnp.sin(x) / 100
            return x

        return jax.jit(long)

    long, twin = traced_afresh(), traced_afresh()

    def fn(key):
        x = jax.random.normal(key)
        first, again, other = long(x), twin(x), long(x / 100)
        return {"again": again, "both": long(first + again), "other": other - first}

    with cutting(True):
        pieces = cutter.cut(jax.make_jaxpr(fn)(KEY).jaxpr, [frozenset({graph.KEY})]).pieces
        found = sj.sweep(fn, KEY, num_replicates=4).values
    calls = [e.params.get("name") for piece in pieces for e in piece.jaxpr.eqns]
    assert calls.count("long") == 3
    assert_trees_close(found, sj.pure_sweep(fn, KEY, num_replicates=4), 1e-5)


@pytest.mark.parametrize("cut", [True, False])
def test_an_integer_axis_shares_its_draws_too(cut):
    def sorts_needed(fn):
        """The entries that a batch of 4 sorts, by the compiler's input."""
        traces = Traces(fn, KEY, {"m": [2, 3, 5]}, ())
        with cutting(cut):
            (program,) = programs_of(traces)
        batch = plan.plan(program.graph, plan.Hardware("cuda", 2**30), 4, [3], None)
        text = "".join(lower(x, 4, batch, jax.devices()).as_text() for x in program.graph.pieces)
        return re.findall(r"@sort\(%arg0: tensor<([\dx]+)xf32>", text)

    assert sorts_needed(lambda key, m: jnp.sort(jax.random.normal(key, (9,))) * m) == ["4x9"]
    assert sorts_needed(lambda key, m: jnp.sort(jax.random.normal(key, (9,)) * m)) == ["4x3x9"]


def test_traces_are_joined_only_where_they_have_one_form():
    def fn(key, a, b, seed):
        other = jax.random.normal(KEYS[seed])
        x = jax.random.normal(key) * a + np.float32([a * b, b]) + other
        return {"x": jnp.sin(x) if a * b == 6 else x}

    KEYS = [jax.random.key(5), jax.random.key(6)]
    grid = {"a": [1, 2, 3, 4], "b": [3, 5, 2, 7], "seed": [0, 1]}
    values = sj.sweep(fn, KEY, num_replicates=2, grid=grid).values["x"]
    for place in itertools.product(range(4), range(4), range(2)):
        point = {name: grid[name][i] for name, i in zip(grid, place, strict=True)}
        expected = fn(jax.random.fold_in(KEY, 1), **point)["x"]
        np.testing.assert_allclose(values[place][1], expected, atol=1e-5)


def test_a_sweep_to_a_target_keeps_one_batch(calls):
    with planned_for("cuda"):
        draw = lambda key: jax.random.normal(key)  # noqa: E731
        result = sj.sweep(draw, KEY, num_replicates=10**6, target_error={"value": 0.02})
    assert 2500 * 0.9 < result.num_replicates == sum(count for count, _ in calls) < 2500 * 1.3
    assert max(calls) == (512, 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", replicates.STUDIES)
def test_a_gpus_plan_and_kernels_give_the_cpus_numbers_on_the_papers_studies(name):
    axis, values, _ = replicates.STUDIES[name]
    options = {"num_replicates": 4, "grid": {axis: values[-3:]}}
    on_cpu = sj.sweep(getattr(sj.studies, name), KEY, **options).values
    with planned_for("cuda"), forms_of("cuda"):
        on_gpu = sj.sweep(getattr(sj.studies, name), KEY, **options).values
    # Rounding may move a near tie, and with it one or two of the 500 points.
    np.testing.assert_allclose(*(list(x.values()) for x in (on_gpu, on_cpu)), atol=2.5 / 500)
