"""The factor model X = BZ + noise, and its target metrics (Wang, Sections 2, 3 and 6.1)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats
from ssml_jax._boundary.checks import check_choice, check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._kernels import draws
from ssml_jax._kernels.eigen import psd_root
from ssml_jax._kernels.factorisations import orthonormal
from ssml_jax._kernels.guards import epsilon, only_if, safe_divide, safe_sqrt
from ssml_jax._kernels.products import matmul, scatter
from ssml_jax.metric.mahalanobis import Metric, normalised_metric
from ssml_jax.metric.spectral import DEFAULT_SHRINKAGE, WEIGHTS, whitened_factor


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FactorModel:
    """X = BZ + noise, where Var Z = I. Make one with `factor_model`.

    Attributes:
        loadings: (d, K) B, with orthogonal columns.
        noise_root: The symmetric root of the noise covariance: a scalar, (d,) or (d, d).
        shift: (K,) alpha, for Z ~ N(+-alpha, I - alpha alpha'), or None for Z ~ N(0, I).
    """

    loadings: Array
    noise_root: Array
    shift: Array | None

    @property
    def eigenvalues(self) -> Array:
        """(K,) the diagonal of B'B."""
        return jnp.square(self.loadings).sum(axis=0)

    @property
    def noise_covariance(self) -> Array:
        """(d, d) Sigma."""
        identity = jnp.eye(len(self.loadings), dtype=self.loadings.dtype)
        return scatter(colour_noise(self, identity))

    @property
    def class_mean(self) -> Array:
        """(d,) B alpha, the mean of class 1. Class 0 has its negative."""
        if self.shift is None:
            return jnp.zeros_like(self.loadings[:, 0])
        return matmul(self.loadings, self.shift)

    @property
    def class_covariance(self) -> Array:
        """(d, d) V = B(I - alpha alpha')B' + Sigma, the covariance of a view within a class."""
        return scatter(class_loadings(self).T) + self.noise_covariance


@compiled("dim")
def factor_model(
    key: Array,
    *,
    dim: int,
    eigenvalues: ArrayLike,
    noise: ArrayLike = 1.0,
    shift: ArrayLike | None = None,
    directions: ArrayLike | None = None,
) -> FactorModel:
    """The model B = U diag(eigenvalues)^(1/2), with U uniformly random (Wang, Section 6.1).

    A negative variance, a matrix that is no covariance or |shift| > 1 gives NaN.

    Args:
        key: Draws U.
        dim: d.
        eigenvalues: (K,) the diagonal of B'B, with K <= d.
        noise: A variance, (d,) variances, or a (d, d) covariance, which may be singular.
        shift: (K,) the paper's alpha, with norm at most 1, or None for Gaussian factors.
        directions: (d, K) in place of a random U. The columns are orthonormalised in order.

    >>> factor_model(jax.random.key(0), dim=5, eigenvalues=[4.0, 1.0]).loadings.shape
    (5, 2)
    """
    eigenvalues, noise, alpha = as_floats(eigenvalues, noise, 0.0 if shift is None else shift)
    check_count("dim", dim)
    check_shape("eigenvalues", eigenvalues, "rank")
    rank = len(eigenvalues)
    check_count("the number of eigenvalues", rank, high=dim, of="dim")
    check_shape("noise", noise, *[dim] * min(noise.ndim, 2))
    if shift is not None:
        check_shape("shift", alpha, rank)
        alpha = only_if(jnp.square(alpha).sum() <= 1 + 16 * epsilon(alpha), alpha)
    if directions is None:
        directions = draws.normal(key, (dim, rank), eigenvalues.dtype)
    directions = jnp.asarray(directions, eigenvalues.dtype)
    check_shape("directions", directions, dim, rank)
    q = orthonormal(directions)
    return FactorModel(
        loadings=q * (jnp.sign((q * directions).sum(axis=0)) * jnp.sqrt(eigenvalues))[None],
        noise_root=psd_root(noise) if noise.ndim == 2 else jnp.sqrt(noise),
        shift=None if shift is None else alpha,
    )


def colour_noise(model: FactorModel, white: Array) -> Array:
    """Turn standard normal vectors (..., d) into the model's noise."""
    if model.noise_root.ndim == 2:
        return matmul(white, model.noise_root)
    return white * jnp.broadcast_to(model.noise_root, white.shape)


def class_loadings(model: FactorModel) -> Array:
    """B (I - alpha alpha')^(1/2), in a form that holds at |alpha| = 1."""
    if model.shift is None:
        return model.loadings
    slack = safe_sqrt(1 - jnp.square(model.shift).sum())
    return model.loadings - jnp.outer(model.class_mean, model.shift) / (1 + slack)


@compiled("weighting")
def target_metric(
    model: FactorModel, *, weighting: str = "isotropic", shrinkage: ArrayLike = DEFAULT_SHRINKAGE
) -> Metric:
    """The metric that `spectral_metric` estimates with the same arguments (Wang, Section 3).

    "anisotropic" is M* = BB' / ||BB'||_F, and "isotropic" is M** = UU' / sqrt(K). The factor is
    (d, K).

    Args:
        model: A `FactorModel`.
        weighting: As in `spectral_metric`.
        shrinkage: As in `spectral_metric`.

    >>> model = factor_model(jax.random.key(0), dim=5, eigenvalues=[4.0, 1.0])
    >>> target_metric(model).eigenvalues.round().tolist()
    [4.0, 1.0]
    """
    check_choice("weighting", weighting, WEIGHTS)
    if weighting == "whitened":
        signal, noise = scatter(model.loadings.T), model.noise_covariance
        dim, rank = model.loadings.shape
        return normalised_metric(*whitened_factor(signal, noise, rank, shrinkage, dim))
    order = jnp.argsort(model.eigenvalues, descending=True)
    factor, values = model.loadings[:, order], model.eigenvalues[order]
    if weighting == "isotropic":
        factor = safe_divide(factor, safe_sqrt(values)[None])
    return normalised_metric(factor, values, orthogonal=True)
