"""Random starts for Lloyd's iterations."""

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels import draws
from ssml_jax._kernels.products import squared_distances

# The most redraws. A centroid that is still a duplicate starts with an empty cluster.
_ATTEMPTS = 64


def draw_starts(
    key: Array, z: Array, num_starts: int, size: int, count: int | Array, init: str
) -> Array:
    """(num_starts, size, d) centroids. All but `count` are absent, and `size` changes no other."""
    clusters = jnp.arange(size, dtype=jnp.int32)[None]
    places = jnp.arange(num_starts, dtype=jnp.int32)[:, None] * count + clusters
    starts = {"random": _distinct, "k-means++": _spread_out}[init](key, z, places)
    return jnp.where(clusters[..., None] < count, starts, jnp.inf)


def _distinct(key: Array, z: Array, places: Array) -> Array:
    """Uniform rows, of which any that equals an earlier one of its start is drawn again."""
    earlier = jnp.tri(places.shape[1], k=-1, dtype=bool)[None]

    def redraw(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        attempt, rows, repeated = state
        bits = draws.bits(draws.fold_in(key, attempt), (places.size,))[places]
        rows = jnp.where(repeated, bits % len(z), rows)
        equal = (z[rows][:, :, None] == z[rows][:, None]).all(axis=3)
        return attempt + 1, rows, (equal & earlier).any(axis=2)

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        return state[2].any() & (state[0] < _ATTEMPTS)

    start = jnp.int32(0), jnp.zeros(places.shape, jnp.uint32), jnp.ones(places.shape, bool)
    return z[jax.lax.while_loop(unfinished, redraw, start)[1]]


def _spread_out(key: Array, z: Array, places: Array) -> Array:
    """k-means++: a row's chance goes as its squared distance from the earlier ones."""
    uniform = draws.uniform(key, (places.size,), z.dtype)

    def add(state: tuple[Array, Array], draw: Array) -> tuple[tuple[Array, Array], Array]:
        nearest = jnp.minimum(state[0], squared_distances(state[1], z))
        cumulative = jnp.cumsum(nearest, axis=1)
        rows = (cumulative <= draw[:, None] * cumulative[:, -1:]).sum(axis=1)
        points = z[jnp.minimum(rows, len(z) - 1)]
        return (nearest, points), points

    first = z[jnp.minimum((uniform[places[:, 0]] * len(z)).astype(jnp.int32), len(z) - 1)]
    start = jnp.full((len(places), len(z)), jnp.inf, z.dtype), first
    others = jax.lax.scan(add, start, uniform[places[:, 1:].T])[1]
    return jnp.concatenate([first[None], others]).swapaxes(0, 1)
