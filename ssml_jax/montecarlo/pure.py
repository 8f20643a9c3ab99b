"""The pure form of a sweep: a one-replicate function under `vmap`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._boundary.arguments import is_traced
from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.checks import check_count
from ssml_jax._boundary.freshness import refresh_casts, traced_afresh
from ssml_jax.montecarlo.grid import as_column, read_grid, typed_key
from ssml_jax.montecarlo.names import without_names

Replicate = Callable[..., Any]


def _over_grid(fn: Callable[..., Any], axes: list[tuple[str, Any]]) -> Any:
    """fn(**point) at every point, with an axis in front for each keyword.

    Each traced axis has a `vmap` of its own, so work that does not depend on it is done once.
    """
    if not axes:
        return jax.tree.map(jnp.asarray, fn())
    (name, values), *others = axes

    def at(value: Any) -> Any:
        return _over_grid(functools.partial(fn, **without_names({name: value})), others)

    if isinstance(values, Array) and len(values) > 1:
        return jax.vmap(at)(values)
    return jax.tree.map(lambda *x: jnp.stack(x), *map(at, values))


def _read_axis(name: str, values: Any) -> Array | list[Any]:
    """An array if the values are traced, and a list if they are static."""
    if isinstance(values, Mapping) or not is_traced(values):
        host = np.asarray(values) if isinstance(values, Array) else values
        if as_column(plain := read_grid({name: host}, ())[name]) is None:
            return plain
    column = jnp.asarray(values)
    if column.ndim == 0 or len(column) == 0:
        raise ValueError(f"grid[{name!r}] has shape {column.shape}, but needs (values, ...)")
    return column


def pure_sweep(
    fn: Replicate,
    key: Array,
    *,
    num_replicates: int,
    grid: Mapping[str, ArrayLike] | None = None,
    batch_size: int | None = None,
) -> Any:
    """The `values` of `sweep` as a pure function, for use inside your own `jit` or `grad`.

    Args:
        fn: `fn(key, **point)` returns a pytree of arrays.
        key: Replicate i gets `fold_in(key, i)` at every grid point.
        num_replicates: How many.
        grid: As in `sweep`. Values that your own `jit` traces stay traced, even integers. `jit`
            sorts the keys of a dict that is one of its arguments, so build this one inside the
            function to keep its order.
        batch_size: Replicates at a time. The default is all.

    Returns:
        That pytree. Each array has the grid's axes in order, then the replicates, then its own.

    >>> draw = lambda key, scale: {"x": scale * jax.random.normal(key)}
    >>> pure_sweep(draw, jax.random.key(0), num_replicates=5, grid={"scale": [1.0, 2.0]})["x"].shape
    (2, 5)
    """
    check_count("num_replicates", num_replicates)
    batch_size = num_replicates if batch_size is None else batch_size
    check_count("batch_size", batch_size)
    key = typed_key(key)
    axes = [(name, _read_axis(name, values)) for name, values in (grid or {}).items()]

    def replicate(index: Array) -> Any:
        with traced_afresh():
            return _over_grid(functools.partial(fn, jax.random.fold_in(key, index)), axes)

    refresh_casts()
    size = min(batch_size, num_replicates)
    count = -(-num_replicates // size)
    batches = jax.lax.map(jax.vmap(replicate), jnp.arange(count * size).reshape(count, size))

    def join(x: Array) -> Array:
        return jnp.moveaxis(x.reshape(count * size, *x.shape[2:])[:num_replicates], 0, len(axes))

    return jax.tree.map(join, batches)


def run_replicate(
    fn: Replicate, key: Array, index: int, point: Mapping[str, Any] | None = None
) -> Any:
    """Run one replicate of a sweep again with no `jit`, so that prints and breakpoints work.

    Args:
        fn: The sweep's function.
        key: The sweep's key.
        index: The replicate's number, from 0.
        point: The settings, as keywords of `fn`.

    Returns:
        What `fn` returns, which is the sweep's result for that replicate up to rounding.

    >>> draw = lambda key, scale: {"x": scale * jax.random.normal(key)}
    >>> swept = pure_sweep(draw, jax.random.key(0), num_replicates=5, grid={"scale": [2.0]})
    >>> bool(run_replicate(draw, jax.random.key(0), 3, {"scale": 2.0})["x"] == swept["x"][0, 3])
    True
    """
    check_count("index", index, low=0)
    key = jax.random.fold_in(typed_key(key), index)
    refresh_casts()
    with traced_afresh():
        return fn(key, **without_names(dict(point or {})))
