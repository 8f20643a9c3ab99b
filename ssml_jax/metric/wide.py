"""The spectral metric for more features than rows, in the span of the rows."""

import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_mask, as_points
from ssml_jax._boundary.checks import check_count
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.roles import Ids, PerRow, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.guards import only_if
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.products import matmul
from ssml_jax.metric.mahalanobis import Metric, normalised_metric
from ssml_jax.metric.moments import Moments, group_moments, noise_covariance, signal_covariance
from ssml_jax.metric.spectral import read_shrinkage, spectral_metric, whitened_metric

_ALWAYS_NARROW = 256  # With so few features the d x d moments are cheap.


def is_wide(rows: int, dim: int) -> bool:
    """Whether a table of this shape is better fitted in the span of its rows."""
    return dim > max(rows, _ALWAYS_NARROW)


def row_coordinates(x: Array) -> Array:
    """(N, min(N, d)) points with the same inner products as the rows of `x`."""
    return jnp.linalg.qr(x.T, mode="r").T if x.shape[1] > len(x) else x


def metric_in_span(
    moments: Moments, rank: int, weighting: str, shrinkage: ArrayLike, dim: int
) -> Metric:
    """`spectral_metric`, for moments in the coordinates of a subspace of `dim` features."""
    if weighting != "whitened":
        return spectral_metric(moments, rank=rank, weighting=weighting)
    signal, noise = signal_covariance(moments), noise_covariance(moments)
    return whitened_metric(signal, noise, rank, shrinkage, dim)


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
    basis, triangle = jnp.linalg.qr(centre(x, as_mask(where, len(x)))[0].T)
    moments = group_moments(triangle.T, groups, num_groups=num_groups, where=where)
    inner = metric_in_span(moments, min(rank, len(x)), weighting, shrinkage, x.shape[1])
    spare = (0, rank - len(inner.eigenvalues))
    factor = matmul(basis, jnp.pad(inner.factor, [(0, 0), spare]))
    return only_if(inner.rank >= 0, normalised_metric(factor, jnp.pad(inner.eigenvalues, spare)))
