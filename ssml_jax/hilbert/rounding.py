"""From the relaxed membership matrix to a partition (Chen and Yang, Section 3.3)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_float
from ssml_jax._boundary.checks import check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._kernels.clusters import QuickPoints
from ssml_jax._kernels.guards import all_finite, only_if
from ssml_jax._kernels.seeds import draw_starts
from ssml_jax.hilbert.gram import gram_points
from ssml_jax.tasks.kmeans import alternate


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rounding:
    """The result of `round_membership`.

    Attributes:
        labels: (n,) the clusters, numbered in order of appearance.
        num_clusters: The paper's K-hat.
    """

    labels: Array
    num_clusters: Array


@compiled()
def round_membership(membership: ArrayLike) -> Rounding:
    """The paper's rounding of an (n, n) membership matrix Z (Chen and Yang, Section 3.3).

    The first unassigned point j takes every unassigned i with Z_ji >= Z_jj / 2. The paper does not
    exclude assigned points, so its sets can overlap. Unless Z is near a partition's, the result
    depends on the order of the points.

    Args:
        membership: (n, n) Z, such as `sdp_kmeans` returns.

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


def best_partition(key: Array, gram: Array, embedding: Array, count: Array) -> Array:
    """K-means on the solution's embedding, polished by Lloyd, or ordinary restarts if better.

    There are `count` clusters, and the embedding has a column for each that there could be. The
    points are known only to the rounding of their products, so Lloyd's quick form loses nothing.
    """
    points, size = gram_points(gram), embedding.shape[1]

    def labels(z: Array, *given: Array) -> Array:
        quick = QuickPoints(z)
        starts = jnp.concatenate([*given, draw_starts(key, z, 10, size, count, "k-means++")])
        runs = jax.vmap(lambda x: alternate(quick, x, 300))(starts)
        inertias = jax.vmap(lambda run: jnp.square(z - run.centroids[run.labels]).sum())(runs)
        return runs.labels[inertias.argmin()]

    return labels(points, QuickPoints(points).cluster_means(labels(embedding), size)[None])
