"""Products and distances at full precision."""

import jax
import jax.numpy as jnp
from jax import Array


def einsum(subscripts: str, *operands: Array) -> Array:
    """The library's only product. By default GPUs would use TF32 and TPUs bfloat16."""
    return jnp.einsum(subscripts, *operands, precision=jax.lax.Precision.HIGHEST)


def matmul(a: Array, b: Array) -> Array:
    """Contract the last axis of `a` with the first of the vector or matrix `b`."""
    return einsum("...i,i->..." if b.ndim == 1 else "...i,ij->...j", a, b)


def scatter(rows: Array) -> Array:
    """The sum of the outer products of the rows, X'X. A large one is built from one triangle."""
    if min(rows.shape) < 512:
        return einsum("ni,nj->ij", rows, rows)
    parts = jnp.array_split(rows, 4, axis=1)
    upper = {
        (i, j): einsum("ni,nj->ij", parts[i], parts[j]) for j in range(4) for i in range(j + 1)
    }
    return jnp.block(
        [[upper[i, j] if i <= j else upper[j, i].T for j in range(4)] for i in range(4)]
    )


def centre(x: Array, used: Array | None = None) -> tuple[Array, Array]:
    """The rows less their mean, and the mean. A large offset costs no precision.

    Given a mask of the rows of a matrix, the others are left out, and become zero.
    """
    if used is None:
        shifted = x - x[:1]
        mean = shifted.mean(axis=0)
        return shifted - mean[None], x[0] + mean
    origin = x[jnp.argmax(used)]
    shifted = jnp.where(used[:, None], x - origin[None], 0)
    mean = shifted.sum(axis=0) / used.sum().astype(x.dtype)
    return jnp.where(used[:, None], shifted - mean[None], 0), origin + mean


def squared_distances(a: Array, b: Array) -> Array:
    """All squared distances from rows of `a` to rows of `b`, by differences: no cancellation.

    Features are added in turn. Given one broadcast sum, some XLA versions store every difference.
    """

    @jax.checkpoint
    def add(total: Array, feature: tuple[Array, Array]) -> tuple[Array, None]:
        return total + jnp.square(feature[0][:, None] - feature[1][None]), None

    return jax.lax.scan(add, jnp.zeros((len(a), len(b)), a.dtype), (a.T, b.T), unroll=16)[0]
