"""The two-covariance model that tunes itself on held-out subjects."""

import functools
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.arguments import as_data
from ssml_jax._boundary.casts import ArrayLike, as_points
from ssml_jax._boundary.checks import check_choice, check_shape
from ssml_jax._boundary.ids import as_subjects
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Ids, PerRow, Rows
from ssml_jax._kernels import draws
from ssml_jax._kernels.guards import all_finite, only_if, safe_divide
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.roc import matrix_scores
from ssml_jax._kernels.subjects import Subjects
from ssml_jax.matching.calibration import HeldOutScores, held_out_pairs
from ssml_jax.matching.gallery import Gallery
from ssml_jax.matching.limits import accept_limits, compared
from ssml_jax.matching.marginals import Marginals, normal_marginals
from ssml_jax.matching.model import (
    DEFAULT_FLOOR,
    SubjectModel,
    in_columns,
    model_of_moments,
    span_of,
    whitened_scores,
)
from ssml_jax.metric.moments import Moments, moments_of
from ssml_jax.metric.standardised import gains, untuned_settings
from ssml_jax.metric.tuning import (
    MIN_SUBJECTS,
    SCORED_VIEWS,
    SHRINKAGES,
    Score,
    Tuner,
    candidates,
    smoothed,
)

FLOORS = (3.0, 1.0, 0.3, 0.1, 0.03, 0.003)
TOP1_WEIGHT = 0.5
_MOST_RANKED = 2**24  # The most cells for which "auto" tries normal scores.


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ModelSelection:
    """The result of `select_subject_model`.

    Attributes:
        model: The `SubjectModel` for rows as `prepare` gives them, fitted on all the subjects.
        standardize: Whether the columns were brought to unit variance first.
        shrinkage: The shrinkage that was used. The model holds its `signal_floor`.
        merit: What the choice maximised, or NaN if there were too few subjects to validate.
        auc: (scalings, shrinkages, floors) each candidate's mean AUC over the folds.
        top1: The same for the top-1 rate.
        held_out: Scores of pairs from subjects that a fit at these settings had not seen.
        num_subjects: How many subjects the fit had.
        normal: Whether the columns were mapped to normal scores first.
        marginals: That map, or None if it was not tried.
    """

    model: SubjectModel
    standardize: Array
    shrinkage: Array
    merit: Array
    auc: Array
    top1: Array
    held_out: HeldOutScores
    num_subjects: Array
    normal: Array
    marginals: Marginals | None

    def prepare(self, x: ArrayLike) -> Array:
        """Rows as the model takes them.

        Args:
            x: (N, d) rows.

        Returns:
            (N, d) their normal scores if those were chosen, and otherwise the rows.

        >>> x, groups = [0, 2, 8, 10], [0, 0, 1, 1]
        >>> found = select_subject_model(jax.random.key(0), x, groups, num_groups=2)
        >>> found.prepare([3]).tolist()
        [[3.0]]
        """
        rows = as_points("x", as_data("x", x))
        if self.marginals is None:
            return rows
        return jnp.where(self.normal, self.marginals.transform(rows).astype(rows.dtype), rows)

    def limits(
        self, gallery: Gallery, rate: ArrayLike, x: ArrayLike | None = None
    ) -> dict[str, Array]:
        """The keywords with which `recognise` gives a stranger any name at about this rate.

        Args:
            gallery: The known subjects, from `enroll`.
            rate: The false-accept rate, between 0 and 1.
            x: The prepared rows that are to be named. Without them only the gallery is checked
                against the fit's subjects.

        Returns:
            `threshold`, `max_distance` and `max_ratio`. They are NaN, so that no row is named,
            where `SubjectMatcher.predict` would refuse the rate.

        >>> x, groups = [0, 2, 8, 10], [0, 0, 1, 1]
        >>> found = select_subject_model(jax.random.key(0), x, groups, num_groups=2)
        >>> float(found.limits(enroll(found.model, x, groups, num_groups=2), 0.01)["threshold"])
        nan
        """
        probes = None if x is None else compared(self.model.whiten(x))
        limits = accept_limits(self.model, gallery, self.held_out, self.num_subjects, rate, probes)
        return only_if(limits.calibrated & ~limits.unlike, limits.keywords)


