"""Inequalities that every partition's membership matrix meets (Piccialli, Sudoso and Wiegele).

A cut is Z_ij + Z_ih <= Z_ii + Z_jh for distinct i, j and h, or Z_ij <= Z_ii. With the cuts written
as <G_c, Z> <= 0, any multipliers y >= 0 leave the bound valid for A - sum y_c G_c.
"""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import relu

from ssml_jax._kernels.guards import epsilon, if_needed, safe_divide
from ssml_jax._kernels.sorting import in_order
from ssml_jax._kernels.tiles import map_rows

_PER_POINT = 40  # The pool holds this many cuts for each point.
_STEPS = 3  # The steps of the projection in each iteration of the solver.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pool:
    """A fixed number of places for cuts.

    Attributes:
        entries: (4, P) the flat places in Z of ij, ih, ii and jh.
        signs: (4, P) their coefficients. An empty place has zeros.
        steps: (P,) the step of each multiplier's ascent.
        multipliers: (P,) y, over the solver's rho.
    """

    entries: Array
    signs: Array
    steps: Array
    multipliers: Array

    def violations(self, z: Array) -> Array:
        """<G_c, Z> for each cut, and a symmetric Z."""
        return (self.signs * z.ravel()[self.entries]).sum(axis=0)

    def combination(self, y: Array, size: int) -> Array:
        """sum y_c G_c, which is symmetric."""
        flat = jnp.zeros(size * size, y.dtype).at[self.entries].add(self.signs * y[None] / 2)
        return flat.reshape(size, size) + flat.reshape(size, size).T

    def unsigned(self) -> "Pool":
        """The pool with every coefficient made positive."""
        return dataclasses.replace(self, signs=jnp.abs(self.signs))


def empty_pool(like: Array) -> Pool:
    """A pool with no cuts, for matrices of this shape and type."""
    n = len(like)
    zeros = jnp.zeros((4, n * min(_PER_POINT, n)), like.dtype)
    return Pool(zeros.astype(jnp.int32), zeros, zeros[0], zeros[0])


def projected(pool: Pool, w: Array) -> tuple[Pool, Array]:
    """Go on projecting W on the non-negative matrices that meet the cuts.

    Returns the pool with its new multipliers, and W - sum y_c G_c, whose positive part is the
    projection. The steps are accelerated ascent on the projection's dual.
    """

    def ascend(index: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        y, ahead = pair
        new = relu(ahead + pool.steps * pool.violations(relu(w - pool.combination(ahead, len(w)))))
        turn = index.astype(w.dtype)
        return new, new + turn / (turn + 3) * (new - y)

    count = jnp.where(pool.steps.any(), _STEPS, 0)
    y = jax.lax.fori_loop(0, count, ascend, (pool.multipliers, pool.multipliers))[0]
    return dataclasses.replace(pool, multipliers=y), w - pool.combination(y, len(w))


def exact_combination(pool: Pool, scale: Array, size: int) -> Array:
    """sum y_c G_c for y = scale x the multipliers, moved to a grid on which no sum is rounded."""
    y = scale * pool.multipliers
    largest = pool.unsigned().combination(y, size).max()
    grid = jnp.ldexp(jnp.asarray(2 * epsilon(y), y.dtype), jnp.frexp(largest)[1])
    return pool.combination(grid * jnp.floor(safe_divide(y, grid)), size)


def refilled(key: Array, pool: Pool, z: Array, least: Array) -> tuple[Pool, Array]:
    """Put the most violated cuts in the places of the weakest. Also returns the top violation."""
    n, z = len(z), (z + z.T) / 2
    found = _search(key, z, 0.5)
    violations, thirds = if_needed(found[0].max() <= least, lambda _: _search(key, z, 1.0), found)
    places = jnp.arange(n * n, dtype=jnp.int32)
    ranked = jax.lax.sort((-violations.ravel(), places), is_stable=False)[1]
    weakest = in_order(pool.multipliers)[len(pool.multipliers) // 4]
    idle = (pool.multipliers <= weakest) & (pool.violations(z) <= least)
    chosen = ranked[jnp.cumsum(idle, dtype=jnp.int32) - 1]
    i, j, h = chosen // n, chosen % n, thirds.ravel()[chosen]

    def place(a: Array, b: Array) -> Array:
        return jnp.minimum(a, b) * n + jnp.maximum(a, b)

    entries = jnp.stack([place(i, j), place(i, h), place(i, i), place(j, h)])
    wanted = violations.ravel()[chosen] > least
    idle &= wanted | (pool.multipliers == 0)
    triangle, pair = (wanted & (h != i)).astype(z.dtype), wanted.astype(z.dtype)
    signs = jnp.stack([pair, triangle, -pair, -triangle])
    entries = jnp.where(idle[None], entries, pool.entries)
    signs = jnp.where(idle[None], signs, pool.signs)
    # The row sums of |G||G|' bound the curvature of the projection's dual.
    sizes = Pool(entries, signs, pool.steps, pool.multipliers).unsigned()
    steps = safe_divide(1, sizes.violations(sizes.combination(jnp.ones_like(pool.steps), n)))
    return Pool(entries, signs, steps, jnp.where(idle, 0, pool.multipliers)), violations.max()


def _search(key: Array, z: Array, share: float) -> tuple[Array, Array]:
    """For each i and j, a most violated cut and its h, which is i for the cut on a pair.

    Each i looks at its own random `share` of the h. Otherwise every j would pick the same
    extreme point, and cuts that share an entry of Z slow each other down.
    """
    n, points = len(z), jnp.arange(len(z), dtype=jnp.int32)

    def row(i: Array) -> tuple[Array, Array]:
        seen = jax.random.uniform(jax.random.fold_in(key, i), (n,), z.dtype) < share
        gains = jnp.where(seen | (points == i), z[i], -jnp.inf)[None] - z
        gains = jnp.where(points[:, None] == points[None], -jnp.inf, gains)
        return jnp.where(points == i, 0, z[i] - z[i, i] + gains.max(axis=1)), gains.argmax(axis=1)

    violations, thirds = map_rows(jax.vmap(row), points, n**2, least=1)
    return violations, thirds.astype(jnp.int32)
