"""Lloyd's iterations from given starts, exact at any scale."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from operator import getitem
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base.casts import ArrayLike
from ssml_jax._base.guards import all_finite, if_needed, only_if, safe_divide
from ssml_jax.tasks.partition import (
    Count,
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


class _State(NamedTuple):
    """The `centroids` are the means under `owners`, and `labels` are nearest to them."""

    centroids: Array
    owners: Array
    labels: Array
    changed: Array
    iteration: Array


def best_run(
    z: Array, origin: Array, starts: Array, count: Count, max_iterations: ArrayLike
) -> Clustering:
    """The best of Lloyd's runs, from the first `count` centroids of each start.

    The iterations only find the labels. The rest follows from them, and so has a gradient.
    """
    valid = all_finite(jnp.square(2 * z).sum(), starts)
    limit = jnp.where(valid, jnp.asarray(max_iterations, jnp.int32), -1)
    fixed, fixed_starts = jax.lax.stop_gradient((z, starts))
    runs = jax.vmap(lambda start: _run(fixed, start, count, limit))(fixed_starts)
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


def _run(z: Array, start: Array, count: Count, limit: Array) -> _State:
    """Iterate with products while they resolve the centroids, and from then on with differences."""
    size, spare = len(start), jnp.arange(len(start), dtype=jnp.int32) >= count

    def advance(
        state: _State, owners: Array, means: Array, nearest: Callable[..., Array]
    ) -> _State:
        centroids = jnp.where(state.iteration < 0, start, means)  # The first turn only assigns.
        labels = nearest(z, centroids, count)
        changed = (labels != state.labels).sum(dtype=jnp.int32)
        return _State(centroids, owners, labels, changed, state.iteration + 1)

    def quickly(carry: tuple[_State, Array]) -> tuple[_State, Array]:
        state = carry[0]
        sums, sizes = cluster_sums(z, state.labels, size)
        new = advance(state, state.labels, safe_divide(sums, sizes), nearest_by_product)
        sound = resolved(new.centroids, count) & (
            ((sizes[:, 0] > 0) | spare).all() | (state.iteration < 0)
        )
        return jax.tree.map(functools.partial(jnp.where, sound), new, state), sound

    def carefully(state: _State) -> _State:
        owners = _fill_empty(z, state, spare)
        return advance(state, owners, cluster_residuals(z, owners, size)[1], nearest_by_difference)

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


def _fill_empty(z: Array, state: _State, spare: Array) -> Array:
    """The labels, after each empty cluster has taken the point farthest from its own centroid."""
    errors = jnp.square(z - state.centroids[state.labels]).sum(axis=1)

    def fill(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        labels, sizes = carry
        farthest = jnp.argmax(jnp.where(sizes[labels] > 1, errors, -1))
        empty = jnp.argmin(sizes).astype(labels.dtype)
        return labels.at[farthest].set(empty), sizes.at[labels[farthest]].add(-1).at[empty].set(1)

    start = state.labels, jnp.where(spare, 1, jnp.bincount(state.labels, length=len(spare)))
    return jax.lax.while_loop(lambda x: (x[1].min() == 0) & (state.iteration >= 0), fill, start)[0]
