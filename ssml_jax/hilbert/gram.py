"""Gram matrices of points, and the K-means objective on them (Chen and Yang, Section 3.1)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats, as_points
from ssml_jax._boundary.checks import check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.roles import Measured, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.factorisations import eigh, unstacked
from ssml_jax._kernels.guards import all_finite, epsilon, only_if, safe_divide, safe_sqrt
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.products import einsum, matmul, squared_distances
from ssml_jax._kernels.scales import can_square, unit_of
from ssml_jax._kernels.tiles import map_rows

Kernel = Callable[[Array, Array], Array]
_SLACK = 1e-4  # The rounding error allowed in a Gram matrix, relative to its largest entry.


def is_centred(given: dict[str, Any]) -> bool:
    """Whether a call with these arguments centres its rows."""
    return given.get("center", True)


def _pair(x: ArrayLike, other: ArrayLike | None) -> tuple[Array, Array]:
    x, other = as_floats(x, x if other is None else other)
    x, other = as_points("x", x), as_points("other", other)
    check_shape("other", other, "rows", x.shape[1])
    return x, other


@compiled("center", shifts=[Shift(("x", "other"), when=is_centred)], squared="x")
def linear_gram(x: Rows, other: Measured | None = None, *, center: bool = True) -> Array:
    """The (n, q) inner products of the rows of `x` and `other` (Chen and Yang, Section 3.1).

    Args:
        x: (n, p) points.
        other: (q, p) points. The default is `x`.
        center: Take the mean of `x` from both. That changes no distance and so no clustering, and
            keeps an offset from costing precision.

    Returns:
        (n, q) inner products.

    >>> linear_gram([[1.0], [3.0]]).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    x, other = _pair(x, other)
    if center:
        mean = centre(x)[1][None]
        x, other = x - mean, other - mean
    return only_if(can_square(jnp.abs(x).max()), einsum("np,qp->nq", x, other))


@compiled(shifts=[Shift(("x", "other"))])
def rbf_gram(x: Rows, other: Measured | None = None, *, bandwidth: ArrayLike) -> Array:
    """exp(-|a - b|^2 / (2 bandwidth^2)), (n, q), for the rows of (n, p) `x` and (q, p) `other`.

    `other` defaults to `x` (Chen and Yang, Example 3.2).

    Args:
        x: (n, p) points.
        other: (q, p) points. The default is `x`.
        bandwidth: A positive length.

    Returns:
        (n, q) the kernel's values.

    >>> round(float(rbf_gram([0, 1], bandwidth=1.0)[0, 1]), 3)
    0.607
    """
    x, other = _pair(x, other)
    bandwidth = jnp.asarray(bandwidth, x.dtype)
    check_shape("bandwidth", bandwidth)
    unit = unit_of(jnp.stack([0 * bandwidth, bandwidth])[:, None])
    gram = jnp.exp(-squared_distances(x / unit, other / unit) / (2 * (bandwidth / unit) ** 2))
    return only_if((bandwidth > 0) & all_finite(x, other), gram)


@compiled("degree")
def polynomial_gram(
    x: Rows,
    other: Measured | None = None,
    *,
    degree: int,
    offset: ArrayLike = 1.0,
    scale: ArrayLike = 1.0,
) -> Array:
    """(scale <a, b> + offset)^degree, (n, q), for the rows of (n, p) `x` and (q, p) `other`.

    `other` defaults to `x` (Chen and Yang, Example 3.2). If an entry overflows, `sdp_kmeans` gives
    NaN without iterating: choose a `scale` near 1 / |a|^2.

    Args:
        x: (n, p) points.
        other: (q, p) points. The default is `x`.
        degree: The degree, at least 1.
        offset: What is added to the scaled product.
        scale: What multiplies the product.

    Returns:
        (n, q) the kernel's values.

    >>> polynomial_gram([[1, 2]], degree=2).tolist()
    [[36.0]]
    """
    check_count("degree", degree)
    products = linear_gram(x, other, center=False)
    scale, offset = (jnp.asarray(number, products.dtype) for number in (scale, offset))
    return (scale * products + offset) ** degree


