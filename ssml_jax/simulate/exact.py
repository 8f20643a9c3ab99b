"""Draw the estimator's sufficient statistics from their exact law, with no raw views."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.checks import check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.guards import only_if
from ssml_jax._kernels.products import inner_products, matmul
from ssml_jax._kernels.variates import fair_binomial, wishart_factors
from ssml_jax.metric.moments import Moments, balanced_moments
from ssml_jax.simulate.model import FactorModel, class_loadings, colour_noise


def _screen_counts(given: dict[str, Any]) -> None:
    """Name a count that will make the moments NaN, while it is still on the host."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    for name, least in {"num_samples": 2, "num_views": 1}.items():
        count = given[name]
        if isinstance(count, int | float | np.number | np.ndarray) and np.ndim(count) == 0:
            count = float(count)
            if not (count >= least and float(np.asarray(count, dtype)).is_integer()):
                warnings.warn(
                    f"{name} is {count:.7g}, but needs to be a whole number of at least {least}, "
                    "so the moments are NaN. Round it.",
                    stacklevel=3,
                )


@compiled("noise_law", "factor_law", read=_screen_counts)
def sample_moments(
    key: Array,
    model: FactorModel,
    *,
    num_samples: ArrayLike,
    num_views: ArrayLike,
    noise_law: None = None,
    factor_law: None = None,
    view_correlation: None = None,
) -> Moments:
    """`Moments` with the law of `view_moments(sample_views(...))`, at a cost free of m and n.

    With C = B(I - alpha alpha')B' + Sigma / n and m1 ~ Binomial(m, 1/2), independently:

        SSW ~ Wishart(m (n - 1), Sigma)
        SSB / n ~ Wishart(m - 2, C) + vv',    v ~ N(2 sqrt(m1 (m - m1) / m) B alpha, C)
        mean ~ N((2 m1 / m - 1) B alpha, C / m)

    Both counts are traced, so a grid of them compiles once. The moments are NaN unless they are
    whole numbers with m >= 2 and n >= 1. This law holds only for Gaussian, independent views in
    equal numbers, so the last three arguments of `sample_views` are refused.

    Args:
        key: Draws the random numbers.
        model: A `FactorModel`.
        num_samples: m, the number of subjects.
        num_views: n, the number of views of each.
        noise_law: Refused, unless it is None.
        factor_law: Refused, unless it is None.
        view_correlation: Refused, unless it is None.

    >>> model = factor_model(jax.random.key(0), dim=5, eigenvalues=[4.0, 1.0])
    >>> moments = sample_moments(jax.random.key(1), model, num_samples=10**6, num_views=4)
    >>> round(float(jnp.trace(signal_covariance(moments))), 1)
    5.0
    """
    unequal = jnp.asarray(num_views).ndim
    if unequal or any(x is not None for x in (noise_law, factor_law, view_correlation)):
        raise ValueError(
            "sample_moments is exact only for Gaussian, independent views in equal numbers. Use "
            "sample_raw_moments for noise_law, factor_law or view_correlation, and sample_subjects "
            "with group_moments for a list as num_views."
        )
    (dim, rank), dtype = model.loadings.shape, model.loadings.dtype
    m, n = jnp.asarray(num_samples, dtype), jnp.asarray(num_views, dtype)
    check_shape("num_samples", m)
    valid = (m >= 2) & (n >= 1) & (m - jnp.floor(m) == 0) & (n - jnp.floor(n) == 0)
    m, n = jnp.where(valid, m, 2), jnp.where(valid, n, 1)

    # C = FF' for a factor F of K + d columns, so no covariance is ever factorised.
    between, within, spare = wishart_factors(key, rank + dim, m - 2, dim, m * (n - 1))
    loadings, gain = class_loadings(model), only_if(valid, jnp.ones_like(m))

    def coloured(white: Array, scale: Array) -> Array:
        noise = colour_noise(model, white[rank:].T).T * (scale / jnp.sqrt(n))
        return matmul(scale * loadings, white[:rank]) + noise

    between, mean = coloured(between, gain * jnp.sqrt(n)), coloured(spare[1:], gain / jnp.sqrt(m))
    if model.shift is not None:
        share = fair_binomial(spare[0], m) / m
        contrast = 2 * jnp.sqrt(m * n * share * (1 - share)) * model.class_mean
        between += jnp.where(jnp.arange(rank + dim + 1)[None] == rank + dim, contrast[:, None], 0)
        mean += (2 * share - 1) * model.class_mean
    within = gain * colour_noise(model, within.T).T
    return balanced_moments(gain * m, n, mean, inner_products(between), inner_products(within))
