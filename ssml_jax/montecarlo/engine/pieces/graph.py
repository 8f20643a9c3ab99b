"""A computation as a list of pieces that pass arrays to each other."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array
from jax.extend.core import Var, primitives

from ssml_jax._kernels import draws
from ssml_jax.montecarlo.engine.pieces.fingerprint import Fingerprint, fingerprint
from ssml_jax.montecarlo.engine.pieces.reading import equations

KEY = -1  # Among the numbers of the grid's axes, it stands for the replicates.

Sources = frozenset[int]  # The axes along which a value changes.


@dataclass(frozen=True, eq=False)
class Value:
    """The name under which an array is passed on, with its type in one cell of a sweep."""

    shape: tuple[int, ...]
    dtype: Any
    sources: Sources

    @property
    def nbytes(self) -> int:
        """Its size in one cell."""
        return math.prod(self.shape) * self.dtype.itemsize


def value_of(variable: Var, sources: Sources) -> Value:
    """A new name for a variable."""
    aval: Any = variable.aval
    return Value(aval.shape, aval.dtype, sources)


def _with_quick_split(step: Any) -> Any:
    """Most replicates start with `jax.random.split`. Ours gives the same keys from one kernel."""
    if step.primitive is not primitives.random_split_p or step.outvars[0].aval.ndim != 1:
        return step
    split = jax.jit(functools.partial(draws.split, count=step.outvars[0].aval.size))
    with step.ctx.manager:
        (call,) = jax.make_jaxpr(split)(step.invars[0].aval).eqns
    return call.replace(invars=step.invars, outvars=step.outvars)


@dataclass(frozen=True, eq=False)
class Piece:
    """A function from `inputs` to `outputs`, for one cell."""

    jaxpr: Any
    inputs: list[Value]
    outputs: list[Value]

    def __call__(self, *inputs: Array) -> list[Array]:
        steps = list(map(_with_quick_split, self.jaxpr.eqns))
        return jax.core.eval_jaxpr(self.jaxpr.replace(eqns=steps), (), *inputs)

    @functools.cached_property
    def sources(self) -> Sources:
        """The axes along which its outputs change."""
        return frozenset().union(*(x.sources for x in self.inputs))

    @property
    def fingerprint(self) -> Fingerprint:
        """What it computes."""
        return fingerprint(self.jaxpr)

    @property
    def num_steps(self) -> int:
        """Its equations, at any depth."""
        return sum(1 for _ in equations(self.jaxpr.eqns))

    @functools.cached_property
    def cpu_steps(self) -> list[Any]:
        """The equations that a CPU would run, at any depth."""
        return list(equations(self.jaxpr.eqns, "cpu"))

    @property
    def has_effects(self) -> bool:
        """Whether it prints, or does anything else besides returning arrays."""
        return bool(self.jaxpr.effects)


@dataclass(frozen=True)
class Graph:
    """`pieces` that lead, in order, from `inputs` and `constants` to `outputs`.

    If it `is_cut`, no piece does work that would be the same all along one of its grid axes.
    """

    pieces: list[Piece]
    inputs: list[Value]
    constants: dict[Value, Any]
    outputs: list[Value]
    is_cut: bool

    @functools.cached_property
    def has_64_bits(self) -> bool:
        """Whether any step makes 64-bit numbers, as inside `jax.enable_x64`."""
        made = (v.aval for x in self.pieces for step in x.cpu_steps for v in step.outvars)
        types = {getattr(x, "dtype", None) for x in (*made, *self.outputs, *self.constants)}
        return any(str(x) in ("float64", "int64", "uint64", "complex128") for x in types)

    @functools.cached_property
    def spent(self) -> list[list[Value]]:
        """For each piece, the values whose last use it is, so that they can be freed."""
        needed, spent = {*self.outputs, *self.inputs, *self.constants}, []
        for piece in reversed(self.pieces):
            spent.append([x for x in dict.fromkeys(piece.inputs) if x not in needed])
            needed.update(piece.inputs)
        return spent[::-1]


def whole(jaxpr: Any, sources: Sequence[Sources]) -> Graph:
    """The graph of one piece, for a jaxpr whose inputs change along these axes."""
    inputs = list(map(value_of, jaxpr.invars, sources))
    outputs = [value_of(v, frozenset().union(*sources)) for v in jaxpr.outvars]
    return Graph([Piece(jaxpr, inputs, outputs)], inputs, {}, outputs, is_cut=False)
