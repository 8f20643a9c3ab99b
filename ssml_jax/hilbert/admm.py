"""Solve max <A, Z> over Z >= 0, Z psd, Z1 = 1, tr Z = K (Chen and Yang, equation 3.3).

ADMM keeps one matrix W, whose positive part is the primal and whose negative part is the dual B.
docs/clustering.md gives the iteration and the bound. K is a traced float throughout.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import relu

from ssml_jax._kernels import draws
from ssml_jax._kernels.factorisations import eigenpairs, eigenvalue_bounds, orthonormal
from ssml_jax._kernels.guards import epsilon, if_needed, safe_divide
from ssml_jax._kernels.products import diagonal, einsum, matmul
from ssml_jax.hilbert.cuts import Pool, exact_combination, projected
from ssml_jax.hilbert.gram import double_centre

_RELAXATION = 1.6
_PERIOD = 25  # Iterations between tests of convergence.
_WORTH = 0.3  # Stop once further iterations could close less than this share of a partition's gap.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Iterate:
    """The solver's state. Z = 11'/n + V diag(weights) V' for the n - 1 `vectors` V."""

    w: Array
    rho: Array
    vectors: Array
    weights: Array
    iteration: Array
    bound: Array
    residual: Array
    converged: Array
    pool: Pool | None = None

    @property
    def membership(self) -> Array:
        """Z."""
        return _membership(self.vectors, self.weights)

    @property
    def dual(self) -> Array:
        """B, which is symmetric and non-negative, less the cuts' sum y_c G_c if there are any."""
        w = (self.w + self.w.T) / 2
        if self.pool is None:
            return self.rho * relu(-w)
        cuts = exact_combination(self.pool, self.rho, len(w))
        return relu(cuts - self.rho * w) - cuts


def _membership(vectors: Array, weights: Array) -> Array:
    return 1 / len(vectors) + einsum("ir,jr->ij", vectors * weights[None], vectors)


def _on_complement(matrix: Array) -> Array:
    """The matrix on the complement of 1, in the basis of a Householder reflection."""
    centred = double_centre(matrix)
    shift = 1 / (math.sqrt(len(matrix)) + 1)
    edge = shift * centred[0, 1:] - shift**2 * centred[0, 0] / 2
    return centred[1:, 1:] - (edge[:, None] + edge[None])


def _from_complement(vectors: Array) -> Array:
    """Vectors in the basis of `_on_complement`, back in the standard one."""
    root, sums = math.sqrt(len(vectors) + 1), vectors.sum(axis=0, keepdims=True)
    return jnp.concatenate([-sums / root, vectors - sums / (root * (root + 1))])


def _bound(a: Array, dual: Array, compressed: Array, num_clusters: Array) -> Array:
    values = eigenvalue_bounds(compressed)
    top = values.sum(where=jnp.arange(1, len(values) + 1, dtype=a.dtype) < num_clusters)
    return diagonal(a).sum() - (a + dual).mean(axis=1).sum() - top


def dual_bound(a: Array, dual: Array, num_clusters: Array) -> Array:
    """A lower bound on every partition's inertia, for any `dual` of an `Iterate`.

    It is tr A - 1'(A + B)1/n, less the K - 1 largest eigenvalues of A + B on the complement of 1.
    """
    return _bound(a, dual, _on_complement(a + dual), num_clusters)


def bound_margin(a: Array, dual: Array, num_clusters: Array) -> Array:
    """What rounding may have added to `dual_bound`."""
    size = num_clusters * jnp.linalg.norm(a + dual) + jnp.abs(diagonal(a)).sum() / 4
    return 2 * (8 + math.sqrt(len(a))) * epsilon(a) * size


