"""The spectral metric as a scikit-learn transformer that tunes itself."""

import numbers
import warnings
from typing import Any, ClassVar, Self

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ssml_jax._base.checks import check_choice, check_count
from ssml_jax._base.shifts import median_row
from ssml_jax.estimators.inputs import forget, key_of, read_subjects, read_table, unchanged_on_error
from ssml_jax.estimators.suspects import doubts
from ssml_jax.estimators.table import Table
from ssml_jax.estimators.units import (
    Scaling,
    chunks,
    factor_from_core,
    merged,
    moments_for_core,
    scaled,
)
from ssml_jax.metric.mahalanobis import Metric
from ssml_jax.metric.moments import Moments
from ssml_jax.metric.selection import MAX_ORDER, RANK_RULES, MetricSelection
from ssml_jax.metric.settings import narrow_metric_at, untuned_settings
from ssml_jax.metric.spectral import WEIGHTINGS
from ssml_jax.tasks.verification import verification_scores

AUTO = "auto"


class SpectralMetric(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A linear map under which a subject's rows are close (Wang, Algorithm 1, and whitened).

    It wraps `select_metric`, which chooses the settings left at "auto" on held-out subjects.
    With fewer than 12 subjects of two rows or more, the shrinkage is 0.2, every positive
    eigenvalue is kept, and columns are standardised if their spreads differ over tenfold.

    Args:
        n_components: An integer, "auto", "sign_flip" for `choose_rank`'s, or "all" for every
            positive eigenvalue.
        weighting: "whitened", or the paper's "isotropic" (D**) or "anisotropic" (D*).
        shrinkage: "auto", or from 0 to 1, as in `spectral_metric`. Only "whitened" uses it.
        standardize: "auto", or whether to bring the columns to unit variance first.
        random_state: Draws the folds and the signs.

    Attributes:
        components_: (n_components_, n_features_in_) L', in the units of X, with ||LL'||_F = 1.
        mean_: (n_features_in_,) what `transform` subtracts.
        eigenvalues_: The spectrum, descending, including what was left out.
        n_components_: The number of output columns, at least 1.
        rank_: How many of them have weight.
        shrinkage_: The shrinkage used.
        standardize_: Whether the columns were standardised.
        validation_: A DataFrame of every candidate's AUC, or None without validation.
        metric_: The same distance as a `ssml_jax.Metric`, for the pure functions.

    >>> x = [[0, 9], [1, 1], [4, 2], [5, 8], [9, 0], [8, 9]]
    >>> SpectralMetric().fit(x, groups=list("aabbcc")).transform(x).shape
    (6, 1)
    """

    _columns: list[str] | None
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__partial_fit: ClassVar = {"groups": True}
    # Pipeline.score routes a sample_weight of None, and fails unless some step knows the name.
    __metadata_request__score: ClassVar = {"groups": True, "sample_weight": None}

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        weighting: str = "whitened",
        shrinkage: float | str = "auto",
        standardize: bool | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.weighting = weighting
        self.shrinkage = shrinkage
        self.standardize = standardize
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, groups: Any = None) -> Self:
        """Learn from X, with one view a row. `groups`, or else `y`, holds each row's subject."""
        with unchanged_on_error(self):
            forget(self)
            x, subjects, _ = self._read(X, y, groups, reset=True)
            _check_pairs(subjects, "fit")
            check_count("the smaller of X's sizes", min(x.shape), 1, MAX_ORDER, of="the limit")
            request, table = self._request(), Table(x, subjects)
            self._warn_of_doubts(table, X, groups is None)
            selection = table.select(key_of(self.random_state), **request)
            self.validation_ = self._validation(selection)
            self._last_ids: list[str] = []
            self._moments: Moments | None = None if table.wide else table.moments()
            width = max(len(table.counts) - 1, self._columns_asked or 1) if table.wide else None
            spectrum = np.asarray(selection.eigenvalues)[:width]
            self._keep(selection.metric.factor, spectrum, table.scaling, selection)
        return self

    def partial_fit(self, X: Any, y: Any = None, *, groups: Any = None) -> Self:
        """Add the rows of new subjects, in memory that does not grow with them.

        A subject's rows must all come in one call, and an id of the previous call is refused.
        "auto" scaling and shrinkage are validated on the first call's subjects. Unless
        `n_components` is an integer, every positive eigenvalue is kept.
        """
        with unchanged_on_error(self):
            first = not hasattr(self, "n_features_in_")
            x, subjects, ids = self._read(X, y, groups, reset=first)
            check_count("partial_fit's number of features", x.shape[1], 1, MAX_ORDER, "the limit")
            request, table = self._request(), Table(x, subjects)
            self._warn_of_doubts(table, X, groups is None and first)
            if first:
                request["rank"] = self._columns_asked or "all"
                selection = table.select(key_of(self.random_state), **request)
                self.validation_, moments = self._validation(selection), table.moments()
            else:
                moments = merged(self._earlier_moments(ids), table.moments())
            self._moments, self._last_ids = moments, [str(name) for name in ids]
            if 1 < moments.num_samples < moments.total_views:
                self._refit(moments, request)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """(rows, n_components_) points, whose Euclidean distances are the learnt ones."""
        return self._points(self._read_fitted(X))

    def score(self, X: Any, y: Any = None, *, groups: Any = None) -> float:
        """The verification AUC. It is honest only on subjects that the fit has not seen."""
        z = self._points(self._read_fitted(X))
        subjects, _ = read_subjects(_ids(y, groups), X, len(z))
        _check_pairs(subjects, "score")
        z = scaled(z, median_row(z), 1 / Scaling.of(z).unit)
        return float(verification_scores(z, subjects).auc)

    def get_mahalanobis_matrix(self) -> np.ndarray:
        """M, (n_features_in_, n_features_in_), in the units of X."""
        check_is_fitted(self)
        return self.components_.T @ self.components_

    @property
    def metric_(self) -> Metric:
        """The map as a `Metric`. Unlike `transform`, it works in JAX's type and keeps the mean."""
        check_is_fitted(self)
        arrays: list[Any] = [self.components_.T, self.eigenvalues_[: self.n_components_]]
        return Metric(*arrays)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _request(self) -> dict[str, Any]:
        """The checked parameters, as `select_metric` takes them."""
        check_choice("weighting", self.weighting, WEIGHTINGS)
        check_choice("standardize", self.standardize, (AUTO, True, False))
        if isinstance(self.n_components, str):
            check_choice("n_components", self.n_components, RANK_RULES)
        else:
            limit = self.n_features_in_
            check_count("n_components", self.n_components, high=limit, of="the number of features")
        number = isinstance(self.shrinkage, numbers.Real) and 0 <= float(self.shrinkage) <= 1
        if not number and self.shrinkage != AUTO:
            raise ValueError(f"shrinkage is {self.shrinkage!r}, but needs 'auto' or from 0 to 1")
        return {
            "rank": self.n_components,
            "weighting": self.weighting,
            "shrinkage": None if self.shrinkage == AUTO else float(self.shrinkage),
            "standardize": None if self.standardize == AUTO else bool(self.standardize),
        }

    @property
    def _columns_asked(self) -> int | None:
        return None if isinstance(self.n_components, str) else int(self.n_components)

    def _read(
        self, table: Any, y: Any, groups: Any, reset: bool
    ) -> tuple[np.ndarray, np.ndarray, pd.Index]:
        x = read_table(self, table, reset=reset)
        return x, *read_subjects(_ids(y, groups), table, len(x))

    def _read_fitted(self, table: Any) -> np.ndarray:
        advice = "This %(name)s is not fitted. It needs two subjects, and one with two rows."
        check_is_fitted(self, msg=advice)
        return read_table(self, table, reset=False)

    def _points(self, x: np.ndarray) -> np.ndarray:
        parts = [(x[part] - self.mean_) @ self.components_.T for part in chunks(*x.shape)]
        return np.concatenate(parts)

    def _warn_of_doubts(self, table: Table, source: Any, ids_are_y: bool) -> None:
        for message in doubts(table, source, self.weighting == "whitened", ids_are_y):
            warnings.warn(message, stacklevel=3)

    def _earlier_moments(self, ids: pd.Index) -> Moments:
        if self._moments is None:
            raise ValueError(
                "partial_fit cannot go on from a fit with more features than rows, which keeps no "
                "moments. Use partial_fit from the start, or fit all the rows."
            )
        if repeated := set(self._last_ids).intersection(map(str, ids)):
            raise ValueError(
                f"subject {min(repeated)} was in the previous call too, but partial_fit needs all "
                "of a subject's rows in one call, and new ids for new subjects"
            )
        return self._moments

    def _refit(self, moments: Moments, request: dict[str, Any]) -> None:
        """Fit to the moments, with any validated choice for a setting left at "auto"."""
        given = {name: request[name] for name in ("standardize", "shrinkage")}
        if self.validation_ is not None:
            chosen = self.validation_[self.validation_.chosen].iloc[0]
            given |= {name: chosen[name] for name, value in given.items() if value is None}
        scaling = Scaling.of_moments(moments)
        units: Any = scaling.units
        settings = untuned_settings(units, **given, rank=self._columns_asked or len(units))
        metric = narrow_metric_at(
            moments_for_core(moments, scaling), units, settings, self.weighting
        )
        self._keep(metric.factor, metric.eigenvalues, scaling, settings)

    def _validation(self, selection: MetricSelection) -> pd.DataFrame | None:
        if selection.scores is None or not selection.scores.chosen.any():
            return None
        frame = pd.DataFrame(vars(jax.device_get(selection.scores)))
        frame = frame.assign(shrinkage=list(map(self._shrinkage, frame.shrinkage.to_numpy())))
        frame = frame.astype({"rank": int, "auc": float, "standard_error": float})
        frame = frame.drop_duplicates(["standardize", "shrinkage", "rank"], ignore_index=True)
        return frame.rename(columns={"rank": "n_components"}) if len(frame) > 1 else None

    def _shrinkage(self, used: Any) -> float:
        """The shrinkage as it was written, without the rounding of the core's float32."""
        return float(str(np.asarray(used)) if self.shrinkage == AUTO else self.shrinkage)

    def _keep(self, factor: Any, eigenvalues: Any, scaling: Scaling, settings: Any) -> None:
        """Set the attributes from the core's factor and spectrum, and the settings that it used."""
        factor = np.asarray(factor)[:, : self._columns_asked]
        self.rank_ = int(factor.any(axis=0).sum())
        self.n_components_ = self._columns_asked or max(self.rank_, 1)
        self.components_ = factor_from_core(factor[:, : self.n_components_], scaling).T
        self.shrinkage_ = self._shrinkage(settings.shrinkage)
        self.mean_, self.standardize_ = scaling.mean, bool(settings.standardize)
        unit = 1 if self.standardize_ or self.weighting == "whitened" else scaling.unit
        self.eigenvalues_ = np.asarray(eigenvalues, float) * unit**2
        if self.rank_ == 0:
            message = "No direction varies more between subjects than within, so the metric is zero"
            warnings.warn(message, stacklevel=3)


def _ids(y: Any, groups: Any) -> Any:
    if groups is None and y is None:
        raise ValueError(
            "SpectralMetric needs each row's subject as `groups`. Without that it requires y to be "
            "passed, but the target y is None. In a search, pass the subjects as y too."
        )
    return y if groups is None else groups


def _check_pairs(subjects: np.ndarray, purpose: str) -> None:
    counts = np.bincount(subjects)
    if len(counts) < 2 or counts.max() < 2:
        raise ValueError(
            f"X has {len(subjects)} sample(s) of {len(counts)} subject(s), but {purpose} needs two "
            "subjects, and one with two rows"
        )
