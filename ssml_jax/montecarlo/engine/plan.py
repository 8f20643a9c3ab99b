"""Choose how much of a sweep to run in one call.

An accelerator gets as many cells side by side as its memory holds. A CPU gets what fits in a core's
cache, in a few fixed sizes, so that another number of replicates or grid values seldom compiles.
"""

import bisect
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax

from ssml_jax.montecarlo.engine.pieces import (
    KEY,
    Footprint,
    Graph,
    Piece,
    calls_lapack,
    diverges,
    largest_bytes,
    work,
)

_CPU_ROOM = 2**30  # The most bytes for a call on a CPU, unless one cell needs more.
# On a CPU: the replicates in a call, and the most bytes that its pieces may then pass on.
_CPU_BATCHES = {65536: 2**23, 4096: 2**23, 256: 2**23, 32: 2**24, 8: 2**27, 2: 2**27}
_CACHE_BYTES = 2**19  # The largest array of a CPU's lanes should stay in a core's cache.
_CPU_WORK = 2**27  # Entries that a core computes in well under a second.
_LONG_SWEEP = 2**32  # Entries that take several seconds.
_GRID_BYTES = 2**23  # The most for one array over the grid points that a core takes together.
# From this many cells, and bytes passed between pieces, a sweep may run uncut.
_MANY_CELLS, _MANY_BYTES = 2000, 2**16
_CPU_LANES, _CPU_POINTS = 2**10, 2**6


def cpu_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Hardware:
    """A device's platform, as `jax.lax.platform_dependent` names it, and its bytes of memory."""

    platform: str
    memory: int


def hardware_of(device: Any, memory: float | None) -> Hardware:
    """The device, with its own memory unless that is given."""
    if memory is None:
        memory = _memory_of(device)
    if not 1 <= memory < math.inf:
        raise ValueError(f"memory is {memory!r}, but needs to be a number of bytes, such as 16e9")
    return Hardware("cuda" if device.platform == "gpu" else device.platform, int(memory))


def _memory_of(device: Any) -> int:
    if device.platform == "cpu":
        if not hasattr(os, "sysconf"):  # Windows does not say, so no cell is refused there.
            return 2**62
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        return device.memory_stats()["bytes_limit"]
    except (jax.errors.JaxRuntimeError, KeyError, TypeError) as error:
        raise ValueError(f"{device} does not report its memory: give `memory` in bytes") from error


@dataclass(frozen=True)
class Batch:
    """What one call holds on one device.

    Attributes:
        replicates: The most replicates.
        block: The number of values along each axis of the grid.
        lanes: For each piece, how many replicates run side by side. The others wait their turn.
        nbytes: An estimate of the memory.
    """

    replicates: int
    block: tuple[int, ...]
    lanes: tuple[int, ...]
    nbytes: int


