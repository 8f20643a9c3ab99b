"""What a matcher may accept at a false-accept rate, and when no rate can be promised.

A limit is a quantile over pairs of strangers, so its rate holds for new strangers who are no more
alike than those. There is one test of that. The fit's held-out subjects set the limits if the new
rows pass it. Failing that, the enrolled subjects do, if they are enough and the other new rows
pass it against them. Otherwise there are no limits.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.guards import all_finite, only_if, safe_divide
from ssml_jax._kernels.sorting import conformal_quantile
from ssml_jax.matching.calibration import HeldOutScores, pair_distances
from ssml_jax.matching.gallery import Gallery, mean_sizes
from ssml_jax.matching.model import SubjectModel, whitened_scores

MOST_COMPARED = 512  # The most enrolled subjects, and new rows, whose pairs are compared.
_ERRORS, PLAIN = 3.5, 0.8  # Distances fail the test if they fall by so many errors, to this share.
# A fall that does not fail the test tightens the limit on the distance, by this power of what is
# beyond one error. Lost columns take that much more from the least distances than from the mean.
_LEVER = 5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Limits:
    """The limits for a gallery.

    Attributes:
        keywords: Those of `recognise`. Each is at the rate over the number of known subjects.
        calibrated: Whether the subjects that set them have pairs enough for that rate.
        unlike: Whether the new subjects are plainly more alike than those, or lie beyond them all.
        apart: Their typical squared distance, as a share of those subjects'.
    """

    keywords: dict[str, Array]
    calibrated: Array
    unlike: Array
    apart: Array


class _Sample(NamedTuple):
    """The `distances` of strangers' pairs, padded with NaN.

    Their mean varies as that of `freedom` independent ones does: about the subjects less 1.
    """

    distances: Array
    freedom: Array


def compared(rows: Any) -> Any:
    """Evenly spaced rows, few enough that all their pairs can be looked at."""
    return rows[:: max(-(-len(rows) // MOST_COMPARED), 1)]


def can_calibrate(rate: Any, subjects: Any) -> Any:
    """Whether a rate is above the chance that two new subjects are more alike than any of these."""
    return subjects * (subjects - 1) / 2 * rate >= 1


@compiled()
def accept_limits(
    model: SubjectModel,
    gallery: Gallery,
    held_out: HeldOutScores,
    subjects: ArrayLike,
    rate: ArrayLike,
    probes: Array | None,
) -> Limits:
    """The `Limits` at which a stranger gets any name at this rate.

    `subjects` counts the fit's. `probes` are the whitened rows that are to be named, or NaN.
    """
    dtype = gallery.sums.dtype
    held: Any = jax.tree.map(lambda x: x.astype(dtype), held_out)
    count = (gallery.counts > 0).sum(dtype=dtype)
    each = jnp.asarray(rate, dtype) / count
    known = _enrolled_pairs(model, gallery)
    enrolled = _Sample(known.distances, jnp.minimum(count, MOST_COMPARED) - 1)
    samples = [enrolled] if probes is None else [enrolled, _among_rows(model, probes, held)]

    def set_by(pairs: Any, size: Array) -> Limits:
        # Rows that are equal, such as blank ones, are no evidence of how near a stranger comes.
        distinct = pairs.distances > 1e-6 * jnp.nanmean(pairs.distances)
        distance, ratio = (
            -conformal_quantile(only_if(distinct, -x), each)
            for x in (pairs.distances, pairs.ratios)
        )
        usual = _Sample(only_if(distinct, pairs.distances), size - 1)
        change, error = _compare(samples, usual)
        room = _LEVER * jnp.minimum(change + error, 0) + _longer_tail(samples, usual, distance)
        keywords = {
            "threshold": conformal_quantile(pairs.different, each),
            "max_distance": distance * jnp.exp(room),
            "max_ratio": ratio,
        }
        enough = can_calibrate(each, size) & all_finite(*keywords.values()) & (each * count < 1)
        too_alike = (change < -_ERRORS * error) & (change < math.log(PLAIN))
        # Out there normal scores are flat, so a batch can pass for the repeats of one subject.
        beyond = jnp.nanmedian(known.sizes) > 1.5 * jnp.nanmax(pairs.sizes)
        return Limits(keywords, enough, too_alike | beyond, jnp.exp(change))

    first, second = set_by(held, jnp.asarray(subjects, dtype)), set_by(known, enrolled.freedom + 1)
    instead = (first.unlike | ~first.calibrated) & second.calibrated
    return jax.tree.map(lambda a, b: jnp.where(instead, b, a), first, second)


def _enrolled_pairs(model: SubjectModel, gallery: Gallery) -> Any:
    """`HeldOutScores` of one subject's mean row against another's rows.

    A mean is less noisy than a new row, so the limits that they give err on the strict side.
    """
    order = jnp.argsort(gallery.counts == 0)[:MOST_COMPARED]
    gallery = jax.tree.map(lambda x: x[order], gallery)
    means = gallery.sums / gallery.counts[:, None]
    distances, _, sizes = pair_distances(model, means)
    scatter = jnp.maximum(mean_sizes(model, gallery) - sizes, 0)[None]
    distances += scatter
    found = whitened_scores(model, means, means, 1) - scatter, distances
    ratios = safe_divide(distances, sizes[:, None] + sizes[None] + scatter)
    pairs = [x[jnp.triu_indices(len(means), 1)] for x in (*found, ratios)]
    pairs = [jnp.append(x, jnp.nan) for x in pairs]  # One subject has no pair.
    return HeldOutScores(pairs[0][:0], pairs[0], pairs[1], pairs[2], sizes)


def _among_rows(model: SubjectModel, rows: Array, held: Any) -> _Sample:
    """The strangers among rows whose subjects are not known, and may repeat.

    Half of one subject's pairs are within the median distance of repeats. So twice the share of all
    the pairs that are that near estimates the chance of one subject, whose inverse counts them.
    """
    rows = jnp.pad(rows.astype(held.distances.dtype), [(0, 1), (0, 0)], constant_values=jnp.nan)
    distances = pair_distances(model, rows)[0][jnp.triu_indices(len(rows), 1)]
    near = distances <= _quantile(held.same_distances, 0.5)
    repeats = jnp.minimum(2 * near.mean(where=~jnp.isnan(distances), dtype=rows.dtype), 1)
    size = (~jnp.isnan(rows[:, 0])).sum(dtype=rows.dtype)
    strangers = only_if(~(distances <= _quantile(distances, repeats)), distances)
    # One subject's rows may count as a little over one subject, and must then give no evidence.
    return _Sample(strangers, size / (1 + (size - 1) * repeats) - 1.5)


def _quantile(x: Array, share: Array | float) -> Array:
    return conformal_quantile(x, jnp.asarray(1 - share, x.dtype))


def _compare(samples: list[_Sample], usual: _Sample) -> tuple[Array, Array]:
    """The samples' mean log distance less the usual one, and its standard error.

    Distances are clipped, lest a few far or equal rows decide it. With no evidence it is 0.
    """
    low, high = (_quantile(usual.distances, share) for share in (0.005, 0.9))
    logs, *others = (jnp.log(jnp.clip(x.distances, low, high)) for x in (usual, *samples))
    change, freedom = _pooled([jnp.nanmean(x) - jnp.nanmean(logs) for x in others], samples)
    error = jnp.sqrt(jnp.nanvar(logs) * (1 / freedom + 1 / usual.freedom))
    return change, jnp.nan_to_num(error)


def _longer_tail(samples: list[_Sample], usual: _Sample, limit: Array) -> Array:
    """What to add to the log of the usual limit, if the samples' distances are more spread.

    Columns that come to depend on each other leave the mean distance as it was, and make small ones
    more common. For a chi-square, both the variance of the log and the log of a far quantile go as
    1 over the degrees of freedom. That variance is judged from the larger distances, since the
    smaller may be repeats, and a rise of less than one error does not count.
    """

    def middle_and_variance(sample: _Sample) -> tuple[Array, Array]:
        middle, high = (jnp.log(_quantile(sample.distances, share)) for share in (0.5, 0.9))
        return middle, only_if(jnp.isfinite(high - middle), jnp.square(high - middle))

    middle, variance = middle_and_variance(usual)
    ratio, freedom = _pooled([middle_and_variance(x)[1] / variance for x in samples], samples)
    error = jnp.sqrt(1 / freedom + 1 / usual.freedom)
    return jnp.where(ratio > 1 + error, (jnp.log(limit) - middle) * (ratio - 1), 0)


def _pooled(values: list[Array], samples: list[_Sample]) -> tuple[Array, Array]:
    """The mean of a value from each sample, weighted by their freedom, and all of that freedom."""
    stacked, weights = jnp.stack(values), jnp.stack([x.freedom for x in samples])
    weights = jnp.where((weights > 0) & ~jnp.isnan(stacked), weights, 0)
    return safe_divide((weights * jnp.nan_to_num(stacked)).sum(), weights.sum()), weights.sum()
