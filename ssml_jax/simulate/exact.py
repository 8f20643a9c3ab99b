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
from ssml_jax._kernels import draws
from ssml_jax._kernels.guards import only_if
from ssml_jax._kernels.products import matmul, scatter
from ssml_jax.metric.moments import Moments, balanced_moments
from ssml_jax.simulate.model import FactorModel, class_loadings, colour_noise

# Above this count the rounded normal is within 1e-6 of the binomial in total variation. Below it,
# the table reaches over six standard deviations.
_NORMAL_LIMIT, _TABLE = 1e5, 1024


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

    Returns:
        The `Moments`.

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
    valid = (m >= 2) & (n >= 1) & (m % 1 == 0) & (n % 1 == 0)
    m, n = jnp.where(valid, m, 2), jnp.where(valid, n, 1)
    normal_key, chi_key, count_key = jax.random.split(key, 3)

    # C = F'F for a factor F of K + d rows, so no covariance is ever factorised. One normal matrix
    # holds both Bartlett triangles, one on each side of its diagonal, and two spare rows.
    size = rank + dim
    normals = draws.normal(normal_key, (size + 2, size), dtype)
    between_df = m - 2 - jnp.arange(size, dtype=dtype)
    within_df = m * (n - 1) - jnp.arange(dim, dtype=dtype)
    chi = jnp.sqrt(_chi_square(chi_key, jnp.maximum(jnp.concatenate([between_df, within_df]), 1)))
    between = _bartlett(normals[:size], chi[:size], between_df)
    within = _bartlett(normals[:dim, :dim].T, chi[size:], within_df)

    white = jnp.concatenate([between, normals[size:]])
    rows = matmul(white[:, :rank], class_loadings(model).T)
    rows += colour_noise(model, white[:, rank:]) / jnp.sqrt(n)
    contrast, mean = rows[size], rows[size + 1] / jnp.sqrt(m)
    if model.shift is not None:
        share = _fair_binomial(count_key, m) / m
        contrast += 2 * jnp.sqrt(m * share * (1 - share)) * model.class_mean
        mean += (2 * share - 1) * model.class_mean
    between = n * (scatter(rows[:size]) + jnp.outer(contrast, contrast))
    return only_if(
        valid, balanced_moments(m, n, mean, between, scatter(colour_noise(model, within)))
    )


def _bartlett(normals: Array, chi: Array, df: Array) -> Array:
    """Bartlett's triangle T, with T'T ~ Wishart(df[0], I). Rows past that many are zero."""
    return jnp.where(df[:, None] > 0, jnp.triu(normals, 1) + jnp.diag(chi), 0)


def _chi_square(key: Array, df: Array) -> Array:
    """Chi-square draws for df >= 1, by Marsaglia and Tsang's method.

    `jax.random.chisquare` draws one value at a time on a CPU, and in float32 its acceptance test
    cancels at large df. Here all values are drawn together, and the test uses a series.
    """
    shape = df / 2 + 1 - 1 / 3  # Gamma(a) is Gamma(a + 1) U^(1/a).

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        attempt, found = state
        tiny = float(jnp.finfo(df.dtype).tiny)
        uniform = jax.random.uniform(jax.random.fold_in(key, attempt), (3, len(df)), df.dtype, tiny)
        t = jax.scipy.special.ndtri(uniform[0]) / jnp.sqrt(9 * shape)
        series = t**4 * (-1 / 4 + t / 5 - t**2 / 6 + t**3 / 7)
        remainder = jnp.where(jnp.abs(t) < 0.02, series, jnp.log1p(t) - t + t**2 / 2 - t**3 / 3)
        accept = jnp.isnan(found) & (t > -1) & (jnp.log(uniform[1]) < 3 * shape * remainder)
        value = 2 * (shape + shape * t * (3 + t * (3 + t))) * uniform[2] ** (2 / df)
        return attempt + 1, jnp.where(accept, jnp.maximum(value, 0), found)

    def unfinished(state: tuple[Array, Array]) -> Array:
        return (jnp.isnan(state[1]) & jnp.isfinite(df)).any()

    return jax.lax.while_loop(unfinished, propose, (jnp.int32(0), jnp.full_like(df, jnp.nan)))[1]


def _fair_binomial(key: Array, count: Array) -> Array:
    """Binomial(count, 1/2), by inverting the upper half of its law and drawing a side.

    `jax.random.binomial` is overdispersed at huge counts in float32, and slow to compile.
    """
    normal = jax.random.normal(key, dtype=count.dtype)
    values = jnp.ceil(count / 2) + jnp.arange(_TABLE, dtype=count.dtype)
    chances = jnp.cumprod((jnp.maximum(count - values + 1, 0) / values).at[0].set(1))
    cumulative = jnp.cumsum(jnp.where(2 * values == count, chances / 2, chances))
    level = jax.scipy.special.erf(jnp.abs(normal) / 2**0.5) * cumulative[-1]
    upper = values[(cumulative < level).sum()]
    exact = jnp.where(normal > 0, upper, count - upper)
    return jnp.where(
        count > _NORMAL_LIMIT, jnp.round((count + jnp.sqrt(count) * normal) / 2), exact
    )
