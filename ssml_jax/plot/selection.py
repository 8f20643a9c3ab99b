"""Pick the part of a sweep that a picture shows, and label it."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from ssml_jax.montecarlo.grid import Grid, Point
from ssml_jax.montecarlo.names import readable
from ssml_jax.montecarlo.store import labels


def held_axes(grid: Grid, at: Mapping[str, Any] | None, *drawn: str) -> dict[str, int]:
    """The position on each axis that `at` holds, once all these names are known to be axes."""
    if unknown := {*drawn, *(at or {})} - set(grid):
        raise ValueError(f"the sweep has no axes {sorted(unknown)}: it has {list(grid)}")
    return {name: _position(name, value, grid[name]) for name, value in (at or {}).items()}


def place_of(grid: Grid, at: Mapping[str, Any] | None, *drawn: str) -> tuple[Any, ...]:
    """The index that keeps the `drawn` axes. `at` has to hold every other that has several."""
    held = {name: 0 for name, x in grid.items() if len(x) == 1} | held_axes(grid, at, *drawn)
    if missing := [name for name in grid if name not in held and name not in drawn]:
        raise ValueError(f"at needs one value for each of the axes {missing}")
    return tuple(slice(None) if name in drawn else held[name] for name in grid)


def in_order(name: str, values: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """An axis's numbers from the least, or its other values as text, and their positions."""
    if not all(isinstance(value, numbers.Real) for value in values):
        return np.array([as_text(value) for value in readable(name, values)]), np.arange(
            len(values)
        )
    order = np.argsort(values, kind="stable")
    return np.asarray(values, float)[order], order


def as_text(name: Any) -> str:
    """A user's name, which matplotlib would read as a formula for a $, or hide for a leading _."""
    text = str(name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def named_together(names: list[str]) -> str:
    """The label of an axis that shows these outputs: their names, or the part that they share."""
    if len(text := ", ".join(names)) <= 45 or len(names) == 1:
        return as_text(text)
    shared = [x for x in names[0].split("/") if all(x in name.split("/") for name in names)]
    return as_text("/".join(shared)) or "each output in the legend"


def _position(name: str, value: Any, values: list[Any]) -> int:
    as_point = isinstance(values[0], Point) and isinstance(value, Mapping)
    wanted = labels.label(labels.plain(Point(value) if as_point else value))
    for position, other in sorted(enumerate(values), key=lambda pair: pair[1] is not value):
        if labels.label(labels.plain(other)) == wanted:
            return position
    raise ValueError(f"at[{name!r}] is {value!r}, but needs to be one of {values}")
