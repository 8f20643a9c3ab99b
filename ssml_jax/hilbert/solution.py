"""From the solver's state to a partition and its bound."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._kernels.guards import safe_divide
from ssml_jax.hilbert import admm
from ssml_jax.hilbert.problem import Problem
from ssml_jax.hilbert.rounding import best_partition
from ssml_jax.hilbert.tightness import is_tight


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SDPClustering:
    """The result of `sdp_kmeans`.

    Attributes:
        labels: (n,) the partition.
        membership: (n, n) the solution Z. Its entries may be negative by about the tolerance.
        inertia: The partition's sum of squared distances to its centroids, tr A - <A, Z(labels)>.
        lower_bound: No partition into K clusters has less inertia, converged or not.
        converged: Whether the relaxation is solved to the tolerance, or to rounding. It is False
            if `rounding` is over a tenth of the inertia, since rounding may then set the labels.
        num_iterations: How many were made.
        residual: The duality gap with its infeasibility, relative to the bound.
        rank: The rank of Z.
        debiased_objective: With `debias`, the partition's value of the changed objective.
        debiased_lower_bound: With `debias`, the bound on that objective. Otherwise both are None.
        rounding: The most by which rounding may have changed an inertia, which is already taken
            from the bound. One far row makes it large. `SDPKMeans` then works in float64.
        tight: True proves that the partition's own membership matrix is the only solution of the
            relaxation, which is Chen and Yang's exact recovery if the labels are the true ones.
            False proves nothing. With `debias` it refers to the changed objective, and with `cuts`
            to the relaxation without them.

    With `cuts`, the labels and the bound are the best of any round, and Z is that of the last.
    `converged` then says that the gap is within the tolerance, or that the relaxation is solved and
    violates no cut.

    >>> result = sdp_kmeans(jax.random.key(0), linear_gram([0, 1, 9, 10]), num_clusters=2)
    >>> bool(result.gap < 0.01), round(float(result.firmness[0]), 2)
    (True, 1.0)
    """

    labels: Array
    membership: Array
    inertia: Array
    lower_bound: Array
    converged: Array
    num_iterations: Array
    residual: Array
    rank: Array
    debiased_objective: Array | None
    debiased_lower_bound: Array | None
    rounding: Array
    tight: Array

    @property
    def gap(self) -> Array:
        """The most by which the inertia can be above the best, as a share of the inertia."""
        return relative_gap(self.inertia, self.lower_bound, self.rounding)

    @property
    def firmness(self) -> Array:
        """(n,) the share of each point's row of Z that lies in its own cluster, from 0 to 1."""
        return _own_shares(self.labels, self.membership)


@compiled()
def _own_shares(labels: Array, membership: Array) -> Array:
    together = labels[..., :, None] == labels[..., None, :]
    return jnp.clip(jnp.where(together, membership, 0).sum(axis=-1), 0, 1)


def is_resolved(inertia: Any, rounding: Any) -> Any:
    """Whether an inertia stands well above its rounding error."""
    return rounding <= inertia / 10


def relative_gap(inertia: Array, lower_bound: Array, rounding: Array) -> Array:
    """(inertia - lower_bound) / inertia. An inertia that is lost in rounding counts at its most."""
    inertia = jnp.where(is_resolved(inertia, rounding), inertia, inertia + rounding)
    return safe_divide(inertia - lower_bound, inertia)


def solution(key: Array, plain: Problem, solved: Problem, state: admm.Iterate) -> SDPClustering:
    """Round an iterate of the `solved` problem, and bound the `plain` one."""
    count, most = plain.num_clusters.astype(jnp.int32), plain.most_clusters
    debias = solved is not plain
    embedding = jnp.pad(state.vectors * jnp.sqrt(state.weights)[None], [(0, 0), (0, 1)])[:, :most]
    embedding = jnp.where(jnp.arange(most, dtype=jnp.int32)[None] < count, embedding, 0)
    labels = best_partition(key, jax.lax.stop_gradient(solved.matrix), embedding, count)

    bound = solved_bound = solved.lower_bound(state.bound, state.dual)
    dual = state.dual
    if debias:
        dual = state.dual * safe_divide(solved.scale, plain.scale)
        bound = plain.lower_bound(admm.dual_bound(plain.matrix, dual, plain.num_clusters), dual)
    inertia = jnp.maximum(plain.inertia(labels), 0)
    rounding = jnp.where(count < len(labels), plain.rounding(dual), 0)
    blur = plain.margin * safe_divide(plain.scale, solved.scale)
    return SDPClustering(
        labels=labels,
        membership=state.membership,
        inertia=inertia,
        lower_bound=jnp.maximum(bound, 0),
        converged=state.converged & is_resolved(inertia, rounding),
        num_iterations=state.iteration,
        residual=state.residual,
        rank=1 + (state.weights > 0).sum().astype(jnp.int32),
        debiased_objective=solved.inertia(labels) if debias else None,
        debiased_lower_bound=solved_bound if debias else None,
        rounding=rounding,
        tight=is_tight(solved, state, labels, blur),
    )
