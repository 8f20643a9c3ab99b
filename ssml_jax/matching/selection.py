"""The two-covariance model that tunes itself on held-out subjects."""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base.boundary import compiled
from ssml_jax._base.casts import ArrayLike, as_points
from ssml_jax._base.checks import check_count, check_shape
from ssml_jax._base.guards import all_finite, only_if, safe_divide
from ssml_jax._base.products import centre
from ssml_jax._base.subjects import Subjects, as_subjects
from ssml_jax.matching.calibration import HeldOutScores, held_out_pairs
from ssml_jax.matching.model import (
    DEFAULT_FLOOR,
    SubjectModel,
    in_columns,
    model_of_moments,
    moments_of,
    span_of,
    whitened_scores,
)
from ssml_jax.metric.folds import MIN_SUBJECTS, NUM_FOLDS, SCORED_VIEWS, draw_folds, draw_scored
from ssml_jax.metric.selection import MAX_ORDER, SHRINKAGES
from ssml_jax.metric.settings import gains, standardised, untuned_settings
from ssml_jax.metric.validation import smoothed
from ssml_jax.metric.wide import is_wide, row_coordinates
from ssml_jax.tasks.verification import matrix_scores

FLOORS = (3.0, 1.0, 0.3, 0.1, 0.03, 0.003)
TOP1_WEIGHT = 0.5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ModelSelection:
    """The result of `select_subject_model`.

    Attributes:
        model: The `SubjectModel` for the columns as they were given, fitted on all the subjects.
        standardize: Whether the columns were brought to unit variance first.
        shrinkage: The shrinkage that was used. The model holds its `signal_floor`.
        merit: What the choice maximised, or NaN if there were too few subjects to validate.
        auc: (scalings, shrinkages, floors) each candidate's mean AUC over the folds.
        top1: The same for the top-1 rate.
        held_out: Scores of pairs from subjects that a fit at these settings had not seen.

    >>> x, groups = [0, 2, 8, 10], [0, 0, 1, 1]
    >>> bool(select_subject_model(jax.random.key(0), x, groups, num_groups=2).standardize)
    False
    """

    model: SubjectModel
    standardize: Array
    shrinkage: Array
    merit: Array
    auc: Array
    top1: Array
    held_out: HeldOutScores


