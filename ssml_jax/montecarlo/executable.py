"""Compile a program's pieces for the devices, and run them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding

from ssml_jax._base.fingerprint import fingerprint
from ssml_jax._base.programs import PROGRAMS, compiler_options
from ssml_jax.montecarlo.pieces import KEY, Piece
from ssml_jax.montecarlo.plan import Batch, cpu_cores, lanes, stacks_lapack
from ssml_jax.montecarlo.program import Program

_AXIS = "replicates"


class Executable:
    """A program compiled for batches of one size. A call may fill any part of a batch.

    Attributes:
        step: The fewest replicates a device for which a call is no waste.
        thread_safe: Whether several threads may call it at once.
    """

    def __init__(
        self,
        program: Program,
        key: Array,
        columns: list[np.ndarray],
        batch: Batch,
        devices: Sequence[Any],
    ) -> None:
        self.program, self.batch, self.devices = program, batch, tuple(devices)
        self._mesh = Mesh(np.array(devices), (_AXIS,))
        cut, platform = program.cut, devices[0].platform
        self._key = self._place(key)
        self._constants = {v: self._place(x, v.aval.dtype) for v, x in cut.constants.items()}
        self._columns = [[self._place(value) for value in column] for column in columns]
        widths = [lanes(piece, batch, platform) for piece in cut.pieces]
        self.step = min(
            (n for n, x in zip(widths, cut.pieces, strict=True) if any(x.random)), default=1
        )
        self.thread_safe = not stacks_lapack(cut)

        # Tracing and lowering hold the GIL and need the caller's settings. Compiling does neither.
        self._started: dict[Any, Callable[[], Any]] = {}
        with ThreadPoolExecutor(cpu_cores()) as pool:
            maker = _key_maker(key)
            work = [(maker, batch.replicates), *zip(cut.pieces, widths, strict=True)]
            waiting = [self._start(piece, width, pool) for piece, width in work]
            self._make_keys, *self._pieces = (finish() for finish in waiting)

    def _sharding(self, random: bool) -> Any:
        if len(self.devices) == 1:
            return SingleDeviceSharding(self.devices[0])
        return NamedSharding(self._mesh, PartitionSpec(_AXIS) if random else PartitionSpec())

    def _place(self, x: Any, dtype: Any = None) -> Array:
        """A copy on every device. Each process fills its own, since all hold the same value."""
        everywhere = self._sharding(False)
        x = x if isinstance(x, Array) else np.asarray(x, dtype)
        if everywhere.is_fully_addressable:
            return jax.device_put(x, everywhere)
        if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
            bits = self._place(jax.random.key_data(x))
            return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(x))
        return jax.make_array_from_process_local_data(everywhere, np.asarray(x), x.shape)

    def _split(self, x: np.ndarray) -> Any:
        """An array of which each device gets a share."""
        if len(self.devices) == 1:
            return x
        return jax.make_array_from_callback(x.shape, self._sharding(True), x.__getitem__)

    def _lower(self, piece: Piece, width: int) -> Any:
        """Each device gets its share of the random inputs, and all of the others."""
        rows = len(self.devices) * self.batch.replicates
        inputs = zip(piece.jaxpr.invars, piece.random, strict=True)
        shapes = [jax.ShapeDtypeStruct((rows,) * x + v.aval.shape, v.aval.dtype) for v, x in inputs]
        given, made = (
            [self._sharding(x) for x in (False, *piece.random)],
            self._sharding(any(piece.random)),
        )
        run = _in_turns(piece, width)
        if len(self.devices) > 1:
            specs = tuple(x.spec for x in given)
            run = jax.shard_map(
                run, mesh=self._mesh, in_specs=specs, out_specs=made.spec, check_vma=False
            )
        staged = jax.jit(run, in_shardings=given, out_shardings=made)
        return staged.lower(jax.ShapeDtypeStruct((), np.int32), *shapes)

    def _start(self, piece: Piece, width: int, pool: ThreadPoolExecutor) -> Callable[[], Any]:
        """Begin to compile a piece, unless that is done or under way. The result waits for it."""
        mark = fingerprint(piece.jaxpr)
        name = mark.code, mark.constants, piece.random, width, self.batch.replicates, self.devices
        if not mark.opaque and (known := PROGRAMS.get(name)):
            return lambda: known
        if mark.opaque or name not in self._started:
            lowered = self._lower(piece, width)

            def finish() -> Any:
                program = lowered.compile(compiler_options(self.devices[0].platform))
                if not mark.opaque:
                    PROGRAMS.keep(name, program, piece.jaxpr)
                return program

            self._started[name] = pool.submit(finish).result
        return self._started[name]

    def __call__(
        self, indices: np.ndarray, points: Sequence[tuple[int, ...]]
    ) -> Iterator[dict[str, np.ndarray]]:
        """The outputs of these replicates at each point, given as a place on each traced axis."""
        cut, count = self.program.cut, -(-len(indices) // len(self.devices))
        padded = np.zeros((len(self.devices), self.batch.replicates), np.uint32)
        padded[:, :count] = np.resize(indices, (len(self.devices), count))
        (keys,) = self._make_keys(np.int32(count), self._key, self._split(padded.ravel()))
        values = {**self._constants, cut.inputs[0]: keys}
        shared: dict[Any, Any] = {}
        for point in points:
            values |= {
                v: column[i]
                for v, column, i in zip(cut.inputs[1:], self._columns, point, strict=True)
            }
            for number, (piece, run) in enumerate(zip(cut.pieces, self._pieces, strict=True)):
                name = number, *(point[axis] for axis in piece.axes)
                results = shared.get(name) or run(
                    np.int32(count), *(values[v] for v in piece.jaxpr.invars)
                )
                if len(piece.axes) < len(point):
                    shared[name] = results
                values |= zip(piece.jaxpr.outvars, results, strict=True)
            outputs = zip(self.program.outputs, cut.outputs, strict=True)
            yield {
                k: self._fetch(values[v], KEY in cut.sources[v], count)[: len(indices)]
                for k, v in outputs
            }

    def _fetch(self, x: Array, random: bool, count: int) -> np.ndarray:
        """An output's rows, from the first `count` of each device."""
        if not random:
            return np.broadcast_to(np.asarray(x), (len(self.devices) * count, *x.shape))
        rows = (
            np.asarray(x)
            if x.is_fully_addressable
            else multihost_utils.process_allgather(x, tiled=True)
        )
        shares = rows.reshape(len(self.devices), self.batch.replicates, *x.shape[1:])
        return shares[:, :count].reshape(len(self.devices) * count, *x.shape[1:])


