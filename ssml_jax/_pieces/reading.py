"""Walk a jaxpr. Primitives are named as objects, so that a change in JAX fails at import."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, jaxprs_in_params, primitives

FACTORISATIONS = {x for x in vars(jax.lax.linalg).values() if isinstance(x, Primitive)}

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


def longest_sum(program: Any) -> int:
    """The most terms in any sum of floats that a CPU runs, in a traced function or a piece."""
    steps = equations(program.jaxpr.eqns, "cpu")
    sums = (x for x in steps if x.primitive is primitives.reduce_sum_p)
    sizes = ((x.invars[0].aval, x.outvars[0].aval) for x in sums)
    floats = (a.size // max(b.size, 1) for a, b in sizes if jnp.issubdtype(a.dtype, jnp.inexact))
    return max(floats, default=0)


def size_in_bytes(variable: Any) -> int:
    """Of the array that a variable stands for. A token has none."""
    aval = variable.aval
    return aval.size * aval.dtype.itemsize if hasattr(aval, "dtype") else 0
