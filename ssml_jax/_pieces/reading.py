"""Walk a jaxpr. Primitives are named as objects, so that a change in JAX fails at import."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, jaxprs_in_params, primitives

FACTORISATIONS = {x for x in vars(jax.lax.linalg).values() if isinstance(x, Primitive)}
_REDUCTIONS = {
    primitives.reduce_sum_p, primitives.reduce_max_p, primitives.reduce_min_p,
    primitives.reduce_and_p, primitives.reduce_or_p,
}  # fmt: skip
_ONE_STAGE, _LONG_SUM, _LARGE_MATRIX = 32, 2**14, 2**12

_walked: weakref.WeakKeyDictionary[Any, dict[str | None, list[Any]]] = weakref.WeakKeyDictionary()


def bodies(equation: Any, platform: str | None = None) -> list[Any]:
    """The jaxprs of a call, a loop or a branch. Given a platform, only those that it would run."""
    inner = list(jaxprs_in_params(equation.params))
    if platform and (choices := equation.params.get("branches_platforms")):
        branches = zip(choices, inner, strict=True)
        return [next(branch for names, branch in branches if names is None or platform in names)]
    return inner


def equations(outer: Iterable[Any], platform: str | None = None) -> Iterator[Any]:
    """These equations, and those inside them at any depth."""
    for equation in outer:
        yield equation
        for inner in bodies(equation, platform):
            walked = _walked.setdefault(inner, {})
            if platform not in walked:
                walked[platform] = list(equations(inner.eqns, platform))
            yield from walked[platform]


def count_steps(traced: jax.stages.Traced) -> int:
    """The number of equations in a traced function, at any depth."""
    return sum(1 for _ in equations(traced.jaxpr.eqns))


def needs_tree_reductions(program: Any) -> bool:
    """Whether a traced function or a piece gains if a CPU runs its reductions in stages.

    A long sum of floats is then more accurate, and a large reduction of integers down the columns
    of a matrix is several times faster.
    """

    def gains(step: Any) -> bool:
        given, made = step.invars[0].aval, step.outvars[0].aval
        if jnp.issubdtype(given.dtype, jnp.inexact):
            return step.primitive is primitives.reduce_sum_p and given.size > _LONG_SUM * made.size
        large = given.size >= _LARGE_MATRIX and given.size > _ONE_STAGE * made.size
        return large and given.ndim - 1 not in step.params["axes"]

    return any(gains(x) for x in equations(program.jaxpr.eqns, "cpu") if x.primitive in _REDUCTIONS)


def size_in_bytes(variable: Any) -> int:
    """Of the array that a variable stands for. A token has none."""
    aval = variable.aval
    return aval.size * aval.dtype.itemsize if hasattr(aval, "dtype") else 0
