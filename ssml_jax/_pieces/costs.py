"""What decides how many replicates a CPU should run side by side."""

import math
from collections.abc import Iterable
from typing import Any

from jax.extend.core import primitives

from ssml_jax._pieces.graph import KEY, Piece
from ssml_jax._pieces.reading import FACTORISATIONS, bodies, size_in_bytes

# A loop of unknown length counts as long, since its lanes would all wait for the slowest.
_UNKNOWN_TURNS = 2**12
_DRAWS = {primitives.random_bits_p, primitives.random_fold_in_p, primitives.random_split_p}


def calls_lapack(piece: Piece, stacked: bool = False) -> bool:
    """Whether it factorises a matrix, or if `stacked`, a stack of them."""
    return any(
        x.primitive in FACTORISATIONS and math.prod(x.invars[0].aval.shape[:-2]) > stacked
        for x in piece.cpu_steps
    )


def diverges(piece: Piece) -> bool:
    """Whether it has a branch or a loop of unknown length, at which lanes wait for each other."""
    return any(len(bodies(x, "cpu")) > 1 for x in piece.cpu_steps)


def largest_bytes(piece: Piece) -> int:
    """Of the largest array that a cell holds. Inputs that several cells share do not count."""
    made = (size_in_bytes(v) for x in piece.cpu_steps for v in x.outvars)
    own = (x.nbytes for x in piece.inputs if KEY in x.sources and x.sources == piece.sources)
    return max([*made, *own], default=0)


def work(piece: Piece) -> int:
    """Roughly, how many entries it computes."""
    return _work(piece.jaxpr.eqns)


def _work(steps: Iterable[Any]) -> int:
    total = 0
    for step in steps:
        turns = 1
        if step.primitive is primitives.scan_p:
            turns = step.params["length"]
        elif step.primitive is primitives.while_p:
            turns = _UNKNOWN_TURNS
        total += turns * sum(_work(body.eqns) for body in bodies(step, "cpu"))
        entries = sum(map(size_in_bytes, step.outvars)) // 4
        total += entries * (32 if step.primitive in _DRAWS else 1)
    return total
