"""Rows a tile at a time, so that memory stays bounded."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

TILE_ENTRIES = 2**20  # The most entries in a temporary array.


def map_rows(fn: Callable[[Array], Any], x: Array, width: int, least: int = 16) -> Any:
    """fn(x), for a function that treats each row alone and needs `width` entries for each."""
    limit = max(TILE_ENTRIES // width, least)
    if len(x) <= limit:
        return fn(x)
    return jax.tree.map(lambda parts: untile(parts, len(x)), jax.lax.map(fn, tiles(x, limit)))


def tiles(x: Array, limit: int) -> Array:
    """Split the first axis into equal tiles of at most `limit` rows, padded with zeros."""
    count = -(-len(x) // max(limit, 1))
    size = -(-len(x) // count)
    padding = [(0, count * size - len(x))] + [(0, 0)] * (x.ndim - 1)
    return jnp.pad(x, padding).reshape(count, size, *x.shape[1:])


def untile(x: Array, length: int) -> Array:
    """Join the tiles again and drop the padding."""
    return x.reshape(-1, *x.shape[2:])[:length]
