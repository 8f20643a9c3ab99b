"""Random starts for Lloyd's iterations."""

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels import draws
from ssml_jax._kernels.products import squared_distances


def draw_starts(
    key: Array, z: Array, num_starts: int, size: int, count: int | Array, init: str
) -> Array:
    """(num_starts, size, d) centroids. All but `count` are absent, and `size` changes no other."""
    clusters = jnp.arange(size, dtype=jnp.int32)[None]
    uniform = draws.uniform(key, (num_starts * size,), z.dtype)
    places = jnp.arange(num_starts, dtype=jnp.int32)[:, None] * count + clusters

    def add(state: tuple[Array, Array], draw: Array) -> tuple[tuple[Array, Array], Array]:
        nearest = jnp.minimum(state[0], squared_distances(state[1], z))
        cumulative = jnp.cumsum(jnp.sign(nearest) if init == "random" else nearest, axis=1)
        rows = (cumulative <= draw[:, None] * cumulative[:, -1:]).sum(axis=1)
        points = z[jnp.minimum(rows, len(z) - 1)]
        return (nearest, points), points

    first = z[jnp.minimum((uniform[places[:, 0]] * len(z)).astype(jnp.int32), len(z) - 1)]
    start = jnp.full((num_starts, len(z)), jnp.inf, z.dtype), first
    others = jax.lax.scan(add, start, uniform[places[:, 1:].T])[1]
    starts = jnp.concatenate([first[None], others]).swapaxes(0, 1)
    return jnp.where(clusters[..., None] < count, starts, jnp.inf)
