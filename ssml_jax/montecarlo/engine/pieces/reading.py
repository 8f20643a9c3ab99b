"""Walk a jaxpr. Primitives are named as objects, so that a change in JAX fails at import."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, jaxprs_in_params, primitives

from ssml_jax._boundary.programs import gains_from_stages

FACTORISATIONS = {x for x in vars(jax.lax.linalg).values() if isinstance(x, Primitive)}
_REDUCTIONS = {
    primitives.reduce_sum_p, primitives.reduce_max_p, primitives.reduce_min_p,
    primitives.reduce_and_p, primitives.reduce_or_p,
}  # fmt: skip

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


def needs_tree_reductions(piece: Any) -> bool:
    """Whether any of a piece's reductions `gains_from_stages` on a CPU."""
    steps = (x for x in piece.cpu_steps if x.primitive in _REDUCTIONS)
    return any(
        gains_from_stages(
            x.invars[0].aval.shape,
            x.params["axes"],
            of_floats=jnp.issubdtype(x.invars[0].aval.dtype, jnp.inexact),
            is_sum=x.primitive is primitives.reduce_sum_p,
        )
        for x in steps
    )


def size_in_bytes(variable: Any) -> int:
    """Of the array that a variable stands for. A token has none."""
    aval = variable.aval
    return aval.size * aval.dtype.itemsize if hasattr(aval, "dtype") else 0
