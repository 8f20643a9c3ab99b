"""Cut a replicate into pieces that compile and run on their own.

A large call is one piece, and so is each stretch of small steps between two such calls. An edit
then leaves most pieces as they were. Pieces are also split by the grid's axes on which they depend,
so that work which an axis does not change is done once even if its values are run in turn.
"""

import functools
import itertools
import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, Var, primitives

from ssml_jax.montecarlo.engine.pieces.graph import KEY, Graph, Piece, Sources, Value, value_of
from ssml_jax.montecarlo.engine.pieces.reading import equations

# A call is a piece from the first number of equations, and is cut up from the second.
_LARGE, _HUGE = 50, 1500
_FEW, _SELECTIONS = 8, {primitives.slice_p, primitives.squeeze_p}
_ARITHMETIC = {
    primitives.add_p, primitives.sub_p, primitives.mul_p, primitives.div_p, primitives.neg_p,
    primitives.integer_pow_p, primitives.convert_element_type_p,
}  # fmt: skip


def cut(jaxpr: Any, sources: Sequence[Sources]) -> Graph:
    """The pieces of a jaxpr whose inputs change along these axes. The first input is the key."""
    return _Cutter(jaxpr, sources).graph()


@dataclass(frozen=True)
class _Step:
    """One equation, the number of the call or stretch that holds it, and what it depends on."""

    equation: Any
    unit: int
    sources: Sources


class _Cutter:
    """Lays out a jaxpr's steps in a row, and gathers them into pieces."""

    def __init__(self, jaxpr: Any, sources: Sequence[Sources]) -> None:
        self._inputs = [Var(v.aval) for v in jaxpr.invars]
        self._sources = dict(zip(self._inputs, sources, strict=True))
        self._constants: dict[Var, Any] = {}
        self._steps: list[_Step] = []
        self._made: dict[Hashable, list[Var]] = {}
        self._splits: dict[Var, int] = {}  # The stretch that made each array of keys.
        self._unit, self._template = 0, jaxpr
        self._outputs = [self._variable(v) for v in self._open(jaxpr, (), self._inputs, None)]

    def graph(self) -> Graph:
        name = functools.cache(lambda v: value_of(v, self._sources[v]))
        pieces, earlier, same = [], dict[Hashable, Piece](), dict[Value, Value]()

        def values(variables: Sequence[Var]) -> list[Value]:
            return [same.get(x, x) for x in map(name, variables)]

        for jaxpr in self._gather():  # A piece that repeats an earlier one takes its outputs.
            piece = Piece(jaxpr, values(jaxpr.invars), values(jaxpr.outvars))
            first = earlier.setdefault((piece.fingerprint, *piece.inputs), piece)
            if first is piece or piece.fingerprint.opaque:
                pieces.append(piece)
            else:
                same |= zip(piece.outputs, first.outputs, strict=True)
        constants = {name(v): x for v, x in self._constants.items()}
        return Graph(pieces, values(self._inputs), constants, values(self._outputs), is_cut=True)

    def _variable(self, atom: Any) -> Var:
        """A literal becomes an input, so that a new value needs no new program."""
        return self._constant(atom.val, atom.aval) if isinstance(atom, Literal) else atom

    def _constant(self, value: Any, aval: Any) -> Var:
        variable = Var(aval)
        self._constants[variable], self._sources[variable] = value, frozenset()
        return variable

    def _open(
        self, jaxpr: Any, consts: Sequence[Any], arguments: Sequence[Any], given: Sources | None
    ) -> list[Any]:
        """Add a jaxpr's equations, and return its results.

        If `given` is set, they stay in the current piece, and each depends at least on those axes.
        """
        names = dict(zip(jaxpr.invars, arguments, strict=True))
        for v, value in zip(jaxpr.constvars, consts, strict=True):
            names[v] = self._constant(value, v.aval)

        def look_up(atom: Any) -> Any:
            if isinstance(atom, Literal):
                return self._variable(atom) if np.ndim(atom.val) else atom
            return names[atom]

        for equation in jaxpr.eqns:
            results = self._add(equation, [look_up(v) for v in equation.invars], given)
            names |= zip(equation.outvars, results, strict=True)
        return [look_up(v) for v in jaxpr.outvars]

    def _add(self, equation: Any, arguments: list[Any], given: Sources | None) -> list[Any]:
        each = [self._sources[v] for v in arguments if not isinstance(v, Literal)]
        sources = frozenset().union(given or (), *each)
        size = len([*itertools.islice(equations([equation]), _HUGE)]) if given is None else 0
        if large := size >= _LARGE:
            self._unit += 1
            arguments = [self._variable(v) for v in arguments]
        mixed = (large or given is not None) and len({x - {KEY} for x in each}) > 1
        if equation.primitive is primitives.jit_p and (size == _HUGE or mixed):
            if given is None and size < _HUGE:
                given = sources & {KEY}
            closed = equation.params["jaxpr"]
            results = self._open(closed.jaxpr, closed.consts, arguments, given)
        elif (name := _name(equation, arguments)) in self._made:
            results = self._made[name]
        else:
            results = self._made[name] = [Var(v.aval) for v in equation.outvars]
            self._sources |= dict.fromkeys(results, sources)
            unit = self._splits.get(arguments[0], self._unit) if _picks(equation) else self._unit
            if not large and given is None and _makes_keys(equation):
                self._splits |= dict.fromkeys(results, unit)
            self._steps.append(
                _Step(equation.replace(invars=arguments, outvars=results), unit, sources)
            )
        self._unit += large
        return results

    def _gather(self) -> list[Any]:
        """The pieces' jaxprs in an order in which they can run, less the steps that none needs."""
        needed, pieces = set(self._outputs), []
        unit_of = operator.attrgetter("unit")
        units = [list(x) for _, x in itertools.groupby(sorted(self._steps, key=unit_of), unit_of)]
        for steps in reversed(units):
            cheap = _repeatable(steps)
            for sources in sorted(
                {step.sources for step in steps}, key=lambda x: (-len(x), sorted(x))
            ):
                own = [
                    v for step in steps if step.sources == sources for v in step.equation.outvars
                ]
                outputs = [v for v in own if v in needed]
                kept, wanted = [], set(outputs)
                for step in reversed(steps):
                    equation, may = step.equation, step.sources == sources or id(step) in cheap
                    if may and wanted.intersection(equation.outvars):
                        kept.append(equation)
                        wanted.update(v for v in equation.invars if not isinstance(v, Literal))
                if kept:
                    pieces.append(self._piece(kept[::-1], outputs, sources))
                    needed.update(pieces[-1].invars)
        return pieces[::-1]

    def _piece(self, kept: list[Any], outputs: list[Var], sources: Sources) -> Any:
        made = {v for equation in kept for v in equation.outvars}
        used = (v for equation in kept for v in equation.invars if not isinstance(v, Literal))
        inputs = list(dict.fromkeys(v for v in used if v not in made))
        if KEY in sources and not any(KEY in self._sources[v] for v in inputs):
            # It only inherits the key, but still runs in each replicate.
            inputs.append(self._inputs[0])
        return self._template.replace(invars=inputs, outvars=outputs, eqns=kept)


