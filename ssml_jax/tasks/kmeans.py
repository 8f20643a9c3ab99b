"""Lloyd's iterations, restarts, and the mis-clustering rate (Wang, Section 4.3)."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ssml_jax._base.boundary import compiled
from ssml_jax._base.casts import ArrayLike, as_floats, as_labels, as_points
from ssml_jax._base.checks import check_choice, check_count, check_shape
from ssml_jax._base.eigen import principal_scores
from ssml_jax._base.guards import only_if
from ssml_jax._base.shifts import Shift, exact_origin
from ssml_jax.tasks.iterations import Clustering, best_run
from ssml_jax.tasks.partition import Count, cluster_residuals


@compiled(shifts=[Shift(("z", "centroids"), restore="centroids")])
def lloyd(z: ArrayLike, centroids: ArrayLike, *, max_iterations: ArrayLike = 300) -> Clustering:
    """Alternate nearest-centroid labels and cluster means until no label changes (Wang, 4.3).

    An empty cluster takes the point that is farthest from its own centroid. Under `jax.grad` the
    labels count as fixed.

    Args:
        z: (s, d) points.
        centroids: (K, d) the start, with K <= s.
        max_iterations: The most updates to make.

    Returns:
        A `Clustering`, with the fields `labels`, `centroids`, `inertia`, `num_iterations`,
        `converged` and `residual`.

    >>> lloyd([[0.0], [1.0], [9.0], [10.0]], [[0.0], [1.0]]).labels.tolist()
    [0, 0, 1, 1]
    """
    z, centroids = as_floats(z, centroids)
    z, centroids = as_points("z", z), as_points("centroids", centroids)
    check_shape("centroids", centroids, "clusters", z.shape[1])
    check_count("the number of centroids", len(centroids), high=len(z), of="the number of points")
    origin = exact_origin(jnp.concatenate([z, centroids]))
    starts = (centroids - origin[None])[None]
    return best_run(z - origin[None], origin, starts, len(centroids), max_iterations)


@compiled("num_clusters", "num_starts", "init", shifts=[Shift(("z",), restore="centroids")])
def kmeans(
    key: Array,
    z: ArrayLike,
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

    Returns:
        A `Clustering`, with the fields `labels`, `centroids`, `inertia`, `num_iterations`,
        `converged` and `residual`.

    >>> float(kmeans(jax.random.key(0), [0, 1, 9, 10], num_clusters=2).inertia)
    1.0
    """
    z = as_points("z", z)
    check_count("num_clusters", num_clusters, high=len(z), of="the number of points")
    check_count("num_starts", num_starts)
    check_choice("init", init, ("k-means++", "random"))
    origin = exact_origin(z)
    z = z - origin[None]
    starts = draw_starts(key, z, num_starts, num_clusters, num_clusters, init)
    if init == "k-means++" and num_starts > 1:
        starts = with_spectral_start(key, z, starts, num_clusters)
    return best_run(z, origin, starts, num_clusters, max_iterations)


def with_spectral_start(key: Array, z: Array, starts: Array, count: Count) -> Array:
    """The starts and, for wide data, the means of the clusters in the top principal components."""
    num_starts, size, dim = starts.shape
    if size == 1 or dim <= 2 * size + 16:
        return starts
    z = jax.lax.stop_gradient(z)
    scores = principal_scores(z, size - 1)
    scores = jnp.where(jnp.arange(size - 1, dtype=jnp.int32)[None] < count - 1, scores, 0)
    seeds = draw_starts(key, scores, num_starts, size, count, "k-means++")
    labels = best_run(scores, jnp.zeros_like(scores[0]), seeds, count, 100).labels
    return jnp.concatenate([starts, cluster_residuals(z, labels, size)[1][None]])


def draw_starts(key: Array, z: Array, num_starts: int, size: int, count: Count, init: str) -> Array:
    """(num_starts, size, d) centroids. The first `count` of each are the same at any `size`."""
    draws = jax.random.uniform(key, (num_starts * size,), z.dtype)
    places = (
        jnp.arange(num_starts, dtype=jnp.int32)[:, None] * count
        + jnp.arange(size, dtype=jnp.int32)[None]
    )
    return jax.vmap(lambda draw: _seed(z, draw, init))(draws[places])


def _seed(z: Array, draws: Array, init: str) -> Array:
    """One start, from one uniform draw a centroid."""

    def add(nearest: Array, draw: Array) -> tuple[Array, Array]:
        unseeded = jnp.isinf(nearest)
        weights = jnp.sign(nearest) if init == "random" else jnp.where(unseeded, 1, nearest)
        cumulative = jnp.cumsum(weights)
        point = z[jnp.minimum((cumulative <= draw * cumulative[-1]).sum(), len(z) - 1)]
        return jnp.minimum(nearest, jnp.square(z - point[None]).sum(axis=1)), point

    return jax.lax.scan(add, jnp.full(len(z), jnp.inf, z.dtype), draws)[1]


@compiled("num_clusters")
def misclustering_rate(labels: ArrayLike, truth: ArrayLike, *, num_clusters: int) -> Array:
    """The share of points whose label is wrong under the best relabelling (Wang, Section 4.3).

    Both arguments are (s,), in 0, ..., num_clusters - 1. Any other value gives NaN.

    Args:
        labels: (s,) the clusters that were found.
        truth: (s,) the true ones.
        num_clusters: An upper bound on the number of clusters in either.

    Returns:
        The share, a scalar.

    >>> float(misclustering_rate([1, 1, 0, 0], [0, 0, 1, 0], num_clusters=2))
    0.25
    """
    check_count("num_clusters", num_clusters)
    labels = jnp.asarray(labels)
    check_shape("labels", labels, "points")
    size = len(labels)
    labels = as_labels("labels", labels, size, num_clusters)
    truth = as_labels("truth", truth, size, num_clusters)
    table = jnp.zeros((num_clusters, num_clusters), jnp.int32).at[labels, truth].add(1)
    if num_clusters <= 2:
        matched = jnp.maximum(jnp.trace(table), jnp.trace(table[::-1]))
    else:
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            matched = table[optax.assignment.hungarian_algorithm(-table.astype(float))].sum()
    rate = (size - matched).astype(jnp.float32) / size
    return only_if((labels >= 0).all() & (truth >= 0).all(), rate)
