"""Random starts for Lloyd's iterations."""

import jax
import jax.numpy as jnp
from jax import Array


def draw_starts(
    key: Array, z: Array, num_starts: int, size: int, count: int | Array, init: str
) -> Array:
    """(num_starts, size, d) centroids. All but `count` are absent, and `size` changes no other."""
    clusters = jnp.arange(size, dtype=jnp.int32)[None]
    uniform = jax.random.uniform(key, (num_starts * size,), z.dtype)
    places = jnp.arange(num_starts, dtype=jnp.int32)[:, None] * count + clusters
    starts = jax.vmap(lambda draws: _seed(z, draws, init))(uniform[places])
    return jnp.where(clusters[..., None] < count, starts, jnp.inf)


def _seed(z: Array, draws: Array, init: str) -> Array:
    """One start, from one uniform draw a centroid."""

    def add(nearest: Array, draw: Array) -> tuple[Array, Array]:
        unseeded = jnp.isinf(nearest)
        weights = jnp.sign(nearest) if init == "random" else jnp.where(unseeded, 1, nearest)
        cumulative = jnp.cumsum(weights)
        point = z[jnp.minimum((cumulative <= draw * cumulative[-1]).sum(), len(z) - 1)]
        return jnp.minimum(nearest, jnp.square(z - point[None]).sum(axis=1)), point

    return jax.lax.scan(add, jnp.full(len(z), jnp.inf, z.dtype), draws)[1]
