"""Lloyd's iterations, restarts, and the mis-clustering rate (Wang, Section 4.3)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from operator import getitem
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ssml_jax._base.boundary import compiled
from ssml_jax._base.casts import ArrayLike, as_floats, as_labels, as_points
from ssml_jax._base.checks import check_choice, check_count, check_shape
from ssml_jax._base.guards import all_finite, if_needed, only_if, safe_divide
from ssml_jax._base.shifts import Shift, exact_origin
from ssml_jax.tasks.partition import (
    cluster_residuals,
    cluster_sums,
    nearest_by_difference,
    nearest_by_product,
    resolved,
)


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
def lloyd(z: ArrayLike, centroids: ArrayLike, *, max_iterations: ArrayLike = 300) -> Clustering:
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
    origin = exact_origin(jnp.concatenate([z, centroids]))
    return _best_run(z - origin[None], origin, (centroids - origin[None])[None], max_iterations)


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
    origin = exact_origin(z)
    z = z - origin[None]
    draws = jax.random.uniform(key, (num_starts, num_clusters), z.dtype)
    starts = jax.vmap(lambda draw: _seed(z, draw, init))(draws)
    return _best_run(z, origin, starts, max_iterations)


def _seed(z: Array, draws: Array, init: str) -> Array:
    """One start, from one uniform draw a centroid."""

    def add(nearest: Array, draw: Array) -> tuple[Array, Array]:
        unseeded = jnp.isinf(nearest)
        weights = jnp.sign(nearest) if init == "random" else jnp.where(unseeded, 1, nearest)
        cumulative = jnp.cumsum(weights)
        point = z[jnp.minimum((cumulative <= draw * cumulative[-1]).sum(), len(z) - 1)]
        return jnp.minimum(nearest, jnp.square(z - point[None]).sum(axis=1)), point

    return jax.lax.scan(add, jnp.full(len(z), jnp.inf, z.dtype), draws)[1]


class _State(NamedTuple):
    """The `centroids` are the means under `owners`, and `labels` are nearest to them."""

    centroids: Array
    owners: Array
    labels: Array
    changed: Array
    iteration: Array


def _best_run(z: Array, origin: Array, starts: Array, max_iterations: ArrayLike) -> Clustering:
    """The iterations only find the labels. The rest follows from them, and so has a gradient."""
    valid = all_finite(jnp.square(2 * z).sum(), starts)
    limit = jnp.where(valid, jnp.asarray(max_iterations, jnp.int32), -1)
    fixed, fixed_starts = jax.lax.stop_gradient((z, starts))
    runs = jax.vmap(lambda start: _run(fixed, start, limit))(fixed_starts)
    best = (
        jnp.square(fixed[None] - jax.vmap(getitem)(runs.centroids, runs.labels))
        .sum((1, 2))
        .argmin()
    )
    run = jax.tree.map(lambda x: x[best], runs)

    residuals, means, _ = cluster_residuals(z, run.owners, starts.shape[1])
    centroids = jnp.where(run.iteration > 0, means, starts[best])
    settled = (run.labels == run.owners)[:, None] & (run.iteration > 0)
    result = Clustering(
        labels=run.labels,
        centroids=centroids + origin[None],
        inertia=jnp.square(jnp.where(settled, residuals, z - centroids[run.labels])).sum(),
        num_iterations=run.iteration,
        converged=run.changed == 0,
        residual=run.changed.astype(z.dtype) / len(z),
    )
    return only_if(valid, result)


def _run(z: Array, start: Array, limit: Array) -> _State:
    """Iterate with products while they resolve the centroids, and from then on with differences."""
    count = len(start)

    def advance(
        state: _State, owners: Array, means: Array, nearest: Callable[..., Array]
    ) -> _State:
        centroids = jnp.where(state.iteration < 0, start, means)  # The first turn only assigns.
        labels = nearest(z, centroids)
        changed = (labels != state.labels).sum(dtype=jnp.int32)
        return _State(centroids, owners, labels, changed, state.iteration + 1)

    def quickly(carry: tuple[_State, Array]) -> tuple[_State, Array]:
        state = carry[0]
        sums, sizes = cluster_sums(z, state.labels, count)
        new = advance(state, state.labels, safe_divide(sums, sizes), nearest_by_product)
        sound = resolved(new.centroids) & ((sizes > 0).all() | (state.iteration < 0))
        return jax.tree.map(functools.partial(jnp.where, sound), new, state), sound

    def carefully(state: _State) -> _State:
        owners = _fill_empty(z, state)
        return advance(state, owners, cluster_residuals(z, owners, count)[1], nearest_by_difference)

    def running(state: _State) -> Array:
        return (state.changed > 0) & (state.iteration < limit)

    def stretch(state: _State) -> _State:
        carry = jax.lax.while_loop(
            lambda x: running(x[0]) & x[1], quickly, (state, jnp.asarray(True))
        )
        return if_needed(running(carry[0]), carefully, carry[0])

    none = jnp.full(len(z), -1, jnp.int32)
    return jax.lax.while_loop(
        running, stretch, _State(start, none, none, jnp.int32(1), jnp.int32(-1))
    )


def _fill_empty(z: Array, state: _State) -> Array:
    """The labels, after each empty cluster has taken the point farthest from its own centroid."""
    errors = jnp.square(z - state.centroids[state.labels]).sum(axis=1)

    def fill(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        labels, sizes = carry
        farthest = jnp.argmax(jnp.where(sizes[labels] > 1, errors, -1))
        empty = jnp.argmin(sizes).astype(labels.dtype)
        return labels.at[farthest].set(empty), sizes.at[labels[farthest]].add(-1).at[empty].set(1)

    start = state.labels, jnp.bincount(state.labels, length=len(state.centroids))
    return jax.lax.while_loop(lambda x: (x[1].min() == 0) & (state.iteration >= 0), fill, start)[0]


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
