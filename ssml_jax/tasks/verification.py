"""How well distances tell a subject's own rows from others', at every threshold."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._base.boundary import compiled
from ssml_jax._base.casts import ArrayLike, as_labels, as_mask, as_points
from ssml_jax._base.checks import check_count, check_shape
from ssml_jax._base.guards import all_finite, only_if, safe_divide
from ssml_jax._base.shifts import Shift
from ssml_jax._base.sorting import places_in, sorted_lengths
from ssml_jax._base.subjects import as_codes

MAX_ROWS = 65_000  # Pairs are counted in 32 bits.
_MAX_STORED = 2**27  # Of rows x max_views, the distances that are sorted.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Verification:
    """The result of `verification_scores`.

    Attributes:
        auc: The chance that a pair from one subject is closer than a pair from two. A tie is half.
        equal_error_rate: Where the two errors of a threshold meet, on the interpolated ROC curve.
        top1: The share of rows, among subjects with several, whose nearest row is their own
            subject's. A tie counts as a miss.

    >>> float(verification_scores([0, 1, 5, 6], [0, 0, 1, 1]).top1)
    1.0
    """

    auc: Array
    equal_error_rate: Array
    top1: Array


def _read_ids(given: dict[str, Any]) -> None:
    """Number the subjects from 0, and count their rows, unless the ids are traced."""
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(given["groups"])):
        return
    given["groups"] = ids = as_codes(given["groups"])
    if given.get("max_views") is None and ids.ndim == 1 and len(ids):
        most = int(np.bincount(ids[ids >= 0], minlength=2).max(initial=2))
        # A power of two, so that similar tables share a compilation.
        given["max_views"] = max(min(2 ** (most - 1).bit_length(), _MAX_STORED // len(ids)), most)


@compiled("max_views", shifts=[Shift(("z",))], read=_read_ids)
def verification_scores(
    z: ArrayLike,
    groups: ArrayLike,
    *,
    max_views: int | None = None,
    where: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
) -> Verification:
    """Score the test of Wang's Section 4.1 exactly, over all pairs of rows and all thresholds.

    Use subjects that the metric was not fitted on. The scores are NaN if no pair is from one
    subject, or none from two. Time is quadratic in N.

    Args:
        z: (N, d) points, with N at most 65,000.
        groups: (N,) each row's subject, as a name or a number from 0 up. Traced ids are integers.
        max_views: An upper bound on a subject's rows, past which the scores are NaN. Memory is
            N x max_views, which can be at most 2^27. The default is counted, or N for traced ids.
        where: (N,) booleans. Rows marked False are left out.
        offsets: (N,) u, to score |z_a - z_b|^2 + u_a + u_b. A likelihood ratio has that form.

    Returns:
        A `Verification`, with the `auc`, the `equal_error_rate` and the `top1` rate.

    >>> float(verification_scores([0, 2, 3, 4], [0, 0, 1, 1]).auc)
    0.75
    """
    z = as_points("z", z)
    size, used = len(z), as_mask(where, len(z))
    check_count("the number of rows", size, 3, MAX_ROWS, of="the limit")
    max_views = size if max_views is None else max_views
    check_count("max_views", max_views, low=2)
    max_views = min(max_views, size)
    if max_views * size > _MAX_STORED:
        raise ValueError(
            f"z has {size} rows and a subject may have {max_views} of them, but the product can be "
            "at most 2^27. Pass a smaller max_views if no subject has so many, or score a sample."
        )
    subjects = as_labels("groups", groups, size, 2**31 - 1)
    z = jnp.where(used[:, None], z, 0)
    valid = all_finite(jnp.square(2 * z).sum(axis=1)) & ((subjects >= 0) | ~used).all()
    extra = jnp.zeros(size, z.dtype) if offsets is None else jnp.asarray(offsets, z.dtype)
    check_shape("offsets", extra, size)
    extra = jnp.where(used, extra - extra.min(where=used, initial=jnp.inf), 0)
    valid &= all_finite(extra)

    # With a subject's rows together, shifting the rows by 1, 2, ... meets its own pairs first.
    subjects = jnp.where(used, subjects, -1)
    order = jnp.argsort(subjects)
    z, subjects, rows = z[order].T, subjects[order], jnp.arange(size, dtype=jnp.int32)
    valid &= ((subjects[max_views:] != subjects[:-max_views]) | (subjects[max_views:] < 0)).all()
    twice, subjects_twice = jnp.tile(z, 2), jnp.tile(subjects, 2)
    extra = jnp.tile(extra[order], 2)

    def pairs(shift: Array) -> tuple[Array, Array]:
        """Each row's distance to the row `shift` later: if its subject's, and if another's."""
        others = jax.lax.dynamic_slice_in_dim(subjects_twice, shift, size)
        gaps = z - jax.lax.dynamic_slice_in_dim(twice, shift, size, axis=1)
        distances = jnp.square(gaps).sum(axis=0)
        if offsets is not None:
            distances += extra[:size] + jax.lax.dynamic_slice_in_dim(extra, shift, size)
        distances = jnp.where((subjects >= 0) & (others >= 0), distances, jnp.inf)
        same = others == subjects
        return jnp.where(same, distances, jnp.inf), jnp.where(same, jnp.inf, distances)

    def nearer(nearest: Array, distances: Array, shift: Array) -> Array:
        return jnp.minimum(nearest, jnp.minimum(distances, jnp.roll(distances, shift)))

    def gather(nearest: Array, shift: Array) -> tuple[Array, Array]:
        distances = jnp.where(rows + shift < size, pairs(shift)[0], jnp.inf)
        return nearer(nearest, distances, shift), distances

    far = jnp.full(size, jnp.inf, z.dtype)
    nearest_own, own = jax.lax.scan(gather, far, rows[1:max_views])
    own = sorted_lengths(own.ravel())  # The last is always infinite.

    def tally(state: tuple[Array, Array], shift: Array) -> tuple[tuple[Array, Array], None]:
        bins, nearest = state
        distances = jnp.where((2 * shift < size) | (rows < shift), pairs(shift)[1], jnp.inf)
        return (_tally(bins, own, distances), nearer(nearest, distances, shift)), None

    start = jnp.zeros(2 * len(own), jnp.int32), far
    (bins, nearest_other), _ = jax.lax.scan(tally, start, rows[1 : size // 2 + 1])
    auc, equal_error_rate = _read_curve(own, bins)
    top1 = _top1(nearest_own, nearest_other)
    return only_if(valid & all_finite(auc), Verification(auc, equal_error_rate, top1))


def matrix_scores(distances: Array, subjects: Array, max_views: int) -> Verification:
    """`verification_scores` from the (N, N) distances of a few rows, none of which is negative.

    A subject's rows have to be together. A row whose subject is -1 is left out.
    """
    size = len(subjects)
    valid = ((subjects[max_views:] != subjects[:-max_views]) | (subjects[max_views:] < 0)).all()
    # Row i is paired with row i + shift, around the end, so that each pair comes once.
    rows = jnp.arange(size, dtype=jnp.int32)[None]
    shifts = rows[:, 1 : size // 2 + 1].T
    partners = (rows + shifts) % size
    counted = (subjects[None] >= 0) & (subjects[partners] >= 0)
    counted &= (2 * shifts < size) | (rows < shifts)
    same = subjects[None] == subjects[partners]
    near = size if size < 2 * max_views else max_views - 1  # The shifts within one subject.

    pairs = jnp.where(counted, distances[rows, partners], jnp.inf)
    own = jnp.where(same, pairs, jnp.inf)[:near].ravel()
    own = sorted_lengths(jnp.pad(own, (0, 1), constant_values=jnp.inf))
    bins = _tally(jnp.zeros(2 * len(own), jnp.int32), own, jnp.where(same, jnp.inf, pairs))

    others = (rows != rows.T) & (subjects[None] >= 0) & (subjects[:, None] >= 0)
    kin = subjects[None] == subjects[:, None]
    nearest = [distances.min(axis=1, where=others & x, initial=jnp.inf) for x in (kin, ~kin)]
    return only_if(valid, Verification(*_read_curve(own, bins), _top1(*nearest)))


def leading_scores(
    z: Array, subjects: Array, counts: Array, max_views: int, names: tuple[str, ...]
) -> Array:
    """(len(counts), len(names)) the named `matrix_scores` of z[:, :count], for traced `counts`.

    The distances of all pairs are kept and grow a column at a time.
    """
    order = jnp.argsort(subjects)
    z, subjects, size = z[order].T, subjects[order], len(z)

    def scored(squares: Array) -> Array:
        scores = matrix_scores(squares, subjects, max_views)
        return jnp.stack([getattr(scores, name) for name in names])

    def add(column: Array, squares: Array) -> Array:
        return squares + jnp.square(z[column][:, None] - z[column][None])

    def widen(state: tuple[Array, ...], count: Array) -> tuple[tuple[Array, ...], Array]:
        squares, done, scores = state
        squares = jax.lax.fori_loop(jnp.maximum(done, 0), count, add, squares)
        scores = jax.lax.cond(count > done, lambda: scored(squares), lambda: scores)
        return (squares, count, scores), scores

    ascending = jnp.argsort(counts)
    squares, blank = jnp.zeros((size, size), z.dtype), jnp.zeros(len(names), z.dtype)
    start: tuple[Array, ...] = squares, jnp.full_like(counts[0], -1), blank
    scores = jax.lax.scan(widen, start, counts[ascending])[1]
    return jnp.zeros_like(scores).at[ascending].set(scores)


def _top1(nearest_own: Array, nearest_other: Array) -> Array:
    hits = (nearest_own < nearest_other).astype(nearest_own.dtype)
    return hits.mean(where=jnp.isfinite(nearest_own))


def _tally(bins: Array, own: Array, distances: Array) -> Array:
    """Add finite distances to bin 2j if they are just below own[j], or to 2j + 1 if equal to it."""
    place = places_in(own, distances)
    place = 2 * place + (own[place] == distances).astype(place.dtype)
    return bins.at[place].add(jnp.isfinite(distances).astype(bins.dtype))


def _read_curve(own: Array, bins: Array) -> tuple[Array, Array]:
    """The AUC and the equal error rate, from the corners of the ROC curve."""
    real = jnp.isfinite(own)
    first, after = (places_in(own, own, side) for side in ("left", "right"))
    accepted = jnp.cumsum(bins).astype(own.dtype) / bins.sum().astype(own.dtype)
    false_accepts = jnp.stack([accepted[2 * first], accepted[2 * first + 1]])
    hits = jnp.minimum(
        jnp.stack([first, after]).astype(own.dtype) / real.sum().astype(own.dtype), 1
    )
    auc = 1 - false_accepts.mean(axis=0).mean(where=real)

    rates = jnp.pad(false_accepts.ravel(), (1, 0))
    excess = rates - (1 - jnp.pad(hits.ravel(), (1, 0)))
    low = jnp.argmax(jnp.where(excess <= 0, excess, -jnp.inf))
    high = jnp.argmin(jnp.where(excess > 0, excess, jnp.inf))
    share = safe_divide(excess[low], excess[low] - excess[high])
    return auc, rates[low] + share * (rates[high] - rates[low])
