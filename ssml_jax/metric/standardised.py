"""The spectral metric at a given scaling, shrinkage and rank.

The columns arrive standardised, with their original `spreads` beside them. So both scalings come
from one table, and very uneven units cost no precision.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.guards import epsilon, safe_divide, safe_sqrt
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.products import matmul
from ssml_jax._kernels.subjects import Subjects
from ssml_jax._kernels.whitening import within_range
from ssml_jax.metric.mahalanobis import Metric, signed
from ssml_jax.metric.moments import Moments, affine_moments
from ssml_jax.metric.wide import metric_in_span, wide_spectral_metric

UNTUNED_SHRINKAGE = 0.2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Settings:
    """Whether to `standardize` the columns, the `shrinkage`, and the most directions to keep."""

    standardize: Array
    shrinkage: Array
    rank: Array


def standardised(x: Array, used: Array) -> tuple[Array, Array]:
    """The used rows with columns of mean 0 and variance 1, and each column's standard deviation.

    Other rows become zero. So does a column that varies by rounding only, whose spread is 0.
    """
    centred, mean = centre(x, used)
    peaks = jnp.abs(centred).max(axis=0)
    squares = jnp.square(safe_divide(centred, peaks[None])).sum(axis=0)
    spreads = peaks * safe_sqrt(squares / used.sum().astype(x.dtype))
    spreads = jnp.where(spreads <= epsilon(x) * jnp.abs(mean), 0, spreads)
    return safe_divide(centred, spreads[None]), spreads


@compiled()
def untuned_settings(
    spreads: Array, standardize: ArrayLike | None, shrinkage: ArrayLike | None, rank: ArrayLike
) -> Settings:
    """The given settings, with a rule for None: standardise if the spreads differ over tenfold."""
    if standardize is None:
        standardize = spreads.max() > 10 * spreads.min(where=spreads > 0, initial=jnp.inf)
    shrinkage = UNTUNED_SHRINKAGE if shrinkage is None else shrinkage
    return Settings(
        jnp.asarray(standardize, bool),
        jnp.asarray(shrinkage, spreads.dtype),
        jnp.asarray(rank, jnp.int32),
    )


def gains(spreads: Array, standardize: Array) -> Array:
    """What multiplies the standardised columns: 1, or their spreads relative to the widest."""
    return jnp.where(standardize, jnp.sign(spreads), safe_divide(spreads, spreads.max()))


@compiled("weighting")
def narrow_metric_at(
    moments: Moments, spreads: Array, settings: Settings, weighting: str
) -> Metric:
    """The metric of standardised columns, from their moments, at any scale, with d eigenvalues."""
    scaled = affine_moments(moments, 0.0, gains(spreads, settings.standardize))
    metric = metric_in_span(scaled, len(spreads), weighting, settings.shrinkage, len(spreads))
    metric = _for_standardised(
        Metric(signed(metric.factor), metric.eigenvalues), spreads, settings, weighting
    )

    # Undoing a standardisation puts weight on exact dependences among the columns. Take it off,
    # unless that would move the rows, as it does if the dependence is only nearly exact.
    def squared_length(factor: Array) -> Array:
        return (factor * matmul(moments.between + moments.within, factor)).sum()

    due = settings.standardize & (moments.total_views > 2 * len(spreads))
    units = gains(spreads, jnp.asarray(False))
    original, raw = safe_divide(metric.factor, units[:, None]), affine_moments(moments, 0.0, units)
    change = (within_range(original, raw.between + raw.within, due) - original) * units[:, None]
    harmless = due & (squared_length(change) < 1e-4 * squared_length(metric.factor))
    factor = jnp.where(harmless, metric.factor + change, metric.factor)
    return Metric(factor, metric.eigenvalues)


def wide_metric_at(
    z: Array, subjects: Subjects, spreads: Array, settings: Settings, weighting: str, width: int
) -> Metric:
    """`narrow_metric_at` with no d x d matrix, and with `width` eigenvalues."""
    metric = wide_spectral_metric(
        z * gains(spreads, settings.standardize)[None],
        subjects.of_row,
        num_groups=len(subjects.counts),
        rank=width,
        weighting=weighting,
        shrinkage=settings.shrinkage if weighting == "whitened" else None,
        where=subjects.used,
    )
    return _for_standardised(metric, spreads, settings, weighting)


def _for_standardised(metric: Metric, spreads: Array, settings: Settings, weighting: str) -> Metric:
    """Cut a metric of the scaled columns to its rank, and apply it to the standardised ones."""
    kept = jnp.arange(len(metric.eigenvalues), dtype=jnp.int32) < settings.rank
    factor = jnp.where(kept[None], metric.factor, 0) * gains(spreads, settings.standardize)[:, None]
    unit = jnp.where(settings.standardize | (weighting == "whitened"), 1, spreads.max())
    return Metric(factor, metric.eigenvalues * unit**2)