def halved(block: Sequence[int]) -> tuple[int, ...]:
    """The block with its longest axis cut in two."""
    longest = block.index(max(block))
    return tuple(-(-n // 2) if axis == longest else n for axis, n in enumerate(block))


def room_on(hardware: Hardware) -> int:
    """The bytes that a call may take. Half the memory is left, since its need is an estimate."""
    return min(hardware.memory // 2, _CPU_ROOM if hardware.platform == "cpu" else hardware.memory)


def plan(
    graph: Graph,
    hardware: Hardware,
    num_replicates: int,
    lengths: Sequence[int],
    batch_size: int | None,
) -> Batch:
    """The batch for so many replicates a device, at a grid with axes of these lengths.

    The grid comes before the replicates, since its points share work.
    """
    footprint, room = Footprint(graph, hardware.platform), room_on(hardware)
    on_cpu = hardware.platform == "cpu"
    widths = list(map(_cpu_cells, graph.pieces)) if on_cpu else []

    def batch(replicates: int, block: tuple[int, ...]) -> Batch:
        lanes = [replicates] * len(graph.pieces)
        for i, cells in enumerate(widths):
            lanes[i] = min(_power_of_2(cells // points_in(graph.pieces[i], block)), replicates)
        nbytes = footprint.peak({KEY: replicates, **dict(enumerate(block))}, lanes)
        return Batch(replicates, block, tuple(lanes), nbytes)

    if (least := batch(1, (1,) * len(lengths)).nbytes) > hardware.memory:
        raise ValueError(
            f"One replicate at one grid point needs about {least:,} bytes, but the device has "
            f"{hardware.memory:,}. Make the replicate smaller, or use a device with more memory."
        )
    block, points = tuple(lengths), math.prod(lengths)
    if on_cpu:
        points = _cpu_points(graph, widths, num_replicates, points)
    while math.prod(block) > 1 and (math.prod(block) > points or batch(1, block).nbytes > room):
        block = halved(block)

    most = min(batch_size or num_replicates, num_replicates)
    if on_cpu and batch_size is None:
        most = _cpu_replicates(graph, block)
    if batch(most, block).nbytes > room:
        fitting = bisect.bisect(range(2, most), room, key=lambda n: batch(n, block).nbytes) + 1
        most = -(-most // -(-most // fitting))  # As many calls, of one size.
    return batch(most, block)


def is_better_whole(graph: Graph, cells: int) -> bool:
    """Whether a CPU should run so many cells as one program, and give up quick edits.

    Pieces pass their arrays through memory, which can take as long as a light replicate's work. But
    only they can take a grid's points in turn, which heavy work at each point needs.
    """
    passed = sum(x.nbytes for piece in graph.pieces if KEY in piece.sources for x in piece.outputs)
    on_grid = (piece for piece in graph.pieces if piece.sources - {KEY})
    return (
        cells >= _MANY_CELLS and passed >= _MANY_BYTES and all(_cpu_cells(x) >= 16 for x in on_grid)
    )


def points_in(piece: Piece, block: tuple[int, ...]) -> int:
    """How many of a block's points a piece tells apart."""
    return math.prod(block[axis] for axis in piece.sources - {KEY})


def _power_of_2(most: int) -> int:
    return 2 ** (max(most, 1).bit_length() - 1)


def _cpu_cells(piece: Piece) -> int:
    """How many cells of a piece a core should run side by side."""
    if calls_lapack(piece) or piece.has_effects:
        return 1
    return min(
        _CACHE_BYTES // (largest_bytes(piece) + 1), _CPU_WORK // (work(piece) + 1), _CPU_LANES
    )


def _cpu_points(graph: Graph, widths: list[int], num_replicates: int, num_points: int) -> int:
    """How many grid points a core takes side by side.

    An uncut replicate shares its work only under `vmap`. Pieces also share theirs from call to
    call, so they take one point, unless they are light or the sweep is long enough to gain.
    """
    if not graph.is_cut:
        return 1 if graph.pieces[0].has_effects else num_points
    on_grid = {x: n for x, n in zip(graph.pieces, widths, strict=True) if x.sources - {KEY}}
    if all(n >= _CPU_POINTS for n in on_grid.values()):
        return _CPU_POINTS
    if any(calls_lapack(x) or diverges(x) for x in on_grid):
        return 1
    long = num_replicates * num_points * sum(map(work, on_grid)) >= _LONG_SWEEP
    return min(_GRID_BYTES // (max(map(largest_bytes, on_grid)) + 1), _CPU_POINTS) if long else 1


def _cpu_replicates(graph: Graph, block: tuple[int, ...]) -> int:
    """The replicates in a CPU's call: one of a few sizes, so that an edit seldom recompiles."""
    random = (piece for piece in graph.pieces if KEY in piece.sources)
    passed = sum(points_in(piece, block) * x.nbytes for piece in random for x in piece.outputs)
    return next((n for n, most in _CPU_BATCHES.items() if n * passed <= most), 1)
