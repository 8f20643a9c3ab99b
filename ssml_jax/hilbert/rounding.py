"""From the relaxed membership matrix to a partition (Chen and Yang, Section 3.3)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base.boundary import compiled
from ssml_jax._base.casts import ArrayLike, as_float
from ssml_jax._base.checks import check_shape
from ssml_jax._base.guards import all_finite, only_if
from ssml_jax._base.products import einsum
from ssml_jax.hilbert.gram import gram_inertia, gram_points, mean_weights
from ssml_jax.tasks.kmeans import kmeans, lloyd


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rounding:
    """(n,) `labels`, numbered in order of appearance, and `num_clusters`, the paper's K-hat."""

    labels: Array
    num_clusters: Array


@compiled()
def round_membership(membership: ArrayLike) -> Rounding:
    """The paper's rounding of an (n, n) membership matrix Z (Chen and Yang, Section 3.3).

    The first unassigned point j takes every unassigned i with Z_ji >= Z_jj / 2. The paper does not
    exclude assigned points, so its sets can overlap. Unless Z is near a partition's, the result
    depends on the order of the points.

    >>> round_membership([[0.5, 0, 0.5], [0, 1, 0], [0.5, 0, 0.5]]).labels.tolist()
    [0, 1, 0]
    """
    z = as_float(membership)
    check_shape("membership", z, "points", "points")
    check_shape("membership", z, len(z), len(z))

    def claim(state: Rounding) -> Rounding:
        j = jnp.argmin(state.labels)
        joins = ((z[j] >= z[j, j] / 2) & (state.labels < 0)).at[j].set(True)
        return Rounding(jnp.where(joins, state.num_clusters, state.labels), state.num_clusters + 1)

    valid = all_finite(z)
    start = Rounding(jnp.full(len(z), -1, jnp.int32), jnp.int32(0))
    return only_if(valid, jax.lax.while_loop(lambda x: valid & (x.labels < 0).any(), claim, start))


def best_partition(key: Array, gram: Array, embedding: Array, num_clusters: int) -> Array:
    """K-means on the solution's embedding, polished by Lloyd, or ordinary restarts if better."""
    points = gram_points(gram)
    rounded = kmeans(key, embedding, num_clusters=num_clusters).labels
    centroids = einsum("nk,np->kp", mean_weights(rounded, num_clusters, gram.dtype), points)
    runs = lloyd(points, centroids), kmeans(key, points, num_clusters=num_clusters)
    polished, restarted = (gram_inertia(gram, run.labels, num_clusters) for run in runs)
    return jnp.where(restarted < polished, runs[1].labels, runs[0].labels)
