"""Run the unfinished cells of one program, on threads and in calls of under a second."""

import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import threadpoolctl

from ssml_jax.montecarlo.executable import Executable
from ssml_jax.montecarlo.processes import from_first_process

_CALL_SECONDS = 0.5

Position = tuple[int, ...]
Deliver = Callable[[tuple[Any, ...], dict[str, np.ndarray]], None]


@dataclass(frozen=True)
class Region:
    """A program's positions along each axis, and the axis of each traced keyword."""

    spans: list[np.ndarray]
    traced: list[int]

    def unfinished(self, done: np.ndarray) -> "Region":
        """The same without the positions at which every cell is done."""
        missing = ~done[np.ix_(*self.spans)]
        axes = range(missing.ndim)
        return Region(
            [span[missing.any(axis=tuple(set(axes) - {i}))] for i, span in enumerate(self.spans)],
            self.traced,
        )

    def blocks(self, block: Sequence[int]) -> Iterator[list[Position]]:
        """The grid points, so many along each traced axis at a time."""
        pairs = list(zip(self.traced, block, strict=True))
        sizes = [min((n for a, n in pairs if a == i), default=1) for i in range(len(self.spans))]
        cuts = [
            [span[i : i + n] for i in range(0, len(span), n)]
            for span, n in zip(self.spans, sizes, strict=True)
        ]
        return (list(itertools.product(*spans)) for spans in itertools.product(*cuts))


class Runner:
    """Hands replicates to threads, and their results back to the caller's thread."""

    def __init__(
        self, executable: Executable, region: Region, done: np.ndarray, threads: int, full: bool
    ) -> None:
        """With `full`, every call fills its batch. Otherwise calls grow while they are short."""
        self._executable, self._region, self._done, self._full = executable, region, done, full
        self._threads = threads if executable.thread_safe else 1
        self._count = executable.batch.replicates if full else executable.step
        self._jobs, self._lock, self._stop = self._deal(), threading.Lock(), threading.Event()
        self._results: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def run(self, deliver: Deliver) -> None:
        """Deliver every result. After an error or Ctrl-C, still deliver the finished ones."""
        on_cpu = self._executable.devices[0].platform == "cpu"
        limit = threadpoolctl.threadpool_limits(1, "blas") if on_cpu else contextlib.nullcontext()
        with limit, ThreadPoolExecutor(self._threads) as pool:
            try:
                workers = [pool.submit(self._work) for _ in range(self._threads)]
                for _ in workers:
                    while result := self._next():
                        deliver(*result)
            finally:
                self._stop.set()
                pool.shutdown()
                while not self._results.empty():
                    if result := self._results.get():
                        deliver(*result)
        for worker in workers:
            worker.result()

    def _next(self) -> Any:
        while True:  # On Windows, a wait with no timeout ignores Ctrl-C.
            with contextlib.suppress(queue.Empty):
                return self._results.get(timeout=0.2)

    def _deal(self) -> Iterator[tuple[np.ndarray, list[Position]]]:
        devices, step = len(self._executable.devices), self._executable.step
        for points in self._region.blocks(self._executable.batch.block):
            missing = np.stack([~self._done[point] for point in points])
            rest = np.flatnonzero(missing.any(axis=0))
            while len(rest):
                share = -(-len(rest) // (devices * self._threads * step)) * step
                size = devices * (self._count if self._full else min(self._count, share))
                taken, rest = rest[:size], rest[size:]
                yield taken, list(itertools.compress(points, map(np.any, missing[:, taken])))

    def _work(self) -> None:
        try:
            while not self._stop.is_set():
                with self._lock:
                    job = next(self._jobs, None)
                if job is None:
                    return
                self._do(*job)
        except BaseException:
            self._stop.set()
            raise
        finally:
            self._results.put(None)

    def _do(self, replicates: np.ndarray, points: list[Position]) -> None:
        executable, longest, last = self._executable, 1e-6, time.monotonic()
        traced = [tuple(point[axis] for axis in self._region.traced) for point in points]
        for point, outputs in zip(points, executable(replicates, traced), strict=True):
            self._results.put(((*point, replicates), outputs))
            longest, last = max(longest, time.monotonic() - last), time.monotonic()
            if self._stop.is_set():
                return
        if not self._full:
            count, step = -(-len(replicates) // len(executable.devices)), executable.step
            fitting = int(count * min(_CALL_SECONDS / longest, 8)) // step * step
            fitting = min(max(fitting, step), executable.batch.replicates)
            if len({device.process_index for device in executable.devices}) > 1:
                fitting = int(from_first_process(np.array([fitting], np.int32))[0])
            self._count = fitting
