"""Where the contrastive losses go with unlimited data: for a metric, and for any encoder."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.checks import check_choice, check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.factorisations import eigenpairs
from ssml_jax._kernels.guards import all_finite, epsilon, only_if, safe_divide, safe_sqrt
from ssml_jax._kernels.products import matmul, scatter
from ssml_jax.metric.mahalanobis import Metric, normalised_metric, unit_norm
from ssml_jax.simulate.model import FactorModel
from ssml_jax.theory.population import WITHOUT_MARGIN, check_loss, excess_loss

_MAX_STEPS = 500


def _canonical(model: FactorModel) -> tuple[Array, Array, Array]:
    """The K solutions of R w = rho C w with w'Cw = 1, as rho and w, and a W with W'CW = I."""
    covariance, rank = scatter(model.loadings.T) + model.noise_covariance, model.loadings.shape[1]
    scale = 1 / jnp.sqrt(jnp.diag(covariance))
    values, vectors = eigenpairs(covariance * scale[:, None] * scale[None])
    white = only_if(
        values[-1] > 8 * epsilon(values), scale[:, None] * vectors / values[None] ** 0.5
    )
    rho, rotation = eigenpairs(scatter(matmul(model.loadings.T, white)))
    return jnp.clip(rho[:rank], 0, 1), matmul(white, rotation[:, :rank]), white


@compiled("loss", "weighting")
def loss_minimiser(
    model: FactorModel,
    *,
    loss: str,
    margin: ArrayLike | None = None,
    weighting: str = "anisotropic",
) -> Metric:
    """The M that minimises `population_loss`: the exact target of `fit_metric` at rank K or more.

    Each of these losses is convex in M. Let rho_k be the correlation of two views along w_k, where
    BB' w = rho C w and w'Cw = 1. With no constraint, M is a sum of terms m_k w_k w_k', in which

        "spectral_contrastive":  m = rho
        "n_pair", as N grows:    m = t (q - 1) / 2,    q = (1 + sqrt(9 - 8 rho)) / (4 (1 - rho))

    For the hinges, and wherever the constraint binds, L-BFGS minimises the exact loss.

    Args:
        model: The factor model, with any noise covariance.
        loss: "contrastive", "triplet", "n_pair" or "spectral_contrastive", or "linear" under the
            constraint. "info_nce" and a function have no exact answer, and are refused.
        margin: The margin or temperature t, which has to be positive. The first three losses
            require it, and the others refuse it.
        weighting: "anisotropic" for ||M||_F <= 1, or "unconstrained". "isotropic" is refused: its
            set is not convex, so no solve could promise the minimum.

    Returns:
        A `Metric`, scaled to ||M||_F = 1. Its `eigenvalues` are the minimiser's before that
        scaling, so their norm is the `norm` of a fit. It is NaN if the views' covariance is
        singular, or if the solve ends anywhere but at a minimum.

    >>> model = factor_model(jax.random.key(0), dim=4, eigenvalues=[4.0, 1.0])
    >>> best = loss_minimiser(model, loss="spectral_contrastive", weighting="unconstrained")
    >>> [round(float(x), 3) for x in best.eigenvalues]
    [0.25, 0.16]
    """
    check_loss(model, loss, margin)
    if weighting == "isotropic":
        raise ValueError(
            "weighting is 'isotropic', whose set of metrics is not convex, so there is no exact "
            "answer. At a large margin the fit approaches target_metric(model)."
        )
    check_choice("weighting", weighting, ("anisotropic", "unconstrained"))
    if (loss, weighting) == ("linear", "unconstrained"):
        raise ValueError("loss is 'linear', which has no minimum unless M is constrained")
    if margin is None and loss not in WITHOUT_MARGIN:
        raise ValueError(
            f"loss_minimiser needs the margin of the {loss} loss, such as a fit's `margin`. The "
            "minimiser approaches BB' / ||BB'||_F as the margin grows, and equals it for the "
            "linear loss."
        )
    margin = jnp.asarray(1 if margin is None else margin, model.loadings.dtype)
    check_shape("margin", margin)
    factor = unit_norm(model.loadings)
    if loss != "linear":
        factor = _minimiser(model, loss, margin, weighting == "anisotropic")
    values, rotation = eigenpairs(scatter(factor))
    best = normalised_metric(matmul(factor, rotation), jnp.maximum(values, 0))
    return only_if(all_finite(factor) & (margin > 0), best)


def _minimiser(model: FactorModel, loss: str, margin: Array, constrained: bool) -> Array:
    rho, directions, white = _canonical(model)

    def value(factor: Array) -> Array:
        return excess_loss(model, factor, loss, margin)

    if loss == "spectral_contrastive":
        free = directions * safe_sqrt(rho)[None]
    elif loss == "n_pair":
        q = (1 + jnp.sqrt(9 - 8 * rho)) / (4 * (1 - rho))
        free = directions * safe_sqrt(margin * (q - 1) / 2)[None]
    else:  # By symmetry and convexity M is diagonal in the w, so K numbers are enough.
        start = jnp.sqrt(margin * (rho + 0.01) / len(rho))
        free = directions * _descend(lambda x: value(directions * x[None]), start)[None]
    if not constrained:
        return free

    def on_sphere() -> Array:
        """By convexity, the minimum is on the boundary if the free one is outside."""
        start = jnp.linalg.solve(white, unit_norm(model.loadings))
        best = _descend(lambda x: value(unit_norm(matmul(white, x))), start)
        return unit_norm(matmul(white, best))

    return jax.lax.cond(jnp.linalg.norm(scatter(free)) <= 1, lambda: free, on_sphere)


def _descend(fn: Callable[[Array], Array], start: Array) -> Array:
    """L-BFGS until a step gains nothing. NaN unless the gradient has then all but vanished."""
    size, depth = jnp.linalg.norm(start), jnp.abs(fn(start))
    solver = optax.lbfgs(linesearch=None)

    def scaled(x: Array) -> Array:
        return fn(size * x) / depth

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        x, memory, _, count = state
        value, grad = jax.value_and_grad(scaled)(x)
        direction, memory = solver.update(grad, memory, x)
        direction = jnp.where((direction * grad).sum() < 0, direction, -grad)
        slope, slack = (direction * grad).sum(), 16 * epsilon(x) * jnp.abs(value)

        def too_long(length: Array) -> Array:
            gains = scaled(x + length * direction) <= value + length * slope / 10 + slack
            return ~gains & (length > 1e-6)

        longest = jnp.minimum(1, jnp.linalg.norm(x) / (2 * jnp.linalg.norm(direction)))
        length = jax.lax.while_loop(too_long, lambda length: length / 2, longest)
        steepness = safe_divide(jnp.linalg.norm(grad) * jnp.linalg.norm(x), jnp.abs(value))
        return x + length * direction, memory, steepness, count + 1

    with jax.numpy_dtype_promotion("standard"), jax.default_matmul_precision("highest"):
        state = start / size, solver.init(start), jnp.full_like(size, jnp.inf), 0
        x, _, steepness, _ = jax.lax.while_loop(
            lambda state: (state[2] > 100 * epsilon(start)) & (state[3] < _MAX_STEPS), step, state
        )
    return only_if(steepness < 1e-3, size * x)


@compiled("count")
def encoder_spectrum(model: FactorModel, *, count: int) -> Array:
    """The largest correlations between two views that any functions of a view can have.

    By Mehler's formula the best functions are products of Hermite polynomials in the w_k'x of
    `loss_minimiser`, and their correlations are the products of powers of the rho_k. An invertible
    map of the views changes none of them. The least spectral contrastive loss of an encoder with
    `count` outputs is minus the sum of their squares (HaoChen et al., 2021).

    Args:
        model: The factor model, with Gaussian factors and any noise covariance.
        count: How many.

    Returns:
        (count,) descending. The first is 1, for the constant function.

    >>> model = factor_model(jax.random.key(0), dim=4, eigenvalues=[4.0, 1.0])
    >>> [round(float(x), 3) for x in encoder_spectrum(model, count=5)]
    [1.0, 0.8, 0.64, 0.512, 0.5]
    """
    check_count("count", count)
    if model.shift is not None:
        raise ValueError("model has a shift, but Mehler's formula needs Gaussian factors")
    rho = _canonical(model)[0]
    powers = jnp.arange(count, dtype=rho.dtype)

    def include(best: Array, factor: Array) -> tuple[Array, None]:
        return jax.lax.top_k(jnp.outer(best, factor**powers).ravel(), count)[0], None

    return only_if(all_finite(rho), jax.lax.scan(include, 0**powers, rho[:count])[0])