def _leading_pairs(matrix: Array, vectors: Array) -> tuple[Array, Array]:
    """Eigenpairs on the complement of 1, descending: all, or one Krylov step from `vectors`."""
    n, rank = vectors.shape
    if rank == n - 1:
        values, rotation = eigenpairs(_on_complement(matrix))
        return values, _from_complement(rotation)
    image = matmul(matrix, vectors)
    # Less their parts along the vectors, the columns are far from dependent, as a GPU's QR needs.
    image = jax.lax.platform_dependent(
        image, cpu=lambda x: x, default=lambda x: x - matmul(vectors, matmul(vectors.T, x))
    )
    basis = orthonormal(jnp.concatenate([jnp.ones_like(vectors[:, :1]), vectors, image], 1))[:, 1:]
    values, rotation = eigenpairs(einsum("ir,is->rs", basis, matmul(matrix, basis)))
    return values[:rank], matmul(basis, rotation[:, :rank])


def _on_simplex(values: Array, total: Array) -> Array:
    """The projection of descending values on the non-negative vectors with this sum."""
    counts = jnp.arange(1, len(values) + 1, dtype=values.dtype)
    return relu(values - ((jnp.cumsum(values) - total) / counts).max())


def _or_relu(kept: Array | None, w: Array) -> Array:
    """W's projection, or max(W, 0) without cuts, which is cheaper to recompute than to carry."""
    return relu(w) if kept is None else kept


def _split(w: Array, pool: Pool | None) -> tuple[Pool | None, Array]:
    """The pool, and W's projection on the constraints that do not concern eigenvalues."""
    pool, shifted = (None, w) if pool is None else projected(pool, w)
    return pool, relu(shifted)


def _advance(w: Array, primal: Array, z: Array) -> Array:
    return w + _RELAXATION * (z - primal)


