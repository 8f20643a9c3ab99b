"""A table of subjects' rows, laid out for the core: in a fixed order, and padded."""

from typing import Any

import jax
import numpy as np

from ssml_jax._boundary.ids import as_subjects
from ssml_jax._boundary.jit import compiled
from ssml_jax.estimators.units import (
    Scaling,
    bucket,
    chunks,
    model_from_core,
    moments_from_core,
    padded,
    scaled,
)
from ssml_jax.matching.gaps import complete_rows
from ssml_jax.matching.model import SubjectModel
from ssml_jax.matching.selection import ModelSelection, select_among
from ssml_jax.metric.description import Reliability, reliability
from ssml_jax.metric.moments import Moments, group_moments, moments_of
from ssml_jax.metric.selection import MetricSelection, select_metric
from ssml_jax.metric.standardised import standardised
from ssml_jax.metric.tuning import MIN_SUBJECTS
from ssml_jax.metric.wide import is_wide


class Table:
    """Rows and their subjects, in an order that depends on the values alone.

    So folds and random signs, and with them the fit, are the same under any ids and row order.
    """

    def __init__(self, x: np.ndarray, subjects: np.ndarray) -> None:
        self.x, self.scaling = x, Scaling.of(x)
        self.rows, self.dim = x.shape
        probe = np.random.default_rng(0).normal(size=self.dim) * self.scaling.gains
        marks = np.concatenate([(x[part] - self.scaling.mean) @ probe for part in chunks(*x.shape)])
        marks = np.sin(marks * 10 / np.sqrt(self.dim))
        subjects = np.bincount(subjects, marks).argsort().argsort()[subjects]
        self._order = np.lexsort((marks, subjects))
        self.subjects, self.counts = subjects[self._order], np.bincount(subjects)
        self.wide = is_wide(*x.shape)

    def core_rows(self, x: np.ndarray, scaling: Scaling) -> np.ndarray:
        """A version of the table, standardised, in this order and padded."""
        return padded(scaled(x, scaling.mean, scaling.gains)[self._order], bucket(self.rows))

    def within_shares(self) -> np.ndarray:
        """Roughly, the share of each column's variance that is within subjects. 1 if unknown."""
        followers = 1 + np.flatnonzero(np.diff(self.subjects) == 0)
        squares = np.zeros(self.dim)
        for part in chunks(len(followers), self.dim):
            rows, before = self._order[followers[part]], self._order[followers[part] - 1]
            squares += np.square((self.x[rows] - self.x[before]) * self.scaling.gains).sum(axis=0)
        known = self.scaling.varies & (len(followers) > 0)
        return np.where(known, squares / max(2 * len(followers), 1), 1)

    def subjects_by(self, column: int) -> np.ndarray:
        """The rows' subjects, in the order of this column."""
        return self.subjects[self.x[self._order, column].argsort(kind="stable")]

    def separates(self, column: int) -> bool:
        """Whether each subject has a stretch of this column's values to itself."""
        changes = np.flatnonzero(np.diff(self.subjects_by(column)))
        # A sparse column's zeros keep the subjects together too, but as ties.
        steps = np.diff(np.sort(self.x[:, column]))[changes]
        return len(steps) < len(self.counts) and 2 * np.count_nonzero(steps) > len(steps)

    def select(self, key: jax.Array, **request: Any) -> tuple[MetricSelection, Moments | None]:
        """`select_metric` on the standardised columns, and the `moments` unless it is wide."""
        request |= {"units": self.scaling.units, "wide": self.wide}
        selection, moments = _selected(key, **self.arguments(), **request)
        return selection, None if self.wide else moments_from_core(moments, self.scaling)

    def complete(
        self, key: jax.Array, gaps: np.ndarray, field: str
    ) -> tuple[np.ndarray, SubjectModel]:
        """This field of `complete_rows` in the table's order and units, and its model."""
        done = complete_rows(key, **self.arguments(gaps))
        rows, filled = np.asarray(getattr(done, field))[self._order.argsort()], self.x.astype(float)
        columns = gaps.nonzero()[1]
        filled[gaps] = self.scaling.mean[columns] + rows[gaps] * self.scaling.spread[columns]
        return filled, model_from_core(done.model, self.scaling)

    def reliability(self) -> Reliability:
        """`reliability` of the columns."""
        return reliability(**self.arguments())

    def moments(self) -> Moments:
        """The moments, in float64 and the table's units."""
        return moments_from_core(group_moments(**self.arguments()), self.scaling)

    def arguments(self, gaps: np.ndarray | None = None) -> dict[str, Any]:
        """The standardised rows as the core takes them, with NaN in these gaps."""
        size, count = bucket(self.rows), len(self.counts)
        x = self.core_rows(self.x, self.scaling)
        if gaps is not None:
            x[: self.rows][gaps[self._order]] = np.nan
        return {
            "x": jax.device_put(x),
            "groups": padded(self.subjects, size),
            # A bound below MIN_SUBJECTS spares the core from compiling a validation.
            "num_groups": MIN_SUBJECTS - 1 if count < MIN_SUBJECTS else bucket(count),
            "where": np.arange(size) < self.rows,
        }


@compiled("num_groups", "rank", "weighting", "scoring", "wide")
def _selected(
    key: jax.Array,
    x: jax.Array,
    groups: jax.Array,
    where: jax.Array,
    units: jax.Array,
    standardize: bool | None,
    shrinkage: float | None,
    num_groups: int,
    rank: int | str,
    weighting: str,
    scoring: str,
    wide: bool,
) -> tuple[MetricSelection, Any]:
    """These are the moments that the last fit takes too, so in one program they cost nothing."""
    rows: dict[str, Any] = {"num_groups": num_groups, "where": where}
    settings: dict[str, Any] = {"standardize": standardize, "shrinkage": shrinkage, "units": units}
    choices: dict[str, Any] = {"rank": rank, "weighting": weighting, "scoring": scoring}
    selection = select_metric(key, x, groups, **rows, **settings, **choices)
    subjects = as_subjects(groups, num_groups, len(x), where)
    return selection, None if wide else moments_of(standardised(x, where)[0], subjects)


def select_model(key: jax.Array, tables: list[Table], **request: Any) -> tuple[int, ModelSelection]:
    """`select_among` versions of a table, on the same folds, as NumPy arrays."""
    arguments = tables[0].arguments()
    rows = [arguments.pop("x"), *(tables[0].core_rows(x.x, x.scaling) for x in tables[1:])]
    units: Any = np.stack([table.scaling.units for table in tables])
    best, tried = select_among(key, jax.device_put(np.stack(rows)), units, **arguments, **request)
    return int(best), jax.device_get(tried)
