"""What decides how many replicates a CPU should run side by side."""

import math
import weakref
from typing import Any, NamedTuple

from jax.extend.core import primitives

from ssml_jax.montecarlo.engine.pieces.graph import KEY, Piece
from ssml_jax.montecarlo.engine.pieces.reading import FACTORISATIONS, bodies, size_in_bytes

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
    """The size of the largest array in one cell, without inputs that several cells share."""
    own = (x.nbytes for x in piece.inputs if KEY in x.sources and x.sources == piece.sources)
    return max([_cost(piece.jaxpr).largest, *own])


def work(piece: Piece) -> int:
    """Roughly, how many entries it computes."""
    return _cost(piece.jaxpr).work


class _Cost(NamedTuple):
    work: int
    largest: int


# A routine's jaxpr outlives a sweep, and reading it again would be a tenth of a short one.
_known: weakref.WeakKeyDictionary[Any, _Cost] = weakref.WeakKeyDictionary()


def _cost(jaxpr: Any) -> _Cost:
    if jaxpr in _known:
        return _known[jaxpr]
    total = largest = 0
    for step in jaxpr.eqns:
        turns = 1
        if step.primitive is primitives.scan_p:
            turns = step.params["length"]
        elif step.primitive is primitives.while_p:
            turns = _UNKNOWN_TURNS
        inner, sizes = list(map(_cost, bodies(step, "cpu"))), list(map(size_in_bytes, step.outvars))
        total += turns * sum(x.work for x in inner)
        total += sum(sizes) // 4 * (32 if step.primitive in _DRAWS else 1)
        largest = max([largest, *sizes, *(x.largest for x in inner)])
    return _known.setdefault(jaxpr, _Cost(total, largest))
