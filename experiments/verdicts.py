"""Claims that a simulation can contradict, and the table of their verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

STANDARD_ERRORS = 4
Estimate = tuple[float, float]


@dataclass(frozen=True)
class Verdict:
    """A claim: the measured quantity is `relation` the prediction.

    It holds unless the measurement is on the wrong side by more than four standard errors plus
    `allowance`, which covers the stated error of an asymptotic prediction. An `erratum` is a claim
    as a paper prints it, which is expected to be violated.
    """

    claim: str
    measured: Estimate
    relation: Literal["=", "<=", ">="]
    prediction: Any
    allowance: Any = 0.0
    erratum: bool = False

    @property
    def verdict(self) -> str:
        """ "holds", "violated", or "undefined" if a figure is NaN."""
        gap = self.measured[0] - float(self.prediction)
        excess = {"=": abs(gap), "<=": gap, ">=": -gap}[self.relation]
        room = STANDARD_ERRORS * self.measured[1] + float(self.allowance) - excess
        return "undefined" if np.isnan(room) else "holds" if room >= 0 else "violated"

    @property
    def expected(self) -> bool:
        """Whether the verdict is the one that the theory and the errata call for."""
        return self.verdict == ("violated" if self.erratum else "holds")


def table(verdicts: dict[str, list[Verdict]]) -> pd.DataFrame:
    """One row for each claim of each check."""
    return pd.DataFrame(
        {
            "check": check,
            "claim": v.claim,
            "measured": v.measured[0],
            "standard_error": v.measured[1],
            "relation": v.relation,
            "prediction": float(v.prediction),
            "allowance": float(v.allowance),
            "verdict": v.verdict,
            "as_expected": v.expected,
        }
        for check, rows in verdicts.items()
        for v in rows
    )


def mean(draws: Any) -> Estimate:
    """The mean of independent replicates, and its standard error."""
    draws = np.asarray(draws, float)
    return draws.mean(), draws.std(ddof=1) / np.sqrt(len(draws))


def worst(draws: Any, predictions: Any) -> Estimate:
    """The mean of draws / prediction at the grid point where it is farthest from 1.

    The last axis of `draws` is the replicates.
    """
    ratios = np.asarray(draws, float) / np.asarray(predictions, float)[..., None]
    ratios = ratios.reshape(-1, ratios.shape[-1])
    return mean(ratios[np.abs(ratios.mean(axis=1) - 1).argmax()])


def log_slope(x: Sequence[float], draws: Any) -> Estimate:
    """The slope of log(mean) against log(x), for paired draws of shape (len(x), replicates)."""
    draws, centred = np.asarray(draws, float), np.log(x) - np.log(x).mean()
    weights, means = centred / (centred @ centred), draws.mean(axis=1)
    return weights @ np.log(means), mean(weights / means @ draws)[1]


def slope_of(x: Sequence[float], predictions: Any) -> float:
    """The log-log slope of a predicted curve."""
    return np.polyfit(np.log(x), np.log(np.asarray(predictions, float)), 1)[0]
