"""When the relaxation recovers the clusters (Chen and Yang, Section 3.3)."""

import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats
from ssml_jax._boundary.checks import check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.factorisations import eigh
from ssml_jax._kernels.products import squared_distances


@compiled()
def squared_snr(
    means: ArrayLike,
    covariance: ArrayLike,
    *,
    min_cluster_size: ArrayLike,
    psi_norm: ArrayLike = 1.0,
) -> Array:
    """SNR^2 = min(D^2 / (L^2 ||Sigma||_op), n_min D^4 / (L^4 ||Sigma||_HS^2)) (Theorem 3.3).

    D is the least distance between two means. For a `CurveMixture`, pass its `means` and `root`
    through `l2_points` or `sobolev_points`, and take root'root as the covariance.

    Args:
        means: (K, p), with K >= 2.
        covariance: Sigma, which dominates every cluster's: (p, p), or a vector of its eigenvalues.
        min_cluster_size: n_min.
        psi_norm: L, which is 1 for Gaussians.

    >>> float(squared_snr([[0.0], [4.0]], [2.0], min_cluster_size=10))
    8.0
    """
    means, spectrum, size, psi_norm = as_floats(means, covariance, min_cluster_size, psi_norm)
    check_shape("means", means, "clusters", "features")
    check_count("the number of means", len(means), low=2)
    if spectrum.ndim != 1:
        check_shape("covariance", spectrum, means.shape[1], means.shape[1])
        spectrum = eigh(spectrum)[0]
    gaps = jnp.fill_diagonal(squared_distances(means, means), jnp.inf, inplace=False)
    signal = gaps.min() / psi_norm**2
    return jnp.minimum(signal / spectrum.max(), size * (signal / jnp.linalg.norm(spectrum)) ** 2)


@compiled()
def recovery_snr(*, num_samples: ArrayLike, min_cluster_size: ArrayLike) -> Array:
    """The SNR^2 for exact recovery up to a constant, max(n / n_min, log n) (Corollary 3.4).

    Args:
        num_samples: n, the number of points.
        min_cluster_size: n_min, the size of the smallest cluster.

    >>> float(recovery_snr(num_samples=200, min_cluster_size=20))
    10.0
    """
    n, smallest = jnp.broadcast_arrays(*as_floats(num_samples, min_cluster_size))
    return jnp.maximum(n / smallest, jnp.log(n))


@compiled()
def recovery_separation(
    *, num_samples: ArrayLike, dim: ArrayLike, num_clusters: ArrayLike, noise: ArrayLike = 1.0
) -> Array:
    """The distance D of the means above which, as n grows, the clusters are recovered exactly.

        D^2 = 4 sigma^2 (1 + sqrt(1 + K p / (n log n))) log n

    This is Corollary 3.4 with its constant, for equal clusters with covariance sigma^2 I in p
    dimensions (Chen and Yang, 2021, "Cutoff for exact recovery of Gaussian mixture models").

    Args:
        num_samples: n, the number of points.
        dim: p, the number of features.
        num_clusters: K.
        noise: sigma^2, the variance of the noise in each feature.

    >>> round(float(recovery_separation(num_samples=200, dim=10, num_clusters=4)), 2)
    6.54
    """
    n, p, k, noise = jnp.broadcast_arrays(*as_floats(num_samples, dim, num_clusters, noise))
    return jnp.sqrt(4 * noise * (1 + jnp.sqrt(1 + k * p / (n * jnp.log(n)))) * jnp.log(n))
