"""Mixtures of Gaussian processes (Chen and Yang, Section 3.4)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats
from ssml_jax._boundary.checks import check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._kernels.eigen import psd_root
from ssml_jax._kernels.guards import only_if
from ssml_jax._kernels.products import matmul
from ssml_jax.simulate.laws import Law, draw
from ssml_jax.simulate.views import read_sizes


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CurveMixture:
    """Cluster k's curves are means_k + scales_k g'root + noise, for standard normal g.

    Attributes:
        grid: (p,) where the curves are sampled.
        means: (K, p).
        root: (J, p) a factor of the process's covariance on the grid, root'root.
        scales: (K,) each cluster's multiple of the process.
        noise: The variance of the white noise at each grid point.
    """

    grid: Array
    means: Array
    root: Array
    scales: Array
    noise: Array


def curve_mixture(
    grid: ArrayLike,
    means: ArrayLike,
    *,
    spectrum: ArrayLike | None = None,
    covariance: ArrayLike | Callable[[Array, Array], Array] | None = None,
    scales: ArrayLike = 1.0,
    noise: ArrayLike = 0.0,
) -> CurveMixture:
    """The mixture of N(means_k, scales_k^2 Sigma) on a grid (Chen and Yang, Section 3.4).

    Give either `spectrum` or `covariance`. A negative variance, or a kernel that is no covariance,
    gives NaN.

    Args:
        grid: (p,).
        means: (K, p) the mean curves.
        spectrum: (J,) Sigma's eigenvalues, for the eigenfunctions cos(pi j u), j = 1, ..., J, of
            unit norm, where u runs from 0 to 1 over the grid.
        covariance: Sigma(s, t) as a function of two scalars, or as a (p, p) matrix.
        scales: A scalar, or (K,).
        noise: The variance of white noise added to each value.

    >>> mixture = curve_mixture([0, 0.5, 1], [[0, 0, 0], [1, 1, 1]], spectrum=[0.1])
    >>> mixture.grid.tolist()
    [0.0, 0.5, 1.0]
    """
    if (spectrum is None) == (covariance is None):
        raise ValueError("curve_mixture needs one of spectrum and covariance, and not both")
    grid, means, scales, noise = as_floats(grid, means, scales, noise)
    check_shape("grid", grid, "points")
    check_shape("means", means, "clusters", len(grid))
    check_shape("scales", scales, *[len(means)] * min(scales.ndim, 1))
    check_shape("noise", noise)
    if spectrum is not None:
        values = jnp.asarray(spectrum, grid.dtype)
        check_shape("spectrum", values, "terms")
        length, terms = jnp.ptp(grid), jnp.arange(1, len(values) + 1, dtype=grid.dtype)
        waves = jnp.cos(jnp.pi * jnp.outer(terms, (grid - grid.min()) / length))
        root = jnp.sqrt(2 * values / length)[:, None] * waves
    else:
        if callable(covariance):
            covariance = _tabulated(covariance, grid)
        matrix = jnp.asarray(covariance, grid.dtype)
        check_shape("covariance", matrix, len(grid), len(grid))
        root = psd_root(matrix)
    scales = jnp.broadcast_to(scales, len(means))
    return CurveMixture(grid, means, root, scales, only_if(noise >= 0, noise))


@compiled()
def _tabulated(covariance: Callable[[Array, Array], Array], grid: Array) -> Array:
    return jax.vmap(jax.vmap(covariance, (None, 0)), (0, None))(grid, grid)


@compiled("cluster_sizes", "noise_law", "factor_law", read=read_sizes)
def sample_curves(
    key: Array,
    mixture: CurveMixture,
    *,
    cluster_sizes: Sequence[int],
    noise_law: Law | None = None,
    factor_law: Law | None = None,
) -> tuple[Array, Array]:
    """(n, p) curves and their (n,) labels, cluster by cluster (Chen and Yang, Section 3.4).

    `cluster_sizes` holds K Python integers, whose sum is n. `factor_law` draws the process's
    coefficients g and `noise_law` the white noise, as in `sample_views`.

    Args:
        key: Draws the random numbers.
        mixture: A `CurveMixture` of K clusters.
        cluster_sizes: The number of curves in each cluster.
        noise_law: As in `sample_views`.
        factor_law: As in `sample_views`.

    Returns:
        The (n, p) curves, and their (n,) labels.

    >>> mixture = curve_mixture([0, 0.5, 1], [[0, 0, 0], [1, 1, 1]], spectrum=[0.1])
    >>> curves, labels = sample_curves(jax.random.key(0), mixture, cluster_sizes=(2, 1))
    >>> curves.shape, labels.tolist()
    ((3, 3), [0, 0, 1])
    """
    if np.shape(cluster_sizes) != mixture.scales.shape:
        raise ValueError(f"cluster_sizes is {cluster_sizes}, but needs {len(mixture.means)} sizes")
    for size in cluster_sizes:
        check_count("a cluster's size", size)
    labels = jnp.asarray(np.repeat(np.arange(len(cluster_sizes)), cluster_sizes), jnp.int32)
    (terms, points), dtype = mixture.root.shape, mixture.root.dtype
    factors = draw("factor_law", factor_law, key, (len(labels), terms), dtype, stream=1)
    noise = draw("noise_law", noise_law, key, (len(labels), points), dtype, stream=2)
    process = mixture.scales[labels, None] * matmul(factors, mixture.root)
    return mixture.means[labels] + process + jnp.sqrt(mixture.noise) * noise, labels
