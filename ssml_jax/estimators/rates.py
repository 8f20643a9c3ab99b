"""What a matcher may accept at a false-accept rate, and when no rate can be promised."""

import dataclasses
import math
from collections.abc import Callable

import jax
import numpy as np
from scipy.stats import gamma

from ssml_jax.estimators.units import bucket, in_float64, padded
from ssml_jax.matching.calibration import HeldOutScores, false_accept_threshold, pair_distances
from ssml_jax.matching.gallery import Gallery, gallery_summary
from ssml_jax.matching.model import SubjectModel, whitened_scores

_BLOCK = 1024
_EVENTS = 10_000  # False accepts among the pairs that are scored, if there are pairs enough.
_NO_PROMISE = (
    "So no false-accept rate can be promised. Look for a batch effect, another unit or many more "
    "gaps. Fit on rows like these, or give predict a threshold(rate, X, groups) from such rows."
)


def check_rate(rate: float, subjects: int, comparisons: int = 1) -> None:
    """Raise unless the pairs of so many subjects can calibrate the rate for each comparison."""
    if not 0 < rate < 1:
        raise ValueError(f"false_accept_rate is {rate!r}, but needs to be between 0 and 1")
    if (pairs := math.comb(subjects, 2)) * rate < comparisons:
        raise ValueError(
            f"A false-accept rate of {rate / comparisons:.2g} for each comparison is too small to "
            f"calibrate on the {pairs} pairs of {subjects} subjects: two new ones may be more "
            f"alike than any of them. Ask for at least {comparisons / max(pairs, 1):.2g}, or use "
            "more subjects."
        )


def upper_limit(values: np.ndarray, rate: float) -> float:
    """What the values of strangers exceed at this rate."""
    if (len(values) + 1) * rate < 1:
        raise ValueError(
            f"A false-accept rate of {rate:.2g} for each comparison is too small to calibrate on "
            f"{len(values)} pairs of rows"
        )
    with in_float64():
        return float(false_accept_threshold(np.asarray(values, float), rate))


def threshold_of_rows(
    similarity: Callable[[np.ndarray, np.ndarray], np.ndarray], subjects: np.ndarray, rate: float
) -> float:
    """The score that rows of two subjects exceed at this rate, in memory linear in the rows.

    `similarity` takes two sets of row numbers. The rows are dealt into blocks. Each meets itself,
    then the next, and so on until all pairs are scored or there are enough for the rate.
    """
    order = np.random.default_rng(0).permutation(len(subjects))
    blocks = np.array_split(order, -(-len(order) // _BLOCK))
    kept, count, top = int(_EVENTS + rate * _BLOCK * len(order)) + 2, 0, np.empty(0)
    for offset in range(len(blocks)):
        for a, b in zip(blocks, blocks[offset:], strict=False):
            first, second = subjects[a][:, None], subjects[b][None]
            scores = similarity(a, b)[first != second if offset else first < second]
            top, count = np.append(top, scores), count + len(scores)
            if len(top) > 2 * kept:
                top = np.partition(top, -kept)[-kept:]
        if count * rate >= _EVENTS and len(blocks) > 2:
            break
    return float(np.sort(top)[-int(rate * (count + 1) * (1 + 1e-15))])


def check_enrolled(model: SubjectModel, gallery: Gallery, held_out: HeldOutScores) -> None:
    """Raise if the enrolled subjects are plainly not like the held-out ones."""
    count, sizes, distances = len(gallery.counts), held_out.sizes, np.asarray(held_out.distances)
    with in_float64():
        whole = jax.tree.map(lambda x: padded(x, bucket(count)), gallery)
        shift, mutual = map(float, gallery_summary(model, whole))
    usual, most = np.mean(np.asarray(sizes)), np.max(np.asarray(sizes))
    if shift > max(1.5 * most / count, usual / 2):
        raise ValueError(
            "The enrolled rows are shifted from those of the fit, by about "
            f"{(shift / usual) ** 0.5:.2g} standard deviations. {_NO_PROMISE}"
        )
    # The mean of k subjects' mutual distances varies about as that of k - 1 independent ones does.
    shape, share = (count - 1) * distances.mean() ** 2 / distances.var(), mutual / distances.mean()
    if count > 1 and share < min(gamma.ppf(1e-3, shape) / shape, 0.6):
        raise ValueError(
            "The enrolled subjects are far more alike than those of the fit, as after a shift in "
            f"scale: they are {max(share, 0) ** 0.5:.0%} as far apart. {_NO_PROMISE}"
        )


def with_distances(held_out: HeldOutScores, model: SubjectModel) -> HeldOutScores:
    """Held-out scores that were stored alone, with the distances of rows drawn from the model.

    Scores are quadratic in the rows, so one factor brings them to the scale of the stored ones.
    """
    spreads = np.sqrt(1 + np.asarray(model.variances) - model.signal_floor)
    z, pairs = np.random.default_rng(0).normal(size=(512, len(spreads))), np.triu_indices(512, 1)
    with in_float64():
        rows = jax.device_put(np.vstack([z * spreads, 0 * z[:1]]))
        scores = np.asarray(whitened_scores(model, rows, rows, 1))
        distances, ratios, sizes = jax.device_get(pair_distances(model, rows[:-1]))
    origin, stored = scores[-1, -1], held_out.different
    scale = (origin - np.median(stored)) / (origin - np.median(scores[pairs])) if len(stored) else 1
    return dataclasses.replace(
        held_out, distances=scale * distances[pairs], ratios=ratios[pairs], sizes=scale * sizes
    )
