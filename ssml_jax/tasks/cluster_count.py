"""Choose the number of clusters from the path of K-means under a penalty on K."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_points
from ssml_jax._boundary.checks import check_count
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.guards import all_finite, epsilon, only_if, safe_divide
from ssml_jax._kernels.scales import unit_of
from ssml_jax._kernels.seeds import draw_starts
from ssml_jax.tasks.kmeans import best_run, with_spectral_start

THRESHOLD = 6.0


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ClusterPath:
    """The result of `choose_num_clusters`. Entry i of each vector is for K = i + 1.

    Attributes:
        num_clusters: The chosen K, or 1 if none stands out.
        inertias: The least inertia that was found.
        lowest_penalty: The least penalty t at which this K minimises inertia + t K.
        highest_penalty: The largest. It is below the least for a K that is never the best.
        prominence: The largest over the least, and 0 for K = 1.
    """

    num_clusters: Array
    inertias: Array
    lowest_penalty: Array
    highest_penalty: Array
    prominence: Array


@compiled("max_clusters", "num_starts", shifts=[Shift(("z",))])
def choose_num_clusters(
    key: Array,
    z: Rows,
    *,
    max_clusters: int,
    num_starts: int = 32,
    threshold: ArrayLike = THRESHOLD,
) -> ClusterPath:
    """The largest K that minimises inertia + t K over a wide range of penalties t.

    A partition's membership matrix has the trace K, so this is the trace-penalised path (Chen and
    Yang, Diffusion K-means, 2021), over partitions. The range's ends are what the K-th cluster
    gains and what one more would. Their ratio is at most 5.4 for a large uniform or Gaussian cloud.

    Args:
        key: Draws the starts of K-means.
        z: (n, d) points. For a kernel, pass its `nystrom_features`.
        max_clusters: The largest K to consider, from 2 to n - 1.
        num_starts: How many runs of K-means to make for each K.
        threshold: The ratio from which a K stands out.

    >>> x = [0, 1, 2, 30, 31, 32, 60, 61, 62]
    >>> int(choose_num_clusters(jax.random.key(0), x, max_clusters=4).num_clusters)
    3
    """
    z = as_points("z", z)
    check_count("max_clusters", max_clusters, 2, len(z) - 1, of="the number of points less 1")
    check_count("num_starts", num_starts)
    size, z = max_clusters + 1, z / (unit := unit_of(z))

    def inertia(count: Array) -> Array:
        starts = draw_starts(key, z, num_starts, size, count, "k-means++")
        starts = with_spectral_start(key, z, starts, count)
        return best_run(z, starts, 300).inertia

    counts = jnp.arange(1, size + 1, dtype=jnp.int32)
    inertias = jax.lax.map(inertia, counts)
    steps = (counts[None] - counts[:-1, None]).astype(z.dtype)
    slopes = safe_divide(inertias[:-1, None] - inertias[None], steps)
    floor = jnp.square(epsilon(z)) * inertias[0]
    lowest = jnp.maximum(slopes.max(axis=1, where=steps > 0, initial=0), floor)
    highest = slopes.min(axis=1, where=steps < 0, initial=jnp.inf)
    prominence = safe_divide(jnp.maximum(highest, 0), lowest).at[0].set(0)
    chosen = jnp.where(prominence >= jnp.asarray(threshold, z.dtype), counts[:-1], 1).max()
    squares, lowest, highest = (unit * (unit * x) for x in (inertias[:-1], lowest, highest))
    path = ClusterPath(chosen, squares, lowest, highest, prominence)
    return only_if(all_finite(inertias), path)
