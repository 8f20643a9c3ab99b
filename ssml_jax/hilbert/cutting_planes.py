"""Rounds of cutting planes: add violated cuts, iterate, round, and keep the best of everything."""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.roles import Measured
from ssml_jax._kernels import draws
from ssml_jax._kernels.guards import if_needed, only_if
from ssml_jax.hilbert import admm, cuts
from ssml_jax.hilbert.problem import posed, slope
from ssml_jax.hilbert.solution import SDPClustering, is_resolved, solution

MAX_CUT_POINTS = 2000
_ITERATIONS = 100  # The solver's iterations in a round.
_PLAIN_ROUNDS = 3  # The most iterations before the first cut.
_PATIENCE = 6  # The rounds end once so many together have closed under a fiftieth of the gap.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rounds:
    """The solver's `iterate`, the `best` result, the last `gaps`, and whether it is `done`."""

    iterate: admm.Iterate
    best: SDPClustering
    gaps: Array
    done: Array


@compiled("room", "debias")
def before_rounds(gram: Measured, count: ArrayLike, room: int, debias: bool) -> Rounds:
    """The state before the first round, whose result is blank."""
    plain, _ = posed(gram, count, room, debias)
    a, n = plain.matrix, len(plain.matrix)
    if n > MAX_CUT_POINTS:
        raise ValueError(too_many_points("gram", n))
    iterate = admm.first_iterate(a, cuts.empty_pool(a))
    zero, none, no = iterate.bound, iterate.iteration, iterate.converged
    changed = zero if debias else None
    labels = jnp.zeros(n, jnp.int32)
    blank = SDPClustering(
        labels, iterate.w, zero, zero, no, none, zero, none, changed, changed, zero, no
    )
    return Rounds(iterate, only_if(no, blank), jnp.full(_PATIENCE, jnp.inf, a.dtype), ~plain.valid)


def too_many_points(name: str, rows: int) -> str:
    """Why cuts are refused, and what to do."""
    return (
        f"{name} has {rows} rows, but cuts take at most {MAX_CUT_POINTS}. Leave cuts out, for the "
        "wider bound of the plain relaxation or of certified_gap."
    )


@compiled("room", "debias")
def next_round(
    key: Array,
    gram: Measured,
    count: ArrayLike,
    tol: ArrayLike,
    max_iterations: ArrayLike,
    state: Rounds,
    room: int,
    debias: bool,
) -> Rounds:
    """One more round. Its result is valid whether or not another follows."""
    plain, solved = posed(gram, count, room, debias)
    a, old = solved.matrix, state.iterate
    tol, most = jnp.asarray(tol, a.dtype), jnp.maximum(jnp.asarray(max_iterations, jnp.int32), 1)
    cut_key, solver_key, rounding_key = draws.split(draws.fold_in(key, old.iteration), 3)

    def refill(pair: tuple) -> tuple:
        return cuts.refilled(cut_key, pair[0], old.membership, least)

    least = 10 * tol * solved.num_clusters / len(a)  # Entries of Z are of the order of K / n.
    due = old.converged | (old.iteration >= _PLAIN_ROUNDS * _ITERATIONS)
    pool, worst = if_needed(due, refill, (old.pool, jnp.full_like(least, jnp.inf)))
    start = dataclasses.replace(old, pool=pool, converged=jnp.asarray(False))
    limit = jnp.minimum(old.iteration + _ITERATIONS, most)
    sizes = solved.num_clusters, solved.most_clusters
    iterate = admm.solve(solver_key, a, *sizes, tol, limit, start)

    new = solution(rounding_key, plain, solved, iterate)
    best = _better(state.best, new)
    objective, bound = _objective(best)
    gap = objective - bound - best.rounding
    met = (gap <= tol * jnp.abs(objective)) | (old.converged & iterate.converged & (worst <= least))
    stalled = (state.gaps[0] - gap < gap / 50) & (iterate.residual < gap / jnp.abs(objective))
    best = dataclasses.replace(best, converged=met & is_resolved(best.inertia, best.rounding))
    gaps = jnp.append(state.gaps[1:], gap)
    return Rounds(iterate, best, gaps, met | stalled | (iterate.iteration >= most))


def _objective(result: SDPClustering) -> tuple[Array, Array]:
    """The value and the bound of the objective that is solved."""
    if result.debiased_objective is None or result.debiased_lower_bound is None:
        return result.inertia, result.lower_bound
    return result.debiased_objective, result.debiased_lower_bound


def _better(old: SDPClustering, new: SDPClustering) -> SDPClustering:
    """The new result, with the old labels or the old bound where those are better."""
    (old_value, old_bound), (new_value, new_bound) = _objective(old), _objective(new)
    stands = (old_value < new_value) | old.tight
    keep = dict.fromkeys(["labels", "inertia", "debiased_objective", "tight"], stands)
    keep |= dict.fromkeys(["lower_bound", "rounding"], old.lower_bound > new.lower_bound)
    keep["debiased_lower_bound"] = old_bound > new_bound
    fields = {
        name: jnp.where(kept, getattr(old, name), getattr(new, name))
        for name, kept in keep.items()
        if getattr(new, name) is not None
    }
    return dataclasses.replace(new, **fields)  # type: ignore[arg-type]


@compiled("room", "debias")
def all_rounds(
    key: Array,
    gram: Measured,
    count: ArrayLike,
    tol: ArrayLike,
    max_iterations: ArrayLike,
    room: int,
    debias: bool,
) -> SDPClustering:
    """The result after the last round, with the gradient of its inertia and its bound."""
    plain, fixed = posed(gram, count, room, debias)[0], jax.lax.stop_gradient(gram)
    best = jax.lax.while_loop(
        lambda state: ~state.done,
        lambda state: next_round(key, fixed, count, tol, max_iterations, state, room, debias),
        before_rounds(fixed, count, room, debias),
    ).best
    inertia = plain.inertia(best.labels)
    return dataclasses.replace(
        best,
        inertia=best.inertia + (inertia - jax.lax.stop_gradient(inertia)),
        lower_bound=best.lower_bound + slope(plain.scale * plain.matrix, best.membership),
    )
