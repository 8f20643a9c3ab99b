"""Lloyd's iterations from given starts, exact at any scale."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base.casts import ArrayLike
from ssml_jax._base.guards import all_finite, if_needed, only_if, repeat_while, safe_divide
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

    >>> lloyd([0, 1, 9, 10], [0, 10]).centroids.tolist()
    [[0.5], [9.5]]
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
    runs = _runs(fixed, fixed_starts, count, limit)
    best = jax.lax.map(lambda run: _errors(fixed, run).sum(), runs).argmin()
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


def _runs(z: Array, starts: Array, count: Count, limit: Array) -> _State:
    """A state for each start. Steps use products while those resolve the centroids.

    A run that has converged is a fixed point, so the quick steps need not hold it still.
    """
    size = starts.shape[1]
    spare = jnp.arange(size, dtype=jnp.int32) >= count

    def running(state: _State) -> Array:
        return (state.changed > 0) & (state.iteration < limit)

    def advance(state: _State, owners: Array, centroids: Array, labels: Array) -> _State:
        changed = (labels != state.labels).sum(dtype=jnp.int32)
        iteration = state.iteration + (state.changed > 0).astype(jnp.int32)
        return _State(centroids, owners, labels, changed, iteration)

    def proposal(state: _State) -> tuple[Array, Array]:
        """The next centroids, and whether a quick step can use them."""
        sums, sizes = cluster_sums(z, state.labels, size)
        means = safe_divide(sums, sizes)
        return means, resolved(means, count) & ((sizes[:, 0] > 0) | spare).all()

    def quickly(state: _State, centroids: Array, _: Array) -> tuple[_State, Array, Array]:
        state = advance(state, state.labels, centroids, nearest_by_product(z, centroids, count))
        return state, *proposal(state)

    def carefully(state: _State, centroids: Array, _: Array) -> tuple[_State, Array, Array]:
        owners = _fill_empty(z, state, spare)
        means = cluster_residuals(z, owners, size)[1]
        centroids = jnp.where(state.iteration < 0, centroids, means)  # The first turn only assigns.
        new = advance(state, owners, centroids, nearest_by_difference(z, centroids, count))
        state = jax.tree.map(functools.partial(jnp.where, running(state)), new, state)
        return state, *proposal(state)

    def unfinished(carry: tuple[_State, Array, Array]) -> Array:
        return running(carry[0]).any()

    def stretch(carry: tuple[_State, Array, Array]) -> tuple[_State, Array, Array]:
        carry = repeat_while(
            lambda x: unfinished(x) & x[2].all(), lambda x: jax.vmap(quickly)(*x), carry, turns=8
        )
        return if_needed(unfinished(carry), lambda x: jax.vmap(carefully)(*x), carry)

    def begin(start: Array) -> tuple[_State, Array, Array]:
        none = jnp.full(len(z), -1, jnp.int32)
        return _State(start, none, none, jnp.int32(1), jnp.int32(-1)), start, resolved(start, count)

    return jax.lax.while_loop(unfinished, stretch, jax.vmap(begin)(starts))[0]


def _errors(z: Array, state: _State) -> Array:
    return jnp.square(z - state.centroids[state.labels]).sum(axis=1)


def _fill_empty(z: Array, state: _State, spare: Array) -> Array:
    """The labels, after each empty cluster has taken the point farthest from its own centroid."""
    errors = _errors(z, state)

    def fill(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        labels, sizes = carry
        farthest = jnp.argmax(jnp.where(sizes[labels] > 1, errors, -1))
        empty = jnp.argmin(sizes).astype(labels.dtype)
        return labels.at[farthest].set(empty), sizes.at[labels[farthest]].add(-1).at[empty].set(1)

    start = state.labels, jnp.where(spare, 1, jnp.bincount(state.labels, length=len(spare)))
    return jax.lax.while_loop(lambda x: (x[1].min() == 0) & (state.iteration >= 0), fill, start)[0]
