"""Mixtures of spherical Gaussians (Chen and Yang, Section 3.3)."""

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats
from ssml_jax._boundary.checks import check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels import draws
from ssml_jax._kernels.guards import only_if


@compiled("num_samples", "dim", "num_clusters")
def sample_mixture(
    key: Array,
    *,
    num_samples: int,
    dim: int,
    num_clusters: int,
    separation: ArrayLike,
    noise: ArrayLike = 1.0,
) -> tuple[Array, Array]:
    """Points N(mean_k, sigma_k^2 I) in equal clusters, whose means are all `separation` apart.

    This is the model of `theory.recovery_separation`. The means are a regular simplex about the
    origin, in the first K - 1 features. A negative separation or variance gives NaN.

    Args:
        key: Draws the noise.
        num_samples: n. The clusters' sizes differ by at most one.
        dim: p, at least K - 1.
        num_clusters: K, at most n.
        separation: The distance between any two means.
        noise: sigma^2, the variance in each feature: a scalar, or (K,) with one for each cluster.

    Returns:
        (n, p) points and their (n,) labels, cluster by cluster.

    >>> key = jax.random.key(0)
    >>> x, y = sample_mixture(key, num_samples=6, dim=4, num_clusters=3, separation=9.0)
    >>> x.shape, y.tolist()
    ((6, 4), [0, 0, 1, 1, 2, 2])
    """
    check_count("num_samples", num_samples)
    check_count("num_clusters", num_clusters, high=num_samples, of="num_samples")
    check_count("dim", dim, low=max(num_clusters - 1, 1))
    separation, noise = as_floats(separation, noise)
    check_shape("separation", separation)
    check_shape("noise", noise, *[num_clusters] * min(noise.ndim, 1))

    labels = np.arange(num_samples) * num_clusters // num_samples
    corners = jnp.asarray(scipy.linalg.helmert(num_clusters).T / 2**0.5, noise.dtype)
    means = jnp.pad(separation * corners, [(0, 0), (0, dim - num_clusters + 1)])
    spreads = jnp.sqrt(jnp.broadcast_to(noise, num_clusters))
    white = draws.normal(key, (num_samples, dim), noise.dtype, stream=2)
    x = means[labels] + spreads[labels, None] * white
    return only_if((separation >= 0) & (noise >= 0).all(), x), jnp.asarray(labels, jnp.int32)
