"""Do two views come from different samples? (Wang, Section 4.1)."""

import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats
from ssml_jax._boundary.checks import check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.roles import Measured
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.guards import all_finite, only_if
from ssml_jax._kernels.scales import can_square
from ssml_jax._kernels.sorting import conformal_quantile


def _pair_distances(a: ArrayLike, b: ArrayLike) -> Array:
    a, b = as_floats(a, b)
    if a.ndim == 0 or a.shape[-1:] != b.shape[-1:]:
        raise ValueError(f"a and b have shapes {a.shape} and {b.shape}, but need (..., d) both")
    sizes = zip(a.shape[::-1], b.shape[::-1], strict=False)
    if any(1 not in pair and pair[0] != pair[1] for pair in sizes):
        raise ValueError(
            f"a and b have shapes {a.shape} and {b.shape}, but need a row for each pair. To "
            "compare every probe with every row of a gallery, pass probes[:, None] and "
            "gallery[None]. To name the nearest subject, use knn_predict."
        )
    a, b = jnp.broadcast_arrays(a, b)
    return only_if(can_square(jnp.abs(a - b).max(initial=0)), jnp.square(a - b).sum(axis=-1))


@compiled(shifts=[Shift(("a", "b"))])
def identification_threshold(a: Measured, b: Measured, *, level: ArrayLike = 0.05) -> Array:
    """The cut-off T of `identify`, calibrated on N null pairs (Wang, Section 4.1).

    T is the ceil((1 - level)(N + 1))-th smallest squared distance, so a fresh null pair exceeds it
    with probability at most `level`. It is infinite if N < 1 / level - 1.

    Args:
        a: (N, d) one view of each of N samples.
        b: (N, d) another view of the same samples.
        level: The type I error, between 0 and 1.

    >>> float(identification_threshold(jnp.arange(1.0, 10)[:, None], jnp.zeros((9, 1)), level=0.2))
    64.0
    """
    distances = _pair_distances(a, b)
    check_shape("the array of pairs", distances, "pairs")
    threshold = conformal_quantile(distances, jnp.asarray(level, distances.dtype))
    return only_if(all_finite(distances), threshold)


@compiled(shifts=[Shift(("a", "b"))])
def identify(a: Measured, b: Measured, *, threshold: ArrayLike) -> Array:
    """The test 1(|a - b|^2 > T) on pairs of points (..., d) (Wang, Section 4.1).

    Args:
        a: (..., d) points.
        b: (..., d) the points that they are paired with.
        threshold: T, such as that of `identification_threshold`.

    Returns:
        (...) integers: 1 for different samples, 0 for the same, and -1 for a pair that is not
        finite or a NaN threshold.

    >>> identify([[0.0], [0.0]], [[1.0], [3.0]], threshold=4.0).tolist()
    [0, 1]
    """
    distances = _pair_distances(a, b)
    distances, threshold = jnp.broadcast_arrays(distances, jnp.asarray(threshold, distances.dtype))
    valid = jnp.isfinite(distances) & ~jnp.isnan(threshold)
    return only_if(valid, (distances > threshold).astype(jnp.int32))
