"""Choose how much of a sweep to run at a time, and compile that over the devices."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ssml_jax.montecarlo.program import Program
from ssml_jax.montecarlo.pure import vectorise

_CPU_BATCH_BYTES = 2**19  # A batch's largest array should stay in a core's cache.
_CPU_BLOCK_BYTES = 2**26  # Grid points share work, which is worth leaving the cache for.
_LIVE_ARRAYS = 16  # A guess at how many arrays of the largest size are alive at once.
_MAX_BATCH = 2**14
_CACHE_SIZE = 64
_compiled: dict[Any, tuple[jax.stages.Compiled, bool]] = {}

# In jaxlib 0.10 a LAPACK call on a stack of matrices blocks one thread of XLA's pool while it waits
# for the others, so several at once can deadlock. On a CPU, replicates that call LAPACK therefore
# run in turn, and a program that still stacks matrices runs from a single thread.
_STACKED_LAPACK = re.compile(r"@lapack_.* : \(tensor<\d+x\d+x\d+x")


def cpu_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def device_memory(device: Any) -> int:
    """The bytes that one running batch may take."""
    if device.platform == "cpu":
        return 2**30
    return (device.memory_stats() or {}).get("bytes_limit", 2**32) // 2


@dataclass(frozen=True)
class Batch:
    """The `replicates` on one device, and the `block` of values along each traced axis."""

    replicates: int
    block: tuple[int, ...]

    def halve_block(self) -> "Batch":
        """The same with the longest axis of the block cut in two."""
        longest = self.block.index(max(self.block))
        block = tuple(-(-n // 2) if i == longest else n for i, n in enumerate(self.block))
        return Batch(self.replicates, block)


def plan(program: Program, block: tuple[int, ...], share: int, device: Any) -> Batch:
    """A batch to suit the backend: cache-sized on a CPU, and memory-sized elsewhere.

    `share` is the number of replicates that falls to each device or thread.
    """
    largest_bytes, room = program.largest_bytes, device_memory(device) // _LIVE_ARRAYS
    on_cpu = device.platform == "cpu"
    batch_bytes, block_bytes = (_CPU_BATCH_BYTES, _CPU_BLOCK_BYTES) if on_cpu else (room, room)
    batch = Batch(1, block)
    while math.prod(batch.block) > max(block_bytes // largest_bytes, 1):
        batch = batch.halve_block()
    fitting = max(batch_bytes // (largest_bytes * math.prod(batch.block)), 1)
    if on_cpu and program.calls_lapack:  # These run in turn, so a few more cost no cache.
        fitting = max(fitting, min(share // 4, 8))
    # Powers of two, so that sweeps of similar lengths share a compilation.
    size = min(2 ** int(math.log2(fitting)), 2 ** math.ceil(math.log2(share)), _MAX_BATCH)
    return Batch(size, batch.block)


class Executable:
    """A program compiled for one batch on each device, made smaller until it fits in memory."""

    def __init__(
        self, program: Program, key: Array, batch: Batch, devices: Sequence[Any], fixed_size: bool
    ) -> None:
        self.program, self.devices = program, tuple(devices)
        self._mesh = Mesh(np.array(devices), ("replicates",))
        self._everywhere = NamedSharding(self._mesh, PartitionSpec())
        self._arguments = jax.tree.map(self._place, (program.constants, key))
        while True:
            self.batch = batch
            self._run, self.thread_safe = self._compile(batch)
            memory: Any = self._run.memory_analysis()
            needed = memory.temp_size_in_bytes + memory.output_size_in_bytes if memory else 0
            if needed <= device_memory(jax.local_devices(backend=devices[0].platform)[0]):
                break
            if batch.replicates > 1 and not fixed_size:
                batch = Batch(batch.replicates // 2, batch.block)
            elif math.prod(batch.block) > 1:
                batch = batch.halve_block()
            else:
                break

    def _place(self, x: Any) -> Array:
        """A copy on every device. Each process fills its own, since all hold the same value."""
        if self._everywhere.is_fully_addressable:
            return jax.device_put(x, self._everywhere)
        if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
            bits = self._place(jax.random.key_data(x))
            return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(x))
        return jax.make_array_from_process_local_data(self._everywhere, np.asarray(x), x.shape)

    def _compile(self, batch: Batch) -> tuple[jax.stages.Compiled, bool]:
        signature = (self.program.fingerprint, self._arguments[1].dtype, batch, self.devices)
        if signature not in _compiled or self.program.calls_python:
            call = self.program.call
            on_cpu = self.devices[0].platform == "cpu"
            in_turn = batch.replicates == 1 or (on_cpu and self.program.calls_lapack)

            def shard(constants: Any, key: Array, indices: Array, columns: list[Array]) -> Any:
                mine = indices[jax.lax.axis_index("replicates")]
                out = vectorise(lambda *args: call(constants, *args), key, mine, columns, in_turn)
                return jax.lax.all_gather(out, "replicates", axis=len(columns), tiled=True)

            whole = PartitionSpec()
            run = jax.shard_map(
                shard, mesh=self._mesh, in_specs=whole, out_specs=whole, check_vma=False
            )
            indices = jax.ShapeDtypeStruct((len(self.devices), batch.replicates), np.uint32)
            columns = [
                jax.ShapeDtypeStruct((size, *x.shape), x.dtype)
                for size, x in zip(batch.block, self.program.traced.values(), strict=True)
            ]
            staged = jax.jit(run, in_shardings=self._everywhere)
            if len(_compiled) >= _CACHE_SIZE:
                del _compiled[next(iter(_compiled))]
            lowered = staged.lower(*self._arguments, indices, columns)
            _compiled[signature] = lowered.compile(), not _STACKED_LAPACK.search(lowered.as_text())
        return _compiled[signature]

    @property
    def width(self) -> int:
        """The replicates in one call, over all devices."""
        return self.batch.replicates * len(self.devices)

    def __call__(self, indices: np.ndarray, columns: list[np.ndarray]) -> dict[str, np.ndarray]:
        """Run these replicates at these values. Short arguments are padded with repeats."""
        padded = np.resize(indices.astype(np.uint32), (len(self.devices), self.batch.replicates))
        blocks = [c[np.arange(n) % len(c)] for c, n in zip(columns, self.batch.block, strict=True)]
        out = self._run(*self._arguments, padded, blocks)
        asked = tuple(slice(len(x)) for x in [*columns, indices])
        return {k: np.asarray(x)[asked] for k, x in zip(self.program.outputs, out, strict=True)}
