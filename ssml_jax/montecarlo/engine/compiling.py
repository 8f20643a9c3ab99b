"""Put a piece under `vmap` over a batch's cells, and compile it for the devices.

An array that passes between pieces has an axis for the replicates if it is random, and then one for
each axis of the grid along which it changes, unless the block has one value there.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ssml_jax._boundary.programs import PROGRAMS, compiler_options
from ssml_jax.montecarlo.engine.pieces import KEY, Piece, Sources, needs_tree_reductions
from ssml_jax.montecarlo.engine.plan import Batch, cpu_cores

_AXIS = "replicates"


def mapped_axes(sources: Sources, batch: Batch) -> list[int]:
    """The grid's axes that an array with these sources has."""
    return [axis for axis, size in enumerate(batch.block) if axis in sources and size > 1]


def sharding(devices: Sequence[Any], random: bool) -> NamedSharding:
    """Each device gets its share of a random array, and all of any other."""
    mesh = Mesh(np.array(devices), (_AXIS,))
    return NamedSharding(mesh, PartitionSpec(_AXIS) if random else PartitionSpec())


def compile_pieces(
    pieces: Sequence[Piece], lanes: Sequence[int], batch: Batch, devices: Sequence[Any]
) -> list[Any]:
    """For each piece, a program that takes a count of replicates and then the piece's inputs."""
    found, started = [], {}
    # Tracing and lowering hold the GIL and need the caller's settings. Compiling does neither.
    with ThreadPoolExecutor(cpu_cores()) as pool:
        for piece, width in zip(pieces, lanes, strict=True):
            name = _name(piece, width, batch, devices)
            found.append((piece, name, PROGRAMS.get(name)))
            if found[-1][2] is None and name not in started:
                options = compiler_options(devices[0].platform, needs_tree_reductions(piece))
                started[name] = pool.submit(lower(piece, width, batch, devices).compile, options)
    for piece, name, known in found:
        if known is None and not piece.fingerprint.opaque:
            PROGRAMS.keep(name, started[name].result(), piece.num_steps)
    return [known or started[name].result() for _, name, known in found]


def _name(piece: Piece, width: int, batch: Batch, devices: Sequence[Any]) -> Any:
    """The cache key of a piece's compiled program."""
    if piece.fingerprint.opaque:
        return piece
    axes = [KEY, *mapped_axes(piece.sources, batch)]
    layout = tuple(tuple(axis in x.sources for axis in axes) for x in piece.inputs)
    sizes = [batch.block[axis] for axis in axes[1:]]
    if KEY in piece.sources:
        sizes += [batch.replicates, width]
    return piece.fingerprint, layout, *sizes, *devices


def lower(piece: Piece, width: int, batch: Batch, devices: Sequence[Any]) -> jax.stages.Lowered:
    """The piece for a batch on each device, with `width` replicates side by side."""
    shapes, given = [jax.ShapeDtypeStruct((), np.int32)], [sharding(devices, False)]
    for x in piece.inputs:
        rows = [len(devices) * batch.replicates] * (KEY in x.sources)
        points = [batch.block[axis] for axis in mapped_axes(x.sources, batch)]
        shapes.append(jax.ShapeDtypeStruct((*rows, *points, *x.shape), x.dtype))
        given.append(sharding(devices, KEY in x.sources))
    run, made = _over_cells(piece, width, batch), sharding(devices, KEY in piece.sources)
    if len(devices) > 1:
        specs = tuple(x.spec for x in given)
        run = jax.shard_map(
            run, mesh=made.mesh, in_specs=specs, out_specs=made.spec, check_vma=False
        )
    try:
        return jax.jit(run, in_shardings=given, out_shardings=made).lower(*shapes)
    except NotImplementedError as error:
        if "vmap_method" not in str(error):
            raise
        raise ValueError(
            'A sweep runs fn under vmap, so give its jax.pure_callback vmap_method="sequential"'
        ) from error


def _over_cells(piece: Piece, width: int, batch: Batch) -> Callable[..., list[Array]]:
    """Each axis has a `vmap` of its own, so work that does not depend on it is done once."""

    def along(axis: int, fn: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
        return jax.vmap(fn, [0 if axis in x.sources else None for x in piece.inputs])

    replicate: Callable[..., list[Array]] = piece
    for axis in reversed(mapped_axes(piece.sources, batch)):
        replicate = along(axis, replicate)
    random = [KEY in x.sources for x in piece.inputs]

    def side_by_side(inputs: Sequence[Array], start: Array | int) -> list[Array]:
        def part(x: Array) -> Array:
            x = jax.lax.dynamic_slice_in_dim(x, start, width, allow_negative_indices=False)
            return x[0] if width == 1 else x

        parts = [part(x) if own else x for x, own in zip(inputs, random, strict=True)]
        if width == 1:  # With no vmap, a `cond` runs only one branch.
            return [jax.lax.broadcast(x, (1,)) for x in replicate(*parts)]
        return along(KEY, replicate)(*parts)

    def run(count: Array, *inputs: Array) -> list[Array]:
        if not any(random):
            return replicate(*inputs)
        if width == batch.replicates:
            return side_by_side(inputs, 0)

        def turn(index: Array, outputs: list[Array]) -> list[Array]:
            start = index * width
            return [
                jax.lax.dynamic_update_slice_in_dim(x, new, start, 0, allow_negative_indices=False)
                for x, new in zip(outputs, side_by_side(inputs, start), strict=True)
            ]

        points = [batch.block[axis] for axis in mapped_axes(piece.sources, batch)]
        empty = [
            jax.lax.full((batch.replicates, *points, *x.shape), 0, x.dtype) for x in piece.outputs
        ]
        turns = jax.lax.div(count + (width - 1), np.int32(width))
        return jax.lax.fori_loop(np.int32(0), turns, turn, empty)

    return run
