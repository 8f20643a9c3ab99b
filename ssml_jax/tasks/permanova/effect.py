"""How much of the variation between rows the labels explain, and how sure that share is."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.guards import safe_divide, safe_sqrt
from ssml_jax._kernels.products import matmul
from ssml_jax._kernels.subjects import Subjects
from ssml_jax.tasks.permanova.geometry import Geometry, design_bases, leverages


@dataclass(frozen=True)
class Effect:
    """The pseudo-F `statistic`, `r2` and its `interval`, as `Permanova` describes them."""

    statistic: Array
    r2: Array
    interval: Array


def effect_size(
    rows: Geometry,
    covariates: Array,
    indicators: Array,
    subjects: Subjects,
    blocks: Subjects,
    level: Array,
) -> Effect:
    """The effect of the labels within the blocks and after the covariates, on centred rows.

    The interval is Student's for the root of R^2, with a variance from each subject's influence.
    Both its ends then lose the bias of R^2, which is the variance of the fitted effect.
    """
    nuisance, labels = design_bases(covariates, indicators, blocks.centred)
    dtype, both = labels.dtype, jnp.concatenate([nuisance, labels], axis=1)
    residuals, image = rows.mapped(blocks.centred).without(both), blocks.centred(rows.times(labels))
    inner, total = matmul(labels.T, image), rows.squares.sum()
    explained, r2 = jnp.trace(inner), safe_divide(jnp.trace(inner), total)
    tested, fitted = (x.any(axis=0).sum(dtype=dtype) for x in (labels, both))
    spare = subjects.used.sum(dtype=dtype) - (blocks.counts > 0).sum(dtype=dtype) - fitted
    statistic = (explained / tested) / (jnp.maximum(residuals.squares.sum(), 0) / spare)

    # The residuals are too small where a subject has leverage. Its own block's does not count.
    own = leverages(both, subjects, blocks)
    inflation = 1 / jnp.maximum(1 - (own - jnp.floor(own + 1e-4)), 0.25)
    across = (labels * (image - matmul(both, matmul(both.T, image)))).sum(axis=1)
    along = (labels * matmul(labels, inner)).sum(axis=1)
    influence = subjects.sums(2 * across + along - r2 * rows.squares) * inflation
    error = safe_divide(safe_sqrt(jnp.square(influence).sum()), 2 * total * safe_sqrt(r2))

    def variance(column: Array) -> Array:
        scores = residuals.mapped(lambda y: subjects.sums(column[:, None] * y))
        return matmul(scores.squares, inflation)

    bias = safe_divide(jnp.maximum(jax.lax.map(variance, labels.T).sum(), 0), total)
    weights = subjects.sums(jnp.square(labels).sum(axis=1))
    freedom = jnp.maximum(jnp.square(weights.sum()) / jnp.square(weights).sum() - 1, 1)
    reach = student_quantile(1 - level, freedom) * error
    low = jnp.square(jnp.maximum(safe_sqrt(r2) - reach, 0)) - bias
    high = jnp.maximum(jnp.square(safe_sqrt(r2) + reach) - bias, r2)
    interval = jnp.clip(jnp.stack([low, high]), 0, 1)
    return Effect(jnp.where(total > 0, statistic, 0), r2, interval)


def student_quantile(share: Array, freedom: Array) -> Array:
    """The t within which this share of Student's law lies.

    The angle atan(t / sqrt(freedom)) has the density cos^(freedom - 1), which is summed on a grid.
    """
    widest = jnp.minimum(8 / jnp.sqrt(freedom), jnp.pi / 2)
    angles = widest * jnp.linspace(0, 1, 513, dtype=freedom.dtype)
    masses = jnp.cumsum(jnp.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1))
    angle = jnp.interp(share * masses[-1], jnp.pad(masses, (1, 0)), angles)
    return jnp.sqrt(freedom) * jnp.tan(angle)
