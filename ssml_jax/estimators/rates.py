"""Why a false-accept rate is refused, and its threshold from many rows."""

import math
from collections.abc import Callable

import numpy as np

from ssml_jax.matching.limits import PLAIN, Limits, can_calibrate

_BLOCK = 1024
_EVENTS = 10_000  # False accepts among the pairs that are scored, if there are pairs enough.


def check_rate(rate: float, subjects: int, comparisons: int = 1) -> None:
    """Raise unless the pairs of so many subjects can calibrate the rate for each comparison."""
    if not 0 < rate < 1:
        raise ValueError(f"false_accept_rate is {rate!r}, but needs to be between 0 and 1")
    if not can_calibrate(rate / comparisons, subjects):
        pairs = math.comb(subjects, 2)
        raise ValueError(
            f"A false-accept rate of {rate / comparisons:.2g} for each comparison is too small to "
            f"calibrate on the {pairs} pairs of {subjects} subjects: two new ones may be more "
            f"alike than any of them. Ask for at least {comparisons / max(pairs, 1):.2g}, or use "
            "more subjects."
        )


def check_likeness(limits: Limits, rate: float) -> None:
    """Raise if the new subjects are plainly unlike those that set the limits."""
    if limits.unlike:
        alike = f"are far more alike than, and {limits.apart**0.5:.0%} as far apart as,"
        raise ValueError(
            f"The new subjects {alike if limits.apart < PLAIN else 'are shifted beyond all'} those "
            "that calibrated the rate. So no false-accept rate can be promised. Look for a "
            "batch effect, another unit, stuck columns or many more gaps. Fit on rows like these, "
            f"enrol {math.ceil(2 / rate) + 1} subjects of the same batch, or give predict a "
            "threshold(rate, X, groups) from such rows."
        )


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
