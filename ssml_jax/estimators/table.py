"""A table of subjects' rows, laid out for the core: in a fixed order, in folds, and padded."""

import dataclasses
from typing import Any

import jax
import numpy as np

from ssml_jax._base.programs import brief_work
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
from ssml_jax.matching.selection import ModelSelection, select_subject_model
from ssml_jax.metric.description import Reliability, reliability
from ssml_jax.metric.folds import MIN_SUBJECTS, NUM_FOLDS, SCORED_ROWS, SCORED_VIEWS
from ssml_jax.metric.moments import Moments, group_moments
from ssml_jax.metric.selection import MetricSelection, select_metric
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
        self._small = self.rows <= 320 and self.dim <= 128

    def within_shares(self) -> np.ndarray:
        """Roughly, the share of each column's variance that is within subjects. 1 if unknown."""
        followers = 1 + np.flatnonzero(np.diff(self.subjects) == 0)
        squares = np.zeros(self.dim)
        for part in chunks(len(followers), self.dim):
            rows, before = self._order[followers[part]], self._order[followers[part] - 1]
            squares += np.square((self.x[rows] - self.x[before]) * self.scaling.gains).sum(axis=0)
        known = self.scaling.varies & (len(followers) > 0)
        return np.where(known, squares / max(2 * len(followers), 1), 1)

    def separates(self, column: int) -> bool:
        """Whether sorting by this column keeps each subject's rows together."""
        ordered = self.subjects[self.x[self._order, column].argsort(kind="stable")]
        return int(np.count_nonzero(np.diff(ordered))) < len(self.counts)

    def select(self, key: jax.Array, **request: Any) -> MetricSelection:
        """`select_metric` on the standardised columns."""
        arguments = self._arguments()
        if (self.counts > 1).sum() >= MIN_SUBJECTS:
            arguments |= self._folds(jax.random.split(key)[1])
        with brief_work(self._small):
            return select_metric(key, **arguments, **request, units=self.scaling.units)

    def select_model(self, key: jax.Array, **request: Any) -> ModelSelection:
        """`select_subject_model`, as NumPy arrays and with the model in the table's units."""
        with brief_work(self._small):
            found = select_subject_model(
                key, **self._arguments(), **request, units=self.scaling.units
            )
        found = jax.device_get(found)
        return dataclasses.replace(found, model=model_from_core(found.model, self.scaling))

    def complete(
        self, key: jax.Array, gaps: np.ndarray, field: str
    ) -> tuple[np.ndarray, SubjectModel]:
        """This field of `complete_rows` in the table's order and units, and its model."""
        with brief_work(self._small):
            done = complete_rows(key, **self._arguments(gaps))
        rows, filled = np.asarray(getattr(done, field))[self._order.argsort()], self.x.astype(float)
        columns = gaps.nonzero()[1]
        filled[gaps] = self.scaling.mean[columns] + rows[gaps] * self.scaling.spread[columns]
        return filled, model_from_core(done.model, self.scaling)

    def reliability(self) -> Reliability:
        """`reliability` of the columns."""
        return reliability(**self._arguments())

    def moments(self) -> Moments:
        """The moments, in float64 and the table's units."""
        with brief_work(self._small):
            return moments_from_core(group_moments(**self._arguments()), self.scaling)

    def _arguments(self, gaps: np.ndarray | None = None) -> dict[str, Any]:
        size, count = bucket(self.rows), len(self.counts)
        x = scaled(self.x, self.scaling.mean, self.scaling.gains)[self._order]
        if gaps is not None:
            x[gaps[self._order]] = np.nan
        return {
            "x": jax.device_put(padded(x, size)),
            "groups": padded(self.subjects, size),
            # A bound below MIN_SUBJECTS spares the core from compiling a validation.
            "num_groups": MIN_SUBJECTS - 1 if count < MIN_SUBJECTS else bucket(count),
            "where": np.arange(size) < self.rows,
        }

    def _folds(self, key: jax.Array) -> dict[str, np.ndarray]:
        """The folds of a `random_state`. NumPy draws them, the same in every release."""
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        repeated = rng.permutation(np.flatnonzero(self.counts > 1))
        starts = np.cumsum(self.counts) - self.counts
        folds, scored = np.full(bucket(len(self.counts)), -1), []
        for fold in range(NUM_FOLDS):
            held = repeated[fold::NUM_FOLDS]
            folds[held] = fold
            views = np.clip(SCORED_ROWS // len(held), 2, SCORED_VIEWS)
            rows = [
                starts[subject] + rng.permutation(self.counts[subject])[:views]
                for subject in held[: SCORED_ROWS // views]
            ]
            scored.append(np.concatenate(rows))
        size = bucket(max(map(len, scored)))
        return {"folds": folds, "scored": np.stack([padded(rows, size, -1) for rows in scored])}
