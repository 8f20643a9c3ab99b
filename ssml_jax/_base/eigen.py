"""Eigenpairs of symmetric matrices."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base.guards import epsilon, only_if, safe_divide, safe_sqrt
from ssml_jax._base.products import matmul

T = TypeVar("T")


def unstacked(routine: Callable[[Array], T], matrix: Array) -> T:
    """A LAPACK routine that under `vmap` on a CPU takes its matrices in turn.

    Two calls on stacks of matrices at once can deadlock jaxlib 0.10, and a stack gains nothing.
    """
    in_turn = jax.custom_batching.sequential_vmap(lambda x: routine(x))
    return jax.lax.platform_dependent(matrix, cpu=in_turn, default=routine)


@jax.custom_jvp
def psd_root(matrix: Array) -> Array:
    """The symmetric root of a covariance, which may be singular. NaN if it is no covariance."""
    values, vectors = jnp.linalg.eigh(matrix)
    slack = 8 * len(matrix) * epsilon(matrix) * jnp.abs(values).max()
    valid = (values[0] >= -slack) & (jnp.abs(matrix - matrix.T).max() <= slack)
    return only_if(valid, matmul(vectors * safe_sqrt(values)[None], vectors.T))


@psd_root.defjvp
def _psd_root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Solve R dR + dR R = dA, which needs no gap between the eigenvalues."""
    values, vectors = jnp.linalg.eigh(primals[0])
    roots = safe_sqrt(values)
    change = matmul(vectors.T, matmul((tangents[0] + tangents[0].T) / 2, vectors))
    change *= safe_divide(1, roots[:, None] + roots[None])
    return psd_root(primals[0]), matmul(vectors, matmul(change, vectors.T))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def top_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues, descending, and their vectors. Others may repeat under `grad`."""
    values, vectors = unstacked(jnp.linalg.eigh, matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


@top_eigenpairs.defjvp
def _top_eigenpairs_jvp(
    count: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    values, vectors = top_eigenpairs(primals[0], len(primals[0]))
    top_values, top_vectors = values[:count], vectors[:, :count]
    change = matmul(vectors.T, matmul((tangents[0] + tangents[0].T) / 2, top_vectors))
    rotation = change * safe_divide(1, top_values[None] - values[:, None])
    return (top_values, top_vectors), (jnp.diagonal(change), matmul(vectors, rotation))
