"""Run the unfinished cells of one program, in calls that threads share."""

import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np
import threadpoolctl

from ssml_jax.montecarlo.engine.executable import Executable
from ssml_jax.montecarlo.engine.processes import agreed
from ssml_jax.montecarlo.engine.program import Block

_CALL_SECONDS = 0.5
_PATIENCE = 0.7  # Seconds for which a stopped sweep waits for the calls that are under way.

Deliver = Callable[[tuple[Any, ...], dict[str, np.ndarray]], object]


def unfinished(spans: Block, done: np.ndarray) -> list[np.ndarray]:
    """The positions on each axis, and last the replicates, at which some cell is not done."""
    every = [*spans, np.arange(done.shape[-1])]
    missing = ~done[np.ix_(*spans)]
    axes = set(range(missing.ndim))
    return [x[missing.any(axis=tuple(axes - {axis}))] for axis, x in enumerate(every)]


def split(spans: Block, sizes: tuple[int, ...]) -> list[Block]:
    """The grid points in blocks, with so many along each axis."""
    cuts = [
        [span[i : i + n] for i in range(0, len(span), n)]
        for span, n in zip(spans, sizes, strict=True)
    ]
    return list(itertools.product(*cuts))


class Runner:
    """Hands replicates to threads, and their results back to the caller's thread."""

    def __init__(self, executable: Executable, threads: int, full: bool) -> None:
        """With `full`, every call fills its batch. Otherwise calls grow while they are short."""
        self._executable, self._threads, self._full = executable, threads, full
        self._count = executable.batch.replicates if full else executable.step
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._results: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # The fewest replicates that leave no device, thread or lane idle.
        self.unit = self._count * threads * len(executable.devices)

    def run(self, done: np.ndarray, deliver: Deliver) -> None:
        """Finish the program's cells that are not `done`. The grid's points advance together.

        After an error or Ctrl-C, the finished calls are still delivered. A long call that is under
        way cannot be stopped, so it is left to end in the background.
        """
        executable = self._executable
        blocks = split(unfinished(executable.program.spans, done)[:-1], executable.batch.block)
        jobs, workers = self._deal(blocks, done), []
        on_cpu = executable.devices[0].platform == "cpu"
        with threadpoolctl.threadpool_limits(1, "blas") if on_cpu else contextlib.nullcontext():
            pool = ThreadPoolExecutor(self._threads)
            try:
                workers += [pool.submit(self._work, jobs) for _ in range(self._threads)]
                for _ in workers:
                    while result := self._next():
                        deliver(*result)
            except BaseException:
                self._stop.set()
                wait(workers, _PATIENCE)
                while not self._results.empty():
                    if result := self._results.get():
                        deliver(*result)
                raise
            finally:
                pool.shutdown(wait=False)
        for worker in workers:
            worker.result()

    def _next(self) -> Any:
        while True:  # On Windows, a wait with no timeout ignores Ctrl-C.
            with contextlib.suppress(queue.Empty):
                return self._results.get(timeout=0.2)

    def _deal(
        self, blocks: list[Block], done: np.ndarray
    ) -> Iterator[tuple[np.ndarray, list[Block]]]:
        devices, step = len(self._executable.devices), self._executable.step
        axes = tuple(range(done.ndim - 1))
        missing = np.stack([~done[np.ix_(*block)].all(axis=axes) for block in blocks])
        rest = np.flatnonzero(missing.any(axis=0))
        while len(rest):
            share = -(-len(rest) // (devices * self._threads * step)) * step
            size = devices * (self._count if self._full else min(self._count, share))
            taken, rest = rest[:size], rest[size:]
            yield taken, list(itertools.compress(blocks, missing[:, taken].any(axis=1)))

    def _work(self, jobs: Iterator[tuple[np.ndarray, list[Block]]]) -> None:
        try:
            while not self._stop.is_set():
                with self._lock:
                    job = next(jobs, None)
                if job is None:
                    return
                self._do(*job)
        except BaseException:
            self._stop.set()
            raise
        finally:
            self._results.put(None)

    def _do(self, replicates: np.ndarray, blocks: list[Block]) -> None:
        executable, longest, last = self._executable, 1e-6, time.monotonic()
        for block, outputs in zip(blocks, executable(replicates, blocks), strict=True):
            self._results.put((np.ix_(*block, replicates), outputs))
            longest, last = max(longest, time.monotonic() - last), time.monotonic()
            if self._stop.is_set():
                return
        if not self._full:
            count, step = -(-len(replicates) // len(executable.devices)), executable.step
            fitting = int(count * min(_CALL_SECONDS / longest, 8)) // step * step
            fitting = min(max(fitting, step), executable.batch.replicates)
            self._count = agreed(fitting, executable.devices)
