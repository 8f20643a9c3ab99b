"""Claims that a simulation can confirm or contradict, and the table of their verdicts."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import scipy.stats

TAIL = 0.00135  # Of an interval on each side, as for three standard errors.
FEWEST = 10  # Replicates from which a standard error is trusted.
RATE, FITTED = "rate only", "fitted constant"


class Estimate(NamedTuple):
    """A measurement, and an interval that holds the true value with a chance of 99.7%."""

    value: float
    standard_error: float
    low: float
    high: float

    def over(self, divisor: Any) -> "Estimate":
        """The measurement as a multiple of a positive number."""
        return Estimate(*(x / float(divisor) for x in self))


def exact(value: Any) -> Estimate:
    """A figure that was computed, with no simulation."""
    return Estimate(float(value), 0.0, float(value), float(value))


def _around(value: float, draws: np.ndarray) -> Estimate:
    """Student's interval, for a value whose error is that of the draws' mean."""
    error = draws.std(ddof=1) / np.sqrt(len(draws))
    width = scipy.stats.t.isf(TAIL, len(draws) - 1) * error if len(draws) >= FEWEST else np.inf
    return Estimate(value, error, value - width, value + width)


def mean(draws: Any) -> Estimate:
    """The mean of independent replicates.

    Events get Clopper and Pearson's interval, so that a run of equal outcomes is no certainty. So
    does the chance that a replicate differs, if none did.
    """
    draws = np.asarray(draws, float)
    found, count = _around(draws.mean(), draws), len(draws)
    if count < FEWEST:
        return found
    if np.isin(draws, (0, 1)).all() and draws.any():
        test = scipy.stats.binomtest(int(draws.sum()), count)
        return Estimate(*found[:2], *test.proportion_ci(1 - 2 * TAIL))
    unseen = (1 - TAIL ** (1 / count)) * (found.standard_error == 0)
    return found._replace(low=found.low - unseen, high=found.high + unseen)


def log_slope(x: Sequence[float], draws: Any) -> Estimate:
    """The slope of log(mean) against log(x), for paired draws of shape (len(x), replicates)."""
    draws, centred = np.asarray(draws, float), np.log(x) - np.log(x).mean()
    weights, means = centred / (centred @ centred), draws.mean(axis=1)
    if (means <= 0).any():  # Too few replicates have seen anything.
        return Estimate(0.0, np.inf, -np.inf, np.inf)
    return _around(weights @ np.log(means), weights / means @ draws)


def slope_of(x: Sequence[float], predictions: Any) -> float:
    """The log-log slope of a predicted curve."""
    return np.polyfit(np.log(x), np.log(np.asarray(predictions, float)), 1)[0]


@dataclass(frozen=True)
class Verdict:
    """A claim: the measured quantity is `relation` the prediction, to within `allowance`.

    It holds if the whole interval of the measurement meets the claim, fails if none of it does, and
    is otherwise inconclusive. So noise can only make it inconclusive. A list of measurements has to
    meet it in each.

    A "control" is a wrong estimator or constant, and an "erratum" is a claim as a paper prints it.
    Both should fail. `basis` marks a claim that checks only a rate, or rests on a chosen constant.
    """

    claim: str
    measured: Estimate | list[Estimate]
    relation: Literal["=", "<=", ">="]
    prediction: Any
    allowance: Any = 0.0
    basis: str = ""
    role: Literal["claim", "control", "erratum"] = "claim"

    def _judge(self, x: Estimate) -> tuple[int, float]:
        """0 to 3 for holds, inconclusive, fails and undefined, and how far the interval strays."""
        low = -np.inf if self.relation == "<=" else float(self.prediction) - float(self.allowance)
        high = np.inf if self.relation == ">=" else float(self.prediction) + float(self.allowance)
        if np.isnan([x.value, x.low, low, high]).any():
            return 3, 0
        if np.isinf(x.low):
            return 1, np.inf
        reach = max(low - x.low, x.high - high)
        return (0 if reach <= 0 else 2 if x.high < low or x.low > high else 1), reach

    @property
    def worst(self) -> Estimate:
        """The measurement that decides the verdict."""
        every = self.measured if isinstance(self.measured, list) else [self.measured]
        return max(every, key=self._judge)

    @property
    def verdict(self) -> str:
        """ "holds", "fails" or "inconclusive", which a figure that is NaN also is."""
        return ("holds", "inconclusive", "fails", "inconclusive")[self._judge(self.worst)[0]]

    @property
    def expected(self) -> bool:
        """Whether the verdict is the one that the theory calls for."""
        return self.verdict == ("holds" if self.role == "claim" else "fails")

    @property
    def contradicts(self) -> bool:
        """Whether it is the opposite one, or a figure is NaN."""
        return not self.expected and self._judge(self.worst)[0] != 1


control = functools.partial(Verdict, role="control")
erratum = functools.partial(Verdict, role="erratum")


def table(verdicts: dict[str, list[Verdict]]) -> pd.DataFrame:
    """One row for each claim of each check."""
    return pd.DataFrame(
        {
            "check": check,
            "claim": v.claim,
            "role": v.role,
            "basis": v.basis,
            "measured": v.worst.value,
            "standard_error": v.worst.standard_error,
            "low": v.worst.low,
            "high": v.worst.high,
            "relation": v.relation,
            "prediction": float(v.prediction),
            "allowance": float(v.allowance),
            "verdict": v.verdict,
            "as_expected": v.expected,
            "contradicts": v.contradicts,
        }
        for check, rows in verdicts.items()
        for v in rows
    )
