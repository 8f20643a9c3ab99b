"""Score the candidates of `select_metric`, and pick one."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._kernels.guards import all_finite, only_if
from ssml_jax._kernels.products import squared_distances
from ssml_jax._kernels.roc import matrix_scores
from ssml_jax.metric.moments import Moments
from ssml_jax.metric.standardised import Settings
from ssml_jax.metric.tuning import NUM_FOLDS, SCORED_VIEWS, Fit, Score, smoothed
from ssml_jax.metric.wide import metric_in_span

SCORINGS = {"auc": [0], "top1": [0, 2]}  # Which of the `pair_scores` each needs.
_CLOSE_ENOUGH = 0.001  # The AUC that is given up for the first rank, which is the sign-flip test's.
_COLUMNS = 16  # The columns that one pass adds to the distances.


@printed_briefly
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
    """

    standardize: Array
    shrinkage: Array
    rank: Array
    auc: Array
    standard_error: Array
    chosen: Array
    top1: Array | None = None


def score_of_metric(ranks: Array, weighting: str, width: int, dim: int, scoring: str) -> Fit:
    """What gives the (ranks, measures) scores of a fit. One decomposition serves all the ranks."""

    def fit(moments: Moments, shrinkage: Array) -> Score:
        metric = metric_in_span(moments, min(width, len(moments.mean)), weighting, shrinkage, dim)
        counts = jnp.minimum(ranks, metric.rank.astype(ranks.dtype))

        def score(rows: Array, owners: Array) -> Array:
            scores = leading_scores(metric.transform(rows), owners, counts, SCORINGS[scoring])
            return only_if(metric.rank >= 0, scores)

        return score

    return fit


def leading_scores(z: Array, subjects: Array, counts: Array, measures: list[int]) -> Array:
    """(counts, measures) those `matrix_scores` of z[:, :count], for traced `counts`.

    The distances of all pairs are kept and grow by a few columns at a time.
    """
    columns = jnp.pad(z.T, [(0, _COLUMNS), (0, 0)])

    def scored(squares: Array) -> Array:
        scores = matrix_scores(squares, subjects, SCORED_VIEWS)
        return jnp.stack([scores[i] for i in measures])

    def widen(state: tuple[Array, ...], count: Array) -> tuple[tuple[Array, ...], Array]:
        def add(turn: Array, squares: Array) -> Array:
            first = jnp.maximum(done, 0) + turn * _COLUMNS
            wanted = first + jnp.arange(_COLUMNS, dtype=first.dtype)[:, None] < count
            some = jnp.where(wanted, jax.lax.dynamic_slice_in_dim(columns, first, _COLUMNS), 0)
            return squares + squared_distances(some.T, some.T)

        squares, done, scores = state
        turns = -((jnp.maximum(done, 0) - count) // _COLUMNS)
        squares = jax.lax.fori_loop(jnp.zeros_like(turns), turns, add, squares)
        scores = jax.lax.cond(count > done, lambda: scored(squares), lambda: scores)
        return (squares, count, scores), scores

    ascending = jnp.argsort(counts)
    squares, blank = jnp.zeros((len(z), len(z)), z.dtype), jnp.zeros(len(measures), z.dtype)
    start: tuple[Array, ...] = squares, jnp.full_like(counts[0], -1), blank
    scores = jax.lax.scan(widen, start, counts[ascending])[1]
    return scores[jnp.argsort(ascending)]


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


def winner(scores: ValidationScores) -> Settings:
    """The chosen candidate, whose rank is -1 if there is none."""
    best = scores.chosen.argmax()
    settings = Settings(scores.standardize[best], scores.shrinkage[best], scores.rank[best])
    return only_if(scores.chosen.any(), settings)
