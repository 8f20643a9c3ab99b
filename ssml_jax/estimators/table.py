"""A table of subjects' rows, and the metric that given settings fit to it."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ssml_jax.estimators.scaling import Scaling, bucket, chunks, padded, scaled
from ssml_jax.metric.mahalanobis import Metric
from ssml_jax.metric.moments import Moments, group_moments, merge_moments
from ssml_jax.metric.spectral import spectral_metric, within_range
from ssml_jax.metric.wide import row_coordinates, wide_spectral_metric

MAX_ORDER = 10_000  # Of the matrices that are decomposed.
_ALWAYS_NARROW = 256  # With so few features the d x d moments are cheap, and partial_fit can go on.


@dataclass(frozen=True)
class Settings:
    """What a fit depends on. A `rank` of None keeps every positive eigenvalue."""

    weighting: str
    standardize: bool
    shrinkage: float
    rank: int | None


class Table:
    """Rows and their subjects, in an order that depends on the values alone.

    So folds and random signs, and with them the fit, are the same under any ids and row order.
    """

    def __init__(self, x: np.ndarray, subjects: np.ndarray) -> None:
        self.x, self.scaling = x, Scaling.of(x)
        self.rows, self.dim = x.shape
        probe = np.random.default_rng(0).normal(size=self.dim) * self.scaling.gains(True)
        marks = np.concatenate([(x[part] - self.scaling.mean) @ probe for part in chunks(*x.shape)])
        marks = np.sin(marks * 10 / np.sqrt(self.dim))
        subjects = np.bincount(subjects, marks).argsort().argsort()[subjects]
        self._order = np.lexsort((marks, subjects))
        self.subjects, self.counts = subjects[self._order], np.bincount(subjects)
        self.wide = self.dim > max(self.rows, _ALWAYS_NARROW)

    def subject_level_columns(self) -> np.ndarray:
        """The columns that differ between subjects, and never within one."""
        followers = 1 + np.flatnonzero(np.diff(self.subjects) == 0)
        fixed = self.scaling.varies & (len(followers) > 0)
        for part in chunks(len(followers), self.dim):
            rows = followers[part]
            fixed &= (self.x[self._order[rows]] == self.x[self._order[rows - 1]]).all(axis=0)
        return np.flatnonzero(fixed)

    def scaled(self, standardize: bool) -> np.ndarray:
        """The rows in order, ready for the core."""
        return scaled(self.x, self.scaling.mean, self.scaling.gains(standardize))[self._order]

    def coordinates(self, standardize: bool) -> np.ndarray:
        """`scaled`, in the span of the rows if the table is wide, and padded to a bucket."""
        x, size = self.scaled(standardize), bucket(self.rows)
        if self.wide:
            return padded(np.asarray(row_coordinates(x)), size, size)
        return padded(x, size, self.dim)

    def grouping(self, where: np.ndarray | None = None) -> dict[str, Any]:
        """The core's arguments `groups`, `num_groups` and `where`, for padded rows."""
        size = bucket(self.rows)
        return {
            "groups": padded(self.subjects, size),
            "num_groups": bucket(len(self.counts)),
            "where": padded(np.ones(self.rows, bool) if where is None else where, size),
        }

    def moments(self) -> Moments:
        """The moments, in float64 and the table's units."""
        x = padded(self.scaled(True), bucket(self.rows), self.dim)
        return _from_core(group_moments(x, **self.grouping()), self.scaling)

    def wide_metric(self, settings: Settings) -> Metric:
        """The metric in the table's units, with no d x d matrix."""
        metric = wide_spectral_metric(
            self.scaled(settings.standardize),
            self.subjects,
            num_groups=len(self.counts),
            rank=max(settings.rank or 1, len(self.counts) - 1),
            weighting=settings.weighting,
            shrinkage=settings.shrinkage,
        )
        return _normalised(*_in_units(metric, self.scaling, settings))


def scaling_of(moments: Moments) -> Scaling:
    """The scaling of the rows behind float64 moments."""
    scatter = np.diag(moments.between) + np.diag(moments.within)
    return Scaling(np.asarray(moments.mean), np.sqrt(scatter / moments.total_views))


def merged(a: Moments, b: Moments) -> Moments:
    """`merge_moments`, for float64 moments."""
    first, second = scaling_of(a), scaling_of(b)
    spread = first.spread + second.spread + np.abs(first.mean - second.mean)
    common = Scaling(first.mean, spread)
    return _from_core(merge_moments(_to_core(a, common, True), _to_core(b, common, True)), common)


def moments_metric(moments: Moments, settings: Settings) -> Metric:
    """The metric of float64 moments, in their units."""
    scaling, dim = scaling_of(moments), len(moments.mean)
    metric = spectral_metric(
        _to_core(moments, scaling, settings.standardize),
        rank=dim,
        weighting=settings.weighting,
        shrinkage=settings.shrinkage,
    )
    factor, eigenvalues = _in_units(metric, scaling, settings)
    if settings.standardize and moments.total_views > 2 * dim:
        # Undoing the scaling puts weight on exact dependences among the columns. Take it off,
        # unless that would move the rows, as it does if the dependence is only nearly exact.
        total = np.asarray(moments.between + moments.within) / scaling.unit**2
        factor = factor * scaling.unit
        change = np.asarray(within_range(factor, total), float) - factor
        if (change * (total @ change)).sum() < 1e-4 * (factor * (total @ factor)).sum():
            factor += change
    return _normalised(factor, eigenvalues)


def _affine(moments: Moments, mean: np.ndarray, gains: np.ndarray) -> Moments:
    counts = moments.num_samples, moments.total_views, moments.sum_squared_views
    both = np.outer(gains, gains)
    arrays: list[Any] = [*counts, mean, moments.between * both, moments.within * both]
    return Moments(*arrays)


def _to_core(moments: Moments, scaling: Scaling, standardize: bool) -> Moments:
    gains = scaling.gains(standardize)
    return _affine(moments, (np.asarray(moments.mean) - scaling.mean) * gains, gains)


def _from_core(moments: Moments, scaling: Scaling) -> Moments:
    exact = jax.tree.map(lambda x: np.asarray(x, float), moments)
    return _affine(exact, scaling.mean + exact.mean * scaling.spread, scaling.spread)


def _in_units(metric: Metric, scaling: Scaling, settings: Settings) -> tuple[Any, Any]:
    """The columns to keep as a factor in the table's units, and all the eigenvalues."""
    columns = settings.rank or max(int(metric.rank), 1)
    factor = np.asarray(metric.factor)[:, :columns] * scaling.gains(settings.standardize)[:, None]
    relative = settings.standardize or settings.weighting == "whitened"
    return factor, np.asarray(metric.eigenvalues, float) * (1 if relative else scaling.unit**2)


def _normalised(factor: Any, eigenvalues: Any) -> Metric:
    """A float64 metric with ||M||_F = 1. It keeps every eigenvalue, for the spectrum."""
    factor /= max(factor.max(), -factor.min()) or 1
    factor /= np.linalg.norm(factor.T @ factor) ** 0.5 or 1
    return Metric(factor, eigenvalues)
