"""Run a program's compiled pieces on the devices."""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils

from ssml_jax._kernels import draws
from ssml_jax.montecarlo.engine.compiling import compile_pieces, mapped_axes, sharding
from ssml_jax.montecarlo.engine.pieces import KEY, Recording, Sources, Value
from ssml_jax.montecarlo.engine.plan import Batch
from ssml_jax.montecarlo.engine.program import Block, Column, Program


class _Kept:
    """Arrays that a later call will need again, for as long as there is room."""

    def __init__(self, room: int) -> None:
        self._arrays: dict[Hashable, list[Array]] = {}
        self._room = room

    def get(self, name: Hashable, make: Callable[[], list[Array]]) -> list[Array]:
        if (arrays := self._arrays.get(name)) is None:
            arrays = make()
            if (size := sum(x.nbytes for x in arrays)) <= self._room:
                self._arrays[name], self._room = arrays, self._room - size
        return arrays


class Executable:
    """A program compiled for batches of one size. A call may fill any part of a batch.

    Attributes:
        step: The fewest replicates a device for which a call is no waste.
    """

    def __init__(
        self,
        program: Program,
        key: Array,
        batch: Batch,
        devices: Sequence[Any],
        room: int,
        num_programs: int,
    ) -> None:
        """`room` is the bytes on each device for arrays that are kept between calls.

        Those that last for the whole sweep share it with the other programs' arrays.
        """
        self.program, self.batch, self.devices = program, batch, devices
        self._room, self._x64 = room * len(devices) // 2, jax.config.jax_enable_x64
        self._everywhere, self._shares = sharding(devices, False), sharding(devices, True)
        self._key, self._fixed = self._place(key), _Kept(self._room // num_programs)
        graph = program.graph
        self._constants = {v: self._place(x, v.dtype) for v, x in graph.constants.items()}
        widths = zip(batch.lanes, graph.pieces, strict=True)
        self.step = min((n for n, piece in widths if KEY in piece.sources), default=1)
        fold_in = Recording(draws.fold_in, key, np.uint32(0))
        pieces = [fold_in.uncut([frozenset(), frozenset([KEY])])[0], *graph.pieces]
        lanes = [batch.replicates, *batch.lanes]
        self._make_keys, *self._pieces = compile_pieces(pieces, lanes, batch, devices)

    def _place(self, x: Any, dtype: Any = None) -> Array:
        """A copy on every device. Each process fills its own, since all hold the same value."""
        x = x if isinstance(x, Array) else np.asarray(x, dtype)
        if self._everywhere.is_fully_addressable:
            return jax.device_put(x, self._everywhere)
        if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
            bits = self._place(jax.random.key_data(x))
            return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(x))
        return jax.make_array_from_process_local_data(self._everywhere, np.asarray(x), x.shape)

    def __call__(
        self, replicates: np.ndarray, blocks: Sequence[Block]
    ) -> Iterator[dict[str, np.ndarray]]:
        """For each block, the outputs, with the grid's axes and then that of the replicates."""
        results = self._results(replicates, blocks)
        for _ in blocks:
            with jax.enable_x64(self._x64):  # A worker's thread lacks the caller's scoped settings.
                outputs = next(results)
            yield outputs

    def _results(
        self, replicates: np.ndarray, blocks: Sequence[Block]
    ) -> Iterator[dict[str, np.ndarray]]:
        graph, share = self.program.graph, -(-len(replicates) // len(self.devices))
        padded = np.zeros((len(self.devices), self.batch.replicates), np.uint32)
        padded[:] = replicates[0]  # A spare lane is then no slower than the others.
        padded[:, :share] = np.resize(replicates, (len(self.devices), share))
        numbers = jax.make_array_from_callback(
            (padded.size,), self._shares, padded.ravel().__getitem__
        )
        count = self._place(np.int32(share))
        (keys,) = self._make_keys(count, self._key, numbers)
        shared = _Kept(self._room)
        split = {a for a, first in enumerate(blocks[0]) if any(x[a][0] != first[0] for x in blocks)}

        def once(
            owner: Hashable, sources: Sources, block: Block, make: Callable[[], list[Array]]
        ) -> list[Array]:
            """make(), unless it has been done for the same values of these axes."""
            if KEY in sources and split <= sources:
                return make()
            name = owner, *(block[axis].tobytes() for axis in sorted(sources - {KEY}))
            return (shared if KEY in sources else self._fixed).get(name, make)

        for block in blocks:
            values = {**self._constants, graph.inputs[0]: keys}
            for x, column in zip(graph.inputs[1:], self.program.columns, strict=True):
                place = functools.partial(self._column, column, x, block)
                (values[x],) = once(x, x.sources, block, place)
            for piece, run, spent in zip(graph.pieces, self._pieces, graph.spent, strict=True):
                call = functools.partial(run, count, *(values[x] for x in piece.inputs))
                values |= zip(piece.outputs, once(piece, piece.sources, block, call), strict=True)
                for x in spent:
                    del values[x]
            yield self._fetch([values[x] for x in graph.outputs], block, len(replicates))

    def _column(self, column: Column, value: Value, block: Block) -> list[Array]:
        """An input at a block's points, which repeat to fill a block that is short."""
        full = [np.resize(x, size) for x, size in zip(block, self.batch.block, strict=True)]
        shape = [self.batch.block[axis] for axis in mapped_axes(value.sources, self.batch)]
        return [self._place(column.at(full).reshape((*shape, *value.shape)), value.dtype)]

    def _fetch(self, arrays: list[Array], block: Block, count: int) -> dict[str, np.ndarray]:
        """Bring a call's outputs to the host together, and drop their padding."""
        if self._everywhere.is_fully_addressable:
            fetched = jax.device_get(arrays)
        else:
            fetched = multihost_utils.process_allgather(arrays, tiled=True)
        trace, share = self.program.trace, -(-count // len(self.devices))
        names = (name for name in trace.outputs if name not in trace.exact)
        outputs = dict(trace.exact)
        for name, value, x in zip(names, self.program.graph.outputs, fetched, strict=True):
            points = [n if axis in value.sources else 1 for axis, n in enumerate(self.batch.block)]
            rows = [len(self.devices), self.batch.replicates] if KEY in value.sources else [1, 1]
            x = x.reshape(*rows, *points, *value.shape)[:, :share]
            x = x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])
            x = x[(slice(count), *(slice(len(positions)) for positions in block))]
            outputs[name] = np.moveaxis(x, 0, len(block))
        return outputs
