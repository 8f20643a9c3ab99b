"""Score candidate settings on held-out subjects, and pick one."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base.guards import all_finite, only_if
from ssml_jax._base.subjects import Subjects
from ssml_jax.metric.folds import NUM_FOLDS, SCORED_VIEWS
from ssml_jax.metric.moments import group_moments
from ssml_jax.metric.spectral import metric_of_moments
from ssml_jax.tasks.verification import leading_scores

SCORINGS = {"auc": ("auc",), "top1": ("auc", "top1")}  # What each needs measured.
_CLOSE_ENOUGH = 0.001  # The AUC that is given up for the first rank, which is the sign-flip test's.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ValidationScores:
    """The candidates of `select_metric`. Each field has one entry a candidate.

    Attributes:
        standardize: Whether the candidate brings the columns to unit variance.
        shrinkage: Its shrinkage.
        rank: The most directions that it keeps. Two candidates can be the same.
        auc: Its mean AUC over the folds, or NaN if there were too few subjects to validate.
        standard_error: Of that mean.
        chosen: True for the winner, if there is one.
        top1: Its mean top-1 rate if that is the `scoring`, and otherwise None.

    >>> x = jax.random.normal(key := jax.random.key(0), (24, 2))
    >>> found = select_metric(key, x, jnp.arange(24) // 2, num_groups=12, rank=1)
    >>> found.scores.auc.shape
    (14,)
    """

    standardize: Array
    shrinkage: Array
    rank: Array
    auc: Array
    standard_error: Array
    chosen: Array
    top1: Array | None = None


def held_out_scores(
    x: Array,
    subjects: Subjects,
    folds: Array,
    scored: Array,
    shrinkages: Array,
    ranks: Array,
    *,
    weighting: str,
    width: int,
    dim: int,
    scoring: str,
) -> Array:
    """(folds, shrinkages, ranks, measures) scores. One decomposition serves all the ranks.

    `x` may hold the coordinates of a subspace of `dim` features.
    """

    def fold_scores(fold: Array) -> Array:
        held = subjects.used & (folds[subjects.of_row] == fold)
        training = subjects.used & ~held
        moments = group_moments(x, subjects.of_row, num_groups=len(folds), where=training)
        rows = scored[fold]
        owners = jnp.where(rows >= 0, subjects.of_row[rows], -1)

        def at(shrinkage: Array) -> Array:
            metric = metric_of_moments(moments, min(width, x.shape[1]), weighting, shrinkage, dim)
            counts = jnp.minimum(ranks, metric.rank.astype(ranks.dtype))
            z = metric.transform(x[rows])
            scores = leading_scores(z, owners, counts, SCORED_VIEWS, SCORINGS[scoring])
            return only_if(metric.rank >= 0, scores)

        honest = ((rows < 0) | ((rows < len(x)) & held[rows])).all()
        return only_if(honest, jax.lax.map(at, shrinkages))

    return jax.lax.map(fold_scores, jnp.arange(NUM_FOLDS, dtype=folds.dtype))


def judge(scores: Array, scalings: Array, shrinkages: Array, ranks: Array) -> ValidationScores:
    """Pick among (scalings, folds, shrinkages, ranks, measures). Ties go to the earlier one."""
    aucs, auc = scores[..., 0], scores[..., 0].mean(axis=1)
    top1 = scores[..., 1].mean(axis=1) if scores.shape[-1] > 1 else None
    # The top-1 rate has many ties, which the AUC breaks.
    smooth = smoothed(auc if top1 is None else top1 + auc / 10, axis=1).ravel()
    best = smooth.argmax()
    first_rank = best - best % len(ranks)
    chosen = jnp.where(smooth[first_rank] >= smooth[best] - _CLOSE_ENOUGH, first_rank, best)
    return ValidationScores(
        standardize=jnp.broadcast_to(scalings[:, None, None], auc.shape).ravel(),
        shrinkage=jnp.broadcast_to(shrinkages[None, :, None], auc.shape).ravel(),
        rank=jnp.broadcast_to(ranks[None, None], auc.shape).ravel(),
        auc=auc.ravel(),
        standard_error=aucs.std(axis=1, ddof=1).ravel() / NUM_FOLDS**0.5,
        chosen=(jnp.arange(auc.size) == chosen) & all_finite(auc),
        top1=None if top1 is None else top1.ravel(),
    )


def smoothed(scores: Array, axis: int) -> Array:
    """A score is smooth in a setting and its estimate is noisy, so neighbours lend theirs."""
    places = jnp.arange(scores.shape[axis])
    before, after = (jnp.take(scores, jnp.clip(places + i, 0, places[-1]), axis) for i in (-1, 1))
    return (before + 2 * scores + after) / 4
