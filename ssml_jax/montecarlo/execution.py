"""One run of a sweep: trace it, open its store, run its cells, and report its failures."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ssml_jax.montecarlo import stopping_rule
from ssml_jax.montecarlo.cells import Cells
from ssml_jax.montecarlo.engine.program import Program, programs_of
from ssml_jax.montecarlo.engine.progress import Progress
from ssml_jax.montecarlo.engine.scheduler import Engine
from ssml_jax.montecarlo.engine.tracing import Traces
from ssml_jax.montecarlo.failures import failure_report
from ssml_jax.montecarlo.grid import Grid, by_name, typed_key
from ssml_jax.montecarlo.pure import Replicate
from ssml_jax.montecarlo.results.result import SweepResult
from ssml_jax.montecarlo.store.folder import open_store
from ssml_jax.montecarlo.store.identity import Request


def run_sweep(
    fn: Replicate,
    key: Array,
    axes: Grid,
    begun: list[Cells],
    *,
    num_replicates: int,
    batch_size: int | None,
    store: str | os.PathLike[str] | None,
    static: Collection[str],
    devices: Sequence[Any] | None,
    progress: bool,
    target_error: Mapping[str, float] | None,
    if_changed: str,
    memory: float | None,
) -> SweepResult:
    """`sweep`, for checked arguments. The cells go into `begun`, where a stop can find them."""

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
        return SweepResult(cells.leading(count), by_name(axes))

    with contextlib.ExitStack() as stack:
        stack.enter_context(no_mesh())
        key = _detached(typed_key(key))
        engine = Engine(key, list(devices or jax.devices()), memory, batch_size)
        traces = Traces(fn, key, axes, static)
        if num_replicates > 1 and not any(x.recording.uses_first_input for x in traces.table.flat):
            message = "fn ignores its key, so its replicates are all the same: draw with jax.random"
            warnings.warn(message, stacklevel=3)
        if target_error is not None:
            stopping_rule.check_targets(target_error, traces.outputs)
        programs = programs_of(traces, num_replicates * (engine.hardware.platform == "cpu"))
        cells = Cells(axes, num_replicates, traces.outputs)
        request = Request(
            fn, key, axes, list(traces.table.flat), rerun if if_changed == "replay" else None
        )
        save = stack.enter_context(open_store(store, request, cells, engine.shared))
        begun.append(cells)  # Only now is it known that the stored cells are this sweep's.
        for program in programs:
            engine.prepare(
                program, cells.done, None if target_error is None else stopping_rule.BATCH
            )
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
            warnings.warn(report, stacklevel=3)
        return result


def no_mesh() -> contextlib.AbstractContextManager[Any]:
    """A sweep has a mesh of its own, so it steps out of any that the caller has set."""
    return jax.set_mesh(Mesh(np.empty((), object), ()))


def _run_until(
    run: Callable[[int], SweepResult], targets: Mapping[str, float], most: int
) -> SweepResult:
    """Run until the targets are met. The checks do not depend on time, so a resumed run agrees."""
    count = min(stopping_rule.FIRST, most)
    while True:
        ratio, cause = stopping_rule.shortfall(result := run(count), targets)
        if ratio <= 1 or count == most:
            break
        count = min(stopping_rule.next_count(count, ratio), most)
    if ratio > 1:
        warnings.warn(f"The sweep stopped at num_replicates = {most}, where {cause}.", stacklevel=4)
    return SweepResult({k: x.copy() for k, x in result.values.items()}, result.grid, ratio <= 1)


def _detached(key: Array) -> Array:
    """The key, free of the caller's mesh."""
    bits: Any = np.asarray(jax.random.key_data(key))
    return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(key))
