"""Subspace iteration for the top of a symmetric matrix A, with proofs that it has been found.

Each turn multiplies orthonormal rows Q by A^2 - c, which is least over a bulk of the other
eigenvalues. Small residuals QA - HQ show that H = QAQ' has eigenvalues of A.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._kernels.factorisations import eigenpairs, lower_root, orthonormal_rows, unstacked
from ssml_jax._kernels.guards import epsilon, if_needed
from ssml_jax._kernels.products import diagonal, einsum, matmul, transposed


def start_rows(size: int, count: int) -> np.ndarray:
    """A fixed start for the iteration: the first coordinate axes, slightly perturbed."""
    turn = np.random.default_rng(0).normal(size=(count, size)) / (8 * size**0.5)
    return np.eye(count, size) + turn


def iterated_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array, Array]:
    """The top eigenpairs, and whether they are proved to be those."""
    a = matrix * (1 / (unit := jnp.abs(diagonal(matrix)).max()))
    space = _iterate(a, count)
    values, rotation = eigenpairs(space.h)
    residuals = matmul(transposed(rotation), space.residuals)
    found = _excess(residuals, values, space.spread) <= 4
    vectors = matmul(transposed(space.q), rotation)
    return values * unit, vectors, _others_are_below(values[-1], a, space, found)


class _Subspace(NamedTuple):
    """Q, its `image` QA, H, the `residuals`, their `excess`, and the other eigenvalues' RMS."""

    q: Array
    image: Array
    h: Array
    residuals: Array
    excess: Array
    spread: Array
    turns: Array


def _tolerance(rows: Array) -> float:
    return (4 + math.sqrt(rows.shape[1]) / 4) * epsilon(rows)


def _excess(residuals: Array, values: Array, spread: Array) -> Array:
    """The largest squared residual, over what its eigenvalue's gap to the bulk allows."""
    allowed = _tolerance(residuals) * jnp.minimum(jnp.abs(values).max(), 8 * (values - spread))
    return (jnp.square(residuals).sum(axis=1) / jnp.square(allowed)).max()


def _iterate(a: Array, count: int) -> _Subspace:
    total = jnp.square(a).sum()

    def turn(last: _Subspace) -> _Subspace:
        rows = matmul(last.image, a) - jnp.where(last.turns < 2, 0, 2 * last.spread**2) * last.q
        q = orthonormal_rows(rows, jnp.where(last.turns < 1, 1e-5, 0).astype(a.dtype))
        image = matmul(q, a)
        h = einsum("ki,li->kl", image, q)
        residuals = image - matmul(h, q)
        spread = jnp.sqrt(jnp.maximum(total - jnp.square(h).sum(), 0) / (len(a) - count))
        excess = _excess(residuals, diagonal(h), spread)
        return _Subspace(q, image, h, residuals, excess, spread, last.turns + 1)

    def unfinished(last: _Subspace) -> Array:
        return (last.excess > 1) & (last.turns < 6 * a.dtype.itemsize)

    rows, far = jnp.asarray(start_rows(len(a), count), a.dtype), jnp.full_like(total, jnp.inf)
    start = _Subspace(rows, rows, rows[:, :count], rows, far, far, jnp.int32(0))
    return jax.lax.while_loop(unfinished, turn, start)


def _others_are_below(floor: Array, a: Array, space: _Subspace, found: Array) -> Array:
    """Whether the subspace is `found`, and no eigenvalue outside it is above a floor of H's.

    Usually ||A||^2 - ||H||^2 is too small for one. Failing that, a Cholesky factor shows it.
    """
    rest = space.spread**2 * (len(a) - len(space.h)) + 32 * _tolerance(a) * jnp.square(a).sum()
    below = jnp.sqrt(rest) < floor

    def by_cholesky(_: Array) -> Array:
        lift = jnp.abs(space.h).max() - floor
        lifted = matmul(transposed(space.q), space.image - space.residuals + lift * space.q)
        root = unstacked(lower_root, lifted - a + floor * jnp.eye(len(a), dtype=a.dtype))
        return root[-1, -1] > 0

    return found & if_needed(found & ~below, by_cholesky, below)
