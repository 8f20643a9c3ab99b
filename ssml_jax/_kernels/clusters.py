"""The steps of Lloyd's iterations, exact at any scale.

A centroid at infinity is *absent*: no point is nearest to it, and it stays where it is. So one
program can serve several numbers of clusters.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.guards import epsilon, if_needed, safe_divide
from ssml_jax._kernels.products import einsum, matmul
from ssml_jax._kernels.tiles import TILE_ENTRIES, map_rows

_FEW = 16  # Clusters.


def nearest(z: Array, centroids: Array) -> Array:
    """Each point's nearest centroid, the first among equals."""

    def by_differences(rows: Array) -> Array:
        distances = jnp.square(rows[:, None] - centroids[None]).sum(axis=2)
        return distances.argmin(axis=1).astype(jnp.int32)

    def exactly(_: object = None) -> Array:
        return map_rows(by_differences, z, centroids.size, least=1)

    def quickly() -> Array:
        return if_needed(~_resolved(centroids), exactly, _nearest_by_product(z, centroids))

    return _with_few_waits(len(centroids), quickly, lambda: by_differences(z))


def cluster_means(z: Array, labels: Array, num_clusters: int) -> Array:
    """The mean of each cluster's points. That of an empty one is absent."""
    members = labels[None] == jnp.arange(num_clusters, dtype=labels.dtype)[:, None]

    def exactly(_: object = None) -> Array:
        _, means, sizes = cluster_residuals(z, labels, num_clusters)
        return jnp.where(sizes[:, None] > 0, means, jnp.inf)

    def quickly() -> Array:
        sums, sizes = _sums(z, labels, num_clusters)
        means = jnp.where(sizes > 0, sums / sizes, jnp.inf)
        return if_needed(~_resolved(means), exactly, means)

    def at_once() -> Array:
        anchors, sizes = z[members.argmax(axis=1)], members.sum(1, z.dtype, keepdims=True)
        steps = jnp.where(members[:, :, None], z[None] - anchors[:, None], 0).sum(axis=1)
        return jnp.where(sizes > 0, anchors + steps / sizes, jnp.inf)

    return _with_few_waits(num_clusters, quickly, at_once)


def with_none_empty(z: Array, labels: Array, centroids: Array) -> Array:
    """The labels, after each empty cluster has taken the point farthest from its own centroid."""

    def sizes_of(labels: Array) -> Array:
        sizes = _sums(z[:, :0], labels, len(centroids))[1][:, 0]
        return jnp.where(_present(centroids), sizes, 1)

    def fill(members: Array) -> Array:
        sizes, errors = sizes_of(members), jnp.square(z - centroids[labels]).sum(axis=1)
        farthest = jnp.argmax(jnp.where(sizes[members] > 1, errors, -1))
        taken = (jnp.arange(len(z)) == farthest) & (sizes.min() == 0)
        return jnp.where(taken, sizes.argmin().astype(labels.dtype), members)

    return _with_few_waits(
        len(centroids),
        lambda: jax.lax.while_loop(lambda members: sizes_of(members).min() == 0, fill, labels),
        lambda: jax.lax.fori_loop(1, len(centroids), lambda _, members: fill(members), labels),
    )


def cluster_residuals(z: Array, labels: Array, num_clusters: int) -> tuple[Array, Array, Array]:
    """Each point less its centroid, the centroids, and the clusters' sizes.

    Each cluster is measured from one of its own points, so a far one loses no precision.
    """
    rows = jnp.zeros(num_clusters, jnp.int32).at[labels].max(jnp.arange(len(z), dtype=jnp.int32))
    anchors = jax.lax.stop_gradient(z[rows])
    z = z - anchors[labels]
    sums, sizes = _sums(z, labels, num_clusters)
    steps = safe_divide(sums, sizes)
    return z - steps[labels], anchors + steps, sizes[:, 0]


def _with_few_waits(count: int, tested: Callable[[], Array], fused: Callable[[], Array]) -> Array:
    """An accelerator waits for the host at each test, so for few clusters it does all the work."""
    return tested() if count > _FEW else jax.lax.platform_dependent(cpu=tested, default=fused)


def _present(centroids: Array) -> Array:
    return jnp.isfinite(centroids[:, 0])


def _from_middle(centroids: Array) -> tuple[Array, Array]:
    """The centroids less a point among them, with zeros for the absent ones, and that point."""
    present = _present(centroids)[:, None]
    middle = centroids.mean(axis=0, keepdims=True, where=present)
    return jnp.where(present, centroids - middle, 0), middle


def _nearest_by_product(z: Array, centroids: Array) -> Array:
    """`nearest`, if the centroids are `_resolved`."""
    clusters = jnp.arange(len(centroids), dtype=jnp.int32)[:, None]
    steps, middle = _from_middle(centroids)
    levels = (steps * (steps + 2 * middle)).sum(axis=1, keepdims=True)
    levels = jnp.where(_present(centroids)[:, None], levels, jnp.inf)

    def least(rows: Array) -> Array:
        scores = levels - 2 * einsum("kd,sd->ks", steps, rows)
        return jnp.where(scores == scores.min(axis=0)[None], clusters, len(clusters) - 1).min(0)

    return map_rows(least, z, len(clusters))


def _resolved(centroids: Array) -> Array:
    """Whether the centroids' squared distances are all far above the rounding of a product."""
    (steps, middle), present = _from_middle(centroids), _present(centroids)
    norms = jnp.square(steps).sum(axis=1)
    gaps = norms[:, None] + norms[None] - 2 * einsum("kd,ld->kl", steps, steps)
    rounding = jnp.sqrt(norms.max()) * jnp.abs(steps + middle).max() * math.sqrt(middle.size)
    pairs = present[:, None] & present[None] & ~jnp.eye(len(gaps), dtype=bool)
    return (~pairs | (gaps > 2**12 * epsilon(gaps) * rounding)).all()


def _sums(z: Array, labels: Array, num_clusters: int) -> tuple[Array, Array]:
    """Each cluster's sum of its points, and its size as a column."""
    if num_clusters > _FEW and len(z) * num_clusters > TILE_ENTRIES:
        sizes = jnp.bincount(labels, length=num_clusters).astype(z.dtype)
        return jax.ops.segment_sum(z, labels, num_clusters), sizes[:, None]
    members = (labels[None] == jnp.arange(num_clusters, dtype=labels.dtype)[:, None]).astype(
        z.dtype
    )
    return matmul(members, z), members.sum(axis=1, keepdims=True)
