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
from ssml_jax.learning import losses
from ssml_jax.metric.mahalanobis import Metric, normalised_metric

LOSSES = ("contrastive", "triplet", "n_pair", "linear")


def _within_ball(parameters: Array) -> Array:
    """A smooth map onto the factors with ||LL'||_F <= 1.

    The size of L is the sine of the parameters' size. Clipping it instead would leave no gradient
    by which a fit that is outside the ball could come back to a minimum inside it.
    """
    size = jnp.square(scatter(parameters)).sum() ** 0.25
    return parameters * (jnp.sin(jnp.pi / 2 * size) / size)


_CONSTRAINTS = {"anisotropic": _within_ball, "isotropic": losses.isotropic_factor}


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
        converged: Whether `residual` is below 1/2.
        path: (num_steps, d, K) the factor after each step, or None unless it was asked for.
    """

    metric: Metric
    losses: Array
    margin: Array
    num_iterations: Array
    residual: Array
    converged: Array
    path: Array | None


@compiled(
    "rank",
    "loss",
    "weighting",
    "optimizer",
    "num_steps",
    "batch_size",
    "num_negatives",
    "raw_sums",
    "record_path",
    shifts=[Shift(("views",))],
    squared="views",
)
def fit_metric(
    key: Array,
    views: ArrayLike,
    *,
    rank: int,
    loss: str = "triplet",
    weighting: str = "isotropic",
    margin: ArrayLike | None = None,
    optimizer: optax.GradientTransformation | None = None,
    num_steps: int = 400,
    batch_size: int | None = None,
    num_negatives: int = 3,
    raw_sums: bool = False,
    record_path: bool = False,
) -> MetricFit:
    """Minimise a loss over metrics of rank K, from a random start (Wang, Sections 3.1 and 3.2).

    The fit approaches the target only where the loss is linear in the distance, so the default
    margins are large. With s = 2 ||C||_F, for C the covariance of all views, they are 20 s for the
    hinges and s sqrt(m) for "n_pair".

    Args:
        key: Draws the start and the minibatches.
        views: (m, n, d), with m >= 2 and n >= 2.
        rank: K, at most d.
        loss: "contrastive", "triplet", "n_pair" or "linear".
        weighting: The constraint. "anisotropic" is ||M||_F <= 1, whose target is M*. "isotropic"
            is M = UU' / sqrt(K), whose target is M**.
        margin: W, or the temperature of "n_pair", in the units of a squared distance.
        optimizer: Any optax optimiser. It sees data scaled to s = 1. The default is Adam, with a
            rate that decays from 0.1 / sqrt(d) to 0.
        num_steps: How many minibatches.
        batch_size: Anchors in each. The default, mn / 16 but at least 1024, grows with the data
            so that the optimiser's noise stays below the statistical error.
        num_negatives: N - 1, for "n_pair". It needs N samples.
        raw_sums: Weight the two sums of "contrastive" by their numbers of pairs, as the paper
            prints it. The fit then misses the target.
        record_path: Keep the factor after every step.
    """
    views = as_float(views)
    check_shape("views", views, "samples", "views", "features")
    m, n, d = views.shape
    check_choice("loss", loss, LOSSES)
    check_choice("weighting", weighting, _CONSTRAINTS)
    check_count("rank", rank, high=d, of="the dimension")
    check_count("num_steps", num_steps)
    check_count("num_negatives", num_negatives)
    batch_size = max(m * n // 16, 1024) if batch_size is None else batch_size
    check_count("batch_size", batch_size)
    width = 1 + (num_negatives if loss == "n_pair" else 1)
    if m < width or n < 2:
        raise ValueError(
            f"views has {m} samples of {n} views, but the {loss} loss needs at least {width} "
            "samples of 2 views"
        )

    rows, _ = centre(views.reshape(m * n, d))
    peak = jnp.abs(rows).max()
    unit = 2 * jnp.linalg.norm(scatter(safe_divide(rows, peak))) / (m * n) * peak**2
    rows = safe_divide(rows, jnp.sqrt(unit))
    if margin is None:
        margin = unit * (math.sqrt(m) if loss == "n_pair" else 20)
    margin = jnp.asarray(margin, views.dtype)
    check_shape("margin", margin)
    scaled_margin = jnp.where(unit == 0, 1, margin / unit)
    similar_weight = 2 * (n - 1) / ((m - 1) * n) if raw_sums else 1.0
    constrain = _CONSTRAINTS[weighting]

    def objective(parameters: Array, pairs: Array) -> Array:
        similar, dissimilar = _distances(matmul(pairs, constrain(parameters)))
        if loss == "n_pair":  # Times the temperature, so that the gradient does not fade with it.
            return scaled_margin * losses.n_pair_loss(similar, dissimilar, margin=scaled_margin)
        if loss == "triplet":
            return losses.triplet_loss(similar, dissimilar[..., 0], margin=scaled_margin)
        if loss == "linear":
            return losses.linear_loss(similar, dissimilar)
        return losses.contrastive_loss(
            similar, dissimilar, margin=scaled_margin, similar_weight=similar_weight
        )

    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.1 / math.sqrt(d), num_steps))
    solver = optax.with_extra_args_support(optimizer)
    late = -(-num_steps // 4)

    def step(state: tuple[Any, ...], index: Array) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        parameters, memory, drift = state
        key = jax.random.fold_in(batch_key, index)
        pairs = rows[_draw_pairs(key, m, n, width, -(-batch_size // width))]
        value, grad = jax.value_and_grad(objective)(parameters, pairs)
        updates, memory = solver.update(
            grad, memory, parameters, value=value, grad=grad, value_fn=lambda p: objective(p, pairs)
        )
        parameters = optax.apply_updates(parameters, updates)
        drift += jnp.where(index >= num_steps - late, grad / late, 0)
        path = normalised_metric(constrain(parameters), value).factor if record_path else None
        return (parameters, memory, drift), (value, jnp.square(grad).sum(), path)

    start_key, batch_key = jax.random.split(key)
    start = jax.random.normal(start_key, (d, rank), views.dtype) / math.sqrt(d * math.sqrt(rank))
    # optax needs standard promotion, and it and QR's gradient make products of their own.
    with jax.numpy_dtype_promotion("standard"), jax.default_matmul_precision("highest"):
        state = start, solver.init(start), jnp.zeros_like(start)
        (parameters, _, drift), (values, squares, path) = jax.lax.scan(
            step, state, jnp.arange(num_steps)
        )

    factor = jnp.where(unit == 0, 0, constrain(parameters))
    eigenvalues, rotation = top_eigenpairs(scatter(factor), rank)
    eigenvalues = safe_divide(eigenvalues, jnp.linalg.norm(eigenvalues))
    residual = safe_divide(jnp.linalg.norm(drift), jnp.sqrt(squares[-late:].mean()))
    fit = MetricFit(
        metric=normalised_metric(matmul(factor, rotation), eigenvalues),
        losses=values / scaled_margin if loss == "n_pair" else values * unit,
        margin=margin,
        num_iterations=jnp.int32(num_steps),
        residual=residual,
        converged=residual < 0.5,
        path=path,
    )
    return only_if(all_finite(unit, margin, factor) & (margin >= 0), fit)


def _draw_pairs(key: Array, m: int, n: int, width: int, count: int) -> Array:
    """Row numbers (2, width, count): two distinct views of each of `width` distinct samples."""
    bits = jax.random.bits(key, (3, width, count), jnp.uint32)
    samples: list[Array] = []
    for i, last in enumerate(range(m - width, m)):  # Floyd's draw of a uniform subset.
        pick = bits[0, i] % (last + 1)
        taken = (jnp.stack(samples) == pick[None]).any(axis=0) if samples else False
        samples.append(jnp.where(taken, last, pick))
    anchor = bits[1] % n
    positive = (anchor + 1 + bits[2] % (n - 1)) % n
    return jnp.stack(samples)[None] * n + jnp.stack([anchor, positive])


def _distances(pairs: Array) -> tuple[Array, Array]:
    """Each anchor's distance to its own positive, and to the other samples' on a last axis."""
    anchors, positives = pairs
    distances = [
        jnp.square(anchors - jnp.roll(positives, shift, axis=0)).sum(axis=-1)
        for shift in range(len(anchors))
    ]
    return distances[0], jnp.stack(distances[1:], axis=-1)
