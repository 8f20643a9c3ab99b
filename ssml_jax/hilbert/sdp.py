"""K-means by semidefinite relaxation, with a lower bound (Chen and Yang, Section 3.2)."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base.arguments import as_data, as_static
from ssml_jax._base.boundary import compiled
from ssml_jax._base.casts import ArrayLike, as_float
from ssml_jax._base.checks import check_count, check_shape
from ssml_jax._base.guards import all_finite, epsilon, only_if, safe_divide
from ssml_jax.hilbert import admm
from ssml_jax.hilbert.gram import double_centre, gram_inertia, implies_distances, is_symmetric
from ssml_jax.hilbert.rounding import best_partition

MAX_POINTS = 5000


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
    rounding: Array | float = 0.0

    @property
    def gap(self) -> Array:
        """The most by which the inertia can be above the best, as a share of the inertia."""
        return relative_gap(self.inertia, self.lower_bound, self.rounding)


def is_resolved(inertia: Any, rounding: Any) -> Any:
    """Whether an inertia stands well above its rounding error."""
    return rounding <= inertia / 10


def relative_gap(inertia: Array, lower_bound: Array, rounding: Array | float) -> Array:
    """(inertia - lower_bound) / inertia. An inertia that is lost in rounding counts at its most."""
    inertia = jnp.where(is_resolved(inertia, rounding), inertia, inertia + rounding)
    return safe_divide(inertia - lower_bound, inertia)


@dataclass(frozen=True)
class Problem:
    """A Gram matrix as `scale` times `matrix`, which is centred and has unit norm.

    `margin` bounds what the rounding of its entries can do to an inertia, in the units of `matrix`.
    `num_clusters` is a traced float, which is at most `most_clusters`.
    """

    matrix: Array
    scale: Array
    margin: Array
    valid: Array
    num_clusters: Array
    most_clusters: int

    def rounding(self, dual: Array) -> Array:
        """Every margin for the rounding of a `dual_bound`, in the original units."""
        margin = self.margin + admm.bound_margin(self.matrix, dual, self.num_clusters)
        return jax.lax.stop_gradient(self.scale * margin)

    def lower_bound(self, bound: Array, dual: Array) -> Array:
        """A `dual_bound` of `matrix` in the original units, less every margin for rounding."""
        return self.scale * bound - self.rounding(dual)

    def inertia(self, labels: Array) -> Array:
        """A partition's inertia in the original units."""
        return self.scale * gram_inertia(self.matrix, labels, self.most_clusters)

    def solve(self, key: Array, tol: ArrayLike, max_iterations: ArrayLike) -> admm.Iterate:
        """Run the solver, for at least one iteration unless the matrix is invalid."""
        limit = jnp.maximum(jnp.asarray(max_iterations, jnp.int32), 1)
        tol = jnp.asarray(tol, self.matrix.dtype)
        fixed = jax.lax.stop_gradient(self.matrix)
        state = admm.solve(
            key, fixed, self.num_clusters, self.most_clusters, tol, jnp.where(self.valid, limit, 0)
        )
        change = self.matrix - fixed  # Zero, with the gradient of the optimum: I - Z.
        slope = jnp.trace(change) - (change * state.membership).sum()
        return dataclasses.replace(state, bound=state.bound + slope)


