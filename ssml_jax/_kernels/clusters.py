"""The steps of Lloyd's iterations: exact at any scale, or quick where that changes nothing.

A centroid at infinity is *absent*: no point is nearest to it, and it stays where it is. So one
program can serve several numbers of clusters.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._kernels.guards import all_finite, epsilon, if_needed, only_if, safe_divide
from ssml_jax._kernels.origins import exact_origin
from ssml_jax._kernels.products import einsum, matmul
from ssml_jax._kernels.tiles import TILE_ENTRIES, map_rows

_FEW = 8  # Clusters, whose scores are compared in one pass.


class Run(NamedTuple):
    """The `centroids` are the means of the `members`, and the `labels` are nearest to them."""

    members: Array
    centroids: Array
    labels: Array
    changed: Array
    iteration: Array


def from_each_start(
    iterate: Callable[[Array, Array, Array, bool, bool], Run], z: Array, starts: Array, limit: Array
) -> tuple[Run, Array]:
    """`iterate(z, start, limit, quick, refill)` from each start, and their `inertias_of` or NaN.

    The runs go together and quickly. One that rounding or an empty cluster may mislead is redone.
    """

    def mended(lane: tuple[Run, Array, Array]) -> Run:
        run, start, sound = lane
        return if_needed(~sound, lambda _: iterate(z, start, limit, False, True), run)

    origin = exact_origin(z)
    z, starts = jax.lax.stop_gradient((z - origin[None], starts - origin[None, None]))
    valid = all_finite(jnp.square(2 * z).sum())
    limit = jnp.where(valid, limit, 0)
    runs = jax.vmap(lambda start: iterate(z, start, limit, True, False))(starts)
    sound = jax.vmap(resolved)(runs.centroids, starts) | ~valid
    runs = if_needed(~sound.all(), lambda runs: jax.lax.map(mended, (runs, starts, sound)), runs)
    return runs, only_if(valid, inertias_of(z, runs.labels, runs.centroids))


def nearest(z: Array, centroids: Array, quick: bool = False) -> Array:
    """Each point's nearest centroid, the first among equals. `quick` needs them `resolved`."""
    if quick:
        return _nearest_by_product(z, centroids)

    def compare(state: tuple[Array, Array], cluster: Array) -> tuple[tuple[Array, Array], None]:
        distances = jnp.square(z - centroids[cluster][None]).sum(axis=1)
        labels = jnp.where(distances < state[0], cluster, state[1])
        return (jnp.fmin(distances, state[0]), labels), None

    start = jnp.full(len(z), jnp.inf, z.dtype), jnp.zeros(len(z), jnp.int32)
    return jax.lax.scan(compare, start, jnp.arange(len(centroids), dtype=jnp.int32))[0][1]


def first_labels(z: Array, start: Array) -> Array:
    """`nearest`, quickly if that is exact. Unlike means, a start's centroids may lie very close."""
    return if_needed(~resolved(start, start), lambda _: nearest(z, start), nearest(z, start, True))


def cluster_means(z: Array, labels: Array, num_clusters: int, quick: bool = False) -> Array:
    """The mean of each cluster's points, which is absent if it has none."""
    if quick:
        sums, sizes = _sums(z, labels, num_clusters)
        return jnp.where(sizes > 0, sums / sizes, jnp.inf)
    _, means, sizes = cluster_residuals(z, labels, num_clusters)
    return jnp.where(sizes[:, None] > 0, means, jnp.inf)


