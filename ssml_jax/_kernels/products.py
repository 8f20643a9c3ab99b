"""Products and distances at full precision."""

import math

import jax
import jax.numpy as jnp
from jax import Array


def einsum(subscripts: str, *operands: Array) -> Array:
    """The library's only product. By default GPUs would use TF32 and TPUs bfloat16."""
    return jnp.einsum(subscripts, *operands, precision=jax.lax.Precision.HIGHEST)


def matmul(a: Array, b: Array) -> Array:
    """Contract the last axis of `a` with the first of the vector or matrix `b`."""
    return einsum("...i,i->..." if b.ndim == 1 else "...i,ij->...j", a, b)


def transposed(x: Array) -> Array:
    """x' as an array of its own. XLA would fold it into a product that a CPU hands to threads."""
    # Unless it is flat, XLA first changes only its layout, and then copies it in a second kernel.
    return jax.lax.optimization_barrier(x.T.ravel()).reshape(x.shape[::-1])


def diagonal(matrix: Array) -> Array:
    """`jnp.diag` of a square matrix, as a slice. XLA fuses that, and not the usual gather."""
    return jax.lax.slice(matrix.ravel(), (0,), (matrix.size,), (len(matrix) + 1,))


def scatter(rows: Array) -> Array:
    """The sum of the outer products of the rows, X'X. A large one is built from one triangle."""
    if rows.size <= 2**14:
        return inner_products(transposed(rows))
    if min(rows.shape) < 512:
        return einsum("ni,nj->ij", rows, rows)
    parts = jnp.array_split(rows, 4, axis=1)
    upper = {
        (i, j): einsum("ni,nj->ij", parts[i], parts[j]) for j in range(4) for i in range(j + 1)
    }
    return jnp.block(
        [[upper[i, j] if i <= j else upper[j, i].T for j in range(4)] for i in range(4)]
    )


def inner_products(rows: Array) -> Array:
    """The inner products of the rows, XX'. On a CPU it is faster than the `scatter` of X'."""
    return einsum("ik,jk->ij", rows, rows)


def scatter_within(views: Array, means: Array) -> Array:
    """`scatter(views - means)`, over all of (m, n, d) views with (m, d) means.

    A Householder reflection leaves n - 1 rows with the scatter of a sample's n residuals.
    """
    pivots = means + (views[:, 0] - means) / (1 + math.sqrt(views.shape[1]))
    return scatter((views[:, 1:] - pivots[:, None]).reshape(-1, views.shape[2]))


def squared_distances(a: Array, b: Array) -> Array:
    """All squared distances from rows of `a` to rows of `b`, by differences: no cancellation.

    Features are added in turn. Given one broadcast sum, some XLA versions store every difference.
    """

    @jax.checkpoint
    def add(total: Array, feature: tuple[Array, Array]) -> tuple[Array, None]:
        return total + jnp.square(feature[0][:, None] - feature[1][None]), None

    return jax.lax.scan(add, jnp.zeros((len(a), len(b)), a.dtype), (a.T, b.T), unroll=16)[0]


def anchor_distances(anchors: Array, positives: Array) -> tuple[Array, Array]:
    """Each anchor's distance to its own positive, and to the other subjects' on a last axis."""
    width = len(anchors)
    if width <= 8:
        rolled = (jnp.roll(positives, shift, axis=0) for shift in range(width))
        own, *rest = (jnp.square(anchors - x).sum(axis=-1) for x in rolled)
        return own, jnp.stack(rest, axis=-1)
    origin = anchors.mean(axis=0, keepdims=True)
    a, p = (jnp.swapaxes(x - origin, 0, 1) for x in (anchors, positives))
    lengths = jnp.square(a).sum(axis=2)[:, :, None] + jnp.square(p).sum(axis=2)[:, None]
    # An infinite distance takes the anchor's own positive out of the negatives.
    own = jnp.eye(width, dtype=bool)[None]
    others = jnp.where(own, jnp.inf, lengths - 2 * einsum("cik,cjk->cij", a, p))
    return jnp.square(a - p).sum(axis=2), others
