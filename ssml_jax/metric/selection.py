"""The metric that tunes itself: its scaling, shrinkage and rank, chosen on held-out subjects."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base.boundary import compiled
from ssml_jax._base.casts import ArrayLike, as_labels, as_points
from ssml_jax._base.checks import check_choice, check_count, check_shape
from ssml_jax._base.guards import all_finite, only_if, safe_divide
from ssml_jax._base.shifts import Shift
from ssml_jax._base.subjects import Subjects, as_subjects
from ssml_jax.metric.folds import MIN_SUBJECTS, NUM_FOLDS, draw_folds, draw_scored
from ssml_jax.metric.mahalanobis import Metric, unit_norm
from ssml_jax.metric.moments import group_moments
from ssml_jax.metric.rank import choose_rank
from ssml_jax.metric.settings import (
    Settings,
    gains,
    narrow_metric_at,
    standardised,
    untuned_settings,
    wide_metric_at,
)
from ssml_jax.metric.spectral import read_shrinkage
from ssml_jax.metric.validation import SCORINGS, ValidationScores, held_out_scores, judge
from ssml_jax.metric.wide import is_wide, row_coordinates

RANK_RULES = ("auto", "sign_flip", "all")
SHRINKAGES = (1.0, 0.8, 0.5, 0.2, 0.03, 0.003, 0.0001)
MAX_ORDER = 10_000  # Of the matrices that are decomposed.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MetricSelection:
    """The result of `select_metric`.

    Attributes:
        metric: The metric for the columns as they were given, fitted on all the subjects.
        standardize: Whether the columns were brought to unit variance first.
        shrinkage: The shrinkage that was used.
        rank: How many directions have weight. The factor's later columns are zero.
        eigenvalues: The spectrum, descending, including what was left out.
        scores: Every candidate's validation score, or None if the call leaves nothing to validate.

    >>> int(select_metric(jax.random.key(0), [0, 2, 8, 10], [0, 0, 1, 1], num_groups=2).rank)
    1
    """

    metric: Metric
    standardize: Array
    shrinkage: Array
    rank: Array
    eigenvalues: Array
    scores: ValidationScores | None


@compiled("num_groups", "rank", "weighting", "scoring", shifts=[Shift(("x",))], squared="x")
def select_metric(
    key: Array,
    x: ArrayLike,
    groups: ArrayLike,
    *,
    num_groups: int,
    rank: int | str = "auto",
    weighting: str = "whitened",
    shrinkage: ArrayLike | None = None,
    standardize: ArrayLike | None = None,
    folds: ArrayLike | None = None,
    scored: ArrayLike | None = None,
    units: ArrayLike | None = None,
    where: ArrayLike | None = None,
    scoring: str = "auc",
) -> MetricSelection:
    """The spectral metric at the scaling, shrinkage and rank that best recognise new subjects.

    This is what `SpectralMetric` fits, and it is beyond Wang's paper. The subjects are dealt into
    four folds. Each candidate is fitted on three, and scored on the fourth by the AUC of
    `verification_scores`. With fewer than 12 subjects of two rows or more nothing is validated:
    the shrinkage is 0.2, every positive eigenvalue is kept, and the columns are standardised if
    their spreads differ over tenfold.

    Args:
        key: Draws the folds, and the signs of `choose_rank`.
        x: (N, d), one view a row. The smaller of N and d can be at most 10,000. A wide table forms
            no d x d matrix.
        groups: (N,) each row's subject, in 0, ..., num_groups - 1.
        num_groups: An upper bound on the number of subjects.
        rank: An integer, "sign_flip" for `choose_rank`'s, or "all" for every positive eigenvalue.
            "auto" tries those two and the powers of two.
        weighting: As in `spectral_metric`.
        shrinkage: As in `spectral_metric`. None tries seven values from 1e-4 to 1.
        standardize: Whether to bring the columns to unit variance first. None tries both.
        folds: (num_groups,) each subject's fold from 0 to 3, or -1 for one that always trains.
            The default draws them.
        scored: (4, S) the numbers of the rows on which each given fold is scored, padded with -1,
            with at most 32 of a subject. The default draws up to N / 3 a fold, and at most 512.
        units: (d,) what each column has already been divided by. Not standardising then means
            using `x * units`. The metric is still one for `x`.
        where: (N,) booleans. Rows marked False are left out.
        scoring: "auc", or "top1" to tune for naming the nearest subject.

    Returns:
        A `MetricSelection`, with the fields `metric`, `standardize`, `shrinkage`, `rank`,
        `eigenvalues` and `scores`. Its factor has `rank` columns if that is an integer, and
        otherwise the smaller of d and num_groups - 1. A bad value, or a fold with no pairs to
        score, gives NaN.

    >>> key = jax.random.key(0)
    >>> model = factor_model(key, dim=6, eigenvalues=[9.0, 4.0])
    >>> x = sample_views(key, model, num_samples=60, num_views=4).reshape(240, 6)
    >>> int(select_metric(key, x, jnp.arange(240) // 4, num_groups=60).rank)
    2
    """
    x = as_points("x", x)
    (size, dim), subjects = x.shape, as_subjects(groups, num_groups, len(x), where)
    check_count("the smaller of x's sizes", min(x.shape), 1, MAX_ORDER, of="the limit")
    read_shrinkage(shrinkage, weighting)
    check_choice("scoring", scoring, SCORINGS)
    most = max(min(dim, num_groups - 1), 1)
    if isinstance(rank, str):
        check_choice("rank", rank, RANK_RULES)
    else:
        check_count("rank", rank, high=dim, of="the dimension")
    width = most if isinstance(rank, str) else rank

    z, given_spreads = standardised(x, subjects.used)
    units = jnp.ones(dim, x.dtype) if units is None else jnp.asarray(units, x.dtype)
    check_shape("units", units, dim)
    spreads = given_spreads * units
    request = _Request(rank, weighting, shrinkage, standardize, folds, scored, scoring, width)
    settings, scores = _choose(key, z, subjects, spreads, request)

    if is_wide(size, dim):
        metric = wide_metric_at(z, subjects, spreads, settings, weighting, max(width, most))
    else:
        moments = group_moments(z, subjects.of_row, num_groups=num_groups, where=subjects.used)
        metric = narrow_metric_at(moments, spreads, settings, weighting)
    factor = unit_norm(safe_divide(metric.factor[:, :width], given_spreads[:, None]))
    kept = Metric(factor, metric.eigenvalues[:width])
    selection = MetricSelection(
        kept, settings.standardize, settings.shrinkage, kept.rank, metric.eigenvalues, scores
    )
    valid = all_finite(z, spreads, metric.eigenvalues) & (units >= 0).all() & (settings.rank > 0)
    return only_if(valid, selection)


@dataclass(frozen=True)
class _Request:
    """`select_metric`'s arguments of these names, and the `width` of its factor."""

    rank: int | str
    weighting: str
    shrinkage: ArrayLike | None
    standardize: ArrayLike | None
    folds: ArrayLike | None
    scored: ArrayLike | None
    scoring: str
    width: int


def _choose(
    key: Array, z: Array, subjects: Subjects, spreads: Array, request: _Request
) -> tuple[Settings, ValidationScores | None]:
    """The settings for standardised rows, and any candidates' scores. Rank -1 means failure."""
    flip_key, fold_key = jax.random.split(key)
    untuned = untuned_settings(spreads, request.standardize, request.shrinkage, request.width)
    tunable = len(subjects.counts) >= MIN_SUBJECTS and len(z) >= 2 * MIN_SUBJECTS
    enough = (subjects.counts > 1).sum() >= MIN_SUBJECTS
    scalings, shrinkages, ranks = (x[None] for x in jax.tree.leaves(untuned))
    if tunable and request.standardize is None:
        scalings = jnp.array([False, True])
    if tunable and request.shrinkage is None and request.weighting == "whitened":
        shrinkages = jnp.array(SHRINKAGES, z.dtype)

    def coordinates(standardize: Array) -> Array:
        scaled = z * gains(spreads, standardize)[None]
        return row_coordinates(scaled) if is_wide(*z.shape) else scaled

    tables = jax.lax.map(coordinates, scalings)
    most = jnp.minimum((subjects.counts > 0).sum(dtype=jnp.int32) - 1, request.width)[None]
    if request.rank == "sign_flip" or (tunable and request.rank == "auto"):
        table = jnp.where(enough | untuned.standardize, tables[-1], tables[0])
        options: dict[str, Any] = {"num_groups": len(subjects.counts), "where": subjects.used}
        if request.rank == "auto":  # It is then only one candidate, so a rough test will do.
            options["num_flips"] = 9
        tested = choose_rank(flip_key, table, subjects.of_row, **options).rank
        ranks = jnp.maximum(tested, 1)[None]
    if request.rank == "sign_flip":
        untuned = dataclasses.replace(untuned, rank=ranks[0])
    elif request.rank == "all":
        ranks = most
    elif tunable and request.rank == "auto":
        powers = jnp.array([2**i for i in range(request.width.bit_length())], jnp.int32)
        ranks = jnp.concatenate([ranks, jnp.minimum(powers, most), most])
    shape = (len(scalings), NUM_FOLDS, len(shrinkages), len(ranks))
    if math.prod(shape) == NUM_FOLDS:
        return untuned, None

    arguments = subjects, *_folds(fold_key, subjects, request), shrinkages, ranks
    sizes: dict[str, Any] = {
        "weighting": request.weighting,
        "width": request.width,
        "dim": z.shape[1],
        "scoring": request.scoring,
    }
    measured = jax.lax.cond(
        enough,
        lambda: jax.lax.map(lambda table: held_out_scores(table, *arguments, **sizes), tables),
        lambda: jnp.full((*shape, len(SCORINGS[request.scoring])), jnp.nan, z.dtype),
    )
    scores = judge(measured, scalings, shrinkages, ranks)
    best = scores.chosen.argmax()
    tuned = Settings(scores.standardize[best], scores.shrinkage[best], scores.rank[best])
    tuned = only_if(scores.chosen.any(), tuned)
    return jax.tree.map(functools.partial(jnp.where, enough), tuned, untuned), scores


def _folds(key: Array, subjects: Subjects, request: _Request) -> tuple[Array, Array]:
    """Each subject's fold and each fold's scored rows, as given or drawn."""
    fold_key, row_key = jax.random.split(key)
    if request.folds is not None:
        folds = as_labels("folds", request.folds, len(subjects.counts), NUM_FOLDS)
    elif request.scored is None:
        folds = draw_folds(fold_key, subjects)
    else:
        raise ValueError("scored is given, but needs the folds that its rows belong to as well")
    if request.scored is None:
        return folds, draw_scored(row_key, subjects, folds)
    scored = jnp.asarray(request.scored, jnp.int32)
    check_shape("scored", scored, NUM_FOLDS, "rows")
    return folds, scored
