"""Explicit features whose inner products approximate a kernel's, by Nystrom's method."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import as_points
from ssml_jax._boundary.checks import check_count
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Rows
from ssml_jax._kernels.eigen import top_eigenpairs
from ssml_jax._kernels.guards import all_finite, only_if, safe_divide, safe_sqrt
from ssml_jax.hilbert.gram import Kernel, kernel_times

_FEATURES = 128  # The number of features, or twice the number of clusters if that is more.


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KernelFeatures:
    """The result of `nystrom_features`. New rows map to `kernel(rows, landmarks) @ basis`.

    Attributes:
        points: (n, F) the features of the given rows.
        landmarks: (L, p) the rows that were drawn.
        basis: (L, F). A column is zero if its eigenvalue is below 1e-5 of the largest.
    """

    points: Array
    landmarks: Array
    basis: Array


@compiled("num_landmarks", "num_features")
def nystrom_features(
    key: Array, x: Rows, *, kernel: Kernel, num_landmarks: int = 1000, num_features: int = 128
) -> KernelFeatures:
    """Points for `kmeans` that stand for the rows in a kernel's space, with no n x n matrix.

    With (l_j, u_j) the top eigenpairs of the Gram matrix of random landmark rows, feature j of a
    row is kernel(row, landmarks) u_j / sqrt(l_j).

    Args:
        key: Draws the landmarks.
        x: (n, p) points.
        kernel: `kernel(a, b)` gives the Gram matrix of two sets of rows.
        num_landmarks: L. With fewer rows, all of them are landmarks.
        num_features: F. It is cut to L.

    Returns:
        `KernelFeatures`, which are NaN if the kernel is not finite on the rows.

    >>> features = nystrom_features(jax.random.key(0), [1.0, 2.0], kernel=lambda a, b: a * b.T)
    >>> (features.points @ features.points.T).round(3).tolist()
    [[1.0, 2.0], [2.0, 4.0]]
    """
    x = as_points("x", x)
    check_count("num_landmarks", num_landmarks)
    check_count("num_features", num_features)
    landmarks = x[jax.random.permutation(key, len(x))[:num_landmarks]]
    values, vectors = top_eigenpairs(kernel(landmarks, landmarks), num_features)
    roots = jnp.where(values > 1e-5 * values[0], safe_sqrt(values), 0)
    basis = safe_divide(vectors, roots[None])
    points = kernel_times(kernel, x, landmarks, basis)
    return only_if(all_finite(values, points), KernelFeatures(points, landmarks, basis))


def features_for(key: Array, z: Array, kernel: Kernel, num_clusters: int) -> KernelFeatures:
    """`nystrom_features`, enough of them for so many clusters."""
    return nystrom_features(key, z, kernel=kernel, num_features=max(_FEATURES, 2 * num_clusters))
