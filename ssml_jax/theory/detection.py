"""When the spectral estimator finds a factor at all, if d is not small beside m.

Both functions are limits for a fixed K, Gaussian views and the noise sigma^2 I. A factor's
*strength* is l = n lambda / sigma^2, and c1 = (d - K) / (m - 1) and c2 = (d - K) / (m (n - 1)).
"""

import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats
from ssml_jax._boundary.checks import check_choice
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.guards import only_if
from ssml_jax.metric.spectral import WEIGHTS


def _ratios(
    weighting: str, dim: Array, rank: Array | int, noise: Array, m: Array, n: Array
) -> tuple[Array, Array]:
    """c1 and c2, or NaN if the setting is impossible."""
    check_choice("weighting", weighting, WEIGHTS)
    valid = (dim >= rank) & (rank >= 1) & (noise >= 0) & (m > 1) & (n > 1)
    return only_if(valid, ((dim - rank) / (m - 1), (dim - rank) / (m * (n - 1))))


@compiled("weighting")
def factor_threshold(
    *,
    dim: ArrayLike,
    rank: ArrayLike,
    noise: ArrayLike,
    num_samples: ArrayLike,
    num_views: ArrayLike,
    weighting: str = "isotropic",
) -> Array:
    """The eigenvalue of BB' below which the estimate holds no trace of a factor.

    It is l sigma^2 / n, for c1 = (d - K) / (m - 1), c2 = (d - K) / (m (n - 1)) and

        plain:     the root l of c1 / l^2 + c2 / (l + c1 + c2)^2 = 1
        whitened:  l = (sqrt(c1 + c2 - c1 c2) + c2) / (1 - c2), which is infinite if c2 >= 1

    This is a limit as d and m grow together, and is beyond Wang's paper. The arguments broadcast.

    Args:
        dim: d, the number of features.
        rank: K, the number of factors.
        noise: sigma^2, the variance of the noise in each feature.
        num_samples: m, the number of subjects.
        num_views: n, the number of views of each.
        weighting: "isotropic" and "anisotropic" are both plain. "whitened" has no shrinkage.

    Returns:
        The least lambda that is found.

    >>> sizes = {"dim": 200, "rank": 1, "noise": 1.0, "num_samples": 400, "num_views": 2}
    >>> [round(float(factor_threshold(**sizes, weighting=x)), 2) for x in ("isotropic", "whitened")]
    [0.39, 1.36]
    """
    d, k, noise, m, n = jnp.broadcast_arrays(*as_floats(dim, rank, noise, num_samples, num_views))
    c1, c2 = _ratios(weighting, d, k, noise, m, n)
    if weighting == "whitened":
        strength = jnp.where(c2 >= 1, jnp.inf, (jnp.sqrt(c1 + c2 - c1 * c2) + c2) / (1 - c2))
        return strength * noise / n
    # The left side is convex and falls, so Newton's steps rise to the root.
    strength = jnp.sqrt(c1)
    for _ in range(12):
        first, second = c1 / strength**2, c2 / (strength + c1 + c2) ** 2
        slope = 2 * first / strength + 2 * second / (strength + c1 + c2)
        strength += (first + second - 1) / slope
    return jnp.where(c1 == 0, 0, strength) * noise / n


@compiled("weighting")
def factor_overlap(
    eigenvalues: ArrayLike,
    *,
    dim: ArrayLike,
    noise: ArrayLike,
    num_samples: ArrayLike,
    num_views: ArrayLike,
    weighting: str = "isotropic",
) -> Array:
    """The squared cosine between each factor's direction and its estimate.

    It is 0 up to `factor_threshold`. Above it, with that function's c1 and c2, and with
    l = n lambda / sigma^2:

        plain:     (1 - c1 / l^2 - c2 / (l + c1 + c2)^2) / (1 + c1 / l)
        whitened:  (1 - c1 / l^2 - c2 (1 + l)^2 / l^2) / (1 + c1 / l)

    Estimates of factors whose eigenvalues nearly tie mix with each other. The cosine is then that
    with the span of those estimates. The other arguments broadcast against the leading axes.

    Args:
        eigenvalues: (..., K) those of BB'.
        dim: d, the number of features.
        noise: sigma^2, the variance of the noise in each feature.
        num_samples: m, the number of subjects.
        num_views: n, the number of views of each.
        weighting: "isotropic" and "anisotropic" are both plain. "whitened" has no shrinkage.

    Returns:
        (..., K) squared cosines.

    >>> overlaps = factor_overlap([3.0, 0.1], dim=200, noise=1.0, num_samples=400, num_views=2)
    >>> [round(float(x), 2) for x in overlaps]
    [0.9, 0.0]
    """
    values, *sizes = as_floats(eigenvalues, dim, noise, num_samples, num_views)
    if values.ndim == 0:
        raise ValueError("eigenvalues is a scalar, but needs (..., rank), as in [3.0]")
    rank = values.shape[-1]
    values, d, noise, m, n = jnp.broadcast_arrays(values, *(x[..., None] for x in sizes))
    c1, c2 = _ratios(weighting, d, rank, noise, m, n)
    weakness = noise / (n * jnp.where(values == 0, 1, values))  # 1 / l, which may be 0.
    if weighting == "whitened":
        lost = c1 * weakness**2 + c2 * (1 + weakness) ** 2
    else:
        lost = c1 * weakness**2 + c2 * (weakness / (1 + (c1 + c2) * weakness)) ** 2
    return only_if(values >= 0, jnp.sign(values) * jnp.maximum(1 - lost, 0) / (1 + c1 * weakness))
