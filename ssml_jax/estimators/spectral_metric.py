"""The spectral metric as a scikit-learn transformer that tunes itself."""

import warnings
from typing import Any, ClassVar, Self

import jax
import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ssml_jax._boundary.checks import check_choice, check_count
from ssml_jax._boundary.ids import check_spellings
from ssml_jax._boundary.shifts import median_row
from ssml_jax.estimators.counters import check_counters
from ssml_jax.estimators.inputs import forget, key_of, read_table, unchanged_on_error
from ssml_jax.estimators.preparation import prepare
from ssml_jax.estimators.repeated import AUTO, RepeatedMeasures, check_pairs
from ssml_jax.estimators.table import Table
from ssml_jax.estimators.units import (
    Scaling,
    chunks,
    factor_from_core,
    in_float64,
    merged,
    moments_for_core,
    scaled,
)
from ssml_jax.metric.description import feature_importances, repeats_needed
from ssml_jax.metric.mahalanobis import Metric
from ssml_jax.metric.moments import Moments
from ssml_jax.metric.selection import RANK_RULES, MetricSelection
from ssml_jax.metric.spectral import WEIGHTS
from ssml_jax.metric.standardised import narrow_metric_at, untuned_settings
from ssml_jax.metric.tuning import MAX_ORDER
from ssml_jax.tasks.verification import verification_scores