@compiled()
def median_distance(x: Rows) -> Array:
    """The median distance between two rows that differ, or 1 if none do: a bandwidth for "rbf"."""
    x = as_points("x", x)
    squares = squared_distances(x, x)[np.triu_indices(len(x), 1)]
    return jnp.nan_to_num(jnp.nanmedian(jnp.where(squares > 0, jnp.sqrt(squares), jnp.nan)), nan=1)


def kernel_times(kernel: Kernel, x: Array, other: Array, matrix: Array) -> Array:
    """kernel(x, other) @ matrix, from a few rows of `x` at a time."""
    return map_rows(lambda rows: matmul(kernel(rows, other), matrix), x, len(other))


@compiled()
def capped_gram(x: Array, cap: ArrayLike) -> Array:
    """-min(D, cap) / 2, for the squared distances D, which stands for the linear Gram matrix.

    No partition's inertia is raised by the cap, so a lower bound stays one. A far row then swamps
    no other, and with a cap of a few times the best inertia the bound is about as tight.
    """
    return -jnp.minimum(squared_distances(x, x), jnp.asarray(cap, x.dtype)) / 2


@compiled("num_clusters")
def blurred_gram(kernel: Kernel, x: Array, num_clusters: int) -> tuple[Array, Array]:
    """kernel(x, x), and what rounding the rows to their type may have done to an inertia.

    That is measured, by moving each value to a neighbouring float. Small whole numbers stay.
    """
    fixed, digits = jax.lax.stop_gradient(x), jnp.finfo(x.dtype).nmant + 1
    odd = jnp.frexp(fixed)[0] * 2.0**digits % 2 == 1
    moved = jnp.nextafter(fixed, jnp.where(odd, jnp.inf, -jnp.inf).astype(x.dtype))
    moved = jnp.where((fixed % 1 == 0) & (jnp.abs(fixed) < 2.0**digits), fixed, moved)
    gram = kernel(x, x)
    change = jax.lax.stop_gradient(kernel(moved, moved) - gram)
    return gram, jnp.abs(jnp.diag(change)).sum() + 2 * num_clusters**0.5 * jnp.linalg.norm(change)


def cast_error(z: Array, inertia: Array) -> Array:
    """The most that rounding these points to their type can have changed an inertia."""
    z, inertia = jax.lax.stop_gradient((z, inertia))
    moves = jnp.linalg.norm(epsilon(z) * z)
    return moves * (jnp.sqrt(inertia) + moves)


def is_symmetric(gram: Array) -> Array:
    """Whether the matrix is symmetric up to rounding. NumPy arrays stay in NumPy."""
    return (abs(gram - gram.T) <= _SLACK * abs(gram).max()).all()


def implies_distances(gram: Array) -> Array:
    """Whether no a_ii + a_jj - 2 a_ij is negative, which fails for a matrix of distances."""
    half = gram.diagonal() / 2
    return (half[:, None] + half[None] - gram >= -_SLACK * abs(gram).max()).all()


def double_centre(gram: Array) -> Array:
    """JAJ, for J = I - 11'/n: the Gram matrix of the points less their mean."""
    means = gram.mean(axis=1)
    means = means - means.mean() / 2
    return gram - (means[:, None] + means[None])


def gram_points(gram: Array) -> Array:
    """(n, n) points with this Gram matrix, plus the least multiple of I that makes it one.

    That multiple adds the same to the inertia of every partition into K clusters.
    """
    values, vectors = unstacked(eigh, gram)
    return vectors * safe_sqrt(values - jnp.minimum(values[0], 0))[None]


def mean_weights(labels: Array, num_clusters: int, dtype: Any) -> Array:
    """(n, K) weights whose column k averages cluster k, and is zero if that is empty."""
    members = jax.nn.one_hot(labels, num_clusters, dtype=dtype)
    return safe_divide(members, members.sum(axis=0)[None])


def gram_inertia(gram: Array, labels: Array, num_clusters: int) -> Array:
    """tr A - <A, Z> for the partition's membership matrix Z (Chen and Yang, equation 3.1)."""
    weights = mean_weights(labels, num_clusters, gram.dtype)
    return (weights * matmul(jnp.diag(gram)[:, None] - gram, jnp.sign(weights))).sum()
