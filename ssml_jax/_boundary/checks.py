"""Checks of shapes and static arguments, which raise at trace time."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from jax import Array


def check_shape(name: str, x: Array, *shape: int | str) -> None:
    """Raise unless `x` has this shape. A string stands for any positive size."""
    fits = x.ndim == len(shape) and all(
        got > 0 if isinstance(need, str) else got == need
        for got, need in zip(x.shape, shape, strict=True)
    )
    if not fits:
        raise ValueError(f"{name} has shape {x.shape}, but needs ({', '.join(map(str, shape))})")


def check_rows(name: str, rows: Sequence[Any]) -> None:
    """Raise, naming the first odd one, unless the rows of a list have one shape."""
    shapes = [_shape(row) for row in rows]
    for index, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise ValueError(f"{name}[{index}] has shape {shape}, but {name}[0] has {shapes[0]}")


def _shape(row: Any) -> tuple[int, ...]:
    """The shape of an array or a nested list, whose entries may be traced."""
    if isinstance(row, list | tuple):
        return (len(row), *(_shape(row[0]) if row else ()))
    return np.shape(row)


def check_count(name: str, value: Any, low: int = 1, high: int | None = None, of: str = "") -> None:
    """Raise unless `value` is an integer from `low` to `high`, which is `of`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < low:
        raise ValueError(f"{name} is {value!r}, but needs to be an integer of at least {low}")
    if high is not None and value > high:
        raise ValueError(f"{name} is {value}, but can be at most {of}, {high}")


def check_unused(reason: str, **given: Any) -> None:
    """Raise if any of these arguments is not None, since it would be ignored for this reason."""
    for name, value in given.items():
        if value is not None:
            raise ValueError(f"{name} is given, but {reason}, so it would be ignored: leave it out")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Raise unless `value` is one of `choices`."""
    if value not in tuple(choices):
        raise ValueError(f"{name} is {value!r}, but needs to be one of {tuple(choices)}")
