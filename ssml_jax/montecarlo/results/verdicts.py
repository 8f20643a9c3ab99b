"""Claims that a simulation can confirm or contradict, and the table of their verdicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ssml_jax._boundary.checks import check_choice
from ssml_jax.montecarlo.results.estimates import Estimate
from ssml_jax.montecarlo.results.frames import data_frame

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Verdict:
    """A claim: the measured quantity is `relation` the prediction, to within `allowance`.

    It holds if the whole interval of the measurement meets the claim, fails if none of it does, and
    is otherwise inconclusive. So noise can only make it inconclusive.

    Attributes:
        claim: The claim in words.
        measured: An `Estimate`, or a list of them that each have to meet the claim.
        relation: "=", "<=" or ">=".
        prediction: What the theory predicts.
        allowance: How far from the prediction the quantity may be. "=" needs some to hold.
        basis: A remark for the table, such as that only a rate is checked.
        role: "claim", or one of two that should fail. A "control" is a wrong estimator or
            constant, and an "erratum" is a claim as a paper misprints it.

    >>> Verdict("The coin is fair", mean([0, 1] * 500), "=", 0.5, allowance=0.1).verdict
    'holds'
    """

    claim: str
    measured: Estimate | list[Estimate]
    relation: str
    prediction: Any
    allowance: Any = 0.0
    basis: str = ""
    role: str = "claim"

    def __post_init__(self) -> None:
        check_choice("relation", self.relation, ("=", "<=", ">="))
        check_choice("role", self.role, ("claim", "control", "erratum"))
        if not self._every or not all(isinstance(x, Estimate) for x in self._every):
            raise ValueError("measured needs an Estimate, as from verdicts.mean, or a list of them")
        if float(self.allowance) < 0:
            raise ValueError(f"the allowance is {self.allowance}, but cannot be negative")

    @property
    def _every(self) -> list[Estimate]:
        return self.measured if isinstance(self.measured, list) else [self.measured]

    def _judge(self, x: Estimate) -> tuple[int, float]:
        """0 to 3 for holds, inconclusive, fails and undefined, and how far the interval strays."""
        low = -np.inf if self.relation == "<=" else float(self.prediction) - float(self.allowance)
        high = np.inf if self.relation == ">=" else float(self.prediction) + float(self.allowance)
        if np.isnan([x.value, x.low, x.high, low, high]).any():
            return 3, 0
        if np.isinf(x.low):
            return 1, np.inf
        reach = max(low - x.low, x.high - high)
        return (0 if reach <= 0 else 2 if x.high < low or x.low > high else 1), reach

    @property
    def worst(self) -> Estimate:
        """The measurement that decides the verdict."""
        return max(self._every, key=self._judge)

    @property
    def verdict(self) -> str:
        """One of "holds", "fails" and "inconclusive", which a figure that is NaN also is."""
        return ("holds", "inconclusive", "fails", "inconclusive")[self._judge(self.worst)[0]]

    @property
    def expected(self) -> bool:
        """Whether the verdict is the one that the role calls for."""
        return self.verdict == ("holds" if self.role == "claim" else "fails")

    @property
    def contradicts(self) -> bool:
        """Whether it is the opposite one, or a figure is NaN."""
        return not self.expected and self._judge(self.worst)[0] != 1


def table(verdicts: Sequence[Verdict] | Mapping[str, Sequence[Verdict]]) -> "pd.DataFrame":
    """A table with a row for each claim.

    Args:
        verdicts: A list, or a dict of lists whose keys go into the column `check`.

    Returns:
        Each claim, its measurement and prediction, its `verdict`, and whether that is `as_expected`
        or `contradicts` the theory.

    >>> table([Verdict("Two is small", exact(2), "<=", 3)]).verdict.tolist()
    ['holds']
    """
    named = verdicts if isinstance(verdicts, Mapping) else {None: verdicts}
    return data_frame(
        ({} if check is None else {"check": check})
        | {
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
        for check, rows in named.items()
        for v in rows
    )
