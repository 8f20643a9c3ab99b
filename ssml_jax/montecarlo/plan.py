"""Choose how much of a sweep to run at a time.

No size here depends on the number of replicates or on the grid's length, so neither recompiles.
"""

import dataclasses
import itertools
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ssml_jax._base.jaxprs import equations, inner_jaxprs
from ssml_jax.montecarlo.pieces import Cut, Piece

_CACHE_BYTES = 2**19  # On a CPU, the largest array of the lanes should stay in a core's cache.
# On a CPU: the replicates in a call, and the most bytes that its pieces may then pass on.
_CPU_BATCHES = {4096: 2**23, 256: 2**23, 16: 2**27, 2: 2**27}
_LIVE_ARRAYS = 16  # A guess at how many arrays of the largest size are alive at once.
_CPU_WORK, _ACCELERATOR_WORK = 2**27, 2**36  # Entries that are computed in well under a second.
_UNKNOWN_TURNS = 2**12  # Of a `while_loop`.
_MAX_LANES = 2**10
_LAPACK = {
    "cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu", "qr",
    "schur", "svd", "triangular_solve", "tridiagonal", "tridiagonal_solve",
}  # fmt: skip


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
    """The most `replicates` in a call on one device, and the `block` of values along each axis."""

    replicates: int
    block: tuple[int, ...]

    def with_half_the_block(self) -> "Batch":
        """The same with the longest axis of the block cut in two."""
        longest = self.block.index(max(self.block))
        block = tuple(-(-n // 2) if i == longest else n for i, n in enumerate(self.block))
        return Batch(self.replicates, block)

    def halved(self) -> "Batch | None":
        """A batch that needs less memory, or None if this is the smallest."""
        if self.replicates > 1:
            return dataclasses.replace(self, replicates=self.replicates // 2)
        return self.with_half_the_block() if math.prod(self.block) > 1 else None


def plan(cut: Cut, block: tuple[int, ...], device: Any, replicates: int | None) -> Batch:
    """A batch to suit the device, with this many replicates if they are given."""
    room, random = device_memory(device), [piece for piece in cut.pieces if any(piece.random)]
    passed = sum(_bytes(piece.jaxpr.outvars) for piece in random) + 1
    if replicates is None and device.platform == "cpu":
        # Few sizes, so that an edit seldom changes it.
        replicates = next((n for n, most in _CPU_BATCHES.items() if n * passed <= most), 1)
    elif replicates is None:
        largest = max((_largest(piece, device.platform) for piece in random), default=0)
        work = sum(_work(piece.jaxpr.eqns, device.platform) for piece in random) + 1
        replicates = _lanes(
            min(room // (passed + _LIVE_ARRAYS * largest), _ACCELERATOR_WORK // work)
        )
    batch = Batch(replicates, block)

    def shared(batch: Batch) -> int:
        """The bytes that are kept for later points of the block."""
        kept = (piece for piece in random if len(piece.axes) < len(block))
        return batch.replicates * sum(
            _bytes(piece.jaxpr.outvars) * math.prod(batch.block[a] for a in piece.axes)
            for piece in kept
        )

    while math.prod(batch.block) > 1 and shared(batch) > room // 4:
        batch = batch.with_half_the_block()
    return batch


def lanes(piece: Piece, batch: Batch, platform: str) -> int:
    """How many of a batch's replicates a piece runs side by side. The others wait their turn."""
    if platform != "cpu":
        return batch.replicates
    if any(e.primitive.name in _LAPACK for e in equations(piece.jaxpr.eqns, platform)):
        return 1
    fitting = _CACHE_BYTES // (_largest(piece, platform) + 1)
    return min(
        _lanes(min(fitting, _CPU_WORK // (_work(piece.jaxpr.eqns, platform) + 1))), batch.replicates
    )


def stacks_lapack(cut: Cut) -> bool:
    """Whether a CPU would call LAPACK on a stack of matrices.

    In jaxlib 0.10 such a call blocks one thread of XLA's pool while it waits for the others, so
    several at once can deadlock. Pieces that call LAPACK therefore have one lane, and a program
    that still stacks matrices runs from a single thread.
    """
    every = (e for piece in cut.pieces for e in equations(piece.jaxpr.eqns, "cpu"))
    return any(
        e.primitive.name in _LAPACK and math.prod(e.invars[0].aval.shape[:-2]) > 1 for e in every
    )


def _lanes(most: int) -> int:
    return min(2 ** (max(most, 1).bit_length() - 1), _MAX_LANES)


def _bytes(variables: Iterable[Any]) -> int:
    return sum(v.aval.size * v.aval.dtype.itemsize for v in variables if hasattr(v.aval, "dtype"))


def _largest(piece: Piece, platform: str) -> int:
    """The bytes of the largest array that a replicate holds. Closed-over data do not count."""
    made = (v for equation in equations(piece.jaxpr.eqns, platform) for v in equation.outvars)
    given = itertools.compress(piece.jaxpr.invars, piece.random)
    return max((_bytes([v]) for v in (*given, *made)), default=0)


def _work(steps: Iterable[Any], platform: str) -> int:
    """Roughly, how many entries these equations compute."""
    total = 0
    for equation in steps:
        name, inner = equation.primitive.name, inner_jaxprs(equation, platform)
        turns = {"scan": equation.params.get("length"), "while": _UNKNOWN_TURNS}.get(name) or 1
        total += turns * sum(_work(body.eqns, platform) for body in inner)
        total += _bytes(equation.outvars) // 4 * (32 if name.startswith("random_") else 1)
    return total
