"""A sweep's arguments: its key, its counts, and the axes of its grid."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import jax
import numpy as np

Grid = dict[str, list[Any]]


def check_positive(name: str, value: Any) -> None:
    """Raise unless `value` is a positive integer."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} is {value!r}, but needs to be a positive integer")


def typed_key(key: jax.Array) -> jax.Array:
    """One key of the new style, of a kind that gives the same draws in any batch."""
    if not hasattr(key, "dtype"):
        raise ValueError(f"key is {key!r}, but needs to be a JAX key, such as jax.random.key(0)")
    if not jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    if key.shape != ():
        raise ValueError(f"key has shape {key.shape}, but needs to be a single key")
    if "rbg" in str(jax.random.key_impl(key)):
        raise ValueError("key is an rbg key, whose draws depend on the batch: use a threefry key")
    return key


def read_grid(grid: Mapping[str, Iterable[Any]] | None, static: Collection[str]) -> Grid:
    """The grid as lists of plain Python values."""
    axes = {}
    for name, values in (grid or {}).items():
        if isinstance(values, str | set | Mapping) or not np.iterable(values):
            raise ValueError(f"grid[{name!r}] is {values!r}, but needs to be a list of values")
        axes[name] = [v.item() if getattr(v, "shape", None) == () else v for v in values]
        if not axes[name]:
            raise ValueError(f"grid[{name!r}] is empty, but needs at least one value")
    if unknown := set(static) - set(axes):
        raise ValueError(f"static names {sorted(unknown)}, but the grid has {list(axes)}")
    return axes


def as_column(values: list[Any]) -> np.ndarray | None:
    """The values as one array that can be traced, or None unless they are numbers of one shape."""
    arrays = [np.asarray(value) for value in values]
    if any(a.dtype.kind not in "iuf" or a.shape != arrays[0].shape for a in arrays):
        return None
    column = np.stack(arrays)
    whole = column.dtype.kind != "f" and np.abs(column).max(initial=0) < 2**31
    return column.astype(jax.dtypes.canonicalize_dtype(int if whole else float))
