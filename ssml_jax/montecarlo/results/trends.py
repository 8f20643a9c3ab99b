"""How a mean changes along one axis of a sweep: its slope, or any other measure.

A *curve* is an array of (positions on the axis, replicates), whose columns share their keys.
"""

import itertools
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from ssml_jax.montecarlo.grid import Grid, keywords
from ssml_jax.montecarlo.results.estimates import log_slope, student
from ssml_jax.montecarlo.results.frames import Columns
from ssml_jax.montecarlo.results.verdicts import Verdict

_MOST_ENDS = 64  # Positions between which a slope's verdict looks for a bend.

Measure = Callable[[np.ndarray, np.ndarray], dict[str, Any]]  # Of the positions and a curve.


def along_axis(
    grid: Grid, along: str, draws: np.ndarray, measure: Measure, blank: dict[str, Any]
) -> tuple[Grid, Columns]:
    """The other axes, and the measure of each curve of an output whose replicates are last.

    A replicate that has failed anywhere on a curve is counted, and left out of all of it. A curve
    that has no measure gets the `blank` one, and a reason.
    """
    values, axes = keywords(grid)
    if along not in values:
        raise ValueError(f"the sweep has no axis {along!r}: it has {list(values)}")
    x = np.array([v if isinstance(v, numbers.Real) else np.nan for v in values[along]], float)
    if not np.isfinite(x).all() or not 2 <= len(set(x)) == len(x):
        raise ValueError(f"{along!r} is {values[along]}, but needs two numbers or more, each once")
    others = {k: v for axis, (k, v) in enumerate(grid.items()) if axis != axes[along]}
    curves, rows = np.moveaxis(draws, axes[along], -2)[..., x.argsort(), :], []
    for place in np.ndindex(curves.shape[:-2]):
        good = np.isfinite(curves[place]).all(axis=0)
        counts = {"num_replicates": len(good), "num_failed": np.count_nonzero(~good)}
        try:
            if good.sum() < 2:
                which = "" if good.all() else " that did not fail"
                raise ValueError(f"needs 2 replicates{which}, but has {good.sum()}")
            row = measure(np.sort(x), curves[place][:, good])
        except ValueError as error:
            row = {"reason": str(error)}
        if "verdict" in blank and not good.all():  # The rest are no fair sample.
            row["verdict"] = "inconclusive"
        rows.append(blank | counts | {"reason": ""} | row)
    return others, {k: np.reshape([row[k] for row in rows], curves.shape[:-2]) for k in rows[0]}


def slope(
    x: np.ndarray, curve: np.ndarray, confidence: float, expected: Any, tolerance: Any
) -> dict[str, Any]:
    """The columns of `SweepResult.slope`."""
    means = curve.mean(axis=1)
    if x[0] <= 0:
        raise ValueError(f"has no logarithmic slope, since the axis's {x[0]:g} is not positive")
    if means.min() <= 0:
        raise ValueError(f"is {means.min():g} at {x[means.argmin()]:g}, which is not positive")
    found = log_slope(x, curve)
    reach = student(confidence, curve.shape[1] - 1) * found.standard_error
    columns: dict[str, Any] = {"slope": found.value}
    columns |= {"low": found.value - reach, "high": found.value + reach}
    if expected is not None:
        columns["verdict"] = Verdict("", found, "=", expected, tolerance).verdict
        if columns["verdict"] == "holds" and (
            bend := _stray_stretch(x, curve, expected, tolerance)
        ):
            columns |= {"verdict": "inconclusive", "reason": bend}
    return columns


def _stray_stretch(x: np.ndarray, curve: np.ndarray, expected: float, tolerance: float) -> str:
    """Words for a stretch of the curve that contradicts a slope, or "" if there is none."""
    ends: Any = range(len(x))
    if len(x) > _MOST_ENDS:  # A training curve has thousands of positions.
        spaced = np.searchsorted(x, np.geomspace(x[0], x[-1], _MOST_ENDS))
        ends = np.unique(spaced.clip(max=len(x) - 1)).tolist()
    for pair in map(list, itertools.combinations(ends, 2)):
        part = log_slope(x[pair], curve[pair])
        if Verdict("", part, "=", expected, tolerance).verdict == "fails":
            return f"bends: its slope from {x[pair[0]]:g} to {x[pair[1]]:g} is {part.value:.3g}"
    return ""
