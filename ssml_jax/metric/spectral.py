"""The spectral metrics: Wang's Algorithm 1, its isotropic form, and a whitened form."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base.boundary import compiled
from ssml_jax._base.casts import ArrayLike
from ssml_jax._base.checks import check_choice, check_count, check_unused
from ssml_jax._base.eigen import scaled_eigenvectors, top_eigenpairs
from ssml_jax._base.factorisations import eigh, unstacked
from ssml_jax._base.guards import all_finite, epsilon, if_needed, only_if, safe_divide, safe_sqrt
from ssml_jax._base.products import matmul
from ssml_jax.metric.mahalanobis import Metric, normalised_metric
from ssml_jax.metric.moments import Moments, noise_covariance, signal_covariance, total_variances

WEIGHTINGS = ("isotropic", "anisotropic", "whitened")
DEFAULT_SHRINKAGE = 0.03


@compiled("rank", "weighting")
def spectral_metric(
    moments: Moments,
    *,
    rank: int,
    weighting: str = "isotropic",
    shrinkage: ArrayLike | None = None,
) -> Metric:
    """Estimate the metric from the top eigenpairs (l_k, u_k) of R-hat (Wang, Algorithm 1).

    M is proportional to sum_k w_k u_k u_k'. A direction whose eigenvalue is not positive beyond
    rounding gets no weight, `Metric.rank` counts the others, and with none M is zero.

    Args:
        moments: Of d features.
        rank: K, at most d.
        weighting: "anisotropic" has w = l and estimates D*. "isotropic" has w = 1 and estimates
            D** (Section 5.3). "whitened" is beyond the paper: it has w = l / (1 + l), for the
            eigenpairs of R-hat against S = (1 - g) S_w + g tr(S_w) I / d, with u'Su = 1.
        shrinkage: g, from 0 to 1, and by default 0.03. Only "whitened" takes it.

    Returns:
        A `Metric` with a (d, K) factor. The fields are `factor` and `eigenvalues`.

    >>> views = [[[0.0, 1.0], [0.0, -1.0]], [[4.0, -1.0], [4.0, 1.0]]]
    >>> float(spectral_metric(view_moments(views), rank=1).distance([0, 0], [3, 5]))
    9.0
    """
    shrinkage = read_shrinkage(shrinkage, weighting)
    return metric_of_moments(moments, rank, weighting, shrinkage, len(moments.mean))


def read_shrinkage(shrinkage: ArrayLike | None, weighting: str) -> ArrayLike:
    """The shrinkage or its default. Raises if it is given with a weighting that has none."""
    check_choice("weighting", weighting, WEIGHTINGS)
    if weighting != "whitened":
        check_unused(f"the weighting is {weighting!r}, not 'whitened'", shrinkage=shrinkage)
    return DEFAULT_SHRINKAGE if shrinkage is None else shrinkage


@compiled("rank", "weighting")
def metric_of_moments(
    moments: Moments, rank: int, weighting: str, shrinkage: ArrayLike, dim: ArrayLike
) -> Metric:
    """`spectral_metric`, for moments in the coordinates of a subspace of `dim` features."""
    covariances = signal_covariance(moments), noise_covariance(moments), total_variances(moments)
    return metric_of_covariances(*covariances, rank, weighting, shrinkage, dim)


def metric_of_covariances(
    signal: Array,
    noise: Array,
    variances: Array,
    rank: int,
    weighting: str,
    shrinkage: ArrayLike,
    dim: ArrayLike,
) -> Metric:
    """The spectral metric of a signal and a noise covariance.

    `variances` are the features' and set the scale of rounding. `dim` is the number of features,
    which is more than the covariances' size if they are in the coordinates of a subspace.
    """
    check_choice("weighting", weighting, WEIGHTINGS)
    check_count("rank", rank, high=len(signal), of="the dimension")
    valid = all_finite(signal, variances)
    signal = jnp.where(valid, signal, 0)
    if weighting == "whitened":
        shrinkage = jnp.asarray(shrinkage, signal.dtype)
        valid &= (shrinkage >= 0) & (shrinkage <= 1)
        basis = whitener(signal, noise, variances, shrinkage, dim)
        signal = matmul(matmul(basis.T, signal), basis)

    def in_features(columns: Array) -> Array:
        return matmul(basis, columns) if weighting == "whitened" else columns

    values, vectors = top_eigenpairs(signal, rank)
    own = matmul(variances, jnp.square(in_features(vectors)))
    rounding = _resolution(signal) * (jnp.abs(values[0]) + own)

    def roots(values: Array) -> Array:
        kept = jnp.where(values > rounding, values, 0)
        weights = {"anisotropic": kept, "isotropic": jnp.sign(kept), "whitened": kept / (1 + kept)}
        return safe_sqrt(weights[weighting])

    factor = in_features(scaled_eigenvectors(signal, values, vectors, roots))
    return only_if(valid, normalised_metric(factor, values))


def whitener(
    signal: Array, noise: Array, variances: Array, shrinkage: Array, dim: ArrayLike
) -> Array:
    """A matrix W with W'SW = I, for the shrunk noise covariance S.

    Features are brought to one scale first, so that their units cost no precision. Noise below
    the rounding level is raised to it, and a direction in which nothing varies gets no weight.
    """
    identity = jnp.eye(len(noise), dtype=noise.dtype)
    level = jnp.trace(noise) / jnp.asarray(dim, noise.dtype)
    shrunk = (1 - shrinkage) * noise + shrinkage * level * identity
    floor = _resolution(noise)
    spread = safe_sqrt(jnp.maximum(jnp.diag(shrunk), floor * variances))
    scale = safe_divide(1, spread)
    shrunk *= scale[:, None] * scale[None]
    values, vectors = top_eigenpairs(shrunk, len(noise))
    basis = scale[:, None] * scaled_eigenvectors(
        shrunk, values, vectors, lambda values: 1 / jnp.sqrt(jnp.maximum(values, floor))
    )
    total = jax.lax.stop_gradient(signal + noise)
    return within_range(basis, total, values[-1] < floor)


@compiled()
def within_range(columns: Array, covariance: Array, needed: Array) -> Array:
    """The columns, less their parts along the covariance's null directions if that is `needed`."""
    covariance = jax.lax.stop_gradient(covariance)

    def null_directions(_: Array) -> Array:
        scale, floor = safe_divide(1, safe_sqrt(jnp.diag(covariance))), _resolution(covariance)
        constants = jnp.diag(jnp.where(scale == 0, 1, 0))
        values, vectors = unstacked(eigh, covariance * scale[:, None] * scale[None] + constants)
        vectors = scale[:, None] * jnp.where(jnp.abs(vectors) > floor, vectors, 0)
        return jnp.where(
            (values < floor * values[-1])[None], unstacked(jnp.linalg.qr, vectors)[0], 0
        )

    null = if_needed(needed, null_directions, jnp.zeros_like(covariance))
    return columns - matmul(null, matmul(null.T, columns))


def _resolution(matrix: Array) -> float:
    """The relative rounding error to expect in a scatter matrix's eigenvalues."""
    return (8 + math.sqrt(len(matrix))) * epsilon(matrix)
