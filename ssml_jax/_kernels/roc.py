"""The ROC curve of all pairs of rows, in memory that is linear in the rows.

Row i is paired with row i + shift, around the end. With a subject's rows together, the first few
shifts meet all the pairs within subjects.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.guards import only_if, safe_divide
from ssml_jax._kernels.sorting import in_order, places_in
from ssml_jax._kernels.tiles import TILE_ENTRIES, tiles

Scores = tuple[Array, Array, Array]


def pair_scores(distances_at: Callable[[Array], Array], subjects: Array, max_views: int) -> Scores:
    """The AUC, the equal error rate and the top-1 rate. NaN if a subject has over `max_views` rows.

    `distances_at` maps shifts to their (shifts, N) distances. `subjects` is in order, and a row
    whose subject is -1 is left out.
    """
    size, rows = len(subjects), jnp.arange(len(subjects), dtype=jnp.int32)
    limit = max(TILE_ENTRIES // 4 // size, 1)

    def pairs(nearest: Array, shifts: Array, same: bool) -> tuple[Array, Array]:
        """Each row's least distance so far, and the distances of the pairs of one kind."""
        partners, steps = partners_at(shifts, size), shifts[:, None]
        once = (steps > 0) & ((2 * steps < size) | (rows[None] < steps))
        theirs = subjects[partners]
        known = (subjects[None] >= 0) & (theirs >= 0)
        counted = once & known & ((subjects[None] == theirs) == same)
        distances = jnp.where(counted, distances_at(shifts), jnp.inf)
        return jnp.minimum(nearest, distances.min(axis=0)).at[partners].min(distances), distances

    far = jnp.full(size, jnp.inf, jax.eval_shape(distances_at, rows[:1]).dtype)
    near = tiles(rows[1 : min(max_views, size // 2 + 1)], limit)
    nearest_own, own = jax.lax.scan(functools.partial(pairs, same=True), far, near)
    own = in_order(jnp.pad(own.ravel(), (0, 1), constant_values=jnp.inf))

    def tally(state: tuple[Array, Array], shifts: Array) -> tuple[tuple[Array, Array], None]:
        """Add a distance to bin 2j if it is just below own[j], or to bin 2j + 1 if equal to it."""
        nearest, distances = pairs(state[0], shifts, False)
        place = places_in(own, distances)
        place = 2 * place + (own[place] == distances).astype(place.dtype)
        return (nearest, state[1].at[place].add(jnp.isfinite(distances).astype(jnp.int32))), None

    start = far, jnp.zeros(2 * len(own), jnp.int32)
    (nearest_other, bins), _ = jax.lax.scan(tally, start, tiles(rows[1 : size // 2 + 1], limit))
    top1 = (nearest_own < nearest_other).astype(own.dtype).mean(where=jnp.isfinite(nearest_own))
    fits = ((subjects[max_views:] != subjects[:-max_views]) | (subjects[max_views:] < 0)).all()
    return only_if(fits, (*_read_curve(own, bins), top1))


def partners_at(shifts: Array, size: int) -> Array:
    """(shifts, size) the row that each row is paired with."""
    return (jnp.arange(size, dtype=jnp.int32)[None] + shifts[:, None]) % size


def matrix_scores(distances: Array, subjects: Array, max_views: int) -> Scores:
    """`pair_scores` from an (N, N) matrix."""

    def distances_at(shifts: Array) -> Array:
        return jnp.take_along_axis(distances, partners_at(shifts, len(subjects)), axis=0)

    return pair_scores(distances_at, subjects, max_views)


def _read_curve(own: Array, bins: Array) -> tuple[Array, Array]:
    """The AUC and the equal error rate, from the corners of the ROC curve."""
    count = jnp.isfinite(own).sum().astype(own.dtype)
    first, after = (places_in(own, own, side) for side in ("left", "right"))
    accepted = jnp.cumsum(bins).astype(own.dtype) / bins.sum().astype(own.dtype)
    false_accepts = jnp.stack([accepted[2 * first], accepted[2 * first + 1]])
    # Counts are subtracted before they are divided, so that a perfect score is exact.
    misses = jnp.maximum(count - jnp.stack([first, after]).astype(own.dtype), 0) / count
    # The share of own pairs that a bin's pairs beat, with a half for each tie.
    places = jnp.arange(len(own), dtype=own.dtype)
    nearer = jnp.stack([places, (places + after.astype(own.dtype)) / 2], axis=1).ravel()
    beaten = (count - nearer) / count
    auc = 1 - (bins.astype(own.dtype) * beaten).sum() / bins.sum().astype(own.dtype)

    rates = jnp.pad(false_accepts.ravel(), (1, 0))
    excess = rates - jnp.pad(misses.ravel(), (1, 0), constant_values=1)
    low = jnp.argmax(jnp.where(excess <= 0, excess, -jnp.inf))
    high = jnp.argmin(jnp.where(excess > 0, excess, jnp.inf))
    share = safe_divide(excess[low], excess[low] - excess[high])
    return auc, rates[low] + share * (rates[high] - rates[low])
