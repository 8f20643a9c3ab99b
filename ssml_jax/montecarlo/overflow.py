"""Find integer arithmetic on a grid's axes that wraps around."""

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
    "_power": np.power,
    "_pow_int_int": np.power,
    "power": np.power,
    "shift_left": lambda a, b: a * 2**b,
    "convert_element_type": operator.pos,
}


def overflows(jaxpr: Any, inputs: Sequence[np.ndarray | None]) -> bool:
    """Whether a scalar integer that follows from the known inputs alone leaves its type's range.

    An input is None, or holds in float64 every value that it takes.
    """
    try:
        with np.errstate(all="ignore"):
            _follow(jaxpr, inputs)
    except OverflowError:
        return True
    return False


def _follow(jaxpr: Any, inputs: Sequence[Any]) -> list[Any]:
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def value(v: Any) -> Any:
        if not isinstance(v, Literal):
            return known.get(v)
        return np.float64(v.val) if _is_integer(v) else None

    for equation in jaxpr.eqns:
        arguments, name = [value(v) for v in equation.invars], equation.primitive.name
        if not any(np.ndim(x) for x in arguments):  # Nothing here comes from the grid.
            continue
        rule = _EXACT.get(equation.params["name"] if name == "jit" else name)
        if name == "integer_pow":
            rule, arguments = np.power, [*arguments, equation.params["y"]]
        if rule and all(x is not None for x in arguments) and _is_integer(equation.outvars[0]):
            result = known[equation.outvars[0]] = rule(*arguments)
            if np.abs(result).max() > np.iinfo(equation.outvars[0].aval.dtype).max:
                raise OverflowError
        elif name == "jit":
            results = _follow(equation.params["jaxpr"].jaxpr, arguments)
            known |= zip(equation.outvars, results, strict=True)
    return [value(v) for v in jaxpr.outvars]


def _is_integer(v: Any) -> bool:
    return v.aval.shape == () and getattr(v.aval.dtype, "kind", "") == "i"
