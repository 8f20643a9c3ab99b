"""Estimate the memory that a graph needs under `vmap`, without compiling it.

The estimate follows XLA in outline. Calls are inlined, and an array lives from the step that makes
it to the last that reads it. A step that works entry by entry is fused into those that read its
result, and takes no memory unless one of them needs the whole array.
"""

import functools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jax.extend.core import Literal, primitives

from ssml_jax.montecarlo.engine.pieces.graph import KEY, Graph, Sources
from ssml_jax.montecarlo.engine.pieces.reading import FACTORISATIONS, bodies, size_in_bytes

_LOOPS = {primitives.scan_p, primitives.while_p}
_UNFUSED = FACTORISATIONS | {
    primitives.conv_general_dilated_p, primitives.cummax_p, primitives.cummin_p,
    primitives.cumprod_p, primitives.cumsum_p, primitives.dot_general_p, primitives.fft_p,
    primitives.scatter_add_p, primitives.scatter_p, primitives.sort_p, primitives.top_k_p,
}  # fmt: skip

Held = Counter[Sources]  # The bytes in one cell, by the axes along which they are repeated.


class Footprint:
    """What a graph holds on a platform at each moment of a call."""

    def __init__(self, graph: Graph, platform: str) -> None:
        passed: Held = Counter()
        for x in (*graph.inputs, *graph.constants):
            passed[x.sources] += x.nbytes
        self._start = passed.copy()
        self._pieces = []
        for piece, spent in zip(graph.pieces, graph.spent, strict=True):
            passed[piece.sources] += sum(x.nbytes for x in piece.outputs)
            sources = tuple(x.sources for x in piece.inputs)
            if not (moments := _known_moments(piece.fingerprint.code, sources, platform)):
                moments += list(_moments(piece.jaxpr, [_Array(0, x) for x in sources], platform))
            self._pieces.append((passed.copy(), moments))
            for x in spent:
                passed[x.sources] -= x.nbytes

    def peak(self, sizes: Mapping[int, int], lanes: Sequence[int]) -> int:
        """The most bytes, with so many values along each axis.

        Each piece runs its number of `lanes` of the replicates at a time.
        """
        most = _total(self._start, sizes)
        for (passed, moments), width in zip(self._pieces, lanes, strict=True):
            own = max((_total(held, {**sizes, KEY: width}) for held in moments), default=0)
            most = max(most, _total(passed, sizes) + own)
        return most


@functools.lru_cache(256)
def _known_moments(*name: object) -> list[Held]:
    """The cache of a piece's memory use at each step, which is slow to work out again."""
    return []


def _total(held: Held, sizes: Mapping[int, int]) -> int:
    return sum(n * math.prod(sizes[axis] for axis in axes) for axes, n in held.items())


@dataclass(eq=False)
class _Array:
    nbytes: int
    sources: Sources


@dataclass(frozen=True)
class _Step:
    """An equation that is no call. A loop or a branch has `inner` jaxprs."""

    inputs: list[_Array]
    outputs: list[_Array]
    inner: list[Any]
    needs_whole_arrays: bool
    shrinks: bool


def _inline(jaxpr: Any, inputs: list[_Array], platform: str, steps: list[_Step]) -> list[_Array]:
    """Add a jaxpr's steps, with those of its calls, and return its outputs."""
    arrays, nothing = dict(zip(jaxpr.invars, inputs, strict=True)), _Array(0, frozenset())

    def read(atoms: Sequence[Any]) -> list[_Array]:
        return [nothing if isinstance(v, Literal) else arrays.get(v, nothing) for v in atoms]

    for equation in jaxpr.eqns:
        given, inner = read(equation.invars), bodies(equation, platform)
        unfused = equation.primitive in _UNFUSED
        if _is_call(equation, inner) and not unfused:
            made = _inline(inner[0], given[len(given) - len(inner[0].invars) :], platform, steps)
        else:
            sources = frozenset().union(*(x.sources for x in given))
            made = [_Array(size_in_bytes(v), sources) for v in equation.outvars]
            shrinks = _entries(equation.outvars) < _entries(equation.invars)
            steps.append(_Step(given, made, inner, unfused or bool(inner), shrinks))
        arrays |= zip(equation.outvars, made, strict=True)
    return read(jaxpr.outvars)


def _is_call(equation: Any, inner: list[Any]) -> bool:
    """Whether it only runs one jaxpr once, on its last inputs."""
    if len(inner) != 1 or equation.primitive in _LOOPS:
        return False
    shapes = [[x.aval.shape for x in owner.outvars] for owner in (equation, inner[0])]
    return shapes[0] == shapes[1] and len(inner[0].invars) <= len(equation.invars)


def _entries(atoms: Sequence[Any]) -> int:
    return max((getattr(v.aval, "size", 0) for v in atoms), default=0)


def _moments(jaxpr: Any, inputs: list[_Array], platform: str) -> Iterator[Held]:
    """The live temporary arrays at each step that makes an array."""
    steps: list[_Step] = []
    outputs = _inline(jaxpr, inputs, platform, steps)
    # Backwards: which arrays are stored, and the number of the last step that reads each.
    last, stored = dict.fromkeys(outputs, len(steps)), set(outputs)
    for number, step in reversed(list(enumerate(steps))):
        if not (read := [last[x] for x in step.outputs if x in last]):
            continue
        if step.needs_whole_arrays or step.shrinks:
            stored.update(step.outputs)
        if step.needs_whole_arrays:
            stored.update(step.inputs)
        runs_at = max(read) if stored.isdisjoint(step.outputs) else number
        last |= {x: max(runs_at, last.get(x, 0)) for x in step.inputs}

    held: Held = Counter()
    stored -= set(outputs)
    freed: dict[int, list[_Array]] = {}
    for number, step in enumerate(steps):
        needed = any(x in last for x in step.outputs)
        for x in stored.intersection(step.outputs):
            held[x.sources] += x.nbytes
            freed.setdefault(last.get(x, number), []).append(x)
        if not stored.isdisjoint(step.outputs):
            yield held.copy()
        for body in step.inner if needed else ():
            sources = frozenset().union(*(x.sources for x in step.inputs))
            given = [_Array(0, sources) for _ in body.invars]
            yield from (held + inside for inside in _moments(body, given, platform))
        for x in freed.pop(number, ()):
            held[x.sources] -= x.nbytes
