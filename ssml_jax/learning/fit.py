"""Minimise a metric-learning loss with optax (Wang, Section 3.1)."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ssml_jax._base.boundary import compiled
from ssml_jax._base.casts import ArrayLike, as_float
from ssml_jax._base.checks import check_choice, check_count, check_shape
from ssml_jax._base.eigen import top_eigenpairs
from ssml_jax._base.guards import all_finite, only_if, safe_divide
from ssml_jax._base.products import centre, matmul, scatter
from ssml_jax._base.shifts import Shift
from ssml_jax.learning.batches import Views, as_views
from ssml_jax.learning.charts import chart_for
from ssml_jax.learning.objectives import (
    DEFAULT_TEMPERATURE,
    DISTANCE_LOSSES,
    NUM_NEGATIVES,
    WITH_MARGIN,
    Loss,
    Objective,
    check_options,
    read_arguments,
)
from ssml_jax.learning.stationarity import factor_residual, fresh_keys, sampling_blur
from ssml_jax.learning.training import as_optimizer, train
from ssml_jax.metric.mahalanobis import Metric, metric_error, normalised_metric
from ssml_jax.metric.moments import group_moments, signal_covariance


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
        path: (num_steps, d, K) the factor after each step, or None unless it was asked for.
        norm: ||M||_F before the scaling. The loss saw `norm` times the metric's distances.
        errors: (num_steps,) the `metric_error` from `target` after each step, or None without one.

    >>> views = jax.random.normal(key := jax.random.key(0), (16, 2, 3))
    >>> fit = fit_metric(key, views, rank=2, weighting="isotropic", num_steps=5)
    >>> fit.metric.factor.shape, fit.losses.shape
    ((3, 2), (5,))
    """

    metric: Metric
    losses: Array
    margin: Array | None
    num_iterations: Array
    residual: Array
    converged: Array
    path: Array | None
    norm: Array | float = 1.0
    errors: Array | None = None


