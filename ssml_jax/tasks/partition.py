"""Lloyd's two steps: from centroids to labels, and from labels to centroids.

Only the first `count` centroids take part, so that one program can serve several numbers of them.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base.guards import epsilon, safe_divide
from ssml_jax._base.products import einsum, matmul
from ssml_jax._base.tiles import tiles, untile

_TILE_ENTRIES = 2**20  # Of a clusters-by-points array, held at a time.

Count = int | Array


def nearest_by_product(z: Array, centroids: Array, count: Count) -> Array:
    """Each point's nearest centroid, the first among equals. It is right if they are `resolved`."""
    clusters = jnp.arange(len(centroids), dtype=jnp.int32)[:, None]
    middle = centroids.mean(axis=0, keepdims=True)
    steps = centroids - middle
    levels = (steps * (centroids + middle)).sum(axis=1, keepdims=True)
    levels = jnp.where(clusters < count, levels, jnp.inf)

    def nearest(rows: Array) -> Array:
        scores = levels - 2 * einsum("kd,sd->ks", steps, rows)
        return jnp.where(scores == scores.min(axis=0)[None], clusters, len(clusters) - 1).min(0)

    if len(z) * len(clusters) <= _TILE_ENTRIES:
        return nearest(z)
    return untile(jax.lax.map(nearest, tiles(z, _TILE_ENTRIES // len(clusters))), len(z))


def resolved(centroids: Array, count: Count) -> Array:
    """Whether the centroids' squared distances are all far above the rounding of a product."""
    steps = centroids - centroids.mean(axis=0, keepdims=True)
    norms = jnp.square(steps).sum(axis=1)
    gaps = norms[:, None] + norms[None] - 2 * einsum("kd,ld->kl", steps, steps)
    rounding = jnp.sqrt(norms.max()) * jnp.abs(centroids).max() * math.sqrt(centroids.shape[1])
    return (~distinct_pairs(len(gaps), count) | (gaps > 2**12 * epsilon(gaps) * rounding)).all()


def distinct_pairs(size: int, count: Count) -> Array:
    """(size, size) which entries pair two different clusters that take part."""
    clusters = jnp.arange(size, dtype=jnp.int32)
    return (clusters[:, None] != clusters[None]) & (
        jnp.maximum(clusters[:, None], clusters[None]) < count
    )


def nearest_by_difference(z: Array, centroids: Array, count: Count) -> Array:
    """`nearest_by_product` at any scale, one centroid at a time."""

    def compare(cluster: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        distances = jnp.square(z - centroids[cluster][None]).sum(axis=1)
        labels = jnp.where(distances < state[0], cluster, state[1])
        return jnp.minimum(distances, state[0]), labels

    start = jnp.full(len(z), jnp.inf, z.dtype), jnp.zeros(len(z), jnp.int32)
    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(count), compare, start)[1]


def cluster_sums(z: Array, labels: Array, num_clusters: int) -> tuple[Array, Array]:
    """Each cluster's sum of its points, and its size as a column."""
    if num_clusters > 16 and len(z) * num_clusters > _TILE_ENTRIES:
        sizes = jnp.bincount(labels, length=num_clusters).astype(z.dtype)
        return jax.ops.segment_sum(z, labels, num_clusters), sizes[:, None]
    members = (labels[None] == jnp.arange(num_clusters, dtype=labels.dtype)[:, None]).astype(
        z.dtype
    )
    return matmul(members, z), members.sum(axis=1, keepdims=True)


def cluster_residuals(z: Array, labels: Array, num_clusters: int) -> tuple[Array, Array, Array]:
    """Each point less its centroid, the centroids, and the clusters' sizes.

    Each cluster is measured from one of its own points, so a far one loses no precision.
    """
    rows = jnp.zeros(num_clusters, jnp.int32).at[labels].max(jnp.arange(len(z), dtype=jnp.int32))
    anchors = jax.lax.stop_gradient(z[rows])
    z = z - anchors[labels]
    sums, sizes = cluster_sums(z, labels, num_clusters)
    steps = safe_divide(sums, sizes)
    return z - steps[labels], anchors + steps, sizes[:, 0]
