"""Lay arrays over a grid out as a pandas table."""

import importlib
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ssml_jax.montecarlo.grid import Grid, every_point, readable_grid

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, np.ndarray]


def optional(name: str) -> Any:
    """Import a package of the `full` extra, which a sweep needs only for its tables."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(f"This needs {name}: install ssml_jax's `full` extra") from error


def data_frame(rows: Iterable[dict[str, Any]]) -> "pd.DataFrame":
    """A table of these rows."""
    return optional("pandas").DataFrame(list(rows))


def grid_frame(grid: Grid, parts: list[Columns], inner: str = "index") -> "pd.DataFrame":
    """Rows by grid point, then part, then the flat position `inner` past the grid's axes."""
    settings = data_frame(every_point(readable_grid(grid)))
    shapes = [next(iter(x.values())).shape for x in parts]
    sizes = [math.prod(shape[len(grid) :]) for shape in shapes]
    columns = {
        name: np.hstack([x[name].reshape(len(settings), -1) for x in parts]).ravel()
        for name in parts[0]
    }
    if any(len(shape) > len(grid) for shape in shapes):
        places = np.tile(np.concatenate([np.arange(size) for size in sizes]), len(settings))
        named = inner == "index" and "output" in columns
        front = {"output": columns.pop("output")} if named else {}
        columns = {**front, inner: places, **columns}
    if taken := set(settings) & set(columns):
        raise ValueError(f"the grid's axes {sorted(taken)} have the names of the table's columns")
    rows = settings.take(np.repeat(np.arange(len(settings)), sum(sizes)))
    return rows.reset_index(drop=True).assign(**columns)