@compiled(
    *("rank", "loss", "weighting", "optimizer", "num_steps", "batch_size", "num_negatives"),
    *("raw_sums", "record_path", "num_groups"),
    shifts=[Shift(("views",))],
    squared="views",
    read=read_arguments,
)
def fit_metric(
    key: Array,
    views: ArrayLike,
    *,
    rank: int,
    loss: Loss = "triplet",
    weighting: str | None = None,
    margin: ArrayLike | None = None,
    optimizer: optax.GradientTransformation | None = None,
    num_steps: int = 400,
    batch_size: int | None = None,
    num_negatives: int = NUM_NEGATIVES,
    raw_sums: bool = False,
    record_path: bool = False,
    learning_rate: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    num_groups: int | None = None,
    target: Metric | None = None,
) -> MetricFit:
    """Minimise a loss over metrics of rank K, from a random start (Wang, Sections 3.1 and 3.2).

    The fit approaches `target_metric` only where the loss is linear in the distance, so the default
    margins are large. With s = 2 ||C||_F, for C the covariance of all views, they are 20 s for the
    hinges and s sqrt(m) for "n_pair". `theory.loss_minimiser` gives the target at any margin.

    Args:
        key: Draws the start and the minibatches.
        views: (m, n, d) n >= 2 views of each of m >= 2 subjects, or (N, d) rows with `groups`.
        rank: K, at most d.
        loss: "contrastive", "triplet", "n_pair", "linear", "info_nce" or "spectral_contrastive".
            The library's function for a loss means the same as its name. Or a JAX function
            `loss(anchors, positives)` that returns a scalar. Its arguments are (batch, K), and
            their row i holds (x - mean) L for two views x of one subject.
        weighting: The constraint, which is required. "anisotropic" is ||M||_F <= 1, and leads to
            BB' / ||BB'||_F. "isotropic" is M = UU' / sqrt(K) with U'U = I, and "unconstrained" is
            none.
        margin: W, or the temperature of "n_pair", in the units of a squared distance. For
            "info_nce" it is the temperature, by default 0.5. The other losses refuse one.
        optimizer: Any optax optimiser. Its parameters are of order 1 / sqrt(d) whatever the data's
            units. The default is Adam, with a rate that decays to 0.
        num_steps: How many minibatches.
        batch_size: Anchors in each. For Wang's losses the default, mn / 16 but at least 1024, grows
            with the data so that the optimiser's noise stays below the statistical error. The other
            losses take all their negatives from one batch of distinct subjects: 512 by default, and
            at most m.
        num_negatives: N - 1, for "n_pair". It needs N subjects.
        raw_sums: Weight the two sums of "contrastive" by their numbers of pairs, as the paper
            prints it. The fit then misses the target.
        record_path: Keep the factor after every step.
        learning_rate: The default optimiser's first rate. The default is 0.1 / sqrt(d), and up to
            five times that at a small margin or with no constraint.
        groups: (N,) each row's subject, as a name or a number. Subjects are drawn with equal
            chances whatever their numbers of rows, and those with one row are left out.
        num_groups: Needed only for traced `groups`, which are then 0, ..., num_groups - 1. Fewer
            subjects with two rows than a minibatch needs then give NaN.
        target: A metric from which to record the error after each step.

    Returns:
        A `MetricFit`, with the fields `metric`, `losses`, `margin`, `num_iterations`, `residual`,
        `converged`, `path`, `norm` and `errors`.

    >>> key = jax.random.key(0)
    >>> model = factor_model(key, dim=3, eigenvalues=[4.0])
    >>> views = sample_views(key, model, num_samples=2000, num_views=2)
    >>> fit = fit_metric(key, views, rank=1, weighting="anisotropic")
    >>> bool(fit.converged & (metric_error(fit.metric, target_metric(model)) < 0.1))
    True
    """
    table = as_views(as_float(views), groups, num_groups)
    check_shape("views, with one a row,", table.rows, "rows", "features")
    (size, d), dtype = table.rows.shape, table.rows.dtype
    if weighting is None:
        raise ValueError(
            'fit_metric needs a weighting. "anisotropic" leads to BB\' / ||BB\'||_F, "isotropic" '
            'to the projection on the span of B, and "unconstrained" puts no constraint on M.'
        )
    check_options(loss, margin, num_negatives, raw_sums)
    check_choice("weighting", weighting, ("isotropic", "anisotropic", "unconstrained"))
    check_count("rank", rank, high=d, of="the dimension")
    if (loss, weighting) == ("linear", "unconstrained"):
        raise ValueError("loss is 'linear', which has no minimum unless M is constrained")
    objective = Objective.of(loss, table, batch_size, max(size // 16, 1024), num_negatives)
    valid = table.check(objective.name, objective.width)

    rows, signal, covariance, unit = _in_units(table)
    m, total = table.num_subjects.astype(dtype), table.num_rows.astype(dtype)
    scalable = loss in DISTANCE_LOSSES
    if margin is None:
        usual: Any = {"n_pair": unit * jnp.sqrt(m), "info_nce": DEFAULT_TEMPERATURE}
        margin = usual.get(objective.name, 20 * unit)
    margin = jnp.asarray(margin, dtype)
    check_shape("margin", margin)

    # A loss of distances is the same on scaled rows at a scaled margin. The others need the units.
    safe_unit = jnp.where(unit == 0, 1, unit)
    level = jnp.where(unit == 0, 1, margin / safe_unit) if scalable else margin
    gain = 1.0 if scalable else jnp.sqrt(safe_unit)
    reach = jnp.where(level > 0, level, 1) if scalable else 1 / safe_unit
    chart = chart_for(weighting, signal, covariance, reach, rank)
    rows = matmul(rows, chart.basis)
    # Where the loss is curved, a large start shrinks in all directions, and the weak ones are slow
    # to come back. A small one grows along the factors first. It needs longer steps.
    curved = {"isotropic": 1.0, "anisotropic": jnp.clip(0.5 / reach, 1, 5), "unconstrained": 5.0}
    haste: Any = curved[weighting]
    weight = 2 * (total - m) / ((m - 1) * total) if raw_sums else 1.0
    # So that the gradient fades with neither the temperature nor the margin.
    boost = level if loss == "n_pair" else 1.0
    if scalable and weighting == "unconstrained":
        boost /= reach

    def observe(parameters: Array) -> tuple[Array | None, Array | None]:
        factor = matmul(chart.basis, chart.factor(parameters))
        metric = normalised_metric(factor, jnp.ones(rank, dtype))
        error = None if target is None else metric_error(metric, target)
        return metric.factor if record_path else None, error

    def value(parameters: Array, pairs: Array) -> Array:
        return boost * objective(matmul(pairs, gain * chart.factor(parameters)), level, weight)

    def draw(key: Array) -> Array:
        return rows[table.draw(key, objective.width, objective.count)]

    start_key, batch_key, check_key = jax.random.split(key, 3)
    start = jax.random.normal(start_key, (d, rank), dtype) / (haste * math.sqrt(d * rank**0.5))
    # A weak column's gradient can be far below Adam's usual epsilon.
    solver = as_optimizer(optimizer, learning_rate, 0.1 * haste / d**0.5, num_steps, dtype, 1e-18)
    run = train(batch_key, value, draw, start, solver, num_steps, observe)
    residual = factor_residual(
        fresh_keys(check_key, objective.width * objective.count),
        lambda parameters, key: jax.grad(value)(parameters, draw(key)),
        start,
        run,
        chart.factor,
        by_column=weighting == "isotropic",
    )
    if scalable and weighting != "unconstrained" and not raw_sums:
        blur = sampling_blur(signal, covariance, rank, weighting == "isotropic")
        late_anchors = num_steps * objective.width * objective.count / 2
        residual = jnp.maximum(residual, jnp.where(reach > 1, blur / late_anchors**0.5, 0))
    factor = jnp.where(unit == 0, 0, matmul(chart.basis, chart.factor(run.params)))
    eigenvalues, rotation = top_eigenpairs(scatter(factor), rank)
    norm = jnp.linalg.norm(eigenvalues / jnp.maximum(eigenvalues[0], 1e-30)) * eigenvalues[0]
    fit = MetricFit(
        metric=normalised_metric(matmul(factor, rotation), safe_divide(eigenvalues, norm)),
        losses=run.losses / boost * (unit if scalable and loss != "n_pair" else 1),
        margin=margin if loss in WITH_MARGIN else None,
        num_iterations=jnp.int32(num_steps),
        residual=residual,
        converged=(residual <= 0.1) & (unit > 0),
        path=run.observed[0],
        norm=norm,
        errors=run.observed[1],
    )
    return only_if(valid & all_finite(unit, margin, factor) & (margin >= 0), fit)


def _in_units(table: Views) -> tuple[Array, Array, Array, Array]:
    """The centred rows, R-hat and their covariance C, in the `unit` 2 ||C||_F, and that unit."""
    rows = centre(table.rows, table.used)[0]
    rows = safe_divide(rows, peak := jnp.abs(rows).max())
    moments = group_moments(rows, table.of_row, num_groups=len(table.counts), where=table.used)
    covariance = (moments.between + moments.within) / moments.total_views
    size = 2 * jnp.linalg.norm(covariance)
    signal, covariance = (safe_divide(x, size) for x in (signal_covariance(moments), covariance))
    return safe_divide(rows, size**0.5), signal, covariance, size * peak**2
