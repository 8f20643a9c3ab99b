"""Minimise a metric-learning loss with optax (Wang, Section 3.1)."""

import math
from collections.abc import Callable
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
from ssml_jax.learning.batches import as_views, read_ids
from ssml_jax.learning.losses import isotropic_factor
from ssml_jax.learning.objectives import DEFAULT_TEMPERATURE, DISTANCE_LOSSES, Loss, Objective
from ssml_jax.learning.training import as_optimizer, train
from ssml_jax.metric.mahalanobis import Metric, metric_error, normalised_metric
from ssml_jax.metric.spectral import whitener


def _within_ball(parameters: Array) -> Array:
    """A smooth map onto the factors with ||LL'||_F <= 1.

    The size of L is the sine of the parameters' size. Clipping it instead would leave no gradient
    by which a fit that is outside the ball could come back to a minimum inside it.
    """
    size = jnp.square(scatter(parameters)).sum() ** 0.25
    return parameters * (jnp.sin(jnp.pi / 2 * size) / size)


def _factor_map(weighting: str, covariance: Array, reach: Array | None) -> Callable[[Array], Array]:
    """From the optimiser's parameters to L, for rows with this covariance.

    A loss cares about squared distances up to some `reach`, or about all if that is None. The
    parameters apply to rows that are whitened to that variance, as far as the constraint allows.
    So neither a small margin nor correlated columns slow the fit.
    """
    if weighting == "isotropic":
        return isotropic_factor
    if reach is None:
        return _within_ball
    if weighting == "unconstrained":
        none = jnp.zeros((), covariance.dtype)
        white = whitener(0 * covariance, covariance, jnp.diag(covariance), none, len(covariance))
        return lambda parameters: matmul(white, parameters) * jnp.sqrt(reach)
    values, vectors = top_eigenpairs(covariance, len(covariance))
    gains = matmul(vectors * jnp.sqrt(reach / jnp.maximum(values, reach))[None], vectors.T)
    return lambda parameters: _within_ball(matmul(gains, parameters))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MetricFit:
    """The result of `fit_metric`.

    Attributes:
        metric: The last iterate, scaled to ||M||_F = 1.
        losses: (num_steps,) the loss of each step's minibatch, in the data's units.
        margin: The margin or temperature that was used.
        num_iterations: The number of steps.
        residual: The length of the mean gradient over the last quarter of the steps, relative to
            a typical gradient's. It is near 1 during descent, and near 0 once only noise is left.
        converged: Whether the parameters have moved and then come to rest, with a mean gradient
            that the minibatches' noise explains or that has all but vanished.
        path: (num_steps, d, K) the factor after each step, or None unless it was asked for.
        norm: ||M||_F before the scaling. The loss saw `norm` times the metric's distances.
        errors: (num_steps,) the `metric_error` from `target` after each step, or None without one.

    >>> key = jax.random.key(0)
    >>> fit = fit_metric(key, jax.random.normal(key, (16, 2, 3)), rank=2, num_steps=5)
    >>> fit.metric.factor.shape, fit.losses.shape
    ((3, 2), (5,))
    """

    metric: Metric
    losses: Array
    margin: Array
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
    read=read_ids,
)
def fit_metric(
    key: Array,
    views: ArrayLike,
    *,
    rank: int,
    loss: Loss = "triplet",
    weighting: str = "isotropic",
    margin: ArrayLike | None = None,
    optimizer: optax.GradientTransformation | None = None,
    num_steps: int = 400,
    batch_size: int | None = None,
    num_negatives: int = 3,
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
            Or a JAX function `loss(anchors, positives)` that returns a scalar. Its arguments are
            (batch, K), and their row i holds (x - mean) L for two views x of one subject.
        weighting: The constraint. "anisotropic" is ||M||_F <= 1, "isotropic" is M = UU' / sqrt(K)
            with U'U = I, and "unconstrained" is none.
        margin: W, or the temperature of "n_pair", in the units of a squared distance. For
            "info_nce" it is the temperature, by default 0.5. The other losses have none.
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
    >>> bool(fit_metric(key, views, rank=1, target=target_metric(model)).errors[-1] < 0.1)
    True
    """
    table = as_views(as_float(views), groups, num_groups)
    check_shape("views, with one a row,", table.rows, "rows", "features")
    (size, d), dtype = table.rows.shape, table.rows.dtype
    check_choice("weighting", weighting, ("isotropic", "anisotropic", "unconstrained"))
    check_count("rank", rank, high=d, of="the dimension")
    if (loss, weighting) == ("linear", "unconstrained"):
        raise ValueError("loss is 'linear', which has no minimum unless M is constrained")
    objective = Objective.of(loss, table, batch_size, max(size // 16, 1024), num_negatives)
    valid = table.check(objective.name, objective.width)

    rows, _ = centre(table.rows, table.used)
    m, total, peak = table.num_subjects.astype(dtype), table.num_rows.astype(dtype), abs(rows).max()
    covariance = scatter(safe_divide(rows, peak)) / total
    unit = 2 * jnp.linalg.norm(covariance) * peak**2
    rows, covariance = safe_divide(rows, unit**0.5), covariance * safe_divide(peak**2, unit)
    scalable = loss in DISTANCE_LOSSES
    linear = loss == "linear" or (scalable and margin is None and weighting == "anisotropic")
    if margin is None:
        usual = {"n_pair": unit * jnp.sqrt(m), "info_nce": DEFAULT_TEMPERATURE}
        margin = usual.get(objective.name, 20 * unit)
    margin = jnp.asarray(margin, dtype)
    check_shape("margin", margin)

    # A loss of distances is the same on scaled rows at a scaled margin. The others need the units.
    safe_unit = jnp.where(unit == 0, 1, unit)
    level = jnp.where(unit == 0, 1, margin / safe_unit) if scalable else margin
    gain = 1.0 if scalable else jnp.sqrt(safe_unit)
    reach = jnp.where(level > 0, level, 1) if scalable else 1 / safe_unit
    factor_of = _factor_map(weighting, covariance, None if linear else reach)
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
        metric = normalised_metric(factor_of(parameters), jnp.ones(rank, dtype))
        error = None if target is None else metric_error(metric, target)
        return metric.factor if record_path else None, error

    start_key, batch_key = jax.random.split(key)
    run = train(
        batch_key,
        lambda x, pairs: boost * objective(matmul(pairs, gain * factor_of(x)), level, weight),
        lambda key: rows[table.draw(key, objective.width, objective.count)],
        jax.random.normal(start_key, (d, rank), dtype) / (haste * math.sqrt(d * math.sqrt(rank))),
        as_optimizer(optimizer, learning_rate, 0.1 * haste / math.sqrt(d), num_steps, dtype),
        num_steps,
        observe,
    )
    factor = jnp.where(unit == 0, 0, factor_of(run.params))
    eigenvalues, rotation = top_eigenpairs(scatter(factor), rank)
    norm = jnp.linalg.norm(eigenvalues / jnp.maximum(eigenvalues[0], 1e-30)) * eigenvalues[0]
    fit = MetricFit(
        metric=normalised_metric(matmul(factor, rotation), safe_divide(eigenvalues, norm)),
        losses=run.losses / boost * (unit if scalable and loss != "n_pair" else 1),
        margin=margin,
        num_iterations=jnp.int32(num_steps),
        residual=run.residual,
        converged=run.converged,
        path=run.observed[0],
        norm=norm,
        errors=run.observed[1],
    )
    return only_if(valid & all_finite(unit, margin, factor) & (margin >= 0), fit)
