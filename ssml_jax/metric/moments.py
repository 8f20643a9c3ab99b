"""The sufficient statistics of the spectral estimator, and R-hat (Wang, Section 5.1)."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_float, as_points
from ssml_jax._boundary.checks import check_shape
from ssml_jax._boundary.ids import as_subjects
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Ids, PerRow, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.guards import all_finite, only_if, safe_divide
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.products import diagonal, matmul, scatter, scatter_within
from ssml_jax._kernels.scales import unit_if_extreme
from ssml_jax._kernels.subjects import Subjects
from ssml_jax._kernels.tiles import TILE_ENTRIES


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Moments:
    """A one-way analysis of variance of m samples, of which sample i has n_i views.

    Attributes:
        num_samples: m, without empty samples. Like the other counts, it is a float.
        total_views: N = sum n_i.
        sum_squared_views: sum n_i^2.
        mean: (d,) the mean of all views.
        between: (d, d) SSB = sum n_i (mean_i - mean)(mean_i - mean)'.
        within: (d, d) SSW = sum (x_ij - mean_i)(x_ij - mean_i)'.
        unit: `between` and `within` are in units of its square. It is 1 unless the views' squares
            might not fit their type: in float32, for distances above 1e12 or below 1e-12.
    """

    num_samples: Array
    total_views: Array
    sum_squared_views: Array
    mean: Array
    between: Array
    within: Array
    unit: Array | float = 1.0


def balanced_moments(
    m: ArrayLike, n: ArrayLike, mean: Array, between: Array, within: Array
) -> Moments:
    """The moments of m samples of n views each."""
    m, n = jnp.asarray(m, mean.dtype), jnp.asarray(n, mean.dtype)
    return Moments(m, m * n, m * n * n, mean, between, within, jnp.ones_like(m))


@compiled(shifts=[Shift(("views",), restore="mean")], squared="views")
def view_moments(views: Rows) -> Moments:
    """The `Moments` of samples with equal numbers of views (Wang, Section 5.1).

    Args:
        views: (m, n, d), with n >= 2.

    >>> float(view_moments([[[0.0], [2.0]], [[4.0], [6.0]]]).between[0, 0])
    16.0
    """
    views = as_float(views)
    check_shape("views", views, "samples", "views", "features")
    m, n, d = views.shape
    if n < 2:
        raise ValueError(
            f"views has shape {views.shape}, but needs at least 2 views of each sample. "
            "group_moments takes samples of one view."
        )
    origin, unit = views[0, 0], unit_if_extreme(views[:: 1 + m // 64, :2].reshape(-1, d))

    def of_some(start: Array | int, size: int) -> Moments:
        some = (jax.lax.dynamic_slice_in_dim(views, start, size) - origin[None, None]) * (1 / unit)
        means = some.mean(axis=1)
        centred, mean = centre(means)
        return balanced_moments(size, n, mean, n * scatter(centred), scatter_within(some, means))

    moments = in_chunks(of_some, m, max(4 * TILE_ENTRIES // (n * d), -(-d // 2)))
    return dataclasses.replace(moments, mean=origin + unit * moments.mean, unit=unit)


def in_chunks(chunk: Callable[[Array | int, int], Moments], num_samples: int, size: int) -> Moments:
    """Merge `chunk(start, size)` over all the samples, with `size` of them at a time."""
    if num_samples <= size:
        return chunk(0, num_samples)
    count, rest = divmod(num_samples, size)
    empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: chunk(0, size)))
    last = chunk(count * size, rest) if rest else empty
    return jax.lax.fori_loop(
        0, count, lambda i, total: merge_moments(total, chunk(i * size, size)), last
    )


@compiled("num_groups", shifts=[Shift(("x",), restore="mean")], squared="x")
def group_moments(x: Rows, groups: Ids, *, num_groups: int, where: PerRow | None = None) -> Moments:
    """The `Moments` of samples with any numbers of views (Wang, Algorithm 1's input).

    Args:
        x: (N, d), one view a row.
        groups: (N,) each row's subject.
        num_groups: An upper bound on m. A subject with no rows does not count.
        where: (N,) booleans. Rows marked False are left out, whatever they hold.

    >>> float(group_moments([0, 2, 7], [0, 0, 1], num_groups=2).between[0, 0])
    24.0
    """
    x = as_points("x", x)
    subjects = as_subjects(groups, num_groups, len(x), where)
    return only_if(subjects.valid, _of_subjects(x, subjects, any_scale=True))


def _of_subjects(x: Array, subjects: Subjects, any_scale: bool) -> Moments:
    used, counts = subjects.used, subjects.counts.astype(x.dtype)
    origin = jnp.where(used.any(), x[jnp.argmax(used)], 0)
    shifted = jnp.where(used[:, None], x - origin[None], 0)
    shifted /= (unit := unit_if_extreme(shifted) if any_scale else jnp.ones((), x.dtype))
    means = subjects.means(shifted)
    mean = safe_divide(matmul(counts, means), counts.sum())
    return Moments(
        num_samples=(counts > 0).sum().astype(x.dtype),
        total_views=counts.sum(),
        sum_squared_views=jnp.square(counts).sum(),
        mean=origin + unit * mean,
        between=scatter(jnp.sqrt(counts)[:, None] * (means - mean[None])),
        within=scatter(subjects.centred(shifted)),
        unit=unit,
    )


@compiled()
def merge_moments(a: Moments, b: Moments) -> Moments:
    """The `Moments` of the union of two disjoint sets of samples.

    Everything adds, and SSB gains (N_a N_b / N) (mean_b - mean_a)(mean_b - mean_a)'.

    Args:
        a: The `Moments` of some subjects.
        b: Those of other subjects, with the same features.

    >>> a, b = view_moments([[[0.0], [2.0]]]), view_moments([[[4.0], [6.0]]])
    >>> float(merge_moments(a, b).between[0, 0])
    16.0
    """
    check_shape("b.mean", b.mean, len(a.mean))
    total = a.total_views + b.total_views
    share = safe_divide(b.total_views, total)
    unit = jnp.where(a.total_views < b.total_views, b.unit, a.unit).astype(a.between.dtype)
    first, second = (jnp.square(safe_divide(x.unit, unit)) for x in (a, b))
    step = b.mean - a.mean
    scaled = safe_divide(step, unit)
    shift = a.total_views * share * jnp.outer(scaled, scaled)
    return Moments(
        num_samples=a.num_samples + b.num_samples,
        total_views=total,
        sum_squared_views=a.sum_squared_views + b.sum_squared_views,
        mean=a.mean + share * step,
        between=first * a.between + second * b.between + shift,
        within=first * a.within + second * b.within,
        unit=unit,
    )


def affine_moments(moments: Moments, offset: Any, gains: Any) -> Moments:
    """The moments of views * gains + offset, column by column. NumPy arrays stay in NumPy."""
    both = gains[:, None] * gains[None]
    return dataclasses.replace(
        moments,
        mean=moments.mean * gains + offset,
        between=moments.between * both,
        within=moments.within * both,
    )


def noise_covariance(moments: Moments) -> Array:
    """S_w = SSW / (N - m), which is unbiased for the noise covariance."""
    return moments.within / (moments.total_views - moments.num_samples)


def total_variances(moments: Moments) -> Array:
    """The variance of each feature over all views."""
    return (diagonal(moments.between) + diagonal(moments.within)) / moments.total_views


@compiled()
def signal_covariance(moments: Moments) -> Array:
    """R-hat, (d, d), which is unbiased for BB' under any noise (Wang, Section 5.1).

        R-hat = (SSB / (m - 1) - SSW / (N - m)) / n0,    n0 = (N - sum n_i^2 / N) / (m - 1)

    For equal n_i this is the paper's linear-time form, without its cancellation. It is NaN if
    there are fewer than two samples or no sample has two views.

    Args:
        moments: The `Moments` of d features.

    Returns:
        (d, d) R-hat, which is symmetric and may have negative eigenvalues.

    >>> float(signal_covariance(view_moments([[[0.0], [2.0]], [[4.0], [6.0]]]))[0, 0])
    7.0
    """
    check_shape("moments.within", moments.within, *moments.between.shape)
    m, total = moments.num_samples, moments.total_views
    typical_views = (total - moments.sum_squared_views / total) / (m - 1)
    r_hat = (moments.between / (m - 1) - noise_covariance(moments)) / typical_views
    return only_if(
        (m > 1) & (total > m) & all_finite(diagonal(r_hat)), moments.unit * (moments.unit * r_hat)
    )


@jax.jit
def moments_of(rows: Array, subjects: Subjects) -> Moments:
    """`group_moments` for rows of a usual scale, such as standardised ones."""
    return only_if(subjects.valid, _of_subjects(rows, subjects, any_scale=False))
