"""The calls of the core by which `SDPKMeans` clusters few rows, and many."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from ssml_jax.hilbert.centroids import Centroids, feature_centroids, gram_centroids
from ssml_jax.hilbert.certificate import certify, certify_gram
from ssml_jax.hilbert.features import nystrom_features
from ssml_jax.hilbert.gram import Kernel, linear_gram
from ssml_jax.hilbert.sdp import MAX_POINTS, SDPClustering, sdp_kmeans
from ssml_jax.hilbert.subsets import certified_gap
from ssml_jax.tasks.kmeans import Clustering, kmeans

OVERFLOW = (
    "The kernel overflows on X, or gives no Gram matrix: scale X down, or raise the bandwidth"
)
_FEATURES = 128  # Of the Nystrom map, unless there are over half as many clusters.


@dataclass(frozen=True)
class Outcome:
    """The `run` that gave the labels, what is known of them, and the `centroids` under a kernel."""

    run: Clustering | SDPClustering
    inertia: Array
    lower_bound: Array
    proved: Array | bool
    centroids: Centroids | None = None


def whole(key: Array, z: Any, kernel: Kernel | None, k: int, **options: Any) -> Outcome:
    """Solve the relaxation for all the rows. A kernel of None is linear."""
    gram = linear_gram(z) if kernel is None else kernel(z, z)
    run = sdp_kmeans(key, gram, num_clusters=k, **options)
    if run.labels[0] < 0:
        raise ValueError(OVERFLOW)
    if kernel is None:
        proof = certify(z, run.labels, num_clusters=k)
        return Outcome(run, proof.inertia, run.lower_bound, proof.optimal)
    centroids = gram_centroids(z, gram, run.labels, k)
    return Outcome(run, run.inertia, run.lower_bound, certify_gram(gram, run.labels, k), centroids)


def large(key: Array, z: Any, kernel: Kernel | None, k: int, **options: Any) -> Outcome:
    """Cluster, and then prove or bound the result, with no matrix of all pairs."""
    start_key, landmark_key, subset_key = jax.random.split(key, 3)
    centroids = None
    if kernel is None:
        run = kmeans(start_key, z, num_clusters=k, **options)
        if k * z.shape[1] <= MAX_POINTS:
            proof = certify(z, run.labels, num_clusters=k)
            if proof.optimal:
                return Outcome(run, proof.inertia, proof.inertia, True)
    else:
        count = max(_FEATURES, 2 * k)
        features = nystrom_features(landmark_key, z, kernel=kernel, num_features=count)
        run = kmeans(start_key, features.points, num_clusters=k, **options)
        centroids = feature_centroids(features, run.centroids)
    gap = certified_gap(subset_key, z, run.labels, num_clusters=k, kernel=kernel)
    if np.isnan(gap.inertia):
        raise ValueError(OVERFLOW)
    return Outcome(run, gap.inertia, gap.lower_bound, False, centroids)