def _name(equation: Any, arguments: list[Any]) -> Hashable:
    """A key that is equal for two equations that compute the same, so that one is dropped."""
    kind = (equation.primitive, str(equation.params)) if _picks(equation) else id(equation)
    return kind, *(id(x) for x in arguments)


def _makes_keys(equation: Any) -> bool:
    types = (getattr(v.aval, "dtype", bool) for v in equation.outvars)
    return all(jax.dtypes.issubdtype(x, jax.dtypes.prng_key) for x in types)


def _picks(equation: Any) -> bool:
    """Whether it indexes a split's keys, as in `keys[i]`. That stays in the split's piece."""
    return equation.primitive in _SELECTIONS and _makes_keys(equation)


def _repeatable(steps: list[_Step]) -> set[int]:
    """The ids of the steps that are cheaper to repeat in each piece than to pass between them."""
    cheap, free = set(), set()
    for step in steps:
        equation = step.equation
        constant = all(isinstance(v, Literal) or v in free for v in equation.invars)
        if constant and len(list(itertools.islice(equations([equation]), _LARGE))) < _LARGE:
            free.update(equation.outvars)
            cheap.add(id(step))
        elif equation.primitive is primitives.broadcast_in_dim_p or _is_scalar_step(equation):
            cheap.add(id(step))
    return cheap


def _is_scalar_step(equation: Any) -> bool:
    """Whether it is arithmetic on scalars, or takes an entry from a few numbers."""
    if equation.primitive in _SELECTIONS:
        return equation.invars[0].aval.size <= _FEW and not _makes_keys(equation)
    scalars = all(v.aval.shape == () for v in (*equation.invars, *equation.outvars))
    return scalars and equation.primitive in _ARITHMETIC
