"""K-means by semidefinite relaxation, with a lower bound (Chen and Yang, Section 3.2)."""

import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.arguments import as_data, as_static
from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.checks import check_count
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.roles import Measured
from ssml_jax._kernels import draws
from ssml_jax._kernels.guards import only_if
from ssml_jax.hilbert.cutting_planes import all_rounds
from ssml_jax.hilbert.problem import posed, room_for
from ssml_jax.hilbert.solution import SDPClustering, solution


def sdp_kmeans(
    key: Array,
    gram: ArrayLike,
    *,
    num_clusters: int,
    tol: ArrayLike = 1e-4,
    max_iterations: ArrayLike = 10_000,
    debias: bool = False,
    cuts: bool = False,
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
        cuts: Tighten the relaxation by rounds of the most violated pair and triangle inequalities,
            for at most 2000 points. The rounds end when the gap is within `tol`, when it no longer
            shrinks, or at `max_iterations` in all.

    Returns:
        An `SDPClustering`, with the `labels`, their `inertia`, and a `lower_bound` on any inertia.

    >>> result = sdp_kmeans(jax.random.key(0), linear_gram([0, 1, 9, 10]), num_clusters=2)
    >>> round(float(result.inertia), 2), round(float(result.lower_bound), 2)
    (1.0, 1.0)
    """
    count, gram = as_static("num_clusters", num_clusters), as_data("gram", gram)
    if jnp.ndim(gram):
        check_count("num_clusters", count, high=len(gram) or None, of="the number of points")
    solver = all_rounds if as_static("cuts", cuts) else relaxation
    return solver(key, gram, count, tol, max_iterations, room_for(count), debias)


@compiled("room", "debias")
def relaxation(
    key: Array,
    gram: Measured,
    count: ArrayLike,
    tol: ArrayLike,
    max_iterations: ArrayLike,
    room: int,
    debias: bool,
) -> SDPClustering:
    """`sdp_kmeans` without cuts, for a traced `count` of clusters up to `room`."""
    plain, solved = posed(gram, count, room, debias)
    solver_key, rounding_key = draws.split(key)
    state = solved.solve(solver_key, tol, max_iterations)
    return only_if(plain.valid, solution(rounding_key, plain, solved, state))
