"""The spectral metric for more features than rows, in the span of the rows."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_points
from ssml_jax._boundary.checks import check_count
from ssml_jax._boundary.ids import as_subjects
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.roles import Ids, PerRow, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.eigen import resolution
from ssml_jax._kernels.guards import only_if
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.products import matmul
from ssml_jax._kernels.scales import unit_if_extreme
from ssml_jax.metric.mahalanobis import Metric, normalised_metric
from ssml_jax.metric.moments import (
    Moments,
    affine_moments,
    moments_of,
    noise_covariance,
    signal_covariance,
    total_variances,
)
from ssml_jax.metric.spectral import read_shrinkage, spectral_metric, whitened_factor

_ALWAYS_NARROW = 256  # With so few features the d x d moments are cheap.


def is_wide(rows: int, dim: int) -> bool:
    """Whether a table of this shape is better fitted in the span of its rows."""
    return dim > max(rows, _ALWAYS_NARROW)


def row_coordinates(x: Array) -> Array:
    """(N, min(N, d)) points with the same inner products as the rows of `x`."""
    return jnp.linalg.qr(x.T, mode="r").T if x.shape[1] > len(x) else x


@functools.partial(jax.jit, static_argnums=(1, 2, 4))
def metric_in_span(
    moments: Moments, rank: int, weighting: str, shrinkage: ArrayLike, dim: int
) -> Metric:
    """`spectral_metric`, at any scale, for moments in a subspace of `dim` features."""
    if dim > len(moments.mean):  # Some coordinates hold nothing but the rounding of the largest.
        variances = total_variances(moments)
        lost = variances < resolution(moments.within) ** 2 * variances.max()
        moments = affine_moments(moments, 0, (~lost).astype(variances.dtype))
    if weighting != "whitened":
        return spectral_metric(moments, rank=rank, weighting=weighting)
    signal, noise = signal_covariance(moments), noise_covariance(moments)
    return Metric(*whitened_factor(signal, noise, rank, shrinkage, dim))


@compiled("num_groups", "rank", "weighting", shifts=[Shift(("x",))], squared="x")
def wide_spectral_metric(
    x: Rows,
    groups: Ids,
    *,
    num_groups: int,
    rank: int,
    weighting: str = "isotropic",
    shrinkage: ArrayLike | None = None,
    where: PerRow | None = None,
) -> Metric:
    """`spectral_metric(group_moments(...))` with no d x d matrix (Wang, Algorithm 1).

    Every direction with weight lies in the span of the centred rows, X' = QR. So the metric is
    fitted to R', and its factor multiplied by Q. That takes time N^2 d and memory N d.

    Args:
        x: (N, d), one view a row.
        groups: (N,) each row's subject.
        num_groups: An upper bound on the number of subjects.
        rank: K, at most d.
        weighting: As in `spectral_metric`.
        shrinkage: As in `spectral_metric`. With d >= N - m, "whitened" needs some.
        where: (N,) booleans. Rows marked False are left out.

    Returns:
        A `Metric` with a (d, K) factor.

    >>> x = jax.random.normal(jax.random.key(0), (8, 1000))
    >>> wide_spectral_metric(x, jnp.arange(8) // 2, num_groups=4, rank=2).factor.shape
    (1000, 2)
    """
    x = as_points("x", x)
    check_count("rank", rank, high=x.shape[1], of="the dimension")
    shrinkage = read_shrinkage(shrinkage, weighting)
    subjects = as_subjects(groups, num_groups, len(x), where)
    rows = centre(x, subjects.used)[0]
    basis, triangle = jnp.linalg.qr(rows.T / (unit := unit_if_extreme(rows)))
    moments = only_if(subjects.valid, moments_of(triangle.T, subjects))
    inner = metric_in_span(moments, min(rank, len(x)), weighting, shrinkage, x.shape[1])
    spare = (0, rank - len(inner.eigenvalues))
    factor = matmul(basis, jnp.pad(inner.factor, [(0, 0), spare]))
    values = inner.eigenvalues if weighting == "whitened" else unit * (unit * inner.eigenvalues)
    return only_if(inner.rank >= 0, normalised_metric(factor, jnp.pad(values, spare)))
