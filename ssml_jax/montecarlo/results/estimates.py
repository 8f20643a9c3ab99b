"""Measurements from replicates, with intervals that respect their pairing across a grid."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy

STRICT = 0.9973  # The confidence at which a claim is judged, that of three standard errors.
FEWEST = 10  # The fewest replicates from which a claim is judged.


class Estimate(NamedTuple):
    """A measurement, and an interval that holds the true value with a chance of 99.7%.

    Attributes:
        value: The measurement.
        standard_error: Its Monte Carlo standard error.
        low: The interval's lower end. From fewer than ten replicates the interval has no ends.
        high: Its upper end.
    """

    value: float
    standard_error: float
    low: float
    high: float

    def over(self, divisor: Any) -> "Estimate":
        """The measurement as a multiple of a number, such as its prediction.

        Args:
            divisor: A positive number.

        >>> exact(3.0).over(2.0).high
        1.5
        """
        if float(divisor) <= 0:
            raise ValueError(f"divisor is {divisor}, but needs to be positive")
        return Estimate(*(x / float(divisor) for x in self))


def exact(value: Any) -> Estimate:
    """A figure that was computed, with no simulation.

    Args:
        value: The figure.

    Returns:
        An `Estimate` whose interval is that one point.

    >>> exact(2).low
    2.0
    """
    return Estimate(float(value), 0.0, float(value), float(value))


def mean(draws: Any) -> Estimate:
    """The mean of independent replicates, with Student's interval.

    Events get Clopper and Pearson's interval, so that a run of equal outcomes is no certainty. So
    does the chance that a replicate differs, if none did. A failed replicate makes the mean NaN.

    Args:
        draws: (replicates,) such as `result.values["error"][0]`.

    >>> round(mean([1] * 100).low, 3)
    0.936
    """
    rounding, draws = relative_rounding(draws), np.asarray(draws, float)
    if draws.ndim != 1 or len(draws) < 2:
        raise ValueError(f"draws has shape {draws.shape}, but needs 2 replicates or more, in a row")
    count = len(draws)
    found = _strictly(draws.mean(), draws.std(ddof=1) / np.sqrt(count), count)
    if count < FEWEST:
        return found
    if np.isin(draws, (0, 1)).all() and draws.any():
        test = scipy.stats.binomtest(int(draws.sum()), count)
        return Estimate(*found[:2], *map(float, test.proportion_ci(STRICT)))
    unseen = (1 - ((1 - STRICT) / 2) ** (1 / count)) * (np.ptp(draws) == 0)
    unseen += rounding * abs(found.value)
    return found._replace(low=found.low - unseen, high=found.high + unseen)


def log_slope(x: Any, draws: Any) -> Estimate:
    """The least-squares slope of log(mean) on log(x), for replicates that are paired across x.

    Its error is the jackknife's, which leaves out one replicate at every x together.

    Args:
        x: (points,) positive values, of which two or more differ.
        draws: (points, replicates), with a column for each key.

    Returns:
        An `Estimate`. If some mean is not positive, its interval has no ends.

    >>> round(log_slope([1, 4], [[1.9, 2.1], [0.9, 1.1]]).value, 3)
    -0.5
    """
    x, draws = np.asarray(x, float), np.asarray(draws, float)
    if x.ndim != 1 or not (x > 0).all() or np.ptp(x) == 0:
        raise ValueError(f"x is {x.tolist()}, but needs two or more positive values that differ")
    if draws.ndim != 2 or len(draws) != len(x) or (count := draws.shape[1]) < 2:
        raise ValueError(f"draws has shape {draws.shape}, but needs ({len(x)}, replicates)")
    centred, totals = np.log(x) - np.log(x).mean(), draws.sum(axis=1)
    weights, without_each = centred / (centred @ centred), totals[:, None] - draws
    if (totals <= 0).any():
        return Estimate(0.0, np.inf, -np.inf, np.inf)
    error = np.inf  # One replicate may be all that keeps a mean positive.
    if not (without_each <= 0).any():
        error = (weights @ np.log(without_each)).std() * np.sqrt(count - 1)
    return _strictly(weights @ np.log(totals), error, count)


def relative_rounding(x: Any) -> float:
    """The spacing of an array's type at 1, or that of float64 if it holds no floats."""
    dtype = np.asarray(x).dtype
    return float(jnp.finfo(dtype if jnp.issubdtype(dtype, jnp.inexact) else np.float64).eps)


def student(confidence: float, freedom: Any) -> Any:
    """The multiple of a standard error that Student's interval reaches on each side."""
    if not 0 < confidence < 1:
        raise ValueError(f"the level is {confidence}, but needs to be between 0 and 1, as 0.95 is")
    return scipy.special.stdtrit(freedom, (1 + confidence) / 2)


def _strictly(value: float, error: float, count: int) -> Estimate:
    width = student(STRICT, count - 1) * error if count >= FEWEST else np.inf
    return Estimate(*map(float, (value, error, value - width, value + width)))
