"""Run a one-replicate function over keys and a grid."""

import contextlib
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh
from tqdm import tqdm

from ssml_jax.montecarlo import stopping
from ssml_jax.montecarlo.cells import Cells
from ssml_jax.montecarlo.executable import Executable
from ssml_jax.montecarlo.grid import Grid, check_positive, keywords, read_grid, typed_key
from ssml_jax.montecarlo.identity import Request
from ssml_jax.montecarlo.plan import cpu_cores, plan
from ssml_jax.montecarlo.program import Program, common_outputs, trace_programs
from ssml_jax.montecarlo.pure import Replicate
from ssml_jax.montecarlo.result import SweepResult
from ssml_jax.montecarlo.running import Deliver, Region, Runner
from ssml_jax.montecarlo.store import open_store


def sweep(
    fn: Replicate,
    key: Array,
    *,
    num_replicates: int,
    grid: Mapping[str, Iterable[Any]] | None = None,
    batch_size: int | None = None,
    store: str | os.PathLike[str] | None = None,
    static: Collection[str] = (),
    vectorize_grid: bool = True,
    devices: Sequence[Any] | None = None,
    progress: bool = True,
    points: Iterable[Mapping[str, Any]] | None = None,
    target_error: Mapping[str, float] | None = None,
) -> SweepResult:
    """Run `fn` for every replicate at every point of a grid.

    Replicate i gets `fold_in(key, i)` at every point. So up to rounding its result depends on
    neither the batch size, the devices, the rest of the grid nor the number of replicates, and
    comparisons across the grid are paired.

    Args:
        fn: A pure function `fn(key, **point)` that returns a dict of arrays.
        key: A JAX key.
        num_replicates: How many at each point, or with `target_error` the most.
        grid: The values of each keyword of `fn`. All combinations are run. Numbers and arrays of
            one shape are traced, and compile once. Any other value, and an integer that `fn` needs
            as a size, is static and costs a compilation.
        batch_size: Replicates at a time on each device. By default it suits the backend, and
            a call lasts under a second where one replicate allows.
        store: A folder that keeps finished replicates. The same call resumes from it, and one with
            more replicates or grid values extends it. Another key or computation is refused.
        static: Names of axes to pass as Python values even though they could be traced.
        vectorize_grid: Do the work that an axis does not change once for the whole axis. Turning it
            off finishes one grid point before the next begins.
        devices: Where to run. The default is every device of every process.
        progress: Show a bar on standard error once the sweep has run for a second.
        points: Settings that are no full grid: a list of dicts with the same keywords, or a table
            with a row for each. They become the first axis, named "point", and are crossed with
            any `grid`. Their values are traced or static by the same rules.
        target_error: For some outputs, the standard error of the mean at which to stop. The sweep
            runs 100 replicates, and then more until every point meets every target. Failed
            replicates do not count towards it. A warning says if `num_replicates` came first.

    Returns:
        A `SweepResult`, with the fields `values`, `grid` and `reached_target`.

    >>> draw = lambda key, scale: {"x": scale * jax.random.normal(key)}
    >>> result = sweep(draw, jax.random.key(0), num_replicates=100, grid={"scale": [1.0, 2.0]})
    >>> result.values["x"].shape, result.standard_error("x").shape
    ((2, 100), (2,))
    """
    check_positive("num_replicates", num_replicates)
    if batch_size is not None:
        check_positive("batch_size", batch_size)
    static = [static] if isinstance(static, str) else static
    axes = read_grid(grid, static, points)

    def replay(grid: Grid, count: int) -> SweepResult:
        local = [options.local_device]
        return sweep(
            fn, key, num_replicates=count, grid=grid, static=static, devices=local, progress=False
        )

    def deliver(where: tuple[Any, ...], outputs: dict[str, np.ndarray]) -> None:
        bar.update(cells.fill(where, outputs))
        save(only_if_due=True)

    with contextlib.ExitStack() as stack:
        # The sweep has a mesh of its own, so it steps out of any that the caller has set.
        stack.enter_context(jax.set_mesh(Mesh(np.empty((), object), ())))
        key = _detached(typed_key(key))
        columns, parts = trace_programs(fn, key, axes, static)
        programs = [program for program, _ in parts]
        if num_replicates > 1 and not any(program.uses_key for program in programs):
            message = "fn ignores its key, so its replicates are all the same: draw with jax.random"
            warnings.warn(message, stacklevel=2)
        cells = Cells(axes, num_replicates, common_outputs(programs))
        if target_error is not None:
            stopping.check_targets(target_error, cells.values)
        options = _Options(
            key, list(columns.values()), list(devices or jax.devices()), batch_size, vectorize_grid
        )
        request = Request(fn, key, axes, programs, options.local_device, replay)
        save = stack.enter_context(open_store(store, request, cells))
        bar = stack.enter_context(_bar(cells, progress))
        traced = [keywords(axes)[1][name] for name in columns]

        def run(count: int) -> dict[str, np.ndarray]:
            for program, spans in parts:
                _finish(program, Region(spans, traced), cells.done[..., :count], options, deliver)
                save()
            return cells.leading(count)

        if target_error is None:
            return SweepResult(run(num_replicates), axes)
        return _run_until(run, target_error, num_replicates, axes)