def room_for(num_clusters: int) -> int:
    """The number of clusters for which to compile, so that a few more need no new program."""
    check_count("num_clusters", num_clusters)
    return -(-num_clusters // 8) * 8


def pose(gram: ArrayLike, num_clusters: ArrayLike, room: int) -> Problem:
    """Check and normalise a Gram matrix."""
    gram = as_float(gram)
    check_shape("gram", gram, "points", "points")
    n = len(gram)
    check_shape("gram", gram, n, n)
    if n > MAX_POINTS:
        raise ValueError(
            f"gram has {n} rows, but the SDP takes at most {MAX_POINTS}. For more points, cluster "
            "with kmeans and bound the result with certify or certified_gap, or use SDPKMeans."
        )
    check_count("the number of points", n, low=2)
    peak = jnp.abs(gram).max()
    gram = safe_divide(gram, peak)
    valid = all_finite(gram) & is_symmetric(gram) & implies_distances(gram)
    gram = jnp.where(valid, (gram + gram.T) / 2, 0)
    return _normalised(gram, peak, valid, jnp.asarray(num_clusters, gram.dtype), min(room, n))


def _normalised(gram: Array, scale: Array, valid: Array, num_clusters: Array, most: int) -> Problem:
    size = jnp.abs(jnp.diag(gram)).sum() + jnp.sqrt(num_clusters) * jnp.linalg.norm(gram)
    centred = double_centre(double_centre(gram))  # The second pass removes the first's rounding.
    norm = jnp.linalg.norm(centred)
    margin = safe_divide(4 * epsilon(gram) * size, norm)
    return Problem(safe_divide(centred, norm), scale * norm, margin, valid, num_clusters, most)


def sdp_kmeans(
    key: Array,
    gram: ArrayLike,
    *,
    num_clusters: int,
    tol: ArrayLike = 1e-4,
    max_iterations: ArrayLike = 10_000,
    debias: bool = False,
) -> SDPClustering:
    """Maximise <A, Z> over Z >= 0, Z psd, Z1 = 1, tr Z = K, and round (Chen and Yang, eq. 3.3).

    The labels are the better of two: K-means on the embedding that Z gives, polished by Lloyd, and
    ten ordinary restarts. `round_membership` is the paper's rounding.

    Args:
        key: Draws the starts.
        gram: (n, n) A, with n at most 5000. A matrix that is not finite, is not symmetric or holds
            distances gives NaN and labels of -1.
        num_clusters: K, at most n. Up to 8 share one compilation, as do the next 8, and so on.
        tol: The relative duality gap at which to stop. float32 resolves about 1e-4.
        max_iterations: The most to make. One is always made.
        debias: Zero the diagonal of the centred A, for clusters of unequal spread. The labels, Z
            and the `debiased_` fields then refer to that changed objective. `inertia` and
            `lower_bound` still refer to K-means, and need not be close.

    >>> from ssml_jax import linear_gram
    >>> result = sdp_kmeans(jax.random.key(0), linear_gram([0, 1, 9, 10]), num_clusters=2)
    >>> round(float(result.inertia), 2), round(float(result.lower_bound), 2)
    (1.0, 1.0)
    """
    count, gram = as_static("num_clusters", num_clusters), as_data("gram", gram)
    if jnp.ndim(gram):
        check_count(
            "num_clusters", count, high=jnp.shape(gram)[0] or None, of="the number of points"
        )
    return _sdp_kmeans(key, gram, count, tol, max_iterations, room_for(count), debias)


@compiled("room", "debias")
def _sdp_kmeans(
    key: Array,
    gram: ArrayLike,
    count: ArrayLike,
    tol: ArrayLike,
    max_iterations: ArrayLike,
    room: int,
    debias: bool,
) -> SDPClustering:
    plain = solved = pose(gram, count, room)
    count, most = jnp.asarray(count, jnp.int32), plain.most_clusters
    num_clusters = plain.num_clusters
    if debias:
        hollow = jnp.fill_diagonal(plain.matrix, 0, inplace=False)
        solved = _normalised(hollow, plain.scale, plain.valid, num_clusters, most)
    solver_key, rounding_key = jax.random.split(key)
    state = solved.solve(solver_key, tol, max_iterations)
    embedding = jnp.pad(state.vectors * jnp.sqrt(state.weights)[None], [(0, 0), (0, 1)])[:, :most]
    embedding = jnp.where(jnp.arange(most, dtype=jnp.int32)[None] < count, embedding, 0)
    labels = best_partition(rounding_key, jax.lax.stop_gradient(solved.matrix), embedding, count)

    bound = solved_bound = solved.lower_bound(state.bound, state.dual)
    dual = state.dual
    if debias:
        dual = state.dual * safe_divide(solved.scale, plain.scale)
        bound = plain.lower_bound(admm.dual_bound(plain.matrix, dual, num_clusters), dual)
    inertia = jnp.maximum(plain.inertia(labels), 0)
    rounding = jnp.where(count < len(labels), plain.rounding(dual), 0)
    result = SDPClustering(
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
    )
    return only_if(plain.valid, result)
