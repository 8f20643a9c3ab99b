"""A sweep can be stopped at any time, and what it has then is a smaller whole sweep."""

import functools
import itertools
import types

import jax
import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax.montecarlo import cells
from ssml_jax.montecarlo.engine import executable, progress, running, scheduler
from tests.helpers import KEY, assert_trees_close
from tests.platforms import planned_for

GRID = {"size": {"small": 3, "middle": 4, "large": 5}, "scale": [1.0, 2.0]}


def draw(key, size, scale):
    return {"x": scale * jax.random.normal(key, (size,)).max()}


def stop_after(monkeypatch, calls):
    fill, count = cells.Cells.fill, itertools.count(1)

    def interrupted(*arguments):
        filled = fill(*arguments)
        if next(count) == calls:
            raise KeyboardInterrupt
        return filled

    monkeypatch.setattr(cells.Cells, "fill", interrupted)


@pytest.mark.parametrize("options", [{}, {"target_error": {"x": 1e-9}}, {"batch_size": 4}])
def test_a_stopped_sweep_over_several_programs_has_the_first_replicates(monkeypatch, options):
    stop_after(monkeypatch, 10)
    with pytest.raises(KeyboardInterrupt, match="sys.last_value.result") as stop:
        sj.sweep(draw, KEY, num_replicates=10**7, grid=GRID, memory=2**24, **options)
    found = stop.value.result
    whole = sj.sweep(draw, KEY, num_replicates=found.num_replicates + 1, grid=GRID)
    assert found.grid == whole.grid and 0 < found.num_replicates < 10**7
    assert_trees_close(found.values["x"], whole.values["x"][..., :-1], 1e-6)


def test_a_sweep_that_is_stopped_too_soon_has_no_result(monkeypatch):
    stop_after(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt, match="before every point") as stop:
        sj.sweep(draw, KEY, num_replicates=9, grid=GRID)
    assert stop.value.result is None


@pytest.mark.parametrize("room", [10**6, 1])
def test_an_accelerators_calls_stay_full_and_no_program_is_built_twice(monkeypatch, room):
    calls, call = [], executable.Executable.__call__

    def counted(self, replicates, blocks):
        calls.append((self, len(replicates)))
        return call(self, replicates, blocks)

    monkeypatch.setattr(executable.Executable, "__call__", counted)
    monkeypatch.setattr(scheduler, "MAX_EQUATIONS", room)
    with planned_for("cuda"):
        sj.sweep(draw, KEY, num_replicates=700, grid=GRID, batch_size=7)
    programs, sizes = zip(*calls, strict=True)
    assert set(sizes) == {7} and len(sizes) == 300 and len(set(programs)) == 3
    assert len(set(programs[:3])) == (3 if room > 1 else 1)


def test_the_time_left_weighs_each_program_and_leaves_out_its_compilation(monkeypatch):
    class Program:
        def __init__(self, place):
            self.spans = [np.array([place])]

    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    quick, slow = Program(0), Program(1)
    meter, estimates = progress.Progress([quick, slow], np.zeros((2, 100), bool), False), []
    for program, count, seconds in [(quick, 50, 1), (slow, 2, 4)]:
        clock.now += 30
        meter.start()
        clock.now += seconds
        meter.add(program, count)
        estimates.append(meter.seconds_left())
    assert estimates == [None, pytest.approx(1 + 98 * 2)]


NOTEBOOK = """
import jax, numpy as np, ssml_jax as sj

def study(key, size):
    return {"x": jax.numpy.sort(jax.random.normal(key, (size,)))[::size // 2]}

def run(count, **options):
    grid = {"size": [2000, 3000, 4000]}
    return sj.sweep(study, jax.random.key(0), num_replicates=count, grid=grid, **options)
"""


@pytest.mark.slow
def test_the_stop_button_of_a_real_kernel(tmp_path):
    manager = pytest.importorskip("jupyter_client.manager")
    kernel, client = manager.start_new_kernel(startup_timeout=120, cwd=str(tmp_path))

    def execute(code, **options):
        return client.execute_interactive(code, timeout=300, **options)["content"]

    def stop_once_running(message):
        if "left" in message["content"].get("text", "") and not pressed:
            pressed.append(True)
            kernel.interrupt_kernel()

    try:
        assert execute(NOTEBOOK)["status"] == "ok"
        for store in (None, "store"):
            pressed = []
            stopped = execute(f"run(10**6, store={store!r})", output_hook=stop_once_running)
            assert stopped["ename"] == "KeyboardInterrupt"
            advice = stopped["evalue"].splitlines()[-1].strip()
            checks = [
                "count = result.num_replicates",
                "assert 0 < count < 10**6",
                "assert (result.values['x'] == run(count + 5).values['x'][:, :-5]).all()",
                "assert (result.values['x'] == sj.load_sweep('store').values['x']).all()",
            ]
            reply = execute("\n".join([advice, *checks[: 4 if store else 3]]))
            assert reply["status"] == "ok", reply
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


@pytest.mark.parametrize("options", [{}, {"target_error": {"x": 1e-9}}])
@pytest.mark.filterwarnings("ignore:The sweep stopped")
def test_a_store_that_grows_both_ways_gives_each_point_its_own_numbers(tmp_path, options):
    """The new point runs alone in the first rounds, and then in a block with the others."""
    run = functools.partial(sj.sweep, draw, KEY, batch_size=4)
    run(num_replicates=100, grid=GRID | {"scale": [2.0, 3.0]}, store=tmp_path)
    grid = GRID | {"scale": [1.0, 2.0, 3.0]}
    with planned_for("cuda"):
        found = run(num_replicates=400, grid=grid, store=tmp_path, **options)
    assert_trees_close(found.values, run(num_replicates=400, grid=grid).values, 1e-6)


def test_a_resumed_sweep_advances_its_points_together(tmp_path, monkeypatch):
    run = functools.partial(sj.sweep, draw, KEY, grid=GRID, batch_size=4, store=tmp_path)
    run(num_replicates=200)
    ends, advance = [], running.Runner.run

    def noted(self, done, deliver):
        ends.append((done.shape[-1] - 200) / self.unit)
        return advance(self, done, deliver)

    monkeypatch.setattr(running.Runner, "run", noted)
    run(num_replicates=2000)
    assert ends[:3] == [1, 1, 1] and max(ends[3:6]) <= 17
