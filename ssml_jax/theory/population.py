"""The losses' exact expectations under the Gaussian factor model, for M = LL'.

With R = BB' and C = R + Sigma, an anchor differs from its positive by N(0, 2 Sigma), and from a
negative by N(0, 2C). The two differences share the anchor's noise, so their covariance is Sigma.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.checks import check_choice, check_shape, check_unused
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.factorisations import eigh, orthonormal
from ssml_jax._kernels.guards import only_if
from ssml_jax._kernels.products import matmul, scatter
from ssml_jax.metric.mahalanobis import Metric
from ssml_jax.simulate.model import FactorModel, colour_noise
from ssml_jax.theory.quadratic import expected_shortfall

LOSSES = ("contrastive", "triplet", "n_pair", "spectral_contrastive", "linear")
WITHOUT_MARGIN = ("spectral_contrastive", "linear")


def check_loss(model: FactorModel, loss: object, margin: object) -> None:
    """Raise unless the loss has an exact expectation under this model."""
    if loss == "info_nce" or callable(loss):
        raise ValueError(
            f"loss is {loss!r}, whose expectation has no exact form, so there is no exact answer. "
            f"These have one: {LOSSES}. Fit a large sample with fit_metric to approximate it."
        )
    check_choice("loss", loss, LOSSES)
    if loss in WITHOUT_MARGIN:
        check_unused(f"the loss is {loss!r}", margin=margin)
    elif model.shift is not None:
        raise ValueError(
            f"model has a shift, so it is a mixture, but the {loss} loss has an exact expectation "
            "only for Gaussian factors. Make the model with shift=None."
        )


@compiled("loss")
def population_loss(
    model: FactorModel,
    metric: Metric,
    *,
    loss: str,
    margin: ArrayLike | None = None,
    norm: ArrayLike = 1.0,
) -> Array:
    """The expectation of a loss at M = `norm` x `metric.matrix`, with no simulation.

    A hinge is the expected shortfall of a weighted sum of chi-squares, which is one integral. For
    N - 1 negatives, "n_pair" is the limit of the loss less log(N - 1) as N grows. With T = CM / t,
    for the temperature t, that is 2 tr(Sigma M) / t - log det(I + 2T) / 2 - tr T (I + 2T)^-1.
    "spectral_contrastive" is -2 tr(RM) + tr(CMCM).

    Args:
        model: The factor model, with any noise covariance. The hinges and "n_pair" need Gaussian
            factors.
        metric: The direction of M.
        loss: "contrastive", "triplet", "n_pair", "spectral_contrastive" or "linear".
        margin: The margin or temperature, which has to be positive. The default is 1, as in the
            loss functions. A fit has its own, in `MetricFit.margin`.
        norm: The multiple of the metric to take, such as a `MetricFit`'s `norm`.

    >>> model = factor_model(jax.random.key(0), dim=3, eigenvalues=[4.0])
    >>> round(float(population_loss(model, target_metric(model), loss="linear")), 3)
    -8.0
    """
    check_loss(model, loss, margin)
    margin = 1.0 if margin is None else margin
    factor = jnp.asarray(metric.factor, model.loadings.dtype)
    check_shape("the metric's factor", factor, len(model.loadings), "rank")
    margin, norm = (jnp.asarray(x, factor.dtype) for x in (margin, norm))
    check_shape("margin", margin)
    value = excess_loss(model, factor * jnp.sqrt(norm), loss, margin)
    return only_if(margin > 0, value + (margin if loss in ("contrastive", "triplet") else 0))


def excess_loss(model: FactorModel, factor: Array, loss: str, margin: Array) -> Array:
    """The expected loss at LL' less that at 0, which would swamp it at a large margin."""
    # The embedded signal and noise are white vectors times these.
    signal, noise = matmul(model.loadings.T, factor), colour_noise(model, factor.T).T
    total = scatter(signal) + scatter(noise)
    similar = 2 * jnp.square(noise).sum()
    if loss == "linear":
        return -2 * jnp.square(signal).sum()
    if loss == "spectral_contrastive":
        return jnp.square(total).sum() - 2 * jnp.square(signal).sum()
    if loss == "triplet":
        return expected_shortfall(margin, _triplet_weights(signal, noise))
    spectrum = eigh(total)[0]
    if loss == "contrastive":
        return similar + expected_shortfall(margin, 2 * spectrum)
    spectrum /= margin
    return similar / margin - (jnp.log1p(2 * spectrum) / 2 + spectrum / (1 + 2 * spectrum)).sum()


def _triplet_weights(signal: Array, noise: Array) -> Array:
    """The chi-squares' weights in the distance to a negative less that to a positive."""
    nothing = jnp.zeros_like(noise)
    far = jnp.concatenate([noise, noise, nothing, math.sqrt(2) * signal])
    near = jnp.concatenate([noise, nothing, noise, 0 * signal])
    both = jax.lax.stop_gradient(jnp.concatenate([far, near], axis=1))
    basis = orthonormal(both)  # Neither the weights nor their gradient depend on the rest.
    return eigh(scatter(matmul(far.T, basis)) - scatter(matmul(near.T, basis)))[0]
