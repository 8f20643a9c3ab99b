"""Find integer arithmetic on a grid's axes that wraps around."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

# JAX's operations, and the functions of `jax.numpy`, by name.
_EXACT: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "max": np.maximum,
    "min": np.minimum,
    "square": np.square,
    "floor_divide": np.floor_divide,
    "shift_left": lambda a, b: a * 2**b,
    "shift_right_logical": lambda a, b: a // 2**b,
    "and": lambda a, b: (np.int64(a) & np.int64(b)).astype(float),
    "eq": lambda a, b: 1.0 * (a == b),
    "ne": lambda a, b: 1.0 * (a != b),
    "select_n": lambda which, *cases: np.choose(np.int64(which), cases),
    "convert_element_type": operator.pos,
}
# These give the right result from arguments that have wrapped around, if that result is in range.
_MODULAR = ("add", "sub", "mul", "neg", "square", "integer_pow", "select_n")


def overflows(jaxpr: Any, inputs: Sequence[np.ndarray | None]) -> bool:
    """Whether a scalar integer that follows from the known inputs alone leaves its type's range.

    An input is None, or holds in float64 every value that it takes.
    """
    try:
        with np.errstate(all="ignore"):
            _use(jaxpr.outvars, _follow(jaxpr, inputs))
    except OverflowError:
        return True
    return False


def _follow(jaxpr: Any, inputs: Sequence[Any]) -> list[Any]:
    """The exact values of the outputs that are known, and None for the others."""
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def value(v: Any) -> Any:
        if not isinstance(v, Literal):
            return known.get(v)
        return np.float64(v.val) if _is_whole(v) else None

    for equation in jaxpr.eqns:
        arguments, name = [value(v) for v in equation.invars], equation.primitive.name
        rule = _EXACT.get(equation.params["name"] if name == "jit" else name)
        if name == "integer_pow":
            rule = functools.partial(pow, exp=equation.params["y"])
        if rule and all(x is not None for x in arguments) and _is_whole(equation.outvars[0]):
            if name not in _MODULAR:
                _use(equation.invars, arguments)
            known[equation.outvars[0]] = rule(*arguments)
        elif name == "jit" and any(x is not None for x in arguments):
            results = _follow(equation.params["jaxpr"].jaxpr, arguments)
            known |= zip(equation.outvars, results, strict=True)
        else:
            _use(equation.invars, arguments)
    return [value(v) for v in jaxpr.outvars]


def _use(variables: Sequence[Any], values: Sequence[Any]) -> None:
    """Only a value that is used counts: JAX's power squares its base more often than it needs."""
    for v, x in zip(variables, values, strict=True):
        if np.ndim(x) and v.aval.dtype.kind == "i" and np.abs(x).max() > np.iinfo(v.aval.dtype).max:
            raise OverflowError


def _is_whole(v: Any) -> bool:
    return v.aval.shape == () and getattr(v.aval.dtype, "kind", "") in ("i", "b")
