"""Run a one-replicate function over keys and a grid."""

import contextlib
import functools
import itertools
import os
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import threadpoolctl
from jax import Array
from tqdm import tqdm

from ssml_jax.montecarlo.cells import Cells
from ssml_jax.montecarlo.executable import Batch, Executable, cpu_cores, plan
from ssml_jax.montecarlo.grid import Grid, check_positive, read_grid, typed_key
from ssml_jax.montecarlo.program import Program, common_outputs, trace_programs
from ssml_jax.montecarlo.pure import Replicate
from ssml_jax.montecarlo.result import SweepResult
from ssml_jax.montecarlo.store import Request, open_store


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
) -> SweepResult:
    """Run `fn` for every replicate at every point of a grid.

    Replicate i gets `fold_in(key, i)` at every point. So up to rounding its result depends on
    neither the batch size, the devices, the rest of the grid nor the number of replicates, and
    comparisons across the grid are paired.

    Args:
        fn: A pure function `fn(key, **point)` that returns a dict of arrays.
        key: A JAX key.
        num_replicates: How many at each point.
        grid: The values of each keyword of `fn`. All combinations are run. Numbers and arrays of
            one shape are traced, and compile once. Any other value, and an integer that `fn` needs
            as a size, is static and costs a compilation.
        batch_size: Replicates at a time on each device. By default it suits the backend.
        store: A folder that keeps finished replicates. The same call resumes from it, and one with
            more replicates or grid values extends it. Another key or computation is refused.
        static: Names of axes to pass as Python values even though they could be traced.
        vectorize_grid: Run grid points together, so that work which an axis does not change is done
            once. Turn it off if points need very different numbers of iterations.
        devices: Where to run. The default is every device of every process.
        progress: Show a bar on standard error once the sweep has run for a second.

    >>> draw = lambda key, scale: {"x": scale * jax.random.normal(key)}
    >>> result = sweep(draw, jax.random.key(0), num_replicates=100, grid={"scale": [1.0, 2.0]})
    >>> result.values["x"].shape, result.standard_error("x").shape
    ((2, 100), (2,))
    """
    check_positive("num_replicates", num_replicates)
    if batch_size is not None:
        check_positive("batch_size", batch_size)
    key = typed_key(key)
    static = [static] if isinstance(static, str) else static
    axes = read_grid(grid, static)
    devices = list(devices or jax.devices())
    on_cpu = devices[0].platform == "cpu"
    # XLA runs a small operation on one core, so one CPU device gets a thread for each core.
    threads = cpu_cores() if on_cpu and len(devices) == 1 else 1

    columns, programs = trace_programs(fn, key, axes, static)
    if num_replicates > 1 and not any(program.uses_key for program in programs.values()):
        message = "fn ignores its key, so its replicates are all the same: draw with jax.random"
        warnings.warn(message, stacklevel=2)
    cells = Cells(axes, num_replicates, common_outputs(programs.values()))

    def replay(grid: Grid, count: int) -> SweepResult:
        local = jax.local_devices()[:1]
        return sweep(fn, key, num_replicates=count, grid=grid, static=static, devices=local)

    def build(program: Program, block: tuple[int, ...], count: int) -> Executable:
        share = -(-count // (len(devices) * (4 * threads if on_cpu else 1)))
        block = block if vectorize_grid else (1,) * len(block)
        batch = plan(program, block, share, jax.local_devices()[0])
        if batch_size is not None:
            batch = Batch(min(batch_size, -(-count // len(devices))), batch.block)
        return Executable(program, key, batch, devices, fixed_size=batch_size is not None)

    with (
        open_store(store, Request(fn, key, axes, list(programs.values()), replay), cells) as save,
        tqdm(
            total=cells.done.size,
            initial=int(cells.done.sum()),
            unit="replicate",
            delay=1,
            mininterval=0.5,
            leave=False,
            disable=not progress or jax.process_index() > 0,
        ) as bar,
    ):
        for position, program in programs.items():
            jobs = _jobs(axes, columns, position, cells.done, functools.partial(build, program))
            for job, outputs in _run(jobs, threads, on_cpu):
                bar.update(cells.fill(np.ix_(*job.positions, job.replicates), outputs))
                save(only_if_due=True)
            save()
    return SweepResult(cells.values, axes)


@dataclass(frozen=True)
class _Job:
    """One call: some replicates at some positions along each axis of the grid."""

    executable: Executable
    positions: list[np.ndarray]
    replicates: np.ndarray
    columns: list[np.ndarray]


def _jobs(
    axes: Grid,
    columns: dict[str, np.ndarray],
    static_position: tuple[int, ...],
    done: np.ndarray,
    build: Callable[[tuple[int, ...], int], Executable],
) -> Iterator[_Job]:
    """The calls that finish one program's part of the grid."""
    fixed = iter(static_position)
    spans = [np.arange(len(axes[n])) if n in columns else np.array([next(fixed)]) for n in axes]
    missing = ~done[np.ix_(*spans)]
    if not missing.any():
        return
    spans = [
        span[np.moveaxis(missing, axis, 0).reshape(len(span), -1).any(axis=1)]
        for axis, span in enumerate(spans)
    ]
    lengths = tuple(len(span) for name, span in zip(axes, spans, strict=True) if name in columns)
    executable = build(lengths, len(_unfinished(done, spans)))
    sizes = dict(zip(columns, executable.batch.block, strict=True))
    blocks = [_chunks(span, sizes.get(name, 1)) for name, span in zip(axes, spans, strict=True)]
    for block in itertools.product(*blocks):
        points = [columns[n][span] for n, span in zip(axes, block, strict=True) if n in columns]
        for replicates in _chunks(_unfinished(done, block), executable.width):
            yield _Job(executable, list(block), replicates, points)


def _unfinished(done: np.ndarray, spans: Sequence[np.ndarray]) -> np.ndarray:
    return np.flatnonzero(~done[np.ix_(*spans)].reshape(-1, done.shape[-1]).all(axis=0))


def _chunks(x: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (x[start : start + size] for start in range(0, len(x), size))


def _run(
    jobs: Iterator[_Job], threads: int, on_cpu: bool
) -> Iterator[tuple[_Job, dict[str, np.ndarray]]]:
    """Each job with its outputs, in order, with only a few in flight."""
    first = list(itertools.islice(jobs, 1))  # Compiling loads the LAPACK that is limited below.
    if first and not first[0].executable.thread_safe:
        threads = 1
    limit = threadpoolctl.threadpool_limits(1, "blas") if on_cpu else contextlib.nullcontext()
    running: deque[tuple[_Job, Future[dict[str, np.ndarray]]]] = deque()
    with limit, ThreadPoolExecutor(threads) as pool:
        try:
            for job in itertools.chain(first, jobs):
                running.append((job, pool.submit(job.executable, job.replicates, job.columns)))
                while running and (len(running) > 4 * threads or running[0][1].done()):
                    oldest, future = running.popleft()
                    yield oldest, future.result()
            for job, future in running:
                yield job, future.result()
        finally:
            pool.shutdown(cancel_futures=True)
