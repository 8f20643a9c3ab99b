"""A grid's values as a store writes them, and the text by which two are matched."""

import json
import re
from collections.abc import Hashable
from typing import Any

import numpy as np
from jax import Array

from ssml_jax._boundary.printing import in_full
from ssml_jax.montecarlo.grid import Grid, Point, as_written


def plain(value: Any) -> Any:
    """A grid value as JSON can hold it. Any other object becomes its `repr`, with no address."""
    if isinstance(value, Point):
        return Point({name: plain(entry) for name, entry in value.items()})
    if isinstance(value, np.ndarray | np.generic | Array):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if value is None or isinstance(value, str | int | float):
        return value
    with in_full():
        return {"repr": re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))}


def label(value: Any) -> str:
    """The text by which a `plain` value is matched: the same for 1 and 1.0."""
    if isinstance(value, Point):
        return label([[name, value[name]] for name in sorted(value)])
    if isinstance(value, list):
        return f"[{','.join(map(label, value))}]"
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def plain_grid(grid: Grid) -> Grid:
    """The grid as `plain` values, which have to tell its values apart."""
    axes = {name: [plain(value) for value in values] for name, values in grid.items()}
    for name, values in axes.items():
        if len(set(map(label, values))) < len(values):
            raise ValueError(
                f"grid[{name!r}] has two values that look alike, but a store needs to tell them "
                f"apart: {values}. Name them, as in {{'adam': ..., 'sgd': ...}}."
            )
    return axes


def as_stored(grid: Grid, stored: Grid) -> Grid:
    """A plain grid with the stored form of each value that differs from one only by rounding."""
    axes = {}
    for name, values in grid.items():
        wanted, known = set(map(label, values)), {label(x): x for x in stored.get(name, [])}
        spare = {_rounded(x): x for text, x in known.items() if text not in wanted}
        axes[name] = [x if label(x) in known else spare.pop(_rounded(x), x) for x in values]
    return axes


def _rounded(value: Any) -> Hashable:
    """A key that is the same for 0.3, 0.1 + 0.2 and the float32 that is nearest to 0.3."""
    if isinstance(value, Point):
        return _rounded([[name, value[name]] for name in sorted(value)])
    if isinstance(value, list):
        return tuple(map(_rounded, value))
    return label(float(f"{as_written(value):.14g}") if isinstance(value, float) else value)