@compiled("num_groups", squared="x")
def select_subject_model(
    key: Array,
    x: ArrayLike,
    groups: ArrayLike,
    *,
    num_groups: int,
    shrinkage: ArrayLike | None = None,
    signal_floor: ArrayLike | None = None,
    standardize: ArrayLike | None = None,
    units: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ModelSelection:
    """The `subject_model` at the scaling, shrinkage and floor that best recognise new subjects.

    This is what `SubjectMatcher` fits. Candidates are scored on four folds of whole subjects, by
    their AUC plus half their top-1 rate, smoothed over neighbouring settings. With fewer than 12
    subjects of two rows or more, the settings are those of `select_metric` and a floor of 0.5.

    Args:
        key: Draws the folds.
        x: (N, d), one view a row. The smaller of N and d can be at most 10,000.
        groups: (N,) each row's subject, in 0, ..., num_groups - 1.
        num_groups: An upper bound on the number of subjects.
        shrinkage: As in `subject_model`. None tries seven values from 1e-4 to 1.
        signal_floor: As in `subject_model`. None tries six values from 0.003 to 3.
        standardize: Whether to bring the columns to unit variance first. None tries both.
        units: (d,) what each column has already been divided by, as in `select_metric`.
        where: (N,) booleans. Rows marked False are left out.

    Returns:
        A `ModelSelection`, which is NaN for a bad value. The fields are `model`, `standardize`,
        `shrinkage`, `merit`, `auc`, `top1` and `held_out`.

    >>> x, groups = [0, 2, 8, 10], [0, 0, 1, 1]
    >>> float(select_subject_model(jax.random.key(0), x, groups, num_groups=2).model.signal_floor)
    0.5
    """
    x = as_points("x", x)
    check_count("the smaller of x's sizes", min(x.shape), 1, MAX_ORDER, of="the limit")
    subjects, dim = as_subjects(groups, num_groups, len(x), where), x.shape[1]
    z, given_spreads = standardised(x, subjects.used)
    units = jnp.ones(dim, x.dtype) if units is None else jnp.asarray(units, x.dtype)
    check_shape("units", units, dim)
    spreads = given_spreads * units

    untuned = untuned_settings(spreads, standardize, shrinkage, dim)
    floor = jnp.asarray(DEFAULT_FLOOR if signal_floor is None else signal_floor, x.dtype)
    settings = [untuned.standardize, untuned.shrinkage, floor]
    tried = [(standardize, (False, True)), (shrinkage, SHRINKAGES), (signal_floor, FLOORS)]
    axes = [
        jnp.array(values, default.dtype) if given is None else default[None]
        for default, (given, values) in zip(settings, tried, strict=True)
    ]
    fold_key, pair_key = jax.random.split(key)

    def validate(standardize: Array) -> Array:
        table = z * gains(spreads, standardize)[None]
        table = row_coordinates(table) if is_wide(*z.shape) else table
        return _validate(fold_key, table, subjects, axes[1], axes[2], dim)

    scores = jnp.full((*map(len, axes), 2), jnp.nan, x.dtype)
    if num_groups >= MIN_SUBJECTS and len(x) >= 2 * MIN_SUBJECTS:
        enough = (subjects.counts > 1).sum() >= MIN_SUBJECTS
        scores = jax.lax.cond(enough, lambda: jax.lax.map(validate, axes[0]), lambda: scores)
    auc, top1 = scores[..., 0], scores[..., 1]
    merits = smoothed(smoothed(auc + TOP1_WEIGHT * top1, axis=1), axis=2)
    best = jnp.unravel_index(merits.argmax(), merits.shape)
    standardize, shrinkage, floor = (
        jnp.where(all_finite(merits), axis[place], default)
        for axis, place, default in zip(axes, best, settings, strict=True)
    )

    span, rows = span_of(z * gains(spreads, standardize)[None])
    inner = model_of_moments(moments_of(rows, subjects), shrinkage, floor, dim)
    scale = safe_divide(gains(spreads, standardize), given_spreads)
    model = in_columns(inner, centre(x, subjects.used)[1], scale, span)
    held_out = held_out_pairs(pair_key, rows, subjects, shrinkage, floor, dim)
    selection = ModelSelection(model, standardize, shrinkage, merits.max(), auc, top1, held_out)
    return only_if(all_finite(spreads, inner.basis) & (units >= 0).all(), selection)


def _validate(
    key: Array, table: Array, subjects: Subjects, shrinkages: Array, floors: Array, dim: int
) -> Array:
    """(shrinkages, floors, 2) the mean AUC and top-1 rate. One fit serves all the floors."""
    fold_key, row_key = jax.random.split(key)
    folds = draw_folds(fold_key, subjects)
    scored = draw_scored(row_key, subjects, folds)

    def fold_scores(fold: Array) -> Array:
        moments = moments_of(table, subjects, folds[subjects.of_row] != fold)
        owners = jnp.where(scored[fold] >= 0, subjects.of_row[scored[fold]], -1)
        order = jnp.argsort(owners)

        def at(shrinkage: Array) -> Array:
            model = model_of_moments(moments, shrinkage, 0.0, dim)
            z = model.whiten(table[scored[fold][order]])

            def floored(floor: Array) -> Array:
                scores = whitened_scores(dataclasses.replace(model, signal_floor=floor), z, z, 1)
                found = matrix_scores(scores.max() - scores, owners[order], SCORED_VIEWS)
                return jnp.stack([found.auc, found.top1])

            return jax.lax.map(floored, floors)

        return jax.lax.map(at, shrinkages)

    return jax.lax.map(fold_scores, jnp.arange(NUM_FOLDS, dtype=folds.dtype)).mean(axis=0)
