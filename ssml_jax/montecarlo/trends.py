"""How a mean changes along one axis of a sweep: its slope, and where it crosses a level.

A *curve* is an array of (positions on the axis, replicates), whose columns share their keys.
"""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from ssml_jax.montecarlo.estimates import log_slope, student
from ssml_jax.montecarlo.frames import Columns
from ssml_jax.montecarlo.grid import Grid, describe_point, keywords
from ssml_jax.montecarlo.verdicts import Verdict

Measure = Callable[[np.ndarray, np.ndarray], dict[str, Any]]  # Of the positions and a curve.
_JUMP = 4  # A step so many times steeper than those beside it is one that the grid cannot resolve.


def along_axis(
    grid: Grid, along: str, name: str, draws: np.ndarray, measure: Measure
) -> tuple[Grid, Columns]:
    """The other axes, and the measure of each curve of an output whose replicates are last.

    A replicate that has failed anywhere on a curve is counted, and left out of all of it.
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
                raise ValueError(f"needs 2 replicates that did not fail, but has {good.sum()}")
            rows.append(measure(np.sort(x), curves[place][:, good]) | counts)
        except ValueError as error:
            at = f" at {describe_point(others, place[: len(others)])}" if others else ""
            raise ValueError(f"The mean of {name!r} along {along!r}{at} {error}") from None
        if "verdict" in rows[-1] and not good.all():  # The rest are no fair sample.
            rows[-1]["verdict"] = "inconclusive"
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
    return columns


def is_geometric(x: np.ndarray) -> bool:
    """Whether rising positions are more evenly spaced in their logarithms."""

    def unevenness(u: np.ndarray) -> float:
        return np.diff(u).max() / np.diff(u).min()

    return len(x) > 2 and x[0] > 0 and unevenness(np.log(x)) < unevenness(x)


def crossing(x: np.ndarray, curve: np.ndarray, level: float, confidence: float) -> dict[str, Any]:
    """The columns of `SweepResult.crossing`."""
    means = curve.mean(axis=1)
    reached = means >= level if means[-1] >= means[0] else means <= level
    if len(steps := np.flatnonzero(np.diff(reached))) == 0:
        span = f"{means.min():.4g} and {means.max():.4g}"
        raise ValueError(f"never crosses {level:g}: it stays between {span}. Widen the grid.")
    if len(steps) > 1:
        raise ValueError(
            f"crosses {level:g} twice or more, after {x[steps].tolist()}. Narrow the grid, or run "
            "more replicates if noise is the cause."
        )
    log = is_geometric(x)
    found = _root(np.log(x) if log else x, curve, level, steps[0], confidence)
    return dict(zip(("value", "low", "high"), np.exp(found) if log else found, strict=True))


def _root(
    x: np.ndarray, curve: np.ndarray, level: float, step: int, confidence: float
) -> list[float]:
    """Where the mean has the level, within this step, and the two ends of an interval.

    The interval holds each x at which Student's test does not reject the level, for the replicates'
    own interpolated curves (Fieller, 1954).
    """
    curve, means = curve - level, curve.mean(axis=1) - level
    multiple = student(confidence, curve.shape[1] - 1)
    slopes = np.diff(means) / np.diff(x)
    value = x[step] - means[step] / slopes[step]

    def evidence(draws: np.ndarray) -> float:
        """It is positive if Student's test rejects a mean of zero."""
        return abs(draws.mean()) - multiple * draws.std(ddof=1) / np.sqrt(len(draws))

    def at(position: float) -> np.ndarray:
        return np.array([np.interp(position, x, unit) for unit in np.eye(len(x))]) @ curve

    def end(outwards: np.ndarray, beyond: float) -> float:
        if evidence(at(value)) >= 0:
            return value
        outer = next((position for position in outwards if evidence(at(position)) > 0), None)
        if outer is None:
            return beyond
        return scipy.optimize.bisect(lambda u: evidence(at(u)), value, outer, xtol=1e-300)

    low, high = end(x[step::-1], -np.inf), end(x[step + 1 :], np.inf)

    # Straight lines miss a curve's bend, which a parabola through each neighbour shows.
    roots, (left, right) = [value], x[step : step + 2]

    def parabola(u: float, bend: float) -> float:
        return np.interp(u, x, means) + bend * (u - left) * (u - right)

    for first in {step - 1, step} & set(range(len(x) - 2)):
        rises = np.diff(curve[first : first + 3], axis=0) / np.diff(x[first : first + 3])[:, None]
        bend = (rises[1] - rises[0]) / (x[first + 2] - x[first])
        if evidence(bend) > 0:
            roots.append(scipy.optimize.bisect(parabola, left, right, bend.mean(), xtol=1e-300))
    beside = np.abs(slopes[[i for i in (step - 1, step + 1) if 0 <= i < len(slopes)]])
    if len(roots) > 1 and abs(slopes[step]) > _JUMP * beside.max():
        low, high = min(low, left), max(high, right)
    else:
        low, high = low + (min(roots) - value), high + (max(roots) - value)
    return [value, low, high]
