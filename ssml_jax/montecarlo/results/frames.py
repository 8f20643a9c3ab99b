"""Lay arrays over a grid out as a pandas table."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ssml_jax.montecarlo.grid import Grid, every_point, readable_grid

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, np.ndarray]


def data_frame(rows: Iterable[dict[str, Any]]) -> "pd.DataFrame":
    """A table of these rows. pandas is optional, so it is imported here."""
    try:
        import pandas as pd
    except ModuleNotFoundError as error:
        raise ImportError("A table needs pandas: install ssml_jax's `full` extra") from error
    return pd.DataFrame(list(rows))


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
