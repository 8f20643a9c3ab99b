"""Wishart, chi-square and binomial draws, at any traced degrees of freedom."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._kernels import draws
from ssml_jax._kernels.products import matmul

# Above this count the rounded normal is within 1e-6 of the binomial in total variation. Below it,
# the table reaches over six standard deviations.
_NORMAL_LIMIT, _TABLE = 1e5, 1024
_STREAM = 4  # A key's earlier streams draw a model and its raw data, so one key can serve all.


def wishart_factors(
    key: Array, size: int, df: Array, smaller: int, other_df: Array
) -> tuple[Array, Array, Array]:
    """Bartlett's triangles F and G of two independent Wishart matrices, and size + 1 normals.

    FF' ~ Wishart(df, I) but for one more column of normals in F, and GG' ~ Wishart(other_df, I) has
    the `smaller` size. F is a lower triangle and G an upper one, so they share one normal matrix.
    """
    normals = draws.normal(key, (size + 1, size + 1), df.dtype, _STREAM)
    steps = jnp.arange(size, dtype=df.dtype)
    freedom = jnp.concatenate([df - steps, other_df - steps[:smaller][::-1]])
    chi = jnp.where(freedom > 0, jnp.sqrt(chi_square(key, jnp.maximum(freedom, 1))), 0)

    i, j = jnp.arange(size, dtype=df.dtype)[:, None], jnp.arange(size + 1, dtype=df.dtype)[None]
    drawn = ((j < i) & (j < df)) | (j == size)
    f = jnp.where(drawn, normals[:size], jnp.where(i == j, chi[:size, None], 0))
    i, j = i[:smaller], j[:, :smaller]
    drawn = (j > i) & (smaller - 1 - j < other_df)
    g = jnp.where(drawn, normals[:smaller, :smaller], jnp.where(i == j, chi[size:, None], 0))
    return f, g, normals[size]


def chi_square(key: Array, df: Array) -> Array:
    """Chi-square draws for df >= 1, by Marsaglia and Tsang's method.

    `jax.random.chisquare` draws one value at a time on a CPU, and in float32 its acceptance test
    cancels at large df. Here all values are drawn together, and the test uses a series.
    """
    shape = df / 2 + 1 - 1 / 3  # Gamma(a) is Gamma(a + 1) U^(1/a).

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        attempt, found = state
        z = draws.normal(key, (5, len(df)), df.dtype, _STREAM + 1 + attempt)
        t = z[0] * jax.lax.rsqrt(9 * shape)
        # Minus half the sum of two squared normals is the logarithm of a uniform.
        level, boost = z[1] ** 2 + z[2] ** 2, z[3] ** 2 + z[4] ** 2
        series = t**4 * (-1 / 4 + t / 5 - t**2 / 6 + t**3 / 7)
        remainder = jnp.where(jnp.abs(t) < 0.02, series, jnp.log1p(t) - t + t**2 / 2 - t**3 / 3)
        accept = jnp.isnan(found) & (t > -1) & (-level / 2 < 3 * shape * remainder)
        value = 2 * (shape + shape * t * (3 + t * (3 + t))) * jnp.exp(-boost / df)
        return attempt + 1, jnp.where(accept, jnp.maximum(value, 0), found)

    def unfinished(state: tuple[Array, Array]) -> Array:
        return (jnp.isnan(state[1]) & jnp.isfinite(df)).any()

    return jax.lax.while_loop(unfinished, propose, (jnp.int32(0), jnp.full_like(df, jnp.nan)))[1]


def fair_binomial(normal: Array, count: Array) -> Array:
    """Binomial(count, 1/2) from a normal. Its size inverts half the law, and its sign picks one.

    `jax.random.binomial` is overdispersed at huge counts in float32, and slow to compile.
    """
    values = jnp.ceil(count / 2) + jnp.arange(_TABLE, dtype=count.dtype)
    ratios = jnp.maximum(count - values + 1, 0) / values
    logs = jnp.where(jnp.arange(_TABLE) > 0, jnp.maximum(jnp.log(ratios), -1e3), 0)
    chances = jnp.exp(_running_sums(logs))
    cumulative = _running_sums(jnp.where(2 * values == count, chances / 2, chances))
    level = jax.scipy.special.erf(jnp.abs(normal) / 2**0.5) * cumulative[-1]
    upper = values[(cumulative < level).sum()]
    exact = jnp.where(normal > 0, upper, count - upper)
    return jnp.where(
        count > _NORMAL_LIMIT, jnp.round((count + jnp.sqrt(count) * normal) / 2), exact
    )


def _running_sums(table: Array) -> Array:
    """`jnp.cumsum`, along the rows of a square and then down it. XLA's own takes eight kernels."""
    side = math.isqrt(len(table))
    up_to: Any = np.triu(np.ones((side, side), table.dtype))
    before: Any = np.triu(up_to, 1)
    along = matmul(table.reshape(side, side), up_to)
    return (along + matmul(along[:, -1], before)[:, None]).ravel()
