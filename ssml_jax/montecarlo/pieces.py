"""Cut a replicate into pieces that compile and run on their own.

A large call is one piece, and so is each stretch of small steps between two such calls. An edit
then leaves most pieces as they were. Pieces are also split by the grid's axes on which they depend,
so that work which an axis does not change is done once for the whole axis.
"""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, Var

from ssml_jax._base.jaxprs import equations

KEY = -1  # Among the numbers of the traced axes, it stands for the replicate's key.
_LARGE, _HUGE = 50, 700  # Equations from which a call is a piece, and is cut into several.

Sources = frozenset[int]


@dataclass(frozen=True)
class Piece:
    """Part of a replicate. The variables of its `jaxpr` are shared with the other pieces.

    Attributes:
        jaxpr: What it computes.
        axes: The traced axes on which it depends.
        random: For each input, whether it differs between replicates.
    """

    jaxpr: Any
    axes: tuple[int, ...]
    random: tuple[bool, ...]


@dataclass(frozen=True)
class _Step:
    """One equation, the number of the call or stretch that holds it, and what it depends on."""

    equation: Any
    unit: int
    sources: Sources


class Cut:
    """A jaxpr of a key and a grid point, as `pieces` that lead from `inputs` to `outputs`.

    Attributes:
        constants: The value of every other variable that the pieces start from.
        sources: For each variable, the axes on which it depends, and `KEY` if it is random.
    """

    def __init__(self, closed: ClosedJaxpr) -> None:
        self.inputs = [Var(v.aval) for v in closed.jaxpr.invars]
        self.constants: dict[Any, Any] = {}
        self.sources: dict[Var, Sources] = {
            v: frozenset([i]) for i, v in enumerate(self.inputs, KEY)
        }
        self._steps: list[_Step] = []
        self._made: dict[Hashable, list[Var]] = {}
        self._unit, self._template = 0, closed.jaxpr
        # Prints and other effects keep their order and their number if all is in one piece.
        self._whole = bool(closed.jaxpr.effects)
        everything = frozenset(range(KEY, len(self.inputs) - 1))
        results = self._open(closed, self.inputs, everything if self._whole else None)
        self.outputs = [self._variable(v) for v in results]
        self.pieces = self._gather()

    def _variable(self, atom: Any) -> Var:
        """A literal becomes an input, so that a new value needs no new program."""
        return self._constant(atom.val, atom.aval) if isinstance(atom, Literal) else atom

    def _constant(self, value: Any, aval: Any) -> Var:
        variable = Var(aval)
        self.constants[variable], self.sources[variable] = value, frozenset()
        return variable

    def _open(
        self, closed: ClosedJaxpr, arguments: Sequence[Any], given: Sources | None
    ) -> list[Any]:
        """Add a jaxpr's steps, and return its results.

        With `given` sources the steps stay in the current unit, and each depends at least on those.
        """
        names = dict(zip(closed.jaxpr.invars, arguments, strict=True))
        for v, value in zip(closed.jaxpr.constvars, closed.consts, strict=True):
            names[v] = self._constant(value, v.aval)

        def look_up(atom: Any) -> Any:
            if isinstance(atom, Literal):
                return self._variable(atom) if np.ndim(atom.val) else atom
            return names[atom]

        for equation in closed.jaxpr.eqns:
            results = self._add(equation, [look_up(v) for v in equation.invars], given)
            names |= zip(equation.outvars, results, strict=True)
        return [look_up(v) for v in closed.jaxpr.outvars]

    def _add(self, equation: Any, arguments: list[Any], given: Sources | None) -> list[Any]:
        each = [self.sources[v] for v in arguments if not isinstance(v, Literal)]
        sources = frozenset().union(given or (), *each)
        size = (
            0
            if given is not None
            else sum(1 for _ in itertools.islice(equations([equation]), _HUGE))
        )
        if large := size >= _LARGE:
            self._unit += 1
            arguments = [self._variable(v) for v in arguments]
        is_call = equation.primitive.name == "jit" and not self._whole
        mixed = (large or given is not None) and len({x - {KEY} for x in each}) > 1
        if is_call and size == _HUGE:
            results = self._open(equation.params["jaxpr"], arguments, None)
        elif is_call and mixed:
            inherited = sources & {KEY} if given is None else given
            results = self._open(equation.params["jaxpr"], arguments, inherited)
        else:
            results = [Var(v.aval) for v in equation.outvars]
            if (
                not self._whole
                and (earlier := self._made.setdefault(_name(equation, arguments), results))
                is not results
            ):
                self._unit += large
                return earlier
            self.sources |= dict.fromkeys(results, sources)
            self._steps.append(
                _Step(equation.replace(invars=arguments, outvars=results), self._unit, sources)
            )
        self._unit += large
        return results

    def _gather(self) -> list[Piece]:
        """The pieces in an order in which they can run, without the steps that nothing needs."""
        needed, pieces = set(self.outputs), []
        units = [list(steps) for _, steps in itertools.groupby(self._steps, lambda step: step.unit)]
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
                    if may and (equation.effects or wanted.intersection(equation.outvars)):
                        kept.append(equation)
                        wanted.update(v for v in equation.invars if not isinstance(v, Literal))
                if kept:
                    pieces.append(self._piece(kept[::-1], outputs, sources))
                    needed.update(pieces[-1].jaxpr.invars)
        return pieces[::-1]

    def _piece(self, kept: list[Any], outputs: list[Var], sources: Sources) -> Piece:
        made = {v for equation in kept for v in equation.outvars}
        used = (v for equation in kept for v in equation.invars if not isinstance(v, Literal))
        inputs = list(dict.fromkeys(v for v in used if v not in made))
        if KEY in sources and not any(KEY in self.sources[v] for v in inputs):
            # It only inherits the key, but still runs in each replicate.
            inputs.append(self.inputs[0])
        random = tuple(KEY in self.sources[v] for v in inputs)
        jaxpr = self._template.replace(constvars=[], invars=inputs, outvars=outputs, eqns=kept)
        return Piece(jaxpr, tuple(sorted(sources - {KEY})), random)


def _name(equation: Any, arguments: list[Any]) -> Hashable:
    """What a repeat of a step has in common with it: two calls of one routine may share steps."""
    return id(equation), *(id(x) for x in arguments)


def _repeatable(steps: list[_Step]) -> set[int]:
    """The ids of the steps that are cheaper to repeat in each piece than to pass between them."""
    cheap, free = set(), set()
    for step in steps:
        equation = step.equation
        constant = all(isinstance(v, Literal) or v in free for v in equation.invars)
        if constant and len(list(itertools.islice(equations([equation]), _LARGE))) < _LARGE:
            free.update(equation.outvars)
            cheap.add(id(step))
        elif equation.primitive.name == "broadcast_in_dim":
            cheap.add(id(step))
    return cheap
