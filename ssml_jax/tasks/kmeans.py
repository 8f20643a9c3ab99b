"""Lloyd's iterations, and restarts (Wang, Section 4.3)."""

import functools
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats, as_points
from ssml_jax._boundary.checks import check_choice, check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.clusters import Points, Run, cluster_residuals, from_each_start, inertia_of
from ssml_jax._kernels.eigen import principal_scores
from ssml_jax._kernels.guards import all_finite, only_if, repeat_until_fixed
from ssml_jax._kernels.scales import unit_of
from ssml_jax._kernels.seeds import draw_starts


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Clustering:
    """The result of `lloyd` or `kmeans`.

    Attributes:
        labels: (s,) each point's nearest centroid, the first among equals.
        centroids: (K, d).
        inertia: The sum of squared distances to the nearest centroid.
        num_iterations: How often the centroids were updated.
        converged: Whether the last update changed no label.
        residual: The share of labels that the last update changed.
    """

    labels: Array
    centroids: Array
    inertia: Array
    num_iterations: Array
    converged: Array
    residual: Array


@compiled(shifts=[Shift(("z", "centroids"), restore="centroids")])
def lloyd(z: Rows, centroids: ArrayLike, *, max_iterations: ArrayLike = 300) -> Clustering:
    """Alternate nearest-centroid labels and cluster means until no label changes (Wang, 4.3).

    An empty cluster takes the point that is farthest from its own centroid. Under `jax.grad` the
    labels count as fixed.

    Args:
        z: (s, d) points.
        centroids: (K, d) the start, with K <= s.
        max_iterations: The most updates to make.

    >>> lloyd([[0.0], [1.0], [9.0], [10.0]], [[0.0], [1.0]]).labels.tolist()
    [0, 0, 1, 1]
    """
    z, centroids = as_floats(z, centroids)
    z, centroids = as_points("z", z), as_points("centroids", centroids)
    check_shape("centroids", centroids, "clusters", z.shape[1])
    check_count("the number of centroids", len(centroids), high=len(z), of="the number of points")
    z, start = z / (unit := unit_of(z)), centroids / unit
    found = best_run(z, start[None], max_iterations)  # It runs the loop in `alternate`.
    return only_if(all_finite(start), _times(unit, found))


def _times(unit: Array, found: Clustering) -> Clustering:
    """The clustering of points that are `unit` times as large."""
    return replace(found, centroids=unit * found.centroids, inertia=unit * (unit * found.inertia))


def alternate(points: Points, start: Array, limit: ArrayLike) -> Run:
    """Lloyd's algorithm from (K, d) centroids: average and assign, until no label changes."""

    def step(run: Run) -> Run:
        members = points.with_none_empty(run.labels, run.centroids)
        centroids = points.cluster_means(members, len(start))
        labels = points.nearest(centroids)
        changed = (labels != run.labels).sum(dtype=jnp.int32)
        return Run(members, centroids, labels, changed, run.iteration + jnp.sign(run.changed))

    labels = points.first_labels(start)
    first = Run(labels, start, labels, jnp.int32(len(labels)), jnp.int32(0))
    return repeat_until_fixed(step, first, lambda run: run.changed == 0, limit)


def best_run(z: Array, starts: Array, max_iterations: ArrayLike) -> Clustering:
    """The run with the least inertia, from (runs, K, d) starts. Absent centroids take no part."""
    runs, inertias = from_each_start(functools.partial(alternate, limit=max_iterations), z, starts)
    run, start = jax.tree.map(lambda x: x[inertias.argmin()], (runs, starts))

    # The iterations only find the labels. The rest follows from them, and so has a gradient.
    residuals, means, _ = cluster_residuals(z, run.members, len(start))
    centroids = jnp.where(run.iteration > 0, means, start)
    settled = (run.labels == run.members)[:, None] & (run.iteration > 0)
    result = Clustering(
        labels=run.labels,
        centroids=centroids,
        inertia=inertia_of(jnp.where(settled, residuals, z - centroids[run.labels])),
        num_iterations=run.iteration,
        converged=run.changed == 0,
        residual=run.changed.astype(z.dtype) / len(z),
    )
    return only_if(all_finite(inertias), result)


@compiled("num_clusters", "num_starts", "init", shifts=[Shift(("z",), restore="centroids")])
def kmeans(
    key: Array,
    z: Rows,
    *,
    num_clusters: int,
    num_starts: int = 10,
    init: str = "k-means++",
    max_iterations: ArrayLike = 300,
) -> Clustering:
    """The run of `lloyd` with the least inertia among random starts (Wang, Section 4.3).

    Among many noisy features, Lloyd's iterations keep almost any partition that they start from. So
    with "k-means++", several starts and d > 2K + 16, one more start is added: the best partition of
    the points' top K - 1 principal components.

    Args:
        key: Draws the starts.
        z: (s, d) points.
        num_clusters: K, at most s.
        num_starts: How many runs to make. They advance together, in one product.
        init: "k-means++" draws each centroid among the points, with chances proportional to the
            squared distance to the earlier ones. "random" draws distinct points uniformly.
        max_iterations: The most updates in a run.

    >>> float(kmeans(jax.random.key(0), [0, 1, 9, 10], num_clusters=2).inertia)
    1.0
    """
    z = as_points("z", z)
    check_count("num_clusters", num_clusters, high=len(z), of="the number of points")
    check_count("num_starts", num_starts)
    check_choice("init", init, ("k-means++", "random"))
    z = z / (unit := unit_of(z))
    starts = draw_starts(key, z, num_starts, num_clusters, num_clusters, init)
    if init == "k-means++" and num_starts > 1:
        starts = with_spectral_start(key, z, starts, num_clusters)
    return _times(unit, best_run(z, starts, max_iterations))


def with_spectral_start(key: Array, z: Array, starts: Array, count: int | Array) -> Array:
    """The starts and, for wide data, the means of the clusters in the top principal components."""
    num_starts, size, dim = starts.shape
    if size == 1 or dim <= 2 * size + 16:
        return starts
    z = jax.lax.stop_gradient(z)
    scores = principal_scores(z, size - 1)
    scores = jnp.where(jnp.arange(size - 1, dtype=jnp.int32)[None] < count - 1, scores, 0)
    seeds = draw_starts(key, scores, num_starts, size, count, "k-means++")
    labels = best_run(scores, seeds, 100).labels
    return jnp.concatenate([starts, Points(z).cluster_means(labels, size)[None]])
