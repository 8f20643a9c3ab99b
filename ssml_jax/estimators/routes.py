"""The calls of the core by which `SDPKMeans` clusters few rows, and many."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax import Array

from ssml_jax.estimators.solver import Solver
from ssml_jax.hilbert.centroids import Centroids, feature_centroids, gram_centroids
from ssml_jax.hilbert.certificate import certificate, certify, certify_gram
from ssml_jax.hilbert.features import nystrom_features
from ssml_jax.hilbert.gram import Kernel, blurred_gram, capped_gram, cast_error, linear_gram
from ssml_jax.hilbert.problem import MAX_POINTS, room_for
from ssml_jax.hilbert.solution import SDPClustering
from ssml_jax.hilbert.subsets import certified_gap
from ssml_jax.tasks.cluster_count import ClusterPath, choose_num_clusters
from ssml_jax.tasks.kmeans import Clustering, kmeans

OVERFLOW = (
    "The kernel overflows on X, or gives no Gram matrix: scale X down, or raise the bandwidth"
)
_FEATURES = 128  # Of the Nystrom map, unless there are over half as many clusters.


@dataclass(frozen=True)
class Outcome:
    """A partition, the `run` behind it, what is known of it, and its `centroids` under a kernel.

    `rounding` is the margin that has been taken from the bound.
    """

    labels: np.ndarray
    run: Clustering | SDPClustering
    inertia: float
    lower_bound: float
    rounding: float
    proved: bool
    centroids: Centroids | None = None

    @classmethod
    def of(
        cls, labels: Array, run: Any, inertia: Array, bounded: Any, blur: Any, proved: Any
    ) -> "Outcome":
        """From the core's results. `blur` is a margin that `bounded` does not yet allow for."""
        if np.isnan(bounded.lower_bound):
            raise ValueError(OVERFLOW)
        bound = max(float(bounded.lower_bound) - float(blur), 0)
        rounding = float(bounded.rounding) + float(blur)
        return cls(np.array(labels), run, float(inertia), bound, rounding, bool(proved))


def whole(
    key: Array, z: Array, kernel: Kernel | None, k: int, blur: float, solve: Solver
) -> Outcome:
    """Solve the relaxation for all the rows. A kernel of None is linear."""
    if kernel is None:
        run = solve(key, linear_gram(z), k)
        return _certified(z, run.labels, run, k)
    gram, cast = blurred_gram(kernel, z, k)
    blur += float(cast)
    run = solve(key, gram, k)
    outcome = Outcome.of(
        run.labels, run, run.inertia, run, blur, certify_gram(gram, run.labels, k, blur)
    )
    return replace(outcome, centroids=gram_centroids(z, gram, run.labels, k))


def capped(key: Array, z: Array, kernel: None, k: int, blur: float, solve: Solver) -> Outcome:
    """`whole` for points with far rows, which have a say in neither the bound nor the rounding."""
    start = kmeans(key, z, num_clusters=k)
    run = solve(key, capped_gram(z, 4 * float(start.inertia)), k)
    outcomes = [_certified(z, labels, run, k) for labels in (run.labels, start.labels)]
    return min(outcomes, key=lambda outcome: outcome.inertia)


def _certified(z: Array, labels: Array, run: SDPClustering, k: int) -> Outcome:
    proof, points = certificate(z, labels, k, room_for(k)), np.asarray(z)
    squares = np.square(points, dtype=float).sum()
    blur = cast_error(float(proof.inertia), squares, float(np.finfo(points.dtype).eps))
    return Outcome.of(labels, run, proof.inertia, run, blur, proof.optimal)


def cluster_path(key: Array, z: Array, kernel: Kernel | None, most: int) -> ClusterPath:
    """The path over K, on Nystrom features for a kernel."""
    start_key, landmark_key = jax.random.split(key)
    if kernel is not None:
        count = max(_FEATURES, 2 * most)
        z = nystrom_features(landmark_key, z, kernel=kernel, num_features=count).points
    path = jax.device_get(choose_num_clusters(start_key, z, max_clusters=most))
    if path.num_clusters < 0:
        raise ValueError(OVERFLOW)
    return path


def large(
    key: Array, z: Array, kernel: Kernel | None, k: int, blur: float, **options: Any
) -> Outcome:
    """Cluster, and then prove or bound the result, with no matrix of all pairs."""
    start_key, landmark_key, subset_key = jax.random.split(key, 3)
    centroids = None
    if kernel is None:
        run = kmeans(start_key, z, num_clusters=k, **options)
        if (
            k * z.shape[1] <= MAX_POINTS
            and (proof := certify(z, run.labels, num_clusters=k)).optimal
        ):
            inertia = float(proof.inertia)
            return Outcome(np.array(run.labels), run, inertia, inertia, 0.0, True)
    else:
        count = max(_FEATURES, 2 * k)
        features = nystrom_features(landmark_key, z, kernel=kernel, num_features=count)
        run = kmeans(start_key, features.points, num_clusters=k, **options)
        centroids = feature_centroids(features, run.centroids)
    gap = certified_gap(subset_key, z, run.labels, num_clusters=k, kernel=kernel)
    return replace(Outcome.of(run.labels, run, gap.inertia, gap, blur, False), centroids=centroids)
