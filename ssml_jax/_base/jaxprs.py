"""Read a jaxpr, which is JAX's record of a traced computation."""

from collections.abc import Iterator
from typing import Any

from jax.extend.core import ClosedJaxpr, Jaxpr


def inner_jaxprs(equation: Any, platform: str | None = None) -> Iterator[Any]:
    """The bodies of a call, a loop or a branch. Given a platform, only those that it would run."""
    if platform and (choices := equation.params.get("branches_platforms")):
        branches = zip(choices, equation.params["branches"], strict=True)
        yield next(branch for names, branch in branches if names is None or platform in names)
        return
    for value in equation.params.values():
        for inner in value if isinstance(value, tuple | list) else [value]:
            if isinstance(inner, Jaxpr | ClosedJaxpr):
                yield inner


def equations(outer: Any, platform: str | None = None) -> Iterator[Any]:
    """These equations, and those inside them at any depth."""
    for equation in outer:
        yield equation
        for inner in inner_jaxprs(equation, platform):
            yield from equations(inner.eqns, platform)
