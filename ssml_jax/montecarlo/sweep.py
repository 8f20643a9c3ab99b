"""Run a one-replicate function over keys and a grid."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ssml_jax._boundary.checks import check_choice, check_count
from ssml_jax.montecarlo import stopping
from ssml_jax.montecarlo.cells import Cells, num_whole
from ssml_jax.montecarlo.engine import Engine
from ssml_jax.montecarlo.failures import failure_report
from ssml_jax.montecarlo.grid import Grid, read_grid, typed_key
from ssml_jax.montecarlo.identity import Request
from ssml_jax.montecarlo.names import Named
from ssml_jax.montecarlo.program import Program, programs_of
from ssml_jax.montecarlo.progress import Progress
from ssml_jax.montecarlo.pure import Replicate
from ssml_jax.montecarlo.result import SweepResult
from ssml_jax.montecarlo.store import open_store
from ssml_jax.montecarlo.tracing import Traces


def sweep(
    fn: Replicate,
    key: Array,
    *,
    num_replicates: int,
    grid: Mapping[str, Iterable[Any]] | None = None,
    batch_size: int | None = None,
    store: str | os.PathLike[str] | None = None,
    static: Collection[str] = (),
    devices: Sequence[Any] | None = None,
    progress: bool = True,
    points: Iterable[Mapping[str, Any]] | None = None,
    target_error: Mapping[str, float] | None = None,
    if_changed: str = "refuse",
    memory: float | None = None,
) -> SweepResult:
    """Run `fn` for every replicate at every point of a grid.

    Replicate i gets `fold_in(key, i)` at every point. So up to rounding its result depends on
    neither the batch size, the devices, the rest of the grid nor the number of replicates, and
    comparisons across the grid are paired.

    The points advance together, so you can stop it at any time. The `KeyboardInterrupt` then has a
    `result` with the replicates that every point has, or None if there are none yet.

    Args:
        fn: A pure function `fn(key, **point)` that returns a dict of arrays, a dataclass such as
            an `EnergyTest`, or any other pytree. Outputs are named by their paths, as in
            "test/pvalue".
        key: A JAX key.
        num_replicates: How many at each point, or with `target_error` the most.
        grid: The values of each keyword of `fn`. All combinations are run. Floats, and float
            arrays of one shape, are traced. Integers and all other values are static: `fn` gets
            them as they are, and is traced for each. A dict, such as {"adam": ..., "sgd": ...},
            gives names to static values: `fn` gets the value, and the result has the name.
        batch_size: The most replicates at a time on each device. By default an accelerator gets
            as many as its memory holds, and a call on a CPU lasts under a second if it can.
        store: A folder that keeps finished replicates. The same call resumes from it, and one with
            more replicates or grid values extends it. Another key or computation is refused.
        static: Names of axes to pass as Python values even though they could be traced.
        devices: Where to run. The default is every device of every process.
        progress: After a second, show a bar with the time left, on standard error.
        points: Settings that are no full grid: a list of dicts with the same keywords, or a table
            with a row for each. They become the first axis, named "point", and are crossed with
            any `grid`. Their values are traced or static by the same rules.
        target_error: For some outputs, the standard error of the mean at which to stop. The sweep
            runs 100 replicates, and then more until every point meets every target. An error is
            trusted once about 25 replicates differ from the usual value. Failed replicates do not
            count. A warning says if `num_replicates` came first.
        if_changed: What to do with a store whose computation has another hash. "refuse" raises.
            "replay" runs some of its replicates again, and goes on if they agree.
        memory: The bytes that each device has for the sweep. The default is all that it reports.

    Returns:
        A `SweepResult`.

    >>> draw = lambda key, scale: {"x": scale * jax.random.normal(key)}
    >>> result = sweep(draw, jax.random.key(0), num_replicates=100, grid={"scale": [1.0, 2.0]})
    >>> result.values["x"].shape, result.standard_error("x").shape
    ((2, 100), (2,))
    """
    check_count("num_replicates", num_replicates)
    if batch_size is not None:
        check_count("batch_size", batch_size)
    check_choice("if_changed", if_changed, ("refuse", "replay"))
    static = [static] if isinstance(static, str) else static
    axes = read_grid(grid, static, points)

    def rerun(again: Cells) -> None:
        local = Engine(key, [engine.local_device], memory, batch_size)
        for program in programs:
            local.prepare(program, again.done)
        local.advance(again.done, lambda _, where, outputs: again.fill(where, outputs))

    def deliver(program: Program, where: tuple[Any, ...], outputs: dict[str, np.ndarray]) -> None:
        meter.add(program, cells.fill(where, outputs))
        save(only_if_due=True)

    def run(count: int) -> SweepResult:
        engine.advance(cells.done[..., :count], deliver, meter.start)
        save()
        return SweepResult(cells.leading(count), _by_name(axes))

    with _stoppable(axes) as begun, contextlib.ExitStack() as stack:
        stack.enter_context(no_mesh())
        key = _detached(typed_key(key))
        engine = Engine(key, list(devices or jax.devices()), memory, batch_size)
        traces = Traces(fn, key, axes, static)
        if num_replicates > 1 and not any(x.recording.uses_first_input for x in traces.table.flat):
            message = "fn ignores its key, so its replicates are all the same: draw with jax.random"
            warnings.warn(message, stacklevel=2)
        if target_error is not None:
            stopping.check_targets(target_error, traces.outputs)
        programs = programs_of(traces, num_replicates * (engine.hardware.platform == "cpu"))
        cells = Cells(axes, num_replicates, traces.outputs)
        request = Request(
            fn, key, axes, list(traces.table.flat), rerun if if_changed == "replay" else None
        )
        save = stack.enter_context(open_store(store, request, cells, engine.shared))
        begun.append(cells)  # Only now is it known that the stored cells are this sweep's.
        for program in programs:
            engine.prepare(program, cells.done, None if target_error is None else stopping.BATCH)
        shown = progress and not (engine.shared and jax.process_index() > 0)
        meter = Progress(programs, cells.done, shown)
        with meter.bar:
            if target_error is None:
                result = run(num_replicates)
            else:
                result = _run_until(run, target_error, num_replicates)
        if report := failure_report(
            fn, key, dataclasses.replace(result, grid=axes), traces.columns
        ):
            warnings.warn(report, stacklevel=2)
        return result


@contextlib.contextmanager
def _stoppable(axes: Grid) -> Iterator[list[Cells]]:
    """Give Ctrl-C the `result` so far, of the cells that the caller puts into the list."""
    begun: list[Cells] = []
    try:
        yield begun
    except KeyboardInterrupt:
        stop: Any = KeyboardInterrupt("The sweep was stopped before every point had a replicate.")
        stop.result = None
        if count := num_whole(begun[0].done) if begun else 0:
            values = {name: x.copy() for name, x in begun[0].leading(count).items()}
            stop.result = SweepResult(values, _by_name(axes))
            stop.args = (
                f"The sweep was stopped with {count:,} replicates at every point. They are this "
                "exception's `result`. In a notebook, run this next:\n\n"
                "    import sys; result = sys.last_value.result",
            )
        raise stop from None


def _by_name(axes: Grid) -> Grid:
    """The grid of a result, which has a named value's name alone."""
    return {k: [str(x) if isinstance(x, Named) else x for x in v] for k, v in axes.items()}


def no_mesh() -> contextlib.AbstractContextManager[Any]:
    """A sweep has a mesh of its own, so it steps out of any that the caller has set."""
    return jax.set_mesh(Mesh(np.empty((), object), ()))


def _run_until(
    run: Callable[[int], SweepResult], targets: Mapping[str, float], most: int
) -> SweepResult:
    """Look at counts that depend on the results alone, so that a resumed sweep stops alike."""
    count = min(stopping.FIRST, most)
    while True:
        ratio, cause = stopping.shortfall(result := run(count), targets)
        if ratio <= 1 or count == most:
            break
        count = min(stopping.next_count(count, ratio), most)
    if ratio > 1:
        warnings.warn(f"The sweep stopped at num_replicates = {most}, where {cause}.", stacklevel=3)
    return SweepResult({k: x.copy() for k, x in result.values.items()}, result.grid, ratio <= 1)


def _detached(key: Array) -> Array:
    """The key, free of the caller's mesh."""
    bits: Any = np.asarray(jax.random.key_data(key))
    return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(key))
