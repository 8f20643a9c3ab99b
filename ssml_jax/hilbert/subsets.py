"""Bound any partition of many points, by the relaxation on disjoint subsets of them."""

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
from ssml_jax._kernels import draws
from ssml_jax._kernels.balanced_subsets import balanced_subsets
from ssml_jax._kernels.clusters import cluster_residuals
from ssml_jax._kernels.guards import all_finite, epsilon, only_if
from ssml_jax._kernels.tiles import map_rows
from ssml_jax.hilbert.features import features_for
from ssml_jax.hilbert.gram import Kernel, blurred_gram, cast_error, linear_gram
from ssml_jax.hilbert.problem import MAX_POINTS, pose
from ssml_jax.hilbert.solution import relative_gap


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CertifiedGap:
    """The result of `certified_gap`.

    Attributes:
        inertia: The partition's sum of squared distances to its centroids.
        lower_bound: No partition into K clusters has less.
        rounding: What has been taken from the bound. It allows for a cast to float32 too.
    """

    inertia: Array
    lower_bound: Array
    rounding: Array

    @property
    def gap(self) -> Array:
        """The most by which the inertia can be above the best, as a share of the inertia."""
        return relative_gap(self.inertia, self.lower_bound, self.rounding)


@compiled(
    "num_clusters",
    "group_size",
    shifts=[Shift(("z",), when=lambda given: given.get("kernel") is None)],
)
def certified_gap(
    key: Array,
    z: Rows,
    labels: Clusters,
    *,
    num_clusters: int,
    kernel: Kernel | None = None,
    group_size: int | None = None,
    max_iterations: ArrayLike = 1000,
) -> CertifiedGap:
    """Bound how far a partition is from the K-means optimum, with no n x n matrix.

    Any partition's inertia is at least the sum of the optima of disjoint subsets of the points, and
    so at least the sum of their bounds from Chen and Yang's relaxation (3.3). That holds for every
    choice of subsets, and takes time linear in n. It gives away whatever a subset's centroids gain
    by straying from the whole set's, so the points are dealt to keep those together.

    Args:
        key: Draws the blocks within which the points are dealt, and a kernel's landmarks.
        z: (n, p) points.
        labels: (n,) in 0, ..., K - 1.
        num_clusters: K.
        kernel: `kernel(a, b)` gives the Gram matrix of two sets of rows, as a `functools.partial`
            of `rbf_gram` does. The default is linear. A kernel's inertia takes time quadratic in n.
        group_size: The most points in a subset. The default is 400, or 40 K if that is more.
        max_iterations: The most that the solver makes on a subset. It stops sooner, once its bound
            no longer narrows the gap.

    Returns:
        A `CertifiedGap`, whose property `gap` is (inertia - lower_bound) / inertia.

    >>> x, labels = [0, 1, 2, 30, 31, 32], [0, 0, 0, 1, 1, 1]
    >>> bool(certified_gap(jax.random.key(0), x, labels, num_clusters=2).gap < 0.05)
    True
    """
    z = as_points("z", z)
    check_count("num_clusters", num_clusters, high=len(z), of="the number of points")
    labels = as_labels("labels", labels, len(z), num_clusters)
    if group_size is None:
        group_size = min(max(400, 40 * num_clusters), MAX_POINTS)
    check_count("group_size", group_size, 2 * num_clusters, MAX_POINTS, of="the SDP's limit")
    subset_key, solver_key, landmark_key = draws.split(key, 3)
    subsets = jnp.arange(len(z))[None]
    if len(z) > group_size:
        points = z if kernel is None else features_for(landmark_key, z, kernel, num_clusters).points
        residuals = cluster_residuals(jax.lax.stop_gradient(points), labels, num_clusters)[0]
        subsets = balanced_subsets(subset_key, residuals, labels, group_size)

    def bound(subset: Array) -> tuple[Array, Array]:
        rows = z[subset]
        gram, blur = blurred_gram(kernel, rows, num_clusters) if kernel else (linear_gram(rows), 0)
        problem = pose(gram, num_clusters, num_clusters + 2)
        state = problem.solve(solver_key, 1e-4, max_iterations, labels[subset])
        lower = jnp.maximum(problem.lower_bound(state.bound, state.dual) - blur, 0)
        return only_if(problem.valid, (lower, problem.rounding(state.dual) + blur))

    lower_bound, rounding = (x.sum() for x in jax.lax.map(bound, subsets))
    if kernel is None:
        inertia = jnp.square(cluster_residuals(z, labels, num_clusters)[0]).sum()
        blur = cast_error(z, inertia)
        lower_bound, rounding = jnp.maximum(lower_bound - blur, 0), rounding + blur
    else:
        inertia = kernel_inertia(kernel, z, labels, num_clusters)
    valid = all_finite(z, inertia, lower_bound) & (labels >= 0).all()
    return only_if(valid, CertifiedGap(inertia, lower_bound * (1 - 32 * epsilon(z)), rounding))


@compiled("num_clusters")
def kernel_inertia(kernel: Kernel, z: Array, labels: Array, num_clusters: int) -> Array:
    """The sum over points j of a_jj less the mean of a_ij over j's cluster, by tiles of j."""

    def tile(columns: Array) -> Array:
        gram = kernel(z, z[columns])
        gaps = gram[columns, jnp.arange(len(columns))][None] - gram
        return jnp.where(labels[:, None] == labels[columns][None], gaps, 0).sum(axis=0)

    sums = map_rows(tile, jnp.arange(len(z)), len(z))
    sizes = jnp.bincount(labels, length=num_clusters).astype(z.dtype)
    return jnp.maximum((sums / sizes[labels]).sum(), 0)
