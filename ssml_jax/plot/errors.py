"""The trade-off between the two errors of recognising subjects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtr, ndtri
from sklearn.metrics import det_curve

from ssml_jax.plot.axes import axes_of
from ssml_jax.plot.selection import as_text

_TICKS = (0.001, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95)


def detection_errors(scores: Any, *, ax: Axes | None = None) -> Axes:
    """The detection error trade-off: false rejections against false accepts, at every threshold.

    Both axes are on the scale of normal quantiles. A curve nearer the lower left is better.

    Args:
        scores: A fitted `SubjectMatcher`, for its held-out scores; `HeldOutScores`; a pair of
            arrays with the similarities within and between subjects; or a dict of any by label.
        ax: Where to draw.

    >>> detection_errors(([3, 2, 0.5], [1, 0, -1])).get_xlabel()
    'false-accept rate'
    """
    ax, low, high = axes_of(ax), 5e-4, 0.97
    for label, given in (scores if isinstance(scores, Mapping) else {None: scores}).items():
        given = getattr(given, "held_out_", given)
        pair = (given.same, given.different) if hasattr(given, "same") else given
        same, different = (np.ravel(x)[~np.isnan(np.ravel(x))] for x in pair)
        if not (len(same) and len(different)):
            raise ValueError("scores needs pairs from one subject and from two: fit more subjects")
        truth = np.arange(len(same) + len(different)) < len(same)
        rates = det_curve(truth, np.concatenate([same, different]))[:2]
        ax.plot(*np.clip(rates, low / 10, 1 - low), label=as_text(label))
    ax.plot([low, high], [low, high], ":", color="0.6", lw=0.8)
    scale = (lambda p: ndtri(np.clip(p, 1e-9, 1 - 1e-9)), ndtr)
    ax.set_xscale("function", functions=scale)
    ax.set_yscale("function", functions=scale)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(_TICKS, [f"{100 * tick:g}%" for tick in _TICKS])
    ax.set(xlim=(low, high), ylim=(low, high))
    ax.set(xlabel="false-accept rate", ylabel="false-rejection rate")
    if isinstance(scores, Mapping):
        ax.legend(loc="upper right", fontsize="small")
    return ax
