"""Dense factorisations, each in the form that suits the platform."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax.linalg import EighImplementation

from ssml_jax._kernels.guards import all_finite, epsilon, if_needed, only_if
from ssml_jax._kernels.products import inner_products, matmul, scatter

T = TypeVar("T")

# The diagonal jitter, in rounding errors, that keeps a first Cholesky factor from failing.
_SHIFT = 64


def unstacked(routine: Callable[[Array], T], matrix: Array) -> T:
    """A LAPACK routine that under `vmap` on a CPU takes its matrices in turn.

    Two calls on stacks of matrices at once can deadlock jaxlib 0.10, and a stack gains nothing.
    """
    return jax.lax.platform_dependent(matrix, cpu=_in_turn(routine), default=routine)


def _in_turn(routine: Callable[[Array], T]) -> Callable[[Array], T]:
    return jax.custom_batching.sequential_vmap(lambda x: routine(x))


def eigh(matrix: Array) -> tuple[Array, Array]:
    """The library's only `eigh`: the eigenvalues, ascending, and their vectors, or NaN for both.

    A TPU iterates until a test that a NaN never passes, and that squares the entries. So the
    solver gets only finite matrices, and on a TPU gets them at unit scale. A GPU's default for a
    small matrix, Jacobi's method, loses the small eigenvalues beside a large one.
    """

    def solve(matrix: Array, method: Any = None) -> tuple[Array, Array]:
        vectors, values = jax.lax.linalg.eigh(matrix, implementation=method)
        return values, vectors

    def at_unit_scale(matrix: Array) -> tuple[Array, Array]:
        scale = jax.lax.stop_gradient(jnp.where(matrix.any(), jnp.abs(matrix).max(), 1))
        values, vectors = solve(matrix / scale)
        return values * scale, vectors

    finite = all_finite(matrix)
    matrix = jnp.where(finite, matrix, 0)
    by_qr = functools.partial(solve, method=EighImplementation.QR)
    found = jax.lax.platform_dependent(matrix, cuda=by_qr, tpu=at_unit_scale, default=solve)
    return only_if(finite, found)


@jax.jit
def eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """All the eigenvalues of a symmetric matrix, descending, and their vectors."""
    values, vectors = unstacked(eigh, matrix)
    return values[::-1], vectors[:, ::-1]


def eigenvalue_bounds(matrix: Array) -> Array:
    """The eigenvalues, descending, which are too small by no more than ordinary rounding."""
    return jax.lax.platform_dependent(
        matrix, tpu=lambda x: measured_eigenvalues(x)[::-1], default=lambda x: eigenpairs(x)[0]
    )


def measured_eigenvalues(matrix: Array) -> Array:
    """The eigenvalues plus the residual. A TPU stops at a tolerance of 1e-6 in any type."""
    values, vectors = eigh(matrix)
    skew = jnp.linalg.norm(scatter(vectors) - jnp.eye(len(matrix), dtype=matrix.dtype))
    residual = jnp.linalg.norm(matrix - matmul(vectors * values[None], vectors.T))
    return values + residual + skew * jnp.abs(values)


@jax.custom_jvp
def orthonormal(columns: Array) -> Array:
    """Q of a QR factorisation, up to the signs of its columns."""
    return jax.lax.platform_dependent(columns, cpu=_in_turn(householder), default=by_cholesky)


@orthonormal.defjvp
def _orthonormal_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return jax.jvp(householder, primals, tangents)


@jax.custom_jvp
def householder(columns: Array) -> Array:
    """Q of Householder's QR factorisation. Its gradient's products are at full precision."""
    return jnp.linalg.qr(columns)[0]


@householder.defjvp
def _householder_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    with jax.default_matmul_precision("highest"):
        return jax.jvp(lambda x: jnp.linalg.qr(x)[0], primals, tangents)


def by_cholesky(columns: Array) -> Array:
    """`orthonormal` from products and small factors, which a GPU batches and QR does not.

    Columns that are too nearly dependent for that get Householder's QR.
    """
    q = functools.reduce(orthonormal_rows, (_SHIFT * epsilon(columns), 0, 0), columns.T).T
    errors = scatter(q) - jnp.eye(q.shape[1], dtype=q.dtype)
    sound = (jnp.abs(errors) <= 32 * epsilon(q)).all()
    return if_needed(~sound, lambda _: householder(columns), q)


def orthonormal_rows(rows: Array, shift: Array | float) -> Array:
    """Gram and Schmidt's rows, from one Cholesky factor. They are NaN if that fails.

    A `shift` of the relative diagonal keeps it from failing, and leaves them less than orthonormal.
    """
    identity = jnp.eye(len(rows), dtype=rows.dtype)
    return matmul(inverse_root(inner_products(rows) * (1 + shift * identity)), rows)


def lower_root(matrix: Array) -> Array:
    """Cholesky's factor of a symmetric matrix, or NaN. LAPACK takes the transpose with no copy."""
    return jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)


def inverse_root(matrix: Array) -> Array:
    """The inverse of the lower Cholesky factor."""

    def solve(matrix: Array) -> Array:
        identity = jnp.eye(len(matrix), dtype=matrix.dtype)
        return jax.lax.linalg.triangular_solve(
            lower_root(matrix), identity, left_side=True, lower=True
        )

    return unstacked(solve, matrix)
