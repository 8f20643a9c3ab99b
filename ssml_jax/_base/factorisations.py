"""Dense factorisations, each in the form that suits the platform."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base.guards import epsilon, if_needed, safe_divide
from ssml_jax._base.products import matmul, scatter

T = TypeVar("T")


def unstacked(routine: Callable[[Array], T], matrix: Array) -> T:
    """A LAPACK routine that under `vmap` on a CPU takes its matrices in turn.

    Two calls on stacks of matrices at once can deadlock jaxlib 0.10, and a stack gains nothing.
    """
    return jax.lax.platform_dependent(matrix, cpu=_in_turn(routine), default=routine)


def _in_turn(routine: Callable[[Array], T]) -> Callable[[Array], T]:
    return jax.custom_batching.sequential_vmap(lambda x: routine(x))


def eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """All the eigenvalues of a symmetric matrix, descending, and their vectors."""
    values, vectors = jax.lax.platform_dependent(
        matrix, cpu=_in_turn(_eigh), tpu=scaled_eigh, default=_eigh
    )
    return values[::-1], vectors[:, ::-1]


def _eigh(matrix: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(matrix)
    return values, vectors


def scaled_eigh(matrix: Array) -> tuple[Array, Array]:
    """`eigh` at unit scale. A TPU's stopping test squares the entries, which can overflow."""
    peak = jnp.abs(matrix).max()
    values, vectors = _eigh(safe_divide(matrix, peak))
    return values * peak, vectors


def eigenvalue_bounds(matrix: Array) -> Array:
    """The eigenvalues, descending, which are too small by no more than ordinary rounding."""
    plain = jnp.linalg.eigvalsh
    return jax.lax.platform_dependent(
        matrix, cpu=_in_turn(plain), tpu=measured_eigenvalues, default=plain
    )[::-1]


def measured_eigenvalues(matrix: Array) -> Array:
    """The eigenvalues plus the residual. A TPU stops at a tolerance of 1e-6 in any type."""
    values, vectors = scaled_eigh(matrix)
    skew = jnp.linalg.norm(scatter(vectors) - jnp.eye(len(matrix), dtype=matrix.dtype))
    residual = jnp.linalg.norm(matrix - matmul(vectors * values[None], vectors.T))
    return values + residual + skew * jnp.abs(values)


@jax.custom_jvp
def orthonormal(columns: Array) -> Array:
    """Q of a QR factorisation, up to the signs of its columns."""
    return jax.lax.platform_dependent(columns, cpu=_in_turn(_householder), default=by_cholesky)


@orthonormal.defjvp
def _orthonormal_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return jax.jvp(_householder, primals, tangents)


def _householder(columns: Array) -> Array:
    return jnp.linalg.qr(columns)[0]


def by_cholesky(columns: Array) -> Array:
    """`orthonormal` from products and small factors, which a GPU batches and QR does not.

    Columns that are too nearly dependent for that get Householder's QR.
    """
    q, identity = columns, jnp.eye(columns.shape[1], dtype=columns.dtype)
    for shift in (64 * epsilon(q), 0, 0):  # The shift keeps the first factor from failing.
        q = safe_divide(q, jnp.linalg.norm(q, axis=0, keepdims=True))
        factor = jax.lax.linalg.cholesky(scatter(q) + shift * identity)
        q = jax.lax.linalg.triangular_solve(factor, q, lower=True, transpose_a=True)
    sound = jnp.abs(scatter(q) - identity).max() <= 32 * epsilon(q)
    return if_needed(~sound, lambda _: _householder(columns), q)
