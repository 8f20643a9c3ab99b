"""The errors of k-means and k-NN (Wang, Theorems 4 and 5).

A metric of None is the Euclidean distance. mu = 2 B alpha is the difference of the class means,
and V their common covariance.
"""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

from ssml_jax._boundary.casts import ArrayLike, as_floats
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.factorisations import eigh
from ssml_jax._kernels.guards import epsilon, safe_divide
from ssml_jax._kernels.products import matmul
from ssml_jax.metric.mahalanobis import Metric
from ssml_jax.simulate.model import FactorModel
from ssml_jax.theory.power import project


@compiled()
def bayes_error(model: FactorModel) -> Array:
    """The least error of any classifier, Phi(-sqrt(mu' V^-1 mu) / 2) (Wang, Section 4.4).

    Args:
        model: A `FactorModel` with a shift, whose classes differ by mu and have the covariance V.

    >>> model = factor_model(jax.random.key(0), dim=20, eigenvalues=[4.0, 1.0], shift=[0, 0.5])
    >>> round(float(bayes_error(model)), 3)
    0.353
    """
    values, vectors = eigh(model.class_covariance)
    values = jnp.maximum(values, epsilon(values) * values[-1])
    return ndtr(-jnp.sqrt((jnp.square(matmul(model.class_mean, vectors)) / values).sum()))


@compiled()
def centroid_error(model: FactorModel, metric: Metric | None) -> Array:
    """The error of the true centroids, Phi(-mu'M mu / (2 sqrt(mu'MVM mu))) (Wang, Theorem 4).

    Args:
        model: A `FactorModel`.
        metric: A `Metric`, or None for the Euclidean distance.

    >>> model = factor_model(jax.random.key(0), dim=20, eigenvalues=[4.0, 1.0], shift=[0, 0.5])
    >>> round(float(centroid_error(model, None)), 3)
    0.353
    """
    mean, covariance = project(metric, model.class_mean, model.class_covariance)
    spread = jnp.sqrt(matmul(matmul(mean, covariance), mean))
    return ndtr(-jnp.where((mean == 0).all(), 0, jnp.square(mean).sum() / spread))


@compiled()
def kmeans_rate(model: FactorModel, metric: Metric | None, *, num_samples: ArrayLike) -> Array:
    """The bound exp(-|mu|^4 / (8 Gamma)) on the mis-clustering rate (Wang, Theorem 4).

    Gamma = max(mu'V mu, ||V||_F^2 / s, |mu|^2 ||V|| / sqrt(s)), with mu and V both in the metric's
    coordinates. The paper leaves mu untransformed for D*, which makes it depend on the units.

    Args:
        model: A `FactorModel`.
        metric: A `Metric`, or None for the Euclidean distance.
        num_samples: s, the number of points in both classes together.

    >>> model = factor_model(jax.random.key(0), dim=20, eigenvalues=[4.0, 1.0], shift=[0, 0.5])
    >>> round(float(kmeans_rate(model, None, num_samples=500)), 2)
    0.93
    """
    mean, covariance = project(metric, 2 * model.class_mean, model.class_covariance)
    s = jnp.asarray(num_samples, mean.dtype)
    top = eigh(covariance)[0][-1]
    mean, covariance = mean / jnp.sqrt(top), covariance / top
    signal = jnp.square(mean).sum()
    terms = [matmul(matmul(mean, covariance), mean), (covariance**2).sum() / s, signal / s**0.5]
    return jnp.exp(-(signal**2) / (8 * jnp.stack(terms).max()))


@compiled()
def kmeans_required_signal(
    model: FactorModel, metric: Metric | None, *, num_samples: ArrayLike
) -> Array:
    """The |mu|^2 that k-means must far exceed, Psi(V) = ||V|| + tr(V) / s (Wang, Theorem 4).

    Psi is taken in the metric's coordinates, and divided by mu'M mu / |mu|^2 to return to the
    data's, so that metrics can be compared as in Table 2. The paper has BB' + Sigma for V, with
    which the condition can never hold. The model needs a shift.

    Args:
        model: A `FactorModel`.
        metric: A `Metric`, or None for the Euclidean distance.
        num_samples: s, the number of points in both classes together.

    Returns:
        The squared distance between the class means, a scalar.

    >>> model = factor_model(jax.random.key(0), dim=20, eigenvalues=[4.0, 1.0], shift=[0, 0.5])
    >>> round(float(kmeans_required_signal(model, None, num_samples=500)), 2)
    5.05
    """
    if model.shift is None:
        raise ValueError("model has no shift, but needs one to give mu a direction")
    mean, covariance = project(metric, model.class_mean, model.class_covariance)
    s = jnp.asarray(num_samples, mean.dtype)
    psi = eigh(covariance)[0][-1] + jnp.trace(covariance) / s
    return psi / safe_divide(jnp.square(mean).sum(), jnp.square(model.class_mean).sum())


@compiled()
def knn_rate(
    *,
    num_samples: ArrayLike,
    dim: ArrayLike,
    smoothness: ArrayLike = 1.0,
    margin: ArrayLike = 1.0,
    condition: ArrayLike = 1.0,
) -> Array:
    """The excess risk of k-NN up to a constant, (s / kappa^p)^(-a (1 + b) / (2a + p)).

    This is Wang's Theorem 5, for k of the order (s / kappa^p)^(2a / (2a + p)).

    Args:
        num_samples: s.
        dim: p, which is d for the Euclidean distance and K for D* and D**.
        smoothness: a, the Holder exponent of P(Y = 1 | X).
        margin: b, the exponent of the margin condition.
        condition: kappa = lambda_1 / lambda_K for D*, and 1 otherwise.

    >>> round(float(knn_rate(num_samples=10_000, dim=2)), 3)
    0.01
    """
    s, p, a, b, kappa = jnp.broadcast_arrays(
        *as_floats(num_samples, dim, smoothness, margin, condition)
    )
    return jnp.exp(-(jnp.log(s) - p * jnp.log(kappa)) * a * (1 + b) / (2 * a + p))
