"""A sweep's arguments: its key, its counts, and the axes of its grid."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ssml_jax._boundary.arguments import check_key
from ssml_jax._kernels import draws
from ssml_jax.montecarlo.names import Named, readable

Grid = dict[str, list[Any]]
POINTS = "point"  # The axis that a list of points becomes.


class Point(dict[str, Any]):
    """A value of the axis `POINTS`, which sets several keywords of the function at once."""


def keywords(grid: Grid) -> tuple[Grid, dict[str, int]]:
    """Each keyword's values along its axis, and the number of that axis."""
    values: Grid = {}
    axes: dict[str, int] = {}
    for axis, (name, entries) in enumerate(grid.items()):
        found = {name: entries}
        if isinstance(entries[0], Point):
            found = {key: [point[key] for point in entries] for key in entries[0]}
        if twice := set(found) & set(values):
            raise ValueError(f"points and grid both set {sorted(twice)}")
        values |= found
        axes |= dict.fromkeys(found, axis)
    return values, axes


def point_at(grid: Grid, place: Sequence[int]) -> dict[str, Any]:
    """The function's keywords at a position on each axis."""
    point: dict[str, Any] = {}
    for (name, values), index in zip(grid.items(), place, strict=True):
        value = values[index]
        point |= {k: value[k] for k in values[0]} if isinstance(value, Point) else {name: value}
    return point


def every_point(grid: Grid) -> list[dict[str, Any]]:
    """The function's keywords at each grid point, in order."""
    return [point_at(grid, place) for place in np.ndindex(*map(len, grid.values()))]


def readable_grid(grid: Grid) -> Grid:
    """The grid with `readable` values."""
    columns = {name: readable(name, x) for name, x in keywords(grid)[0].items()}
    return {
        name: [Point({k: columns[k][i] for k in x[0]}) for i in range(len(x))]
        if isinstance(x[0], Point)
        else columns[name]
        for name, x in grid.items()
    }


def by_name(axes: Grid) -> Grid:
    """The grid of a result, which has a named value's name alone."""
    return {k: [str(x) if isinstance(x, Named) else x for x in v] for k, v in axes.items()}


def describe_point(grid: Grid, place: Sequence[int], form: str = "{}={!r}") -> str:
    """Those keywords, for a message."""
    settings = itertools.starmap(form.format, point_at(readable_grid(grid), place).items())
    return ", ".join(settings) or "the only point"


def plain_scalar(value: Any) -> Any:
    """A NumPy or JAX scalar as a Python one. Any other value stays as it is."""
    if getattr(value, "shape", None) != ():
        return value
    return as_written(value.item()) if value.dtype == np.float32 else value.item()


def as_written(x: float) -> float:
    """If a fraction is a float32, the shortest decimal that rounds to it, such as 0.1."""
    with np.errstate(over="ignore"):
        return float(str(np.float32(x))) if float(np.float32(x)) == x and not x.is_integer() else x


def read_points(points: Any) -> Grid:
    """A list of dicts, or a table with a row a point, as one axis."""
    if points is None:
        return {}
    rows = points.to_dict("records") if hasattr(points, "columns") else list(points)
    if not rows or not all(isinstance(row, Mapping) and row for row in rows):
        raise ValueError("points needs to be a list of dicts, such as [{'m': 100}, {'m': 400}]")
    for index, row in enumerate(rows):
        if set(row) != set(rows[0]):
            raise ValueError(
                f"points[{index}] sets {list(row)}, but points[0] sets {list(rows[0])}"
            )
    return {POINTS: [Point({name: plain_scalar(row[name]) for name in rows[0]}) for row in rows]}


def typed_key(key: jax.Array) -> jax.Array:
    """One key of the new style, of a kind that gives the same draws in any batch."""
    check_key(key)
    key = draws.typed(key)
    if key.shape != ():
        raise ValueError(f"key has shape {key.shape}, but needs to be a single key")
    if "rbg" in str(jax.random.key_impl(key)):
        raise ValueError("key is an rbg key, whose draws depend on the batch: use a threefry key")
    return key


def read_grid(
    grid: Mapping[str, Iterable[Any]] | None, static: Collection[str], points: Any = None
) -> Grid:
    """The axes as lists of plain Python values. Any points come first."""
    axes = read_points(points)
    for name, values in (grid or {}).items():
        if name in axes:
            raise ValueError(f"grid has an axis named {name!r}, which is the name of the points'")
        if isinstance(values, Mapping) and all(isinstance(x, str) for x in values):
            values = list(itertools.starmap(Named, values.items()))
        if isinstance(values, str | set | Mapping) or not np.iterable(values):
            raise ValueError(
                f"grid[{name!r}] is {values!r}, but needs a list of values, or a dict by name"
            )
        axes[name] = list(map(plain_scalar, values))
        if not axes[name]:
            raise ValueError(f"grid[{name!r}] is empty, but needs at least one value")
    if unknown := set(static) - set(names := keywords(axes)[0]):
        raise ValueError(f"static names {sorted(unknown)}, but the grid has {list(names)}")
    return axes


def as_column(values: list[Any]) -> np.ndarray | None:
    """The values as one array to trace, or None unless they are floats of one shape.

    Integers among floats count as floats, as in [0, 0.5].
    """
    try:
        arrays = [np.asarray(value) for value in values]
    except (TypeError, ValueError):  # A ragged list, or a key.
        return None
    kinds = {x.dtype.kind for x in arrays}
    if kinds - {"i", "u"} != {"f"} or len({x.shape for x in arrays}) > 1:
        return None
    return np.stack(arrays).astype(jax.dtypes.canonicalize_dtype(float))


def traced_columns(values: Grid, static: Collection[str]) -> dict[str, np.ndarray]:
    """The column of each keyword that is traced."""
    found = {name: as_column(x) for name, x in values.items() if name not in static}
    columns = {name: column for name, column in found.items() if column is not None}
    for name, column in columns.items():
        _check_distinct(name, values[name], column)
    return columns


def _check_distinct(name: str, values: list[Any], column: np.ndarray) -> None:
    """Raise if different values of an axis have become one in its traced column."""
    first: dict[bytes, Any] = {}
    for value, cast in zip(values, column, strict=True):
        other = first.setdefault(cast.tobytes(), value)
        if other is not value and not np.allclose(other, value, rtol=1e-13, atol=0, equal_nan=True):
            raise ValueError(
                f"grid[{name!r}] has {other} and {value}, which are equal in {column.dtype}. Name "
                "the axis in `static`, or set JAX_ENABLE_X64=1."
            )
