"""The angles between the subspaces of two metrics."""

import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import as_floats
from ssml_jax._boundary.checks import check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.guards import all_finite, epsilon, only_if, safe_divide
from ssml_jax._kernels.products import matmul
from ssml_jax.metric.mahalanobis import Metric


@compiled()
def principal_angles(a: Metric, b: Metric) -> Array:
    """The angles Theta between the spans of two metrics' factors, whatever their weights.

    Their cosines are the singular values of U'V, for orthonormal bases U and V of the two spans.
    The norm of `jnp.sin` of them is ||sin Theta||_F, and the first sine is its operator norm. Small
    angles come from their sines, so they stay accurate.

    Args:
        a: A metric of d features. `as_metric` makes one from a factor, such as a model's loadings.
        b: Another.

    Returns:
        (K,) descending radians, where K is the smaller number of columns. If columns of zeros leave
        one metric fewer directions than the other, each that it lacks counts as a right angle.

    >>> across, diagonal = as_metric(factor=[1.0, 0.0]), as_metric(factor=[2.0, 2.0])
    >>> round(float(jnp.degrees(principal_angles(across, diagonal))[0]), 3)
    45.0
    """
    if not (isinstance(a, Metric) and isinstance(b, Metric)):
        raise ValueError("a and b need to be Metrics, such as a fit's `metric` or as_metric's")
    factors = as_floats(a.factor, b.factor)
    check_shape("a's factor", factors[0], "features", "rank")
    check_shape("b's factor", factors[1], len(factors[0]), "rank")
    valid = all_finite(*factors)
    narrow, wide = sorted((jnp.where(valid, x, 0) for x in factors), key=lambda x: x.shape[1])
    (u, rank), (v, other_rank) = _basis(narrow), _basis(wide)
    overlap = matmul(v.T, u)
    cosines, sines = (jnp.linalg.svdvals(x) for x in (overlap, u - matmul(v, overlap)))
    places = jnp.arange(len(sines), dtype=jnp.int32)
    angles = jnp.arctan2(sines, cosines[rank - 1 - places])
    angles = jnp.where(places < rank, angles, (places < other_rank).astype(u.dtype) * jnp.pi / 2)
    return only_if(valid, jnp.sort(angles, descending=True))


def _basis(factor: Array) -> tuple[Array, Array]:
    """An orthonormal basis of the factor's span, padded with zeros, and the span's dimension."""
    columns = safe_divide(factor, jnp.abs(factor).max(axis=0, keepdims=True))
    vectors, values, _ = jnp.linalg.svd(columns, full_matrices=False)
    kept = values > 16 * epsilon(values) * values[0]
    return jnp.where(kept[None], vectors, 0), kept.sum(dtype=jnp.int32)
