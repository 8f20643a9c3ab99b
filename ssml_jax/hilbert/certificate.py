"""Prove a partition optimal in linear time, by the dual of Iguchi, Mixon, Peterson and Villar."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_labels, as_points
from ssml_jax._boundary.checks import check_count
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Clusters, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.clusters import cluster_residuals
from ssml_jax._kernels.factorisations import eigenpairs, eigenvalue_bounds
from ssml_jax._kernels.guards import all_finite, epsilon, only_if, safe_divide, safe_sqrt
from ssml_jax._kernels.origins import exact_origin
from ssml_jax._kernels.products import einsum, scatter, squared_distances
from ssml_jax.hilbert.gram import double_centre, gram_points
from ssml_jax.hilbert.problem import MAX_POINTS


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Certificate:
    """The result of `certify`.

    Attributes:
        optimal: True proves that no partition into K clusters has less inertia. False proves
            nothing: the partition may be optimal all the same.
        inertia: The partition's sum of squared distances to its centroids.
        slack: lambda less the top eigenvalue and the margins for rounding, in the units of the
            inertia. The proof holds if it is positive.
    """

    optimal: Array
    inertia: Array
    slack: Array


@compiled("num_clusters", shifts=[Shift(("z",))])
def certify(z: Rows, labels: Clusters, *, num_clusters: int) -> Certificate:
    """Try to prove that a partition is the global K-means optimum, in time linear in n.

    It builds a dual solution of Chen and Yang's relaxation (3.3). For i in cluster k, and l != k:

        m_il = |z_i - c_l|^2 - |z_i - c_k|^2,   h_kl = n_k n_l / (n_k + n_l),   lambda = min h m
        T_kk = R_k R_k',   T_kl = R_k (I - 2 dd' / (|d|^2 - lambda / h_kl)) R_l',   d = c_k - c_l

    R_k'R_k is the cluster's scatter matrix. The partition is optimal if T's eigenvalues are below
    lambda. That needs well-separated clusters: `certified_gap` bounds any partition. The proof
    holds for all points that round to `z`, and so for float64 data that were cast to float32.

    Args:
        z: (n, p) points. The smaller of n and Kp can be at most 5000.
        labels: (n,) in 0, ..., K - 1. An empty cluster is never certified.
        num_clusters: K.

    >>> bool(certify([0, 1, 9, 10], [0, 0, 1, 1], num_clusters=2).optimal)
    True
    """
    z = as_points("z", z)
    check_count("num_clusters", num_clusters, high=len(z), of="the number of points")
    labels = as_labels("labels", labels, len(z), num_clusters)
    return certificate(z, labels, num_clusters, num_clusters)


@compiled("num_clusters")
def certificate(z: Array, labels: Array, count: int | Array, num_clusters: int) -> Certificate:
    """`certify` for the first `count` of these clusters, so that one program serves several K."""
    n, p = z.shape
    order = min(n, num_clusters * p)
    if order > MAX_POINTS:
        raise ValueError(
            f"z has {n} rows and num_clusters x features is {num_clusters * p}, but one of the two "
            f"needs to be at most {MAX_POINTS}. certified_gap has no such limit."
        )
    # An exact origin and a power of two as the unit round nothing.
    shifted = z - exact_origin(z)[None]
    exponent = jnp.frexp(jax.lax.stop_gradient(jnp.abs(shifted).max()))[1]
    unit = jnp.ldexp(jnp.ones((), z.dtype), exponent)
    residuals, centroids, sizes = cluster_residuals(shifted / unit, labels, num_clusters)
    inertia = jnp.square(residuals).sum() * unit**2
    residuals, centroids, sizes, z = jax.lax.stop_gradient((residuals, centroids, sizes, z / unit))
    # How far a cast may have moved a point of each cluster.
    blurs = epsilon(z) * jnp.zeros_like(sizes).at[labels].max(jnp.linalg.norm(z, axis=1))
    pair_blurs = blurs[:, None] + blurs[None]
    norms = jnp.square(residuals).sum(axis=1)
    gaps = squared_distances(centroids, centroids)
    harmonic = safe_divide(sizes[:, None] * sizes[None], sizes[:, None] + sizes[None])
    present = jnp.arange(num_clusters, dtype=jnp.int32) < count
    others = present[:, None] & present[None] & ~jnp.eye(num_clusters, dtype=bool)

    def along(rows: Array, owners: Array) -> Array:
        """(rows, K) each row's product with c_k - c_l, where k is its own cluster."""
        products = einsum("np,kp->nk", rows, centroids)
        return jnp.take_along_axis(products, owners[:, None], axis=1) - products

    reach = jnp.sqrt(norms.max()) + jnp.sqrt(gaps)
    rounding = 8 * (4 + math.sqrt(p)) * epsilon(z) * reach * reach.max()
    rounding += 4 * pair_blurs * (reach + pair_blurs)
    margins = (gaps - rounding)[labels] + 2 * along(residuals, labels)
    lam = jnp.where(others[labels], harmonic[labels] * margins, jnp.inf).min()
    lam *= 1 - math.sqrt(epsilon(z))  # Keeps the denominators of T clear of zero.

    rows, owners = (residuals, labels) if order == n else _roots(residuals, labels, num_clusters)
    gains = jnp.where(others & (lam > 0), 2 / (gaps - safe_divide(lam, harmonic)), 0)
    tilt = (along(rows, owners) * jnp.sqrt(gains)[owners])[:, owners]
    t = scatter(rows.T) + tilt * tilt.T
    top = eigenvalue_bounds(jnp.where(jnp.isfinite(t), t, 0))[0]
    spread = norms.sum() * (1 + (gains * jnp.sqrt(gaps)).max() * reach.max())
    slack = lam - top - 2 * (8 + math.sqrt(n)) * epsilon(z) * spread
    size = jnp.sqrt(norms.sum())
    blur = jnp.linalg.norm(jnp.where(sizes > 1, blurs * jnp.sqrt(sizes), 0))
    slack -= (size + blur) * blur * (1 + (gains * gaps).max())
    slack -= 2 * size**2 * (gains * jnp.sqrt(gaps) * pair_blurs).max()
    optimal = (slack > 0) & ((sizes > 0).sum(dtype=jnp.int32) == count) & all_finite(t)
    proof = Certificate(optimal, inertia, slack * unit**2)
    return only_if(all_finite(z) & (labels >= 0).all(), proof)


@compiled("num_clusters")
def certify_gram(gram: Array, labels: Array, num_clusters: int, blur: ArrayLike = 0.0) -> Array:
    """Whether `certify` proves a partition optimal for a Gram matrix, allowing for its rounding.

    `blur` is any further error of the matrix, in the Frobenius norm.
    """
    n = len(gram)
    proof = certify(gram_points(double_centre(gram)), labels, num_clusters=num_clusters)
    rounding = (8 + math.sqrt(n)) * epsilon(gram) * jnp.linalg.norm(gram) + blur
    return proof.optimal & (proof.slack > 2 * math.sqrt(num_clusters * n) * rounding)


def _roots(residuals: Array, labels: Array, num_clusters: int) -> tuple[Array, Array]:
    """p rows for each cluster with the same scatter as its residuals, and each row's cluster."""

    def root(cluster: Array) -> Array:
        spread = scatter(jnp.where((labels == cluster)[:, None], residuals, 0))
        values, vectors = eigenpairs(spread)
        return safe_sqrt(values)[:, None] * vectors.T

    clusters, p = jnp.arange(num_clusters, dtype=labels.dtype), residuals.shape[1]
    return jax.lax.map(root, clusters).reshape(-1, p), jnp.repeat(clusters, p)
