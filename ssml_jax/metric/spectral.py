"""The spectral metrics: Wang's Algorithm 1, its isotropic form, and a whitened form."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.checks import check_choice, check_count, check_unused
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.eigen import top_eigenpairs, weighted_eigenvectors
from ssml_jax._kernels.products import diagonal, matmul
from ssml_jax._kernels.whitening import shrunk, whitener
from ssml_jax.metric.mahalanobis import Metric, normalised_metric
from ssml_jax.metric.moments import Moments, noise_covariance, signal_covariance, total_variances

WEIGHTS: dict[str, Callable[[Array], Array]] = {
    "isotropic": jnp.sign,
    "anisotropic": lambda values: values,
    "whitened": lambda values: values / (1 + values),
}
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
        weighting: "anisotropic" is Algorithm 1 as printed: it has w = l and estimates D*.
            "isotropic" has w = 1 and estimates D** (Section 5.3). "whitened" is beyond the paper:
            it has w = l / (1 + l), for the eigenpairs of R-hat against
            S = (1 - g) S_w + g tr(S_w) I / d, with u'Su = 1.
        shrinkage: g, from 0 to 1, and by default 0.03. Only "whitened" takes it.

    Returns:
        A `Metric` with a (d, K) factor.

    >>> views = [[[0.0, 1.0], [0.0, -1.0]], [[4.0, -1.0], [4.0, 1.0]]]
    >>> float(spectral_metric(view_moments(views), rank=1).distance([0, 0], [3, 5]))
    9.0
    """
    check_count("rank", rank, high=len(moments.mean), of="the dimension")
    unit, moments = moments.unit, dataclasses.replace(moments, unit=1.0)
    shrinkage, r_hat = read_shrinkage(shrinkage, weighting), signal_covariance(moments)
    if weighting == "whitened":
        noise = noise_covariance(moments)
        return normalised_metric(*whitened_factor(r_hat, noise, rank, shrinkage, len(r_hat)))
    values, vectors = top_eigenpairs(r_hat, rank, least=0.0)
    variances = matmul(total_variances(moments), jnp.square(vectors))
    factor = weighted_eigenvectors(r_hat, values, vectors, WEIGHTS[weighting], variances)
    return normalised_metric(factor, unit * (unit * values), orthogonal=True)


def whitened_factor(
    signal: Array, noise: Array, rank: int, shrinkage: ArrayLike, dim: int
) -> tuple[Array, Array]:
    """Algorithm 1's L, not yet normalised, and eigenvalues, with the shrunk noise made white."""
    basis = whitener(shrunk(noise, jnp.asarray(shrinkage, noise.dtype), dim), signal + noise)
    white = matmul(matmul(basis.T, signal), basis)
    values, vectors = top_eigenpairs(white, rank, least=0.0)
    variances = matmul(diagonal(signal + noise), jnp.square(matmul(basis, vectors)))
    factor = weighted_eigenvectors(white, values, vectors, WEIGHTS["whitened"], variances)
    return matmul(basis, factor), values


def read_shrinkage(shrinkage: ArrayLike | None, weighting: str) -> ArrayLike:
    """The shrinkage or its default. Raises if it is given with a weighting that has none."""
    check_choice("weighting", weighting, WEIGHTS)
    if weighting != "whitened":
        check_unused(f"the weighting is {weighting!r}, not 'whitened'", shrinkage=shrinkage)
    return DEFAULT_SHRINKAGE if shrinkage is None else shrinkage
