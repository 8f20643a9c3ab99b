"""Minimise a metric-learning loss with optax (Wang, Section 3.1)."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_float
from ssml_jax._boundary.checks import check_choice, check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.roles import Ids, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels import draws
from ssml_jax._kernels.guards import all_finite, only_if
from ssml_jax._kernels.products import matmul
from ssml_jax.learning.batches import Views, as_views
from ssml_jax.learning.frame import Frame, Sample, in_units
from ssml_jax.learning.objectives import (
    Loss,
    Objective,
    check_options,
    read_arguments,
    takes_margin,
)
from ssml_jax.learning.stationarity import factor_residual
from ssml_jax.learning.training import as_optimizer, train
from ssml_jax.metric.mahalanobis import Metric, metric_error


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MetricFit:
    """The result of `fit_metric`.

    Attributes:
        metric: The last iterate, scaled to ||M||_F = 1.
        losses: (num_steps,) the loss of each step's minibatch, in the data's units.
        margin: The margin or temperature that was used, or None for a loss without one.
        num_iterations: The number of steps.
        residual: An estimate of ||M - M0||_F / ||M||_F, for the minimiser M0 of the sample's loss.
            It is the largest of Newton's step at the end, the change since the middle of the fit,
            and the error that the minibatches' noise must leave. With no constraint it is taken on
            whitened rows, so it is free of their units.
        converged: Whether the residual is at most 0.1. The true distance is then under 0.15.
        norm: ||M||_F before the scaling. The loss saw `norm` times the metric's distances.
        errors: (num_steps,) the `metric_error` from `target` after each step, or None without one.
    """

    metric: Metric
    losses: Array
    margin: Array | None
    num_iterations: Array
    residual: Array
    converged: Array
    norm: Array
    errors: Array | None


@compiled(
    *("rank", "loss", "weighting", "optimizer", "num_steps", "batch_size", "num_negatives"),
    *("raw_sums", "num_groups", "loss_of"),
    shifts=[Shift(("views",))],
    squared="views",
    read=read_arguments,
)
def fit_metric(
    key: Array,
    views: Rows,
    *,
    rank: int,
    loss: Loss = "triplet",
    weighting: str | None = None,
    margin: ArrayLike | None = None,
    optimizer: optax.GradientTransformation | None = None,
    num_steps: int = 400,
    batch_size: int | None = None,
    num_negatives: int | None = None,
    raw_sums: bool = False,
    learning_rate: ArrayLike | None = None,
    groups: Ids | None = None,
    num_groups: int | None = None,
    target: Metric | None = None,
    loss_of: str | None = None,
) -> MetricFit:
    """Minimise a loss over metrics of rank K, from a random start (Wang, Sections 3.1 and 3.2).

        minimise loss(D_M(anchor, positive), D_M(anchor, negative))    over M = LL'

    An anchor and its positive are two views of one subject, and a negative is a view of another.
    The fit approaches `target_metric` only where the loss is linear in the distance, so the default
    margins are large. With s = 2 ||C||_F, for C the covariance of all views, they are 20 s for the
    hinges and s sqrt(m) for "n_pair". `theory.loss_minimiser` gives the target at any margin.

    Args:
        key: Draws the start and the minibatches.
        views: (m, n, d) n >= 2 views of each of m >= 2 subjects, or (N, d) rows with `groups`.
        rank: K, at most d.
        loss: "contrastive", "triplet", "n_pair", "linear", "info_nce" or "spectral_contrastive".
            The library's function for a loss means the same as its name. Or a JAX function that
            returns a scalar, and whose first two arguments say by their names what it takes.
            `loss(similar, dissimilar)` gets each anchor's squared distances to its positive and to
            a negative. `loss(anchors, positives)` gets (batch, K) arrays whose row i holds
            (x - mean) L for two views x of one subject. Either may also take `margin`.
        weighting: The constraint, which is required. "anisotropic" is ||M||_F <= 1, and leads to
            BB' / ||BB'||_F. "isotropic" is M = UU' / sqrt(K) with U'U = I, and "unconstrained" is
            none.
        margin: W, or the temperature of "n_pair", in the units of a squared distance. A loss of
            your own gets the hinges' default, unless it takes embeddings and has its own. For
            "info_nce" it is the temperature, by default 0.5. A loss without one refuses it.
        optimizer: Any optax optimiser. Its parameters are of order 1 / sqrt(d) whatever the data's
            units. The default is Adam, with a rate that decays to 0.
        num_steps: How many minibatches.
        batch_size: Anchors in each. For a loss of distances the default, mn / 16 but at least 1024,
            grows with the data so that the optimiser's noise stays below the statistical error. The
            others take their negatives from one set of distinct subjects: 512 by default, or m
            if that is less. More than m is refused. A loss of your own is averaged over enough such
            sets to grow in the same way.
        num_negatives: N - 1 for "n_pair", by default 3. It needs N subjects. Given it, your own
            loss of distances gets a `dissimilar` of shape (batch, N - 1).
        raw_sums: Weight the two sums of "contrastive" by their numbers of pairs, as the paper
            prints it. The fit then misses the target.
        learning_rate: The default optimiser's first rate. The default is 0.1 / sqrt(d), and up to
            five times that at a small margin or with no constraint.
        groups: (N,) each row's subject, as a name or a number. Subjects are drawn with equal
            chances whatever their numbers of rows, and those with one row are left out.
        num_groups: Needed only for traced `groups`, which are then 0, ..., num_groups - 1. Fewer
            subjects with two rows than a minibatch needs then give NaN.
        target: A metric from which to record the error after each step.
        loss_of: "distances" or "embeddings", for a loss of yours whose arguments have other names.

    Returns:
        A `MetricFit`.

    >>> key = jax.random.key(0)
    >>> model = factor_model(key, dim=3, eigenvalues=[4.0])
    >>> views = sample_views(key, model, num_samples=2000, num_views=2)
    >>> fit = fit_metric(key, views, rank=1, weighting="anisotropic")
    >>> target = target_metric(model, weighting="anisotropic")
    >>> bool(fit.converged & (metric_error(fit.metric, target) < 0.1))
    True
    """
    table = as_views(as_float(views), groups, num_groups)
    _check(table, rank, loss, weighting)
    check_options(loss, margin, num_negatives, raw_sums)
    usual_batch = max(len(table.rows) // 16, 1024)
    objective = Objective.of(loss, table, batch_size, usual_batch, num_negatives, raw_sums)
    batches = objective.width, objective.count, raw_sums, objective.lists_negatives
    choices = loss, batches, rank, weighting, optimizer, num_steps
    return _fit(key, in_units(table), margin, learning_rate, target, *choices)


@compiled("loss", "batches", "rank", "weighting", "optimizer", "num_steps")
def _fit(
    key: Array,
    sample: Sample,
    margin: ArrayLike | None,
    learning_rate: ArrayLike | None,
    target: Metric | None,
    loss: Loss,
    batches: tuple[int, int, bool, bool],
    rank: int,
    weighting: Any,
    optimizer: optax.GradientTransformation | None,
    num_steps: int,
) -> MetricFit:
    objective = Objective(loss, sample.views, *batches)
    frame = Frame.of(objective, sample, weighting, margin, rank)

    def batch_loss(factor: Array, key: Array) -> Array:
        anchors, positives = matmul(frame.rows[objective.draw(key)], factor)
        return objective.value(anchors, positives, frame.scaled_margin)

    def error(parameters: Array) -> Array | None:
        return None if target is None else metric_error(frame.metric(parameters), target)

    start_key, batch_key, check_key = draws.split(key, 3)
    start, conditioned = frame.start(start_key), frame.conditioned(batch_loss)
    # A weak column's gradient can be far below Adam's usual epsilon.
    solver = as_optimizer(optimizer, learning_rate, frame.rate, num_steps, start.dtype, 1e-18)
    run = train(batch_key, conditioned, start, solver, num_steps, error)

    residual = factor_residual(check_key, conditioned, frame, start, run)
    metric, norm = frame.principal_form(run.params)
    fit = MetricFit(
        metric=metric,
        losses=frame.in_data_units(run.losses),
        margin=frame.margin if takes_margin(loss) else None,
        num_iterations=jnp.int32(num_steps),
        residual=residual,
        converged=(residual <= 0.1) & (frame.unit > 0),
        norm=norm,
        errors=run.observed,
    )
    valid = all_finite(frame.unit, frame.margin, metric.factor) & (frame.margin >= 0)
    return only_if(objective.valid & valid, fit)


def _check(table: Views, rank: int, loss: Loss, weighting: str | None) -> None:
    check_shape("views, with one a row,", table.rows, "rows", "features")
    if weighting is None:
        raise ValueError(
            'fit_metric needs a weighting. "anisotropic" leads to BB\' / ||BB\'||_F, "isotropic" '
            'to the projection on the span of B, and "unconstrained" puts no constraint on M.'
        )
    check_choice("weighting", weighting, ("isotropic", "anisotropic", "unconstrained"))
    check_count("rank", rank, high=table.rows.shape[1], of="the dimension")
    if (loss, weighting) == ("linear", "unconstrained"):
        raise ValueError("loss is 'linear', which has no minimum unless M is constrained")
