"""Centroids in a kernel's space, where they are combinations of given rows."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.clusters import cluster_residuals
from ssml_jax._kernels.guards import only_if
from ssml_jax._kernels.products import matmul, squared_distances
from ssml_jax._kernels.tiles import TILE_ENTRIES, map_rows
from ssml_jax.hilbert.features import KernelFeatures
from ssml_jax.hilbert.gram import Kernel, kernel_times, mean_weights


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Centroids:
    """Centroid k is sum_i weights[i, k] landmarks[i], and has the squared length norms[k]."""

    landmarks: Array
    weights: Array
    norms: Array


@compiled("num_clusters")
def cluster_summary(z: Array, labels: Array, num_clusters: int) -> tuple[Array, Array]:
    """The inertia of a partition of points, and its centroids."""
    residuals, centroids, _ = cluster_residuals(z, labels.astype(jnp.int32), num_clusters)
    return jnp.square(residuals).sum(), centroids


@compiled("num_clusters")
def gram_centroids(x: Array, gram: Array, labels: Array, num_clusters: int) -> Centroids:
    """The clusters' means, for rows with this Gram matrix. An empty one is infinitely far."""
    weights = mean_weights(labels, num_clusters, gram.dtype)
    norms = (weights * matmul(gram, weights)).sum(axis=0)
    return Centroids(x, weights, jnp.where(weights.any(axis=0), norms, jnp.inf))


@compiled()
def feature_centroids(features: KernelFeatures, centroids: Array) -> Centroids:
    """(K, F) centroids of Nystrom features, as combinations of their landmarks."""
    weights = matmul(features.basis, centroids.T)
    return Centroids(features.landmarks, weights, jnp.square(centroids).sum(axis=1))


point_distances = compiled()(squared_distances)  # (N, K), from points to centroids.


@compiled("whole")
def kernel_distances(kernel: Kernel, x: Array, centroids: Centroids, whole: bool) -> Array:
    """(N, K) the squared distances under a kernel. Unless `whole`, less each row's k(x, x)."""
    products = kernel_times(kernel, x, centroids.landmarks, centroids.weights)
    squares = centroids.norms[None] - 2 * products
    if not whole:
        return squares
    own = map_rows(lambda rows: jnp.diag(kernel(rows, rows)), x, TILE_ENTRIES // 64)
    return jnp.maximum(squares + own[:, None], 0)


@compiled()
def nearest_centroid(kernel: Kernel, x: Array, centroids: Centroids) -> Array:
    """Each row's cluster, or -1 if the kernel is not finite on it."""
    products = kernel_times(kernel, x, centroids.landmarks, centroids.weights)
    labels = (centroids.norms[None] - 2 * products).argmin(axis=1).astype(jnp.int32)
    return only_if(jnp.isfinite(products).all(axis=1), labels)
