"""A Gram matrix, checked and scaled for the solver, with the margins for its rounding."""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_float
from ssml_jax._boundary.checks import check_count, check_shape
from ssml_jax._kernels.guards import all_finite, epsilon, safe_divide
from ssml_jax.hilbert import admm
from ssml_jax.hilbert.gram import double_centre, gram_inertia, implies_distances, is_symmetric

MAX_POINTS = 5000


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

    def solve(
        self, key: Array, tol: ArrayLike, max_iterations: ArrayLike, labels: Array | None = None
    ) -> admm.Iterate:
        """Run the solver, for at least one iteration unless the matrix is invalid.

        Given `labels`, it also stops once the bound no longer narrows their gap.
        """
        limit = jnp.maximum(jnp.asarray(max_iterations, jnp.int32), 1)
        tol = jnp.asarray(tol, self.matrix.dtype)
        fixed = jax.lax.stop_gradient(self.matrix)
        sizes = self.num_clusters, self.most_clusters
        start = admm.first_iterate(fixed)
        upper = None if labels is None else gram_inertia(fixed, labels, self.most_clusters)
        state = admm.solve(key, fixed, *sizes, tol, jnp.where(self.valid, limit, 0), start, upper)
        return dataclasses.replace(state, bound=state.bound + slope(self.matrix, state.membership))


def slope(matrix: Array, membership: Array) -> Array:
    """A term of value zero that gives the bound its gradient I - Z, by the envelope theorem."""
    change = matrix - jax.lax.stop_gradient(matrix)
    return jnp.trace(change) - (change * membership).sum()


def room_for(num_clusters: int) -> int:
    """Round the number of clusters up, so that nearby values share one compiled program."""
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


def posed(gram: ArrayLike, count: ArrayLike, room: int, debias: bool) -> tuple[Problem, Problem]:
    """The K-means problem, and the one to solve, whose diagonal is zero if it is debiased."""
    plain = pose(gram, count, room)
    if not debias:
        return plain, plain
    hollow = jnp.fill_diagonal(plain.matrix, 0, inplace=False)
    sizes = plain.num_clusters, plain.most_clusters
    return plain, _normalised(hollow, plain.scale, plain.valid, *sizes)