def _key_maker(key: Array) -> Piece:
    """The piece that gives replicate i its key."""
    return Piece(jax.make_jaxpr(jax.random.fold_in)(key, np.uint32(0)).jaxpr, (), (False, True))


def _in_turns(piece: Piece, width: int) -> Callable[..., list[Array]]:
    """The piece for the first `count` rows of its random inputs, `width` of them at a time."""

    def one(*inputs: Array) -> list[Array]:
        return jax.core.eval_jaxpr(piece.jaxpr, (), *inputs)

    def run(count: Array, *inputs: Array) -> list[Array]:
        if not any(piece.random):
            return one(*inputs)
        rows = len(inputs[piece.random.index(True)])

        def some(start: Array | int) -> list[Array]:
            def part(x: Array) -> Array:
                x = jax.lax.dynamic_slice_in_dim(x, start, width, allow_negative_indices=False)
                return x[0] if width == 1 else x

            parts = [
                part(x) if random else x for x, random in zip(inputs, piece.random, strict=True)
            ]
            if width == 1:  # With no vmap, a `cond` runs only one branch.
                return [x[None] for x in one(*parts)]
            return jax.vmap(one, [0 if random else None for random in piece.random])(*parts)

        def turn(index: Array, outputs: list[Array]) -> list[Array]:
            results = zip(outputs, some(index * width), strict=True)
            return [
                jax.lax.dynamic_update_slice_in_dim(
                    x, new, index * width, 0, allow_negative_indices=False
                )
                for x, new in results
            ]

        if width == rows:
            return some(0)
        empty = [jax.lax.full((rows, *v.aval.shape), 0, v.aval.dtype) for v in piece.jaxpr.outvars]
        return jax.lax.fori_loop(
            np.int32(0), jax.lax.div(count + (width - 1), np.int32(width)), turn, empty
        )

    return run
