"""What the estimators of repeated measures share: reading rows with their subjects."""

import numbers
import warnings
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ssml_jax._boundary.checks import check_choice
from ssml_jax.estimators.counters import check_counters
from ssml_jax.estimators.ids import read_subjects
from ssml_jax.estimators.inputs import read_table
from ssml_jax.estimators.preparation import Preparation
from ssml_jax.estimators.suspects import doubts
from ssml_jax.estimators.table import Table
from ssml_jax.metric.tuning import check_order

AUTO = "auto"


class RepeatedMeasures(BaseEstimator):
    """An estimator whose `fit` and `score` take each row's subject as `groups`, or else as `y`."""

    missing: str
    shrinkage: float | str
    standardize: bool | str
    _columns: list[str] | None
    _preparation: Preparation
    __metadata_request__fit: ClassVar = {"groups": True}
    # Pipeline.score routes a sample_weight of None, and fails unless some step knows the name.
    __metadata_request__score: ClassVar = {"groups": True, "sample_weight": None}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = self.missing == "use"
        return tags

    def _scaling_request(self) -> dict[str, Any]:
        """The checked `shrinkage` and `standardize`, with None for "auto"."""
        check_choice("standardize", self.standardize, (AUTO, True, False))
        return {
            "shrinkage": number_or_auto("shrinkage", self.shrinkage, 1),
            "standardize": None if self.standardize == AUTO else bool(self.standardize),
        }

    def _subjects(self, table: Any, y: Any, groups: Any, rows: int) -> tuple[np.ndarray, pd.Index]:
        if groups is None and y is None:
            raise ValueError(
                f"{type(self).__name__} needs each row's subject as `groups`. Without that it "
                "requires y to be passed, but the target y is None. In a search, pass the subjects "
                "as y too."
            )
        return read_subjects(y if groups is None else groups, table, rows)

    def _read_training(
        self, table: Any, y: Any, groups: Any
    ) -> tuple[np.ndarray, np.ndarray, pd.Index]:
        x = read_table(self, table, reset=True)
        subjects, ids = self._subjects(table, y, groups, len(x))
        check_pairs(subjects, "fit")
        check_order(x)
        check_counters(x, subjects, table)
        return x, subjects, ids

    def _read_new(self, table: Any) -> np.ndarray:
        advice = "This %(name)s is not fitted. It needs two subjects, and one with two rows."
        check_is_fitted(self, msg=advice)
        return self._preparation(read_table(self, table, reset=False))

    def _read_scored(
        self, table: Any, y: Any, groups: Any, purpose: str
    ) -> tuple[np.ndarray, np.ndarray]:
        x = self._read_new(table)
        subjects, _ = self._subjects(table, y, groups, len(x))
        check_pairs(subjects, purpose)
        return x, subjects

    def _warn_of_doubts(
        self, table: Table, given: np.ndarray, source: Any, whitened: bool, ids_are_y: bool
    ) -> None:
        observed = np.where(np.isnan(given), np.nan, table.x) if self.missing == "use" else table.x
        for message in doubts(table, observed, source, whitened, ids_are_y):
            warnings.warn(message, stacklevel=3)


def number_or_auto(name: str, value: Any, most: float) -> float | None:
    """A parameter from 0 to `most`, or None for "auto"."""
    if isinstance(value, numbers.Real) and 0 <= float(value) <= most:
        return float(value)
    if value != AUTO:
        raise ValueError(f"{name} is {value!r}, but needs 'auto' or from 0 to {most:g}")
    return None


def check_pairs(subjects: np.ndarray, purpose: str) -> None:
    """Raise unless there are pairs of rows both within and between subjects."""
    counts = np.bincount(subjects)
    if len(counts) < 2 or counts.max() < 2:
        raise ValueError(
            f"X has {len(subjects)} sample(s) of {len(counts)} subject(s), but {purpose} needs two "
            "subjects, and one with two rows"
        )