@compiled("num_groups", "marginals", squared="x")
def select_subject_model(
    key: Array,
    x: Rows,
    groups: Ids,
    *,
    num_groups: int,
    shrinkage: ArrayLike | None = None,
    signal_floor: ArrayLike | None = None,
    standardize: ArrayLike | None = None,
    units: ArrayLike | None = None,
    where: PerRow | None = None,
    marginals: str | None = None,
) -> ModelSelection:
    """The `subject_model` at the scaling, shrinkage and floor that best recognise new subjects.

    With marginals="auto", this is what `SubjectMatcher` fits. Candidates are scored on four folds
    of whole subjects, by their AUC plus half their top-1 rate, smoothed over neighbouring settings.
    With fewer than 12 subjects of two rows or more, the settings are those of `select_metric` and a
    floor of 0.5.

    Args:
        key: Draws the folds.
        x: (N, d), one view a row. The smaller of N and d can be at most 10,000.
        groups: (N,) each row's subject.
        num_groups: An upper bound on the number of subjects.
        shrinkage: As in `subject_model`. None tries seven values from 1e-4 to 1.
        signal_floor: As in `subject_model`. None tries six values from 0.003 to 3.
        standardize: Whether to bring the columns to unit variance first. None tries both.
        units: (d,) what each column has already been divided by, as in `select_metric`.
        where: (N,) booleans. Rows marked False are left out.
        marginals: "normal" first maps each column to normal scores. "auto" tries that and the
            columns as they are, for a table of at most 2^24 cells.

    Returns:
        A `ModelSelection`, which is NaN for a bad value.

    >>> x, groups = [0, 2, 8, 10], [0, 0, 1, 1]
    >>> float(select_subject_model(jax.random.key(0), x, groups, num_groups=2).model.signal_floor)
    0.5
    """
    x = as_points("x", x)
    subjects = as_subjects(groups, num_groups, len(x), where)
    normal = normal_scores_to_try(marginals, x.size, num_groups)
    maps = normal_marginals(x, where=where) if any(normal) else None
    tables = jnp.stack([maps.transform(x) if maps and wanted else x for wanted in normal])
    ones = jnp.ones(x.shape[1], x.dtype)
    units = ones if units is None else jnp.asarray(units, x.dtype)
    check_shape("units", units, len(ones))
    units = jnp.stack([ones if wanted else units for wanted in normal])
    settings = standardize, shrinkage, signal_floor
    best, tried = select_among(
        key, tables, units, subjects.of_row, num_groups, subjects.used, *settings
    )
    selection = jax.tree.map(lambda x: x[best], tried)
    return replace(selection, normal=jnp.array(normal)[best], marginals=maps)


def normal_scores_to_try(marginals: str | None, cells: int, subjects: int) -> list[bool]:
    """For each table to try, whether it holds normal scores."""
    check_choice("marginals", marginals, ("auto", None, "normal"))
    if marginals == "auto" and subjects >= MIN_SUBJECTS and cells <= _MOST_RANKED:
        return [False, True]
    return [marginals == "normal"]


@compiled("num_groups")
def select_among(
    key: Array,
    tables: Array,
    units: Array,
    groups: Array,
    num_groups: int,
    where: Array,
    standardize: ArrayLike | None,
    shrinkage: ArrayLike | None,
    signal_floor: ArrayLike | None,
) -> tuple[Array, ModelSelection]:
    """The best among versions of one table, or the first if none is validated, and their fits."""
    subjects = as_subjects(groups, num_groups, tables.shape[1], where)

    def select(version: tuple[Array, Array]) -> ModelSelection:
        return _select(key, *version, subjects, standardize, shrinkage, signal_floor)

    tried = jax.lax.map(select, (tables, units))
    return tried.merit.argmax(), tried


def _select(
    key: Array,
    x: Array,
    units: Array,
    subjects: Subjects,
    standardize: ArrayLike | None,
    shrinkage: ArrayLike | None,
    signal_floor: ArrayLike | None,
) -> ModelSelection:
    tuner, dim = Tuner.of(x, subjects, units), x.shape[1]
    fold_key, pair_key = draws.split(key)
    untuned = untuned_settings(tuner.spreads, standardize, shrinkage, dim)
    floor = jnp.asarray(DEFAULT_FLOOR if signal_floor is None else signal_floor, x.dtype)
    axes = scalings, shrinkages, floors = (
        candidates(standardize, (False, True), untuned.standardize),
        candidates(shrinkage, SHRINKAGES, untuned.shrinkage),
        candidates(signal_floor, FLOORS, floor),
    )

    def score(model: SubjectModel, rows: Array, owners: Array) -> Array:
        """The AUC and the top-1 rate at each floor. One fit serves them all."""
        z = model.whiten(rows)

        def floored(floor: Array) -> Array:
            ratios = whitened_scores(replace(model, signal_floor=floor), z, z, 1)
            auc, _, top1 = matrix_scores(-ratios, owners, SCORED_VIEWS)
            return jnp.stack([auc, top1])

        return jax.lax.map(floored, floors)

    def fit(moments: Moments, shrinkage: Array) -> Score:
        return functools.partial(score, model_of_moments(moments, shrinkage, 0.0, dim))

    scores = jnp.full((*map(len, axes), 2), jnp.nan, x.dtype)
    if tuner.possible:
        tables = tuner.tables(scalings)
        scores = tuner.validate(fold_key, tables, shrinkages, fit).mean(axis=1)
    auc, top1 = scores[..., 0], scores[..., 1]
    merits = smoothed(smoothed(auc + TOP1_WEIGHT * top1, axis=1), axis=2)
    best = jnp.unravel_index(merits.argmax(), merits.shape)
    standardize, shrinkage, floor = (
        jnp.where(all_finite(merits), axis[place], default)
        for axis, place, default in zip(
            axes, best, (untuned.standardize, untuned.shrinkage, floor), strict=True
        )
    )

    span, rows = span_of(tuner.scaled(standardize))
    inner = model_of_moments(moments_of(rows, subjects), shrinkage, floor, dim)
    scale = safe_divide(gains(tuner.spreads, standardize), tuner.given)
    selection = ModelSelection(
        model=in_columns(inner, centre(x, subjects.used)[1], scale, span),
        standardize=standardize,
        shrinkage=shrinkage,
        merit=merits.max(),
        auc=auc,
        top1=top1,
        held_out=held_out_pairs(pair_key, rows, subjects, shrinkage, floor, dim),
        num_subjects=(subjects.counts > 0).sum(dtype=jnp.int32),
        normal=jnp.asarray(False),
        marginals=None,
    )
    return only_if(all_finite(tuner.spreads, inner.basis), selection)