def _run_until(
    run: Callable[[int], dict[str, np.ndarray]], targets: Mapping[str, float], most: int, axes: Grid
) -> SweepResult:
    """Look at counts that depend on the results alone, so that a resumed sweep stops alike."""
    count = min(stopping.FIRST, most)
    while (ratio := stopping.excess(values := run(count), targets, len(axes))) > 1 and count < most:
        count = min(stopping.next_count(count, ratio), most)
    if ratio > 1:
        warnings.warn(
            f"The sweep stopped at num_replicates = {most}, where a standard error is still "
            f"{ratio:.3g} times its target_error.",
            stacklevel=3,
        )
    return SweepResult({k: x.copy() for k, x in values.items()}, axes, bool(ratio <= 1))


@dataclass(frozen=True)
class _Options:
    """What all the programs of a sweep share."""

    key: Array
    columns: list[np.ndarray]
    devices: list[Any]
    batch_size: int | None
    vectorize_grid: bool

    @property
    def local_device(self) -> Any:
        """One of the devices that this process can ask about."""
        mine = (x for x in self.devices if x.process_index == jax.process_index())
        return next(mine, jax.local_devices()[0])


def _detached(key: Array) -> Array:
    """The key, free of the caller's mesh."""
    bits: Any = np.asarray(jax.random.key_data(key))
    return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(key))


def _bar(cells: Cells, progress: bool) -> tqdm:
    return tqdm(
        total=cells.done.size,
        initial=int(cells.done.sum()),
        unit="replicate",
        delay=1,
        mininterval=0.5,
        leave=False,
        disable=not progress or jax.process_index() > 0,
    )


def _finish(
    program: Program, region: Region, done: np.ndarray, options: _Options, deliver: Deliver
) -> None:
    """Run a program's missing cells, with half the batch whenever a device runs out of memory."""
    if done[np.ix_(*region.spans)].all():
        return
    region, devices, size = region.unfinished(done), options.devices, options.batch_size
    # XLA runs a small operation on one core, so one CPU device gets a thread for each core.
    threads = cpu_cores() if devices[0].platform == "cpu" and len(devices) == 1 else 1
    block = tuple(len(region.spans[i]) if options.vectorize_grid else 1 for i in region.traced)
    if size is not None:
        size = min(size, 2 ** (done.shape[-1] - 1).bit_length())
    batch = plan(program.cut, block, options.local_device, size)
    while True:
        try:
            executable = Executable(program, options.key, options.columns, batch, devices)
            return Runner(executable, region, done, threads, full=size is not None).run(deliver)
        except jax.errors.JaxRuntimeError as error:
            smaller = batch.halved()
            # Other processes would not know to start again.
            if "RESOURCE_EXHAUSTED" not in str(error) or not smaller or jax.process_count() > 1:
                raise
            batch = smaller
