"""A function as JAX traces it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, Var

from ssml_jax._boundary.freshness import refresh_casts
from ssml_jax.montecarlo.engine.pieces import cutter
from ssml_jax.montecarlo.engine.pieces.casts import holds_casts
from ssml_jax.montecarlo.engine.pieces.fingerprint import Fingerprint, fingerprint
from ssml_jax.montecarlo.engine.pieces.graph import Graph, Piece, Sources, whole


class Recording:
    """What `fn` does to arguments like these. Its inputs and outputs are their leaves.

    Attributes:
        constants: The arrays that it closes over, and then the numbers in its outermost steps.
    """

    def __init__(self, fn: Callable[..., Any], *arguments: Any) -> None:
        self._closed = jax.make_jaxpr(fn)(*arguments)
        if holds_casts(self._closed):
            refresh_casts()
        self._jaxpr = self._closed.jaxpr
        atoms = [*(v for step in self._jaxpr.eqns for v in step.invars), *self._jaxpr.outvars]
        numbers: list[Any] = [v for v in atoms if isinstance(v, Literal)]
        literals = [np.asarray(v.val, v.aval.dtype) for v in numbers]
        self.constants: list[Any] = [*self._closed.consts, *literals]
        self.uses_first_input = any(v is x for x in self._jaxpr.invars[:1] for v in atoms)

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        """What it computes, with its constants."""
        return fingerprint(self._closed)

    @functools.cached_property
    def form(self) -> Hashable:
        """A key that is equal for two recordings that differ only in their `constants`."""
        mark = fingerprint(self._opened(range(len(self.constants)))[0])
        keys = [x for x in self.constants if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)]
        bits = (np.asarray(jax.random.key_data(x)).tobytes() for x in keys)
        return self if mark.opaque else (mark, *bits)

    def uncut(self, sources: Sequence[Sources] | None = None) -> tuple[Piece, list[Any]]:
        """It as one piece, and the closed-over arrays, which are that piece's last inputs."""
        jaxpr = self._opened(())[0]
        (piece,) = whole(jaxpr, sources or [frozenset()] * len(jaxpr.invars)).pieces
        return piece, self._closed.consts

    def graph(
        self, sources: Sequence[Sources], varying: Mapping[int, Sources], cut: bool = True
    ) -> Graph:
        """Its pieces, given the axes along which each input and some of the `constants` change.

        Those constants become further inputs, in their order. Prints and other effects keep their
        order and their number only in one piece, so a function that has any is not cut.
        """
        jaxpr, places = self._opened(varying)
        every = [*sources, *(varying.get(place, frozenset()) for place in places)]
        graph = (cutter.cut if cut and not jaxpr.effects else whole)(jaxpr, every)
        named = dict(zip(places, graph.inputs[len(sources) :], strict=True))
        fixed = {x: self.constants[place] for place, x in named.items() if place not in varying}
        inputs = [x for x in graph.inputs if x not in fixed]
        return dataclasses.replace(graph, inputs=inputs, constants=graph.constants | fixed)

    def _opened(self, chosen: Collection[int]) -> tuple[Any, list[int]]:
        """The jaxpr with the closed-over arrays and the chosen numbers as its last inputs.

        The list gives their places among the `constants`.
        """
        added = dict(enumerate(self._jaxpr.constvars))
        places = itertools.count(len(added))

        def lifted(atom: Any) -> Any:
            if isinstance(atom, Literal) and (place := next(places)) in chosen:
                return added.setdefault(place, Var(atom.aval))
            return atom

        steps = [x.replace(invars=list(map(lifted, x.invars))) for x in self._jaxpr.eqns]
        outputs = list(map(lifted, self._jaxpr.outvars))
        inputs = [*self._jaxpr.invars, *added.values()]
        jaxpr = self._jaxpr.replace(constvars=[], invars=inputs, outvars=outputs, eqns=steps)
        return jaxpr, list(added)