class SpectralMetric(ClassNamePrefixFeaturesOutMixin, TransformerMixin, RepeatedMeasures):
    """A linear map under which a subject's rows are close (Wang, Algorithm 1, and whitened).

    It wraps `select_metric`, which chooses the settings left at "auto" on held-out subjects.
    With fewer than 12 subjects of two rows or more, the shrinkage is 0.2, every positive
    eigenvalue is kept, and columns are standardised if their spreads differ over tenfold.

    Args:
        n_components: An integer, "auto", "sign_flip" for `choose_rank`'s, or "all" for every
            positive eigenvalue.
        weighting: "whitened", or the paper's "isotropic" (D**) or "anisotropic" (D*).
        shrinkage: "auto", or from 0 to 1, as in `spectral_metric`. Only "whitened" takes one.
        standardize: "auto", or whether to bring the columns to unit variance first.
        missing: "raise" refuses a gap. "use" fits from the observed cells by `complete_rows`, and
            gives a new row's gaps their conditional mean.
        marginals: "normal" first maps each column to normal scores. The attributes then refer to
            those scores, in place of X's units.
        scoring: "auc" tunes for telling pairs apart, and "top1" for naming the nearest subject.
        random_state: Seeds the folds, the test of the rank and the filling of gaps.

    Attributes:
        components_: (n_components_, n_features_in_) L', in the units of X, with ||LL'||_F = 1.
        mean_: (n_features_in_,) what `transform` subtracts.
        eigenvalues_: The spectrum, descending, including what was left out.
        n_components_: The number of output columns, at least 1.
        rank_: How many of them have weight.
        shrinkage_: The shrinkage used.
        standardize_: Whether the columns were standardised.
        validation_: A DataFrame of every candidate's scores, or None without validation.
        metric_: The same distance as a `ssml_jax.Metric`, for the pure functions.
        feature_importances_: Each column's share in the distance, whatever its unit.

    >>> x = [[0, 9], [1, 1], [4, 2], [5, 8], [9, 0], [8, 9]]
    >>> SpectralMetric().fit(x, groups=list("aabbcc")).transform(x).shape
    (6, 1)
    """

    __metadata_request__partial_fit: ClassVar = {"groups": True}

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        weighting: str = "whitened",
        shrinkage: float | str = "auto",
        standardize: bool | str = "auto",
        missing: str = "raise",
        marginals: str | None = None,
        scoring: str = "auc",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.weighting = weighting
        self.shrinkage = shrinkage
        self.standardize = standardize
        self.missing = missing
        self.marginals = marginals
        self.scoring = scoring
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, groups: Any = None) -> Self:
        """Learn from X, with one view a row. `groups`, or else `y`, holds each row's subject.

        Args:
            X: (rows, features), with one view a row.
            y: Stands for `groups`, if that is not given.
            groups: (rows,) each row's subject, as ids of any type.

        >>> x, ids = [[0, 9], [1, 1], [4, 2], [5, 8], [9, 0], [8, 9]], list("aabbcc")
        >>> SpectralMetric().fit(x, groups=ids).rank_
        1
        """
        with unchanged_on_error(self):
            forget(self)
            x, subjects, _ = self._read_training(X, y, groups)
            request, table = self._request(), Table(self._prepare(x, subjects), subjects)
            self._warn_of_doubts(table, x, X, self.weighting == "whitened", groups is None)
            selection, self._moments = table.select(key_of(self.random_state), **request)
            self.validation_ = self._validation(selection)
            self._last_ids: list[str] = []
            width = max(len(table.counts) - 1, self._columns_asked or 1) if table.wide else None
            spectrum = np.asarray(selection.eigenvalues)[:width]
            self._keep(selection.metric.factor, spectrum, table.scaling, selection)
        return self

    def partial_fit(self, X: Any, y: Any = None, *, groups: Any = None) -> Self:
        """Add the rows of new subjects, in memory that does not grow with them.

        A subject's rows must all come in one call, and an id of the previous call is refused.
        "auto" scaling and shrinkage are validated on the first call's subjects, which also fix the
        normal scores and the model for gaps. Later gaps take their conditional mean. Unless
        `n_components` is an integer, every positive eigenvalue is kept.

        Args:
            X: (rows, features), with one view a row.
            y: Stands for `groups`, if that is not given.
            groups: (rows,) each row's subject, as ids of any type.

        >>> x, ids = [[0, 9], [1, 1], [4, 2], [5, 8], [9, 0], [8, 9]], list("aabbcc")
        >>> metric = SpectralMetric().partial_fit(x[:4], groups=ids[:4])
        >>> metric.partial_fit(x[4:], groups=ids[4:]).mean_.round(1).tolist()
        [4.5, 4.8]
        """
        with unchanged_on_error(self):
            first = not hasattr(self, "n_features_in_")
            x = read_table(self, X, reset=first)
            subjects, ids = self._subjects(X, y, groups, len(x))
            check_count("partial_fit's number of features", x.shape[1], 1, MAX_ORDER, "the limit")
            check_counters(x, subjects, X)
            request = self._request()
            if first and self.missing == "use":
                check_pairs(subjects, "the first partial_fit")
            table = Table(self._prepare(x, subjects) if first else self._preparation(x), subjects)
            self._warn_of_doubts(
                table, x, X, self.weighting == "whitened", groups is None and first
            )
            if first:
                request["rank"] = self._columns_asked or "all"
                selection, found = table.select(key_of(self.random_state), **request)
                self.validation_, moments = self._validation(selection), found or table.moments()
            else:
                moments = merged(self._earlier_moments(ids), table.moments())
            self._moments, self._last_ids = moments, [str(name) for name in ids]
            if 1 < moments.num_samples < moments.total_views:
                self._refit(moments, request)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Map rows to points whose Euclidean distances are the learnt ones.

        Args:
            X: (rows, features), with the columns of the fit.

        Returns:
            (rows, n_components_) points.

        >>> x, ids = [[0, 9], [1, 1], [4, 2], [5, 8], [9, 0], [8, 9]], list("aabbcc")
        >>> SpectralMetric().fit(x, groups=ids).transform([[2, 2]]).shape
        (1, 1)
        """
        return self._points(self._read_new(X))

    def score(self, X: Any, y: Any = None, *, groups: Any = None) -> float:
        """Score the metric. The score is honest only on subjects that the fit has not seen.

        Args:
            X: (rows, features).
            y: Stands for `groups`, if that is not given.
            groups: (rows,) each row's subject.

        Returns:
            The AUC of `verification_scores`, or its top-1 rate if that is the `scoring`.

        >>> x, ids = [[0, 9], [1, 1], [4, 2], [5, 8], [9, 0], [8, 9]], list("aabbcc")
        >>> SpectralMetric().fit(x, groups=ids).score(x, groups=ids)
        1.0
        """
        x, subjects = self._read_scored(X, y, groups, "score")
        z = self._points(x)
        z = scaled(z, median_row(z), 1 / Scaling.of(z).unit)
        return float(getattr(verification_scores(z, subjects), self.scoring))

    def reliability(self, X: Any, groups: Any, *, target: float = 0.8) -> pd.DataFrame:
        """How much of a single row's variance is between subjects, and how many repeats to take.

        On the subjects of the fit, the directions look more reliable than they are.

        Args:
            X: (rows, features), best of other subjects.
            groups: (rows,) each row's subject.
            target: The reliability that the mean of a subject's rows should reach.

        Returns:
            The columns `reliability` and `repeats`, for each learnt direction. The last row,
            "table", has the mean reliability of X's own columns.

        >>> x, ids = [[0, 9], [1, 1], [4, 2], [5, 8], [9, 0], [8, 9]], list("aabbcc")
        >>> SpectralMetric().fit(x, ids).reliability(x, ids).index.tolist()
        ['spectralmetric0', 'table']
        """
        if not 0 < target < 1:
            raise ValueError(f"target is {target!r}, but needs to be between 0 and 1")
        x, subjects = self._read_scored(X, None, groups, "reliability")
        directions, columns = (Table(rows, subjects).reliability() for rows in (self._points(x), x))
        single = np.append(directions.columns, columns.overall).astype(float)
        repeats = np.asarray(repeats_needed(single, target), float)
        index = [*self.get_feature_names_out(), "table"]
        return pd.DataFrame({"reliability": single, "repeats": repeats}, index)

    @property
    def feature_importances_(self) -> np.ndarray:
        """(n_features_in_,) each column's share in the distance, by `feature_importances`."""
        check_is_fitted(self)
        if self._spreads is None:
            raise AttributeError("This metric was saved without its columns' spreads: fit it again")
        with in_float64():
            return np.array(feature_importances(self.metric_, self._spreads))

    def importances(self) -> pd.Series:
        """Which columns matter.

        Returns:
            `feature_importances_` by column name, with the largest first.

        >>> x = pd.DataFrame({"a": [0, 1, 4, 5, 9, 8], "b": [9, 1, 2, 8, 0, 9]})
        >>> SpectralMetric().fit(x, list("aabbcc")).importances().index.tolist()
        ['a', 'b']
        """
        shares = pd.Series(self.feature_importances_, self._columns, name="importance")
        return shares.sort_values(ascending=False, kind="stable")

    def get_mahalanobis_matrix(self) -> np.ndarray:
        """M, (n_features_in_, n_features_in_), in the units of X.

        Returns:
            M, for which the squared distance is (a - b)' M (a - b).

        >>> x, ids = [[0, 9], [1, 1], [4, 2], [5, 8], [9, 0], [8, 9]], list("aabbcc")
        >>> SpectralMetric().fit(x, groups=ids).get_mahalanobis_matrix().shape
        (2, 2)
        """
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

    def _request(self) -> dict[str, Any]:
        """The checked parameters, as `select_metric` takes them."""
        check_choice("weighting", self.weighting, WEIGHTS)
        check_choice("marginals", self.marginals, (None, "normal"))
        if isinstance(self.n_components, str):
            check_choice("n_components", self.n_components, RANK_RULES)
        else:
            limit = self.n_features_in_
            check_count("n_components", self.n_components, high=limit, of="the number of features")
        request = {"rank": self.n_components, "weighting": self.weighting, "scoring": self.scoring}
        return request | self._scaling_request()

    def _prepare(self, x: np.ndarray, subjects: np.ndarray) -> np.ndarray:
        options: Any = self.marginals == "normal", self.missing, "rows"
        self._preparation, x = prepare(key_of(self.random_state), x, subjects, *options)
        return x

    @property
    def _columns_asked(self) -> int | None:
        return None if isinstance(self.n_components, str) else int(self.n_components)

    def _points(self, x: np.ndarray) -> np.ndarray:
        parts = [(x[part] - self.mean_) @ self.components_.T for part in chunks(*x.shape)]
        return np.concatenate(parts)

    def _earlier_moments(self, ids: pd.Index) -> Moments:
        if self._moments is None:
            raise ValueError(
                "partial_fit cannot go on from a fit with more features than rows, which keeps no "
                "moments. Use partial_fit from the start, or fit all the rows."
            )
        check_spellings("groups, with the previous call's,", [*self._last_ids, *ids])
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
        if selection.scores is None or not np.asarray(selection.scores.chosen).any():
            return None
        frame = pd.DataFrame(vars(jax.device_get(selection.scores))).dropna(axis=1, how="all")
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
        self._spreads: Any = scaling.spread
        unit = 1 if self.standardize_ or self.weighting == "whitened" else scaling.unit
        self.eigenvalues_ = np.asarray(eigenvalues, float) * unit**2
        if self.rank_ == 0:
            message = "No direction varies more between subjects than within, so the metric is zero"
            warnings.warn(message, stacklevel=3)
