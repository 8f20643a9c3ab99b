"""The steps of Lloyd's iterations: exact at any scale, or quick where that changes nothing.

A centroid at infinity is *absent*: no point is nearest to it, and it stays where it is. So one
program can serve several numbers of clusters.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.guards import epsilon, if_needed, only_if, safe_divide
from ssml_jax._kernels.origins import exact_origin
from ssml_jax._kernels.products import einsum, matmul, transposed
from ssml_jax._kernels.subjects import group_sums
from ssml_jax._kernels.tiles import TILE_ENTRIES, map_rows

_LANES = 16  # A CPU multiplies by a narrow matrix several times faster if this divides its width.
_FEW = 8  # Up to this many clusters, the comparisons are unrolled into one kernel.


class Run(NamedTuple):
    """The state of Lloyd's loop: `members` gave the `centroids`, which gave the new `labels`."""

    members: Array
    centroids: Array
    labels: Array
    changed: Array
    iteration: Array


class Points:
    """(s, d) points, and the steps of Lloyd's iterations on them. These are exact at any scale."""

    def __init__(self, z: Array) -> None:
        self.z = z

    def nearest(self, centroids: Array) -> Array:
        """Each point's nearest centroid, the first among equals."""

        def compare(state: tuple[Array, Array], cluster: Array) -> tuple[tuple[Array, Array], None]:
            distances = jnp.square(self.z - centroids[cluster][None]).sum(axis=1)
            labels = jnp.where(distances < state[0], cluster, state[1])
            return (jnp.fmin(distances, state[0]), labels), None

        start = jnp.full(len(self.z), jnp.inf, self.z.dtype), jnp.zeros(len(self.z), jnp.int32)
        return jax.lax.scan(compare, start, jnp.arange(len(centroids), dtype=jnp.int32))[0][1]

    def first_labels(self, start: Array) -> Array:
        """`nearest` for a start, whose centroids may lie much closer together than means do."""
        return self.nearest(start)

    def cluster_means(self, labels: Array, num_clusters: int) -> Array:
        """The mean of each cluster's points, which is absent if it has none."""
        _, means, sizes = cluster_residuals(self.z, labels, num_clusters)
        return jnp.where(sizes[:, None] > 0, means, jnp.inf)

    def with_none_empty(self, labels: Array, centroids: Array) -> Array:
        """The labels, after each empty cluster has taken the point farthest from its centroid."""

        def fill(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            labels, sizes = carry
            errors = jnp.square(self.z - centroids[labels]).sum(axis=1)
            farthest = jnp.argmax(jnp.where(sizes[labels] > 1, errors, -1))
            empty = jnp.argmin(sizes).astype(labels.dtype)
            sizes = sizes.at[labels[farthest]].add(-1).at[empty].set(1)
            return labels.at[farthest].set(empty), sizes

        sizes = jnp.where(_present(centroids), jnp.bincount(labels, length=len(centroids)), 1)
        return jax.lax.fori_loop(0, (sizes == 0).sum(), fill, (labels, sizes))[0]


class QuickPoints(Points):
    """The same steps by matrix products. Rounding is harmless if the centroids are `resolved`."""

    def __init__(self, z: Array) -> None:
        self.z, self.lifted = z, _lifted(z)
        self.across, self.total = transposed(self.lifted), self.lifted.sum(axis=0)
        spare = -len(self.total) % _LANES if z.size <= TILE_ENTRIES else 0  # To pad is to copy.
        self.padded = jnp.pad(self.lifted, [(0, 0), (0, spare)])

    def nearest(self, centroids: Array) -> Array:
        """Compare each centroid with the first by their separating hyperplane, in one product."""
        if len(centroids) == 1:
            return jnp.zeros(len(self.z), jnp.int32)
        steps, middles = centroids[1:] - centroids[:1], (centroids[1:] + centroids[:1]) / 2
        planes = jnp.concatenate([steps, -(steps * middles).sum(axis=1, keepdims=True)], axis=1)
        planes = jnp.where(jnp.isfinite(steps[:, :1]), planes, 0)
        if len(self.z) * len(centroids) <= TILE_ENTRIES:
            return _most_gain(matmul(planes, self.across))
        return map_rows(lambda x: _most_gain(matmul(planes, x.T)), self.lifted, len(centroids))

    def cluster_means(self, labels: Array, num_clusters: int) -> Array:
        """From each cluster's sum and size."""
        sums, sizes = self.sums(labels, num_clusters)
        return jnp.where(sizes > 0, sums / sizes, jnp.inf)

    def sums(self, labels: Array, num_clusters: int) -> tuple[Array, Array]:
        """As `_sums`. Of two clusters only the smaller is summed, and the other has the rest."""
        if num_clusters != 2:
            return _sums(self.lifted, labels, num_clusters)
        smaller = (2 * labels.sum(dtype=jnp.int32) < len(labels)).astype(labels.dtype)
        members = (labels == smaller).astype(self.z.dtype)
        own = matmul(members, self.padded)[None, : len(self.total)]
        is_smaller = jnp.arange(2, dtype=labels.dtype)[:, None] == smaller
        sums = jnp.where(is_smaller, own, self.total[None] - own)
        return sums[:, :-1], sums[:, -1:]


class _Trial(QuickPoints):
    """Quick steps that do not refill empty clusters. `from_each_start` redoes a run with one."""

    def first_labels(self, start: Array) -> Array:
        exactly = Points(self.lifted[:, :-1]).nearest
        return if_needed(~resolved(start, start), lambda _: exactly(start), self.nearest(start))

    def with_none_empty(self, labels: Array, centroids: Array) -> Array:
        return labels


def from_each_start(
    iterate: Callable[[Points, Array], Run], z: Array, starts: Array
) -> tuple[Run, Array]:
    """`iterate(points, start)` from each start, and their `inertias_of`, or NaN for bad points.

    The runs go together and quickly. One that rounding or an empty cluster may mislead is redone.
    """

    def mended(lane: tuple[Run, Array, Array]) -> Run:
        run, start, sound = lane
        return if_needed(~sound, lambda _: iterate(Points(points.lifted[:, :-1]), start), run)

    z, starts = jax.lax.stop_gradient((z, starts))
    origin = exact_origin(z)
    points, starts = _Trial(z - origin[None]), starts - origin[None, None]
    squares = _square_sums(points.lifted)[:-1].sum()
    valid = jnp.isfinite(4 * squares)
    runs = jax.vmap(functools.partial(iterate, points))(only_if(valid, starts))
    sound = jax.vmap(resolved)(runs.centroids, starts) | ~valid
    runs = if_needed(~sound.all(), lambda runs: jax.lax.map(mended, (runs, starts, sound)), runs)
    return runs, only_if(valid, inertias_of(points, runs.labels, runs.centroids, squares))


def inertia_of(residuals: Array) -> Array:
    """The sum of their squares, in two stages so that it rounds little."""
    return _square_sums(residuals).sum()


def _square_sums(x: Array) -> Array:
    return jax.lax.optimization_barrier(jnp.square(x).sum(axis=0))


def cluster_residuals(z: Array, labels: Array, num_clusters: int) -> tuple[Array, Array, Array]:
    """Each point less its centroid, the centroids, and the clusters' sizes.

    Each cluster is measured from one of its own points, so a far one loses no precision.
    """
    places = jnp.arange(len(z), dtype=jnp.int32)
    if num_clusters <= _FEW:
        rows = jnp.where(_members(labels, num_clusters), places[None], 0).max(axis=1)
    else:
        rows = jnp.zeros(num_clusters, jnp.int32).at[labels].max(places)
    anchors = jax.lax.stop_gradient(z[rows])
    lifted = _lifted(z - anchors[labels])
    sums, sizes = _sums(lifted, labels, num_clusters)
    steps = safe_divide(sums, sizes)
    return lifted[:, :-1] - steps[labels], anchors + steps, sizes[:, 0]


def inertias_of(points: QuickPoints, labels: Array, centroids: Array, squares: Array) -> Array:
    """The inertia of each of several runs, less a constant. `squares` sums those of the points."""

    def explained(labels: Array, centroids: Array) -> Array:
        sums, sizes = points.sums(labels, len(centroids))
        return jnp.where(sizes > 0, centroids * (2 * sums - sizes * centroids), 0).sum()

    def exactly(_: Array) -> Array:
        z = points.lifted[:, :-1]
        return jax.lax.map(lambda run: inertia_of(z - run[1][run[0]]), (labels, centroids))

    if len(labels) == 1:
        return jnp.zeros(1, squares.dtype)
    # The explained squares are as precise as the inertia if they are the smaller of the two.
    found = jax.vmap(explained)(labels, centroids)
    precise = 2 * jnp.abs(found).max() < squares
    if centroids.shape[1] <= _FEW:  # Clusters that are well apart often give every run one answer.
        alike = (centroids[:, :, None] == centroids[:1, None]).all(axis=3).any(axis=2).all()
        precise, found = precise | alike, jnp.where(alike, 0, found)
    return if_needed(~precise, exactly, -found)


def resolved(centroids: Array, start: Array) -> Array:
    """Whether no cluster has emptied, and no two centroids are within rounding error."""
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


def _lifted(z: Array) -> Array:
    """Append a column of ones, so that a product also adds an intercept or counts the points."""
    return jnp.pad(z, [(0, 0), (0, 1)], constant_values=1)


def _most_gain(gains: Array) -> Array:
    """For each column, 1 + the first row with its largest gain, or 0 if none is positive."""
    if len(gains) >= _FEW:
        most, clusters = gains.max(axis=0), jnp.arange(len(gains), dtype=jnp.int32)[:, None]
        first = jnp.where(gains == most[None], clusters, len(gains)).min(axis=0)
        return jnp.where(most > 0, 1 + first, 0)
    most, labels = jnp.zeros_like(gains[0]), jnp.zeros(gains.shape[1], jnp.int32)
    for cluster, gain in enumerate(gains, 1):
        most, labels = jnp.maximum(gain, most), jnp.where(gain > most, cluster, labels)
    return labels


def _members(labels: Array, num_clusters: int) -> Array:
    return labels[None] == jnp.arange(num_clusters, dtype=labels.dtype)[:, None]


def _sums(lifted: Array, labels: Array, num_clusters: int) -> tuple[Array, Array]:
    """Each cluster's sum of its points, and its size as a column."""
    if num_clusters > 2 * _FEW and len(lifted) * num_clusters > TILE_ENTRIES:
        sums = group_sums(lifted, labels, num_clusters)
    else:
        sums = matmul(_members(labels, num_clusters).astype(lifted.dtype), lifted)
    return sums[:, :-1], sums[:, -1:]