def with_none_empty(z: Array, labels: Array, centroids: Array) -> Array:
    """The labels, after each empty cluster has taken the point farthest from its own centroid."""

    def fill(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        labels, sizes = carry
        errors = jnp.square(z - centroids[labels]).sum(axis=1)
        farthest = jnp.argmax(jnp.where(sizes[labels] > 1, errors, -1))
        empty = jnp.argmin(sizes).astype(labels.dtype)
        return labels.at[farthest].set(empty), sizes.at[labels[farthest]].add(-1).at[empty].set(1)

    sizes = jnp.where(_present(centroids), jnp.bincount(labels, length=len(centroids)), 1)
    return jax.lax.fori_loop(0, (sizes == 0).sum(), fill, (labels, sizes))[0]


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


def inertias_of(z: Array, labels: Array, centroids: Array) -> Array:
    """The inertia of each of several runs, less a constant."""

    def explained(labels: Array, centroids: Array) -> Array:
        sums, sizes = _sums(z, labels, len(centroids))
        return jnp.where(sizes > 0, centroids * (2 * sums - sizes * centroids), 0).sum()

    def exactly(_: Array) -> Array:
        return jax.lax.map(lambda run: jnp.square(z - run[1][run[0]]).sum(), (labels, centroids))

    # The explained squares are as precise as the inertia if they are the smaller of the two.
    squares = jax.vmap(explained)(labels, centroids)
    return if_needed(~(2 * jnp.abs(squares).max() < jnp.square(z).sum()), exactly, -squares)


def resolved(centroids: Array, start: Array) -> Array:
    """Whether none of the start's clusters is lost, and all are far apart beside rounding."""
    present = _present(centroids)
    steps = jnp.where(present[:, None], centroids - centroids[:1], 0)
    norms = jnp.square(steps).sum(axis=1)
    gaps = norms[:, None] + norms[None] - 2 * einsum("kd,ld->kl", steps, steps)
    rounding = jnp.sqrt(norms.max() * steps.shape[1]) * jnp.abs(steps + centroids[:1]).max()
    pairs = present[:, None] & present[None] & ~jnp.eye(len(gaps), dtype=bool)
    apart = ~pairs | (gaps > 2**11 * epsilon(gaps) * rounding)
    return apart.all() & (present == _present(start)).all()


def _present(centroids: Array) -> Array:
    return jnp.isfinite(centroids[:, 0])


def _lifted(z: Array, axis: int = 1) -> Array:
    """With a feature of ones, a product also adds a level, or counts. A loop makes it only once."""
    return jnp.concatenate([z, jnp.ones_like(z.take(np.array([0]), axis))], axis)


def _nearest_by_product(z: Array, centroids: Array) -> Array:
    """From how much nearer each centroid is than the first, which is linear in the point."""
    if len(centroids) == 1:
        return jnp.zeros(len(z), jnp.int32)
    steps, middles = centroids[1:] - centroids[:1], (centroids[1:] + centroids[:1]) / 2
    planes = jnp.concatenate([steps, -(steps * middles).sum(axis=1, keepdims=True)], axis=1)
    planes = jnp.where(jnp.isfinite(steps[:, :1]), planes, 0)

    def best(rows: Array) -> Array:
        gains = matmul(planes, _lifted(rows.T, axis=0))
        if len(centroids) > _FEW:
            most, clusters = gains.max(axis=0), jnp.arange(len(gains), dtype=jnp.int32)[:, None]
            return jnp.where(
                most > 0, 1 + jnp.where(gains == most[None], clusters, len(gains)).min(axis=0), 0
            )
        most, labels = jnp.zeros_like(gains[0]), jnp.zeros(len(rows), jnp.int32)
        for cluster, gain in enumerate(gains, 1):
            most, labels = jnp.maximum(gain, most), jnp.where(gain > most, cluster, labels)
        return labels

    return map_rows(best, z, len(centroids))


def _sums(z: Array, labels: Array, num_clusters: int) -> tuple[Array, Array]:
    """Each cluster's sum of its points, and its size as a column."""
    if num_clusters > 2 * _FEW and len(z) * num_clusters > TILE_ENTRIES:
        sums = jax.ops.segment_sum(_lifted(z), labels, num_clusters)
    else:
        members = labels[None] == jnp.arange(num_clusters, dtype=labels.dtype)[:, None]
        sums = matmul(members.astype(z.dtype), _lifted(z))
    return sums[:, :-1], sums[:, -1:]
