"""The metric that tunes itself: its scaling, shrinkage and rank, chosen on held-out subjects."""

import functools
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_labels, as_points
from ssml_jax._boundary.checks import check_choice, check_count
from ssml_jax._boundary.ids import as_subjects
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Ids, PerRow, PerSubject, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels import draws
from ssml_jax._kernels.guards import all_finite, only_if, safe_divide
from ssml_jax.metric.mahalanobis import Metric, unit_norm
from ssml_jax.metric.moments import moments_of
from ssml_jax.metric.rank import NUM_FLIPS, sign_flip_test
from ssml_jax.metric.spectral import read_shrinkage
from ssml_jax.metric.standardised import narrow_metric_at, untuned_settings, wide_metric_at
from ssml_jax.metric.tuning import NUM_FOLDS, SHRINKAGES, Tuner, candidates
from ssml_jax.metric.validation import SCORINGS, ValidationScores, judge, score_of_metric, winner
from ssml_jax.metric.wide import is_wide

RANK_RULES = ("auto", "sign_flip", "all")
# From this many rows and columns, the largest eigenvalue hardly varies between flips.
_LARGE = 1000


@printed_briefly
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
    x: Rows,
    groups: Ids,
    *,
    num_groups: int,
    rank: int | str = "auto",
    weighting: str = "whitened",
    shrinkage: ArrayLike | None = None,
    standardize: ArrayLike | None = None,
    folds: PerSubject | None = None,
    units: ArrayLike | None = None,
    where: PerRow | None = None,
    scoring: str = "auc",
) -> MetricSelection:
    """The spectral metric at the scaling, shrinkage and rank that best recognise new subjects.

    This is what `SpectralMetric` fits, and it is beyond Wang's paper. The subjects are dealt into
    four folds. Each candidate is fitted on three, and scored on the fourth by the AUC of
    `verification_scores`. From 2,500 subjects of two rows or more, it is fitted only once, on those
    that no fold scores. With fewer than 12 nothing is validated: the shrinkage is 0.2, every
    positive eigenvalue is kept, and the columns are standardised if their spreads differ tenfold.

    Args:
        key: Draws the folds, and the signs of `choose_rank`.
        x: (N, d), one view a row. The smaller of N and d can be at most 10,000. A wide table forms
            no d x d matrix.
        groups: (N,) each row's subject.
        num_groups: An upper bound on the number of subjects.
        rank: An integer, "sign_flip" for `choose_rank`'s, or "all" for every positive eigenvalue.
            "auto" tries those two and the powers of two.
        weighting: As in `spectral_metric`.
        shrinkage: As in `spectral_metric`. None tries seven values from 1e-4 to 1.
        standardize: Whether to bring the columns to unit variance first. None tries both.
        folds: (num_groups,) each subject's fold from 0 to 3, or -1 for one that always trains.
            `groups` then has to number the subjects from 0. The default draws them. A fold is
            scored on at most 512 rows, and 32 of a subject.
        units: (d,) what each column has already been divided by. Not standardising then means
            using `x * units`. The metric is still one for `x`.
        where: (N,) booleans. Rows marked False are left out.
        scoring: "auc", or "top1" to tune for naming the nearest subject.

    Returns:
        A `MetricSelection`. Its factor has `rank` columns if that is an integer, and otherwise the
        smaller of d and num_groups - 1. A bad value, or a fold with no pairs to score, gives NaN.

    >>> key = jax.random.key(0)
    >>> model = factor_model(key, dim=6, eigenvalues=[9.0, 4.0])
    >>> x = sample_views(key, model, num_samples=60, num_views=4).reshape(240, 6)
    >>> int(select_metric(key, x, jnp.arange(240) // 4, num_groups=60).rank)
    2
    """
    x = as_points("x", x)
    read_shrinkage(shrinkage, weighting)
    check_choice("scoring", scoring, SCORINGS)
    if isinstance(rank, str):
        check_choice("rank", rank, RANK_RULES)
    else:
        check_count("rank", rank, high=x.shape[1], of="the dimension")
    tuner = Tuner.of(x, as_subjects(groups, num_groups, len(x), where), units)
    most = max(min(x.shape[1], num_groups - 1), 1)
    width, (flip_key, fold_key) = most if isinstance(rank, str) else rank, draws.split(key)

    settings = untuned_settings(tuner.spreads, standardize, shrinkage, width)
    scalings = candidates(standardize, (False, True), settings.standardize)
    fixed = shrinkage if weighting == "whitened" else settings.shrinkage
    shrinkages = candidates(fixed, SHRINKAGES, settings.shrinkage)
    tables = tuner.tables(scalings)
    table = jnp.where(tuner.enough | settings.standardize, tables[-1], tables[0])
    ranks, scores = _ranks_to_try(flip_key, table, tuner, rank, width), None
    if rank == "sign_flip":
        settings = replace(settings, rank=ranks[0])
    if tuner.possible and len(scalings) * len(shrinkages) * len(ranks) > 1:
        fit = score_of_metric(ranks, weighting, width, x.shape[1], scoring)
        dealt = None if folds is None else as_labels("folds", folds, num_groups, NUM_FOLDS)
        measured = tuner.validate(fold_key, tables, shrinkages, fit, dealt)
        scores = judge(measured, scalings, shrinkages, ranks)
        settings = jax.tree.map(
            functools.partial(jnp.where, tuner.enough), winner(scores), settings
        )

    z, subjects, spreads = tuner.z, tuner.subjects, tuner.spreads
    if is_wide(*x.shape):
        metric = wide_metric_at(z, subjects, spreads, settings, weighting, max(width, most))
    else:
        metric = narrow_metric_at(moments_of(z, subjects), spreads, settings, weighting)
    factor = unit_norm(safe_divide(metric.factor[:, :width], tuner.given[:, None]))
    kept = Metric(factor, metric.eigenvalues[:width])
    selection = MetricSelection(
        kept, settings.standardize, settings.shrinkage, kept.rank, metric.eigenvalues, scores
    )
    return only_if(all_finite(tuner.spreads, metric.eigenvalues) & (settings.rank > 0), selection)


def _ranks_to_try(key: Array, table: Array, tuner: Tuner, rule: int | str, width: int) -> Array:
    """The candidates of a rule for the rank. Any from the sign-flip test comes first."""
    subjects = tuner.subjects
    most = jnp.minimum((subjects.counts > 0).sum(dtype=jnp.int32) - 1, width)[None]
    if rule != "sign_flip" and not (rule == "auto" and tuner.possible):
        return most if rule == "all" else jnp.full_like(most, width)
    num_flips = NUM_FLIPS
    if rule == "auto":  # It is then only one candidate, so a rough test will do.
        num_flips = 9 if min(table.shape) < _LARGE else 1
    tested = jnp.maximum(sign_flip_test(key, table, subjects, num_flips).rank, 1)[None]
    powers = jnp.array([2**i for i in range(width.bit_length())], jnp.int32)
    return jnp.concatenate([tested, jnp.minimum(powers, most), most]) if rule == "auto" else tested
