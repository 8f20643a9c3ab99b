"""Recognising subjects, as a scikit-learn estimator."""

import functools
import itertools
import math
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ssml_jax._boundary.checks import check_unused
from ssml_jax._boundary.ids import check_spellings
from ssml_jax.estimators import rates
from ssml_jax.estimators.ids import read_subjects
from ssml_jax.estimators.inputs import forget, key_of, unchanged_on_error
from ssml_jax.estimators.preparation import prepare
from ssml_jax.estimators.repeated import AUTO, RepeatedMeasures, number_or_auto
from ssml_jax.estimators.table import Table, select_model
from ssml_jax.estimators.units import bucket, by_rows, chunks, in_float64, model_from_core, padded
from ssml_jax.matching.calibration import FEWEST_SUBJECTS, false_accept_threshold
from ssml_jax.matching.gallery import Gallery, enroll, recognise
from ssml_jax.matching.limits import MOST_COMPARED, accept_limits, compared
from ssml_jax.matching.model import as_distances, whitened_scores
from ssml_jax.matching.selection import FLOORS, ModelSelection, normal_scores_to_try
from ssml_jax.metric.tuning import SHRINKAGES
from ssml_jax.tasks.verification import Verification, verification_scores


class SubjectMatcher(RepeatedMeasures):
    """Recognise subjects by the likelihood ratio of the two-covariance model (PLDA).

    It wraps `select_subject_model`, which chooses the settings left at "auto" on held-out subjects.
    Until `enroll` is called, the known subjects are those of the fit.

    Args:
        shrinkage: "auto", or from 0 to 1: how far the noise covariance is shrunk to a sphere.
        signal_floor: "auto", or what is added to the signal in every direction, in units of noise.
        standardize: "auto", or whether to bring the columns to unit variance first.
        marginals: "normal" first maps each column to normal scores, and None does not. "auto" tries
            both, given 12 subjects of two rows or more and at most 2^24 cells.
        missing: "raise" refuses a gap. "use" gives it its conditional mean, as in `complete_rows`.
        random_state: Draws the folds.

    Attributes:
        model_: The `SubjectModel`, for the normal scores if those are used.
        shrinkage_: The shrinkage that was used.
        signal_floor_: The floor that was used.
        standardize_: Whether the columns were standardised.
        marginals_: "normal" if normal scores were used, and otherwise None.
        validation_: A DataFrame of every candidate's scores, or None without validation.
        held_out_: The `HeldOutScores` behind `threshold`.
        subjects_: The names of the known subjects.

    >>> x = [[0, 9], [1, 1], [4, 2], [5, 8], [9, 0], [8, 9]]
    >>> matcher = SubjectMatcher().fit(x, groups=list("aabbcc"))
    >>> matcher.enroll([[2, 5], [7, 5]], ["Ada", "Bo"]).predict([[8, 1]]).tolist()
    ['Bo']
    """

    def __init__(
        self,
        *,
        shrinkage: float | str = "auto",
        signal_floor: float | str = "auto",
        standardize: bool | str = "auto",
        marginals: str | None = "auto",
        missing: str = "raise",
        random_state: Any = 0,
    ) -> None:
        self.shrinkage = shrinkage
        self.signal_floor = signal_floor
        self.standardize = standardize
        self.marginals = marginals
        self.missing = missing
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, groups: Any = None) -> Self:
        """Learn how rows vary within and between subjects.

        Args:
            X: (rows, features), with several rows of at least some subjects.
            y: Stands for `groups`, if that is not given.
            groups: (rows,) each row's subject, as ids of any type.

        >>> matcher = SubjectMatcher().fit([[0], [1], [8], [9]], groups=list("aabb"))
        >>> matcher.subjects_.tolist()
        ['a', 'b']
        """
        with unchanged_on_error(self):
            forget(self)
            x, subjects, ids = self._read_training(X, y, groups)
            floor = number_or_auto("signal_floor", self.signal_floor, 1e6)
            request = self._scaling_request() | {"signal_floor": floor}
            key = key_of(self.random_state)
            normal = normal_scores_to_try(self.marginals, x.size, (np.bincount(subjects) > 1).sum())
            prepared = [prepare(key, x, subjects, n, self.missing, "expected") for n in normal]
            tables = [Table(rows, subjects) for _, rows in prepared]
            best, tried = select_model(key, tables, **request)
            self._preparation, table = prepared[best][0], tables[best]
            self._warn_of_doubts(table, x, X, True, groups is None)
            self._keep(tried, ["normal" if n else None for n in normal], best, table)
            self._num_training, self._enrolled = len(ids), False
            self._set_gallery(self._gallery_of(table.x, subjects, len(ids)), ids)
        return self

    def similarity(self, A: Any, B: Any = None) -> np.ndarray:
        """The log likelihood ratio of "one subject" against "two", for every pair of rows.

        Args:
            A: (rows, features).
            B: Other rows. The default is A.

        Returns:
            (len(A), len(B)) scores, of which a larger one means more alike.

        >>> matcher = SubjectMatcher().fit([[0], [1], [8], [9]], groups=list("aabb"))
        >>> (matcher.similarity([[2]], [[3], [9]]) > 0).tolist()
        [[True, False]]
        """
        a = self._read_new(A)
        return self._similarity(a, a if B is None else self._read_new(B))

    def enroll(self, X: Any, names: Any, *, reset: bool = False) -> Self:
        """Make subjects known to `predict`. The first call replaces the subjects of the fit.

        Args:
            X: (rows, features), with one row or several for each subject.
            names: (rows,) each row's subject. Rows of an enrolled name are added to its others.
            reset: Whether to forget those that earlier calls enrolled.

        >>> matcher = SubjectMatcher().fit([[0], [1], [8], [9]], groups=list("aabb"))
        >>> matcher.enroll([[3], [6]], ["c", "d"]).subjects_.tolist()
        ['c', 'd']
        """
        x = self._read_new(X)
        if isinstance(names, str):
            raise ValueError(f"names needs a name for each row, as in [{names!r}] * len(X)")
        codes, ids = read_subjects(names, X, len(x), "names")
        adding = self._enrolled and not reset
        earlier = pd.Index(self.subjects_, tupleize_cols=False)
        known = earlier.append(ids).unique() if adding else ids
        check_spellings("names, with those already enrolled,", known)
        gallery = self._gallery_of(x, known.get_indexer(ids)[codes], len(known))
        if adding:
            gallery = jax.tree.map(lambda a, b: a + padded(b, len(a)), gallery, self._gallery)
        self._set_gallery(gallery, known)
        self._enrolled = True
        return self

    def predict(
        self,
        X: Any,
        *,
        false_accept_rate: float | None = None,
        threshold: float | None = None,
        unknown: Any = None,
    ) -> np.ndarray:
        """Name each row's subject among the known ones, as `recognise` does.

        Args:
            X: (rows, features).
            false_accept_rate: About the most often that a stranger's row may get any name. A match
                has to pass `recognise`'s three limits, each at this rate over the number of known
                subjects. It is refused if the enrolled and the new rows are plainly unlike
                the subjects that set those limits.
            threshold: Or the mean `similarity` to the subject's rows that a row has to exceed.
            unknown: The answer for "none of these". With neither option, every row is named.

        Returns:
            (rows,) names.

        >>> matcher = SubjectMatcher().fit([[0], [1], [8], [9]], groups=list("aabb"))
        >>> matcher.predict([[1], [5], [8]], threshold=0).tolist()
        ['a', None, 'b']
        """
        x = self._read_new(X)
        limits = {} if threshold is None else {"threshold": float(threshold)}
        if false_accept_rate is not None:
            if threshold is not None:
                raise ValueError("Pass false_accept_rate or threshold, but not both")
            limits = self._limits(false_accept_rate, x)
            threshold = limits["threshold"]
        if threshold is not None and math.isnan(threshold):
            raise ValueError("threshold is NaN, but needs to be a number")
        if unknown is not None and (threshold is None or unknown in self.subjects_.tolist()):
            raise ValueError(
                f"unknown is {unknown!r}, but needs to be no subject's name, and needs a "
                "false_accept_rate or a threshold"
            )
        gallery = self._padded_gallery()
        name = functools.partial(recognise, self.model_, gallery, **limits)
        found = by_rows(name, x, len(gallery.counts))
        if threshold is None and found.min() < 0:
            raise ValueError(f"X's row {found.argmin()}, counting from 0, is too large to score")
        names = self.subjects_[found]
        return names if threshold is None else np.where(found < 0, unknown, names.astype(object))

    def threshold(
        self, false_accept_rate: float = 0.01, X: Any = None, groups: Any = None
    ) -> float:
        """The `similarity` that rows of two different subjects exceed at the given rate.

        It is calibrated on subjects that were held out of refits at the chosen settings. The rate
        is for one comparison, and is an estimate whose error falls with the number of subjects.

        Args:
            false_accept_rate: The rate, between 0 and 1.
            X: Rows of subjects that the fit has not seen, to calibrate on those instead.
            groups: The subjects of those rows.

        >>> matcher = SubjectMatcher().fit([[0], [1], [8], [9]], groups=list("aabb"))
        >>> others = np.arange(40.0)[:, None] % 20
        >>> bool(matcher.threshold(0.2, others, np.arange(40) % 20) < 0)
        True
        """
        if X is None:
            check_unused("X is not", groups=groups)
            return self._threshold(false_accept_rate, 1)
        x = self._read_new(X)
        subjects, ids = self._subjects(X, None, groups, len(x))
        rates.check_rate(false_accept_rate, len(ids))
        return rates.threshold_of_rows(
            lambda a, b: self._similarity(x[a], x[b]), subjects, false_accept_rate
        )

    def evaluate(self, X: Any, groups: Any) -> Verification:
        """Score `similarity` over all pairs. That is honest only on subjects new to the fit.

        Args:
            X: (rows, features).
            groups: (rows,) each row's subject.

        Returns:
            The `auc`, `equal_error_rate` and `top1` of `verification_scores`.

        >>> matcher = SubjectMatcher().fit([[0], [1], [8], [9]], groups=list("aabb"))
        >>> float(matcher.evaluate([[2], [3], [6], [7]], list("ccdd")).top1)
        1.0
        """
        x, subjects = self._read_scored(X, None, groups, "a score")

        def columns(rows: jax.Array) -> np.ndarray:
            return np.column_stack(as_distances(self.model_, self.model_.whiten(rows)))

        both = by_rows(columns, x)
        return verification_scores(both[:, :-1], subjects, offsets=both[:, -1] - both[:, -1].min())

    def score(self, X: Any, y: Any = None, *, groups: Any = None) -> float:
        """The AUC of `evaluate`, for scikit-learn's searches.

        Args:
            X: (rows, features).
            y: Stands for `groups`, if that is not given.
            groups: (rows,) each row's subject.

        >>> matcher = SubjectMatcher().fit([[0], [1], [8], [9]], groups=list("aabb"))
        >>> matcher.score([[2], [3], [6], [7]], groups=list("ccdd"))
        1.0
        """
        return float(self.evaluate(X, y if groups is None else groups).auc)

    def _similarity(self, a: np.ndarray, others: np.ndarray) -> np.ndarray:
        whitened = by_rows(self.model_.whiten, others)
        with in_float64():
            b = jax.device_put(padded(whitened, bucket(count := len(whitened))))
        del whitened

        def scores(rows: jax.Array) -> jax.Array:
            return whitened_scores(self.model_, self.model_.whiten(rows), b, 1)

        return by_rows(scores, a, len(b))[:, :count]

    def _keep(self, tried: ModelSelection, marginals: list[Any], best: int, table: Table) -> None:
        selection = jax.tree.map(lambda x: x[best], tried)
        self.model_ = model_from_core(selection.model, table.scaling)
        self.standardize_, self.marginals_ = bool(selection.standardize), marginals[best]
        self.shrinkage_ = float(str(selection.shrinkage))
        self.signal_floor_ = float(str(selection.model.signal_floor))
        self.held_out_ = jax.tree.map(lambda x: np.sort(x[~np.isnan(x)]), selection.held_out)
        grids = {"standardize": (False, True), "shrinkage": SHRINKAGES, "signal_floor": FLOORS}
        axes: Any = [
            x if getattr(self, k) == AUTO else [getattr(self, k)] for k, x in grids.items()
        ]
        frame = pd.DataFrame(
            itertools.product(map(str, marginals), *axes), columns=["marginals", *grids]
        )
        frame = frame.assign(
            auc=tried.auc.ravel().astype(float), top1=tried.top1.ravel().astype(float)
        )
        self.validation_ = None if np.isnan(selection.merit) else frame

    def _gallery_of(self, x: np.ndarray, subjects: np.ndarray, count: int) -> Gallery:
        total: Any = None
        with in_float64():
            for part in chunks(*x.shape):
                size = bucket(rows := part.stop - part.start)
                arrays = jax.device_put(
                    [padded(x[part].astype(float), size), padded(subjects[part], size)]
                )
                found = enroll(
                    self.model_, *arrays, num_groups=bucket(count), where=np.arange(size) < rows
                )
                found = jax.tree.map(lambda x: np.asarray(x)[:count], found)
                total = found if total is None else jax.tree.map(np.add, total, found)
        return total

    def _set_gallery(self, gallery: Gallery, names: Any) -> None:
        if not (finite := np.isfinite(gallery.anchors)).all():
            raise ValueError(
                f"The rows of subject {names[finite.argmin()]!r} are too large to score"
            )
        self._gallery = gallery
        self.subjects_ = pd.Index(list(names), tupleize_cols=False).to_numpy()

    def _padded_gallery(self) -> Gallery:
        return jax.tree.map(lambda x: padded(x, bucket(len(x))), self._gallery)

    def _limits(self, rate: float, x: np.ndarray) -> dict[str, Any]:
        """The `keywords` of `accept_limits` for these rows. Raises where they promise nothing."""
        held_out = jax.tree.map(lambda x: padded(x, bucket(len(x) + 1), np.nan), self.held_out_)
        rows = by_rows(self.model_.whiten, compared(x))
        probes = padded(rows, MOST_COMPARED, np.nan)
        with in_float64():
            arguments = self.model_, self._padded_gallery(), held_out, self._num_training, rate
            limits = jax.device_get(accept_limits(*arguments, jax.device_put(probes)))
        if not limits.calibrated:
            self._threshold(rate, len(self.subjects_))
            raise ValueError(
                f"There are too few held-out pairs for a false-accept rate of {rate:g}"
            )
        rates.check_likeness(limits, rate)
        return limits.keywords

    def _threshold(self, rate: float, comparisons: int) -> float:
        check_is_fitted(self)
        if self._num_training < FEWEST_SUBJECTS or not len(self.held_out_.different):
            raise ValueError(
                f"The fit had {self._num_training} subjects, but a threshold needs "
                f"{FEWEST_SUBJECTS}, most with two rows. Or call threshold(rate, X, groups) with "
                "other subjects."
            )
        rates.check_rate(rate, self._num_training, comparisons)
        with in_float64():
            scores = np.asarray(self.held_out_.different, float)
            threshold = float(false_accept_threshold(scores, rate / comparisons))
        if math.isinf(threshold):
            raise ValueError(
                f"A false-accept rate of {rate / comparisons:.2g} for each comparison is too small "
                f"to calibrate on {len(scores)} pairs of rows"
            )
        return threshold
