"""Lloyd's iterations, restarts, and the mis-clustering rate (Wang, Section 4.3)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ssml_jax._base.boundary import compiled
from ssml_jax._base.casts import ArrayLike, as_floats, as_labels, as_points
from ssml_jax._base.checks import check_choice, check_count, check_shape
from ssml_jax._base.guards import all_finite, only_if
from ssml_jax._base.products import centre, einsum, matmul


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


@compiled()
def lloyd(z: ArrayLike, centroids: ArrayLike, *, max_iterations: ArrayLike = 300) -> Clustering:
    """Alternate nearest-centroid labels and cluster means until no label changes (Wang, 4.3).

    An empty cluster takes the point that is farthest from its own centroid.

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
    centred, mean = centre(z)
    return _best_run(centred, mean, (centroids - mean[None])[None], max_iterations)


@compiled("num_clusters", "num_starts", "init")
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

    Args:
        key: Draws the starts.
        z: (s, d) points.
        num_clusters: K, at most s.
        num_starts: How many runs to make. They advance together, in one product.
        init: "k-means++" draws each centroid among the points, with chances proportional to the
            squared distance to the earlier ones. "random" draws distinct points uniformly.
        max_iterations: The most updates in a run.
    """
    z = as_points("z", z)
    check_count("num_clusters", num_clusters, high=len(z), of="the number of points")
    check_count("num_starts", num_starts)
    check_choice("init", init, ("k-means++", "random"))
    centred, mean = centre(z)
    draws = jax.random.uniform(key, (num_starts, num_clusters), z.dtype)
    starts = jax.vmap(lambda draw: _seed(centred, draw, init))(draws)
    return _best_run(centred, mean, starts, max_iterations)


def _seed(z: Array, draws: Array, init: str) -> Array:
    """One start, from one uniform draw a centroid."""

    def add(nearest: Array, draw: Array) -> tuple[Array, Array]:
        unseeded = jnp.isinf(nearest)
        weights = jnp.sign(nearest) if init == "random" else jnp.where(unseeded, 1, nearest)
        cumulative = jnp.cumsum(weights)
        point = z[jnp.minimum((cumulative <= draw * cumulative[-1]).sum(), len(z) - 1)]
        return jnp.minimum(nearest, jnp.square(z - point[None]).sum(axis=1)), point

    return jax.lax.scan(add, jnp.full(len(z), jnp.inf, z.dtype), draws)[1]


def _best_run(z: Array, mean: Array, starts: Array, max_iterations: ArrayLike) -> Clustering:
    valid = all_finite(jnp.square(z).sum(), starts)
    limit = jnp.where(valid, jnp.asarray(max_iterations, jnp.int32), 0)
    runs = jax.vmap(lambda start: _run(z, mean, start, limit))(starts)
    return only_if(valid, jax.tree.map(lambda x: x[jnp.argmin(runs.inertia)], runs))


def _run(z: Array, mean: Array, centroids: Array, limit: Array) -> Clustering:
    clusters = jnp.arange(len(centroids), dtype=jnp.int32)[:, None]

    def assign(centroids: Array) -> Array:
        norms = jnp.square(centroids).sum(axis=1, keepdims=True)
        scores = norms - 2 * einsum("kd,sd->ks", centroids, z)
        return jnp.where(scores == scores.min(axis=0)[None], clusters, len(clusters) - 1).min(
            axis=0
        )

    def errors(centroids: Array, labels: Array) -> Array:
        return jnp.square(z - centroids[labels]).sum(axis=1)

    def members(labels: Array) -> Array:
        return (labels[None] == clusters).astype(z.dtype)

    def update(state: tuple[Array, ...]) -> tuple[Array, ...]:
        centroids, labels, _, iteration = state

        def fill(inner: tuple[Array, Array]) -> tuple[Array, Array]:
            labels, counts = inner
            farthest = jnp.argmax(jnp.where(counts[labels] > 1, errors(centroids, labels), -1))
            labels = labels.at[farthest].set(jnp.argmin(counts).astype(labels.dtype))
            return labels, members(labels).sum(axis=1)

        # A loop, not a branch: under vmap it still costs nothing while no cluster is empty.
        start = labels, members(labels).sum(axis=1)
        filled, counts = jax.lax.while_loop(lambda inner: inner[1].min() == 0, fill, start)
        moved = matmul(members(filled), z) / counts[:, None]
        relabelled = assign(moved)
        return moved, relabelled, (relabelled != labels).sum().astype(jnp.int32), iteration + 1

    start: tuple[Array, ...] = (centroids, assign(centroids), jnp.int32(len(z)), jnp.int32(0))
    centroids, labels, changed, iterations = jax.lax.while_loop(
        lambda state: (state[2] > 0) & (state[3] < limit), update, start
    )
    return Clustering(
        labels=labels,
        centroids=centroids + mean[None],
        inertia=errors(centroids, labels).sum(),
        num_iterations=iterations,
        converged=changed == 0,
        residual=changed.astype(z.dtype) / len(z),
    )


@compiled("num_clusters")
def misclustering_rate(labels: ArrayLike, truth: ArrayLike, *, num_clusters: int) -> Array:
    """The share of points whose label is wrong under the best relabelling (Wang, Section 4.3).

    Both arguments are (s,), in 0, ..., num_clusters - 1. Any other value gives NaN.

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
