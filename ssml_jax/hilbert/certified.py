"""K-means with a bound on its distance from the optimum, for few points or many."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.arguments import is_traced
from ssml_jax._boundary.casts import ArrayLike, as_points
from ssml_jax._boundary.checks import check_count, check_unused
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels import draws
from ssml_jax._kernels.guards import only_if
from ssml_jax.hilbert.centroids import Centroids, feature_centroids, gram_centroids
from ssml_jax.hilbert.certificate import certificate, certify, certify_gram
from ssml_jax.hilbert.features import features_for
from ssml_jax.hilbert.gram import Kernel, blurred_gram, capped_gram, cast_error, linear_gram
from ssml_jax.hilbert.problem import MAX_POINTS, room_for
from ssml_jax.hilbert.sdp import sdp_kmeans
from ssml_jax.hilbert.solution import SDPClustering, relative_gap
from ssml_jax.hilbert.subsets import CertifiedGap, certified_gap
from ssml_jax.tasks.kmeans import Clustering, kmeans

Solve = Callable[[Array, Array], SDPClustering]  # From a key and a Gram matrix.


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CertifiedClustering:
    """The result of `certified_kmeans`.

    Attributes:
        labels: (n,) the partition.
        inertia: Its sum of squared distances to the centroids, in the kernel's space.
        lower_bound: No partition into K clusters has less.
        rounding: The margin for rounding that has been taken from the bound.
        optimal: Whether the partition is proved optimal. False proves nothing.
        run: The `SDPClustering` behind it, or beyond `max_points` the `Clustering`.
        centroids: Under a kernel, the centroids as `weights` on some rows, the `landmarks`.
    """

    labels: Array
    inertia: Array
    lower_bound: Array
    rounding: Array
    optimal: Array
    run: SDPClustering | Clustering
    centroids: Centroids | None

    @property
    def gap(self) -> Array:
        """The most by which the inertia can be above the best, as a share of the inertia."""
        return jnp.where(
            self.optimal, 0, relative_gap(self.inertia, self.lower_bound, self.rounding)
        )

    @property
    def coarse(self) -> Array:
        """Whether rounding is over 1% of an unproved inertia, so that float64 would do better."""
        return ~self.optimal & (self.rounding > self.inertia / 100)


@compiled(
    "num_clusters",
    "max_points",
    "far_rows",
    shifts=[Shift(("z",), restore="run.centroids", when=lambda given: given.get("kernel") is None)],
)
def certified_kmeans(
    key: Array,
    z: Rows,
    *,
    num_clusters: int,
    kernel: Kernel | None = None,
    max_points: int = 2000,
    far_rows: bool = False,
) -> CertifiedClustering:
    """Cluster, bound the best inertia, and try to prove the result (Chen and Yang, Section 3).

    This is what `SDPKMeans` fits. Up to `max_points` rows it is `sdp_kmeans` and `certify`. Beyond,
    it is `kmeans`, on `nystrom_features` for a kernel, and then `certify` or `certified_gap`. If
    the result is `coarse`, the estimator calls it again in float64 with `far_rows`.

    Args:
        key: Draws the starts, the landmarks and the subsets.
        z: (n, p) points.
        num_clusters: K, at most n.
        kernel: `kernel(a, b)` gives the Gram matrix of two sets of rows. The default is linear.
        max_points: The most rows for which to solve the whole relaxation, at most 5000.
        far_rows: Cap the linear kernel's distances in the relaxation, which keeps the bound valid,
            so that a far row does not swamp the others.

    >>> found = certified_kmeans(jax.random.key(0), [0, 1, 9, 10], num_clusters=2)
    >>> round(float(found.inertia), 4), bool(found.optimal)
    (1.0, True)
    """
    z = as_points("z", z)
    check_count("num_clusters", num_clusters, high=len(z), of="the number of points")
    check_count("max_points", max_points, 1, MAX_POINTS, of="the SDP's limit")
    check_unused("there is a kernel", far_rows=(kernel is not None and far_rows) or None)
    solve = functools.partial(sdp_kmeans, num_clusters=num_clusters)
    return cluster_and_bound(key, z, kernel, num_clusters, max_points, far_rows, solve)


def cluster_and_bound(
    key: Array,
    z: Array,
    kernel: Kernel | None,
    k: int,
    max_points: int,
    far_rows: bool,
    solve: Solve,
    blur: float = 0.0,
    max_iterations: int = 10_000,
) -> CertifiedClustering:
    """`certified_kmeans` with any solver. `blur` is an error that the kernel's values already have.

    Outside `jit` it is a few programs, which several K share, and it skips those it does not need.
    """
    if len(z) > max_points:
        return _by_subsets(key, z, kernel, k, blur, max_iterations)
    if kernel is not None:
        gram, cast = blurred_gram(kernel, z, k)
        run = solve(key, gram)
        proved = certify_gram(gram, run.labels, k, blur + cast)
        return _result(run, run, k, blur + cast, proved, gram_centroids(z, gram, run.labels, k))
    if not far_rows:
        run = solve(key, linear_gram(z))
        return _certified(z, run, run.labels[None], k, room_for(k))
    start = kmeans(key, z, num_clusters=k)
    run = solve(key, capped_gram(z, 4 * start.inertia))
    return _certified(z, run, jnp.stack([run.labels, start.labels]), k, room_for(k))


def _by_subsets(
    key: Array, z: Array, kernel: Kernel | None, k: int, blur: float, max_iterations: int
) -> CertifiedClustering:
    """Cluster, and then prove or bound the result, with no matrix of all pairs."""
    start_key, landmark_key, subset_key = draws.split(key, 3)
    features = None if kernel is None else features_for(landmark_key, z, kernel, k)
    points = z if features is None else features.points
    run = kmeans(start_key, points, num_clusters=k, max_iterations=max_iterations)
    centroids = None if features is None else feature_centroids(features, run.centroids)

    def bounded() -> CertifiedClustering:
        gap = certified_gap(subset_key, z, run.labels, num_clusters=k, kernel=kernel)
        return _result(run, gap, k, blur, False, centroids)

    if kernel is not None or k * z.shape[1] > MAX_POINTS:
        return bounded()
    proof = certify(z, run.labels, num_clusters=k)
    exact = CertifiedGap(proof.inertia, proof.inertia, jnp.zeros_like(proof.inertia))
    proved = _result(run, exact, k, 0.0, proof.optimal, None)
    if is_traced(proof):
        return jax.lax.cond(proof.optimal, lambda: proved, bounded)
    return proved if proof.optimal else bounded()


@compiled("room")
def _certified(
    z: Array, run: SDPClustering, partitions: Array, k: int, room: int
) -> CertifiedClustering:
    """The best of some partitions of points, with its proof and the relaxation's bound."""
    proofs = jax.lax.map(lambda labels: certificate(z, labels, k, room), partitions)
    best = proofs.inertia.argmin()
    gap = CertifiedGap(proofs.inertia[best], run.lower_bound, run.rounding)
    result = _result(run, gap, k, cast_error(z, gap.inertia), proofs.optimal[best], None)
    return replace(result, labels=partitions[best])


@compiled()
def _result(
    run: SDPClustering | Clustering,
    gap: SDPClustering | CertifiedGap,
    k: int,
    blur: ArrayLike,
    proved: Array | bool,
    centroids: Centroids | None,
) -> CertifiedClustering:
    """Assemble the result, and widen its `gap` by the rounding margin `blur`."""
    optimal, margin = jnp.logical_or(proved, k == 1), jnp.asarray(blur, gap.inertia.dtype)
    bound = jnp.where(optimal, gap.inertia, jnp.maximum(gap.lower_bound - margin, 0))
    fields = run.labels, gap.inertia, bound, gap.rounding + margin, optimal
    return CertifiedClustering(*only_if(~jnp.isnan(gap.lower_bound), fields), run, centroids)
