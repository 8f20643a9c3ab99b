"""Rows a tile at a time, so that memory stays bounded."""

import jax.numpy as jnp
from jax import Array


def tiles(x: Array, limit: int) -> Array:
    """Split the first axis into equal tiles of at most `limit` rows, padded with zeros."""
    count = -(-len(x) // max(limit, 1))
    size = -(-len(x) // count)
    padding = [(0, count * size - len(x))] + [(0, 0)] * (x.ndim - 1)
    return jnp.pad(x, padding).reshape(count, size, *x.shape[1:])


def untile(x: Array, length: int) -> Array:
    """Join the tiles again and drop the padding."""
    return x.reshape(-1, *x.shape[2:])[:length]
