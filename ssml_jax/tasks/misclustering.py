"""How far a partition is from the truth (Wang, Section 4.3)."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ssml_jax._boundary.casts import as_labels
from ssml_jax._boundary.checks import check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.roles import Clusters
from ssml_jax._kernels.guards import only_if


@compiled("num_clusters")
def misclustering_rate(labels: Clusters, truth: Clusters, *, num_clusters: int) -> Array:
    """The share of points whose label is wrong under the best relabelling (Wang, Section 4.3).

    Both arguments are (s,), in 0, ..., num_clusters - 1. Any other value gives NaN.

    Args:
        labels: (s,) the clusters that were found.
        truth: (s,) the true ones.
        num_clusters: An upper bound on the number of clusters in either.

    >>> float(misclustering_rate([1, 1, 0, 0], [0, 0, 1, 0], num_clusters=2))
    0.25
    """
    check_count("num_clusters", num_clusters)
    labels = jnp.asarray(labels)
    check_shape("labels", labels, "points")
    size = len(labels)
    labels = as_labels("labels", labels, size, num_clusters)
    truth = as_labels("truth", truth, size, num_clusters)
    if num_clusters <= 2:
        same = (labels == truth).sum(dtype=jnp.int32)
        matched = jnp.maximum(same, size - same)
    else:
        table = jnp.zeros((num_clusters, num_clusters), jnp.int32).at[labels, truth].add(1)
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            matched = table[optax.assignment.hungarian_algorithm(-table.astype(float))].sum()
    rate = (size - matched).astype(jnp.float32) / size
    return only_if(((labels >= 0) & (truth >= 0)).all(), rate)