def _iterations(
    rank: int, target: Array, state: Iterate, num_clusters: Array, stop: Array
) -> tuple[Iterate, Array | None, Array]:
    """Iterate with `rank` eigenpairs, short of W's last update. Also gives its projection and Z."""

    def iterate(index: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        """Finish the previous iteration and begin the next, so that the loop ends on an old W."""
        w, pool, kept, *pairs = carry
        advanced = _advance(w, _or_relu(kept, w), _membership(*pairs))
        w = jnp.where(index > state.iteration, advanced, w)
        pool, primal = _split(w, pool)
        values, vectors = _leading_pairs(2 * primal - w + target, pairs[0])
        kept = None if pool is None else primal
        return w, pool, kept, vectors, _on_simplex(values, num_clusters - 1)

    leading, spare = (state.vectors[:, :rank], state.weights[:rank]), len(state.weights) - rank
    start = state.w, state.pool, state.pool and state.w, *leading
    w, pool, kept, vectors, weights = jax.lax.fori_loop(state.iteration, stop, iterate, start)
    z = _membership(vectors, weights)
    vectors, weights = jnp.pad(vectors, [(0, 0), (0, spare)]), jnp.pad(weights, (0, spare))
    return dataclasses.replace(state, w=w, vectors=vectors, weights=weights, pool=pool), kept, z


def _period(
    a: Array,
    state: Iterate,
    num_clusters: Array,
    tol: Array,
    limit: Array,
    ranks: list[int],
    level: Array,
    upper: Array | None,
) -> Iterate:
    """Run the iterations between two tests of convergence, and then adjust rho."""
    stop = jnp.minimum(state.iteration + _PERIOD, limit)
    branches = [functools.partial(_iterations, rank) for rank in ranks]
    state, kept, z = jax.lax.switch(level, branches, a / state.rho, state, num_clusters, stop)
    before, primal_before = state.w, _or_relu(kept, state.w)
    w = _advance(before, primal_before, z)
    pool, primal = _split(w, state.pool)
    state = dataclasses.replace(state, w=w, iteration=stop, pool=pool)
    dual, vectors = state.dual, state.vectors[:, : ranks[0]]

    value, infeasibility = diagonal(a).sum() - (a * z).sum(), (dual * relu(-z)).sum()
    if pool is not None:
        signs = relu(pool.combination(pool.multipliers, len(w)) - w)
        cut = (pool.multipliers * relu(pool.violations(z))).sum()
        infeasibility = state.rho * ((signs * relu(-z)).sum() + cut)
    floor = 8 * epsilon(a) * num_clusters * jnp.linalg.norm(a + dual)

    def error(bound: Array) -> Array:
        return jnp.abs(value - bound) + infeasibility

    def met(bound: Array) -> Array:
        return error(bound) <= tol * jnp.abs(bound) + floor

    # Ritz values give no valid bound, but show cheaply when the true one cannot be close enough.
    guess = _bound(a, dual, einsum("ir,is->rs", vectors, matmul(a + dual, vectors)), num_clusters)
    exact = (value - guess + infeasibility <= tol * jnp.abs(guess) + floor) | (stop >= limit)
    exact &= (infeasibility <= tol * jnp.abs(guess) + floor) | (stop >= limit)
    stalled = jnp.asarray(False)
    if upper is not None:
        gain = jnp.abs(guess - state.bound) + jnp.abs(value - guess)
        stalled = (stop > _PERIOD) & (gain <= _WORTH * (upper - guess))
    bound = if_needed(exact | stalled, lambda _: dual_bound(a, dual, num_clusters), guess)

    primal_change = jnp.linalg.norm(primal - w - (primal_before - before)) / jnp.linalg.norm(z)
    dual_change = safe_divide(jnp.linalg.norm(primal - primal_before), jnp.linalg.norm(primal - w))
    factor = jnp.clip(jnp.sqrt(2 * safe_divide(primal_change, dual_change)), 0.5, 2)
    due = (stop <= 200) | (stop % 100 == 0)
    factor = jnp.where(due & (dual_change > 0) & (jnp.abs(jnp.log(factor)) > 0.26), factor, 1)
    return dataclasses.replace(
        state,
        w=primal + (w - primal) / factor,
        pool=pool and dataclasses.replace(pool, multipliers=pool.multipliers / factor),
        rho=state.rho * factor,
        bound=bound,
        residual=error(bound) / jnp.maximum(jnp.abs(bound), floor + epsilon(a) ** 2),
        converged=stalled | (exact & met(bound)),
    )


def rank_ladder(n: int, most_clusters: int) -> list[int]:
    """The numbers of eigenpairs to try in turn. The last is all of them."""
    ranks, rank = [], most_clusters + 6
    while 4 * rank <= n:
        ranks.append(rank)
        rank = 5 * rank // 2
    return [*ranks, n - 1]


def first_iterate(a: Array, pool: Pool | None = None) -> Iterate:
    """The state from which the solver starts."""
    zero, w = jnp.zeros((), a.dtype), jnp.zeros_like(a)
    return Iterate(w, zero + 1, w[:, 1:], w[0, 1:], jnp.int32(0), zero, zero, zero > 0, pool)


def solve(
    key: Array,
    a: Array,
    num_clusters: Array,
    most_clusters: int,
    tol: Array,
    limit: Array,
    state: Iterate,
    upper: Array | None = None,
) -> Iterate:
    """Iterate on a centred matrix of unit norm until the gap is below `tol`, or up to `limit`.

    Given the inertia of a partition as `upper`, it also stops once the bound no longer narrows the
    gap to that. The result's `bound` is a `dual_bound` if an iteration was made.
    """
    ranks = rank_ladder(len(a), most_clusters)
    fresh = jnp.zeros_like(state.vectors)  # Where each rank's further vectors start.
    for rank in reversed(ranks[:-1]):
        drawn = jax.random.normal(draws.fold_in(key, rank), (len(a), rank), a.dtype)
        fresh = jnp.concatenate([drawn, fresh[:, rank:]], axis=1)

    def climb(state: Iterate, level: Array) -> tuple[Iterate, None]:
        def running(state: Iterate) -> Array:
            # With weight on the last eigenpair the projection is cut short, and the solver stalls.
            saturated = (state.weights[jnp.array(ranks)[level] - 1] > 0) & (level < len(ranks) - 1)
            return ~state.converged & (state.iteration < limit) & ~saturated

        vectors = jnp.where(state.vectors.any(axis=0, keepdims=True), state.vectors, fresh)
        state = jax.lax.while_loop(
            running,
            lambda x: _period(a, x, num_clusters, tol, limit, ranks, level, upper),
            dataclasses.replace(state, vectors=vectors),
        )
        return state, None

    # Under `vmap` the lanes share the level, so only one rank's iterations run at a time.
    return jax.lax.scan(climb, state, jnp.arange(len(ranks), dtype=jnp.int32))[0]
