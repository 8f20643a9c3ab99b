"""The pure form of a sweep: a one-replicate function under `vmap`."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base.casts import ArrayLike
from ssml_jax._base.checks import check_count
from ssml_jax.montecarlo.grid import check_positive, typed_key

Replicate = Callable[..., Mapping[str, Any]]


def vectorise(fn: Callable[..., Any], key: Array, indices: Array, columns: list[Array]) -> Any:
    """fn(fold_in(key, i), *point), with the columns' axes first and then that of the indices.

    Each axis has a `vmap` of its own, so work that does not depend on it is done once.
    """
    for position in reversed(range(len(columns))):
        fn = _map_axis(fn, position, columns)

    def replicate(index: Array) -> Any:
        return fn(jax.random.fold_in(key, index), *columns)

    out = jax.vmap(replicate)(indices)
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, len(columns)), out)


def _map_axis(fn: Callable[..., Any], position: int, columns: list[Array]) -> Callable[..., Any]:
    if len(columns[position]) > 1:
        return jax.vmap(fn, [None, *(0 if i == position else None for i in range(len(columns)))])

    def single(key: Array, *point: Array) -> Any:  # With no vmap, a `cond` runs only one branch.
        out = fn(key, *point[:position], point[position][0], *point[position + 1 :])
        return jax.tree.map(lambda x: jnp.asarray(x)[None], out)

    return single


def pure_sweep(
    fn: Replicate,
    key: Array,
    *,
    num_replicates: int,
    grid: Mapping[str, ArrayLike] | None = None,
    batch_size: int | None = None,
) -> dict[str, Array]:
    """The `values` of `sweep` as a pure function, for use inside your own `jit` or `grad`.

    Args:
        fn: `fn(key, **point)` returns a dict of arrays.
        key: Replicate i gets `fold_in(key, i)` at every grid point.
        num_replicates: How many.
        grid: Arrays of numbers, which may be traced. `jit` sorts the keys of a dict that is one of
            its arguments, so build this one inside the function to keep its order.
        batch_size: Replicates at a time. The default is all.

    Returns:
        For each output: the grid's axes in order, then the replicates, then its own axes.

    >>> draw = lambda key, scale: {"x": scale * jax.random.normal(key)}
    >>> pure_sweep(draw, jax.random.key(0), num_replicates=5, grid={"scale": [1.0, 2.0]})["x"].shape
    (2, 5)
    """
    check_positive("num_replicates", num_replicates)
    batch_size = num_replicates if batch_size is None else batch_size
    check_positive("batch_size", batch_size)
    key = typed_key(key)
    columns = {name: jnp.asarray(values) for name, values in (grid or {}).items()}
    for name, column in columns.items():
        if column.ndim == 0 or len(column) == 0:
            raise ValueError(f"grid[{name!r}] has shape {column.shape}, but needs (values, ...)")

    def positional(key: Array, *point: Array) -> Mapping[str, Any]:
        return fn(key, **dict(zip(columns, point, strict=True)))

    size = min(batch_size, num_replicates)
    count = -(-num_replicates // size)
    batches = jax.lax.map(
        lambda indices: vectorise(positional, key, indices, list(columns.values())),
        jnp.arange(count * size).reshape(count, size),
    )

    def join(x: Array) -> Array:
        axis = len(columns)
        x = jnp.moveaxis(x, 0, axis)
        x = x.reshape(*x.shape[:axis], count * size, *x.shape[axis + 2 :])
        return jax.lax.slice_in_dim(x, 0, num_replicates, axis=axis)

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
    return fn(jax.random.fold_in(typed_key(key), index), **(point or {}))
