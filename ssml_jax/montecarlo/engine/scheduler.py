"""Run a sweep's programs over their unfinished cells."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from ssml_jax._boundary.programs import MAX_EQUATIONS
from ssml_jax.montecarlo.cells import num_whole
from ssml_jax.montecarlo.engine import plan
from ssml_jax.montecarlo.engine.executable import Executable
from ssml_jax.montecarlo.engine.pieces import calls_lapack
from ssml_jax.montecarlo.engine.processes import agreed, are_shared
from ssml_jax.montecarlo.engine.program import Program
from ssml_jax.montecarlo.engine.running import Deliver, Runner, unfinished

_ROUND_SECONDS = 1.0  # A round lasts at least this long, and at least a third of the time so far.


class Engine:
    """The devices of a sweep, and each program as it has been compiled for them.

    It is `shared` if other processes own some of the devices, and so run the same sweep.
    """

    def __init__(
        self, key: Array, devices: Sequence[Any], memory: float | None, batch_size: int | None
    ) -> None:
        self._key, self._devices, self._batch_size = key, devices, batch_size
        self.shared = are_shared(devices)
        mine = (x for x in devices if x.process_index == jax.process_index())
        self.local_device = next(mine, jax.local_devices()[0])
        hardware = plan.hardware_of(self.local_device, memory)
        self.hardware = dataclasses.replace(hardware, memory=agreed(hardware.memory, devices))
        self._batches: dict[Program, plan.Batch] = {}
        self._runners: dict[Program, Runner] = {}
        self._seconds = 0.0  # The time spent running, without the compilations.

    def prepare(self, program: Program, done: np.ndarray, most: int | None = None) -> None:
        """Choose the program's batch for the cells that are not done, or for `most` replicates."""
        *spans, replicates = unfinished(program.spans, done)
        lengths = [max(len(span), 1) for span in spans]
        share = max(-(-len(replicates[:most]) // len(self._devices)), 1)
        self._batches[program] = plan.plan(
            program.graph, self.hardware, share, lengths, self._batch_size
        )

    def advance(
        self,
        done: np.ndarray,
        deliver: Callable[[Program, tuple[Any, ...], dict[str, np.ndarray]], object],
        starting: Callable[[], None] = lambda: None,
    ) -> None:
        """Run the missing cells of all the programs, in rounds of growing length.

        So at any time, most of the work is in replicates that every point has. `starting` is called
        when a program is compiled and about to run. Programs that are too many to keep compiled
        together run one after another.
        """
        total = done.shape[-1]
        pieces = {x.fingerprint: x for program in self._batches for x in program.graph.pieces}
        kept = sum(x.num_steps for x in pieces.values()) <= 2 * MAX_EQUATIONS
        reached, more = num_whole(done), 1 if kept and len(self._batches) > 1 else total
        while reached < total:
            before, ends = self._seconds, []
            for program in self._batches:
                delivered = functools.partial(deliver, program)
                ends.append(self._finish(program, done, reached + more, delivered, starting))
                if not kept:
                    self._runners.clear()
            more, reached = min(ends) - reached, min(ends)
            growth = max(_ROUND_SECONDS, self._seconds / 3) / (self._seconds - before + 1e-6)
            more = agreed(math.ceil(more * min(growth, 16)), self._devices)

    def _finish(
        self,
        program: Program,
        done: np.ndarray,
        count: int,
        deliver: Deliver,
        starting: Callable[[], None],
    ) -> int:
        """Run the program up to `count` replicates or more, in full calls, and say how far it is.

        It goes on with half the batch whenever a device runs out of memory.
        """
        while (first := num_whole(done[np.ix_(*program.spans)])) < min(count, done.shape[-1]):
            batch = self._batches[program]
            try:
                if (runner := self._runners.get(program)) is None:
                    runner = self._runners[program] = self._runner(program, batch)
                starting()
                end = first + -(-(count - first) // runner.unit) * runner.unit
                started = time.monotonic()
                runner.run(done[..., :end], deliver)
                self._seconds += time.monotonic() - started
                continue
            except jax.errors.JaxRuntimeError as error:
                smallest = batch.replicates * math.prod(batch.block) == 1
                # Other processes would not know to start again.
                if "RESOURCE_EXHAUSTED" not in str(error) or smallest or self.shared:
                    raise
            size, block = batch.replicates // 2, batch.block
            if not size:
                size, block = 1, plan.halved(block)
            self._batches[program] = plan.plan(program.graph, self.hardware, size, block, size)
            self._runners.pop(program, None)
        return first

    def _runner(self, program: Program, batch: plan.Batch) -> Runner:
        room = plan.room_on(self.hardware), len(self._batches)
        with jax.enable_x64(jax.config.jax_enable_x64 or program.graph.has_64_bits):
            executable = Executable(program, self._key, batch, self._devices, *room)
        full = self.hardware.platform != "cpu" or self._batch_size is not None
        return Runner(executable, self._threads(program, batch), full)

    def _threads(self, program: Program, batch: plan.Batch) -> int:
        """XLA runs a small operation on one core, so one CPU device gets a thread for each core.

        In jaxlib 0.10, LAPACK on a stack of matrices blocks one thread of XLA's pool while it waits
        for the others. Several such calls at once can deadlock, so they get a single thread.
        """
        if self.hardware.platform != "cpu" or len(self._devices) > 1:
            return 1
        for piece in program.pieces:
            if calls_lapack(piece, stacked=plan.points_in(piece, batch.block) == 1):
                return 1
        fitting = self.hardware.memory // 2 // (batch.nbytes + 1)
        return min(plan.cpu_cores(), max(fitting, 1))
