"""Run a sweep's programs over their unfinished cells."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from ssml_jax._pieces import calls_lapack
from ssml_jax.montecarlo import plan
from ssml_jax.montecarlo.executable import Executable
from ssml_jax.montecarlo.processes import agreed, are_shared
from ssml_jax.montecarlo.program import Program
from ssml_jax.montecarlo.running import Deliver, Runner, split, unfinished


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

    def prepare(self, program: Program, done: np.ndarray, most: int | None = None) -> None:
        """Choose the program's batch for the cells that are not done, or for `most` replicates."""
        *spans, replicates = unfinished(program.spans, done)
        lengths = [max(len(span), 1) for span in spans]
        share = max(-(-len(replicates[:most]) // len(self._devices)), 1)
        self._batches[program] = plan.plan(
            program.graph, self.hardware, share, lengths, self._batch_size
        )

    def finish(self, program: Program, done: np.ndarray, deliver: Deliver) -> None:
        """Run the missing cells, with half the batch whenever a device runs out of memory."""
        while not done[np.ix_(*program.spans)].all():
            batch = self._batches[program]
            try:
                return self._run(program, batch, done, deliver)
            except jax.errors.JaxRuntimeError as error:
                smallest = batch.replicates * math.prod(batch.block) == 1
                # Other processes would not know to start again.
                if "RESOURCE_EXHAUSTED" not in str(error) or smallest or self.shared:
                    raise
            size, block = batch.replicates // 2, batch.block
            if not size:
                size, block = 1, plan.halved(block)
            self._batches[program] = plan.plan(program.graph, self.hardware, size, block, size)

    def _run(self, program: Program, batch: plan.Batch, done: np.ndarray, deliver: Deliver) -> None:
        room = plan.room_on(self.hardware)
        with jax.enable_x64(jax.config.jax_enable_x64 or program.graph.has_64_bits):
            executable = Executable(program, self._key, batch, self._devices, room)
        blocks = split(unfinished(program.spans, done)[:-1], batch.block)
        full = self.hardware.platform != "cpu" or self._batch_size is not None
        runner = Runner(executable, done, self._threads(program, batch), full)
        runner.run(blocks, deliver)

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
