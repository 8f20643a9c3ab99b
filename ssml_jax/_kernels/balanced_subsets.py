"""Deal points into subsets in which every cluster keeps its centroid."""

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.products import matmul

_BLOCK = 64  # The most subsets among which a point chooses, so that the work is linear.

_Dealt = tuple[Array, Array, Array]  # Each subset's sum, which are free, and the cluster in hand.


def balanced_subsets(key: Array, residuals: Array, labels: Array, size: int) -> Array:
    """(subsets, at most `size`) distinct row numbers. A few rows of least residual are left out.

    The rows are taken cluster by cluster, from the farthest, in rounds of one for each subset. A
    row with the residual r joins the free subset whose sum s of that cluster's has the least s'r.
    """
    blocks = -(-len(labels) // (size * _BLOCK))
    width = -(-len(labels) // (size * blocks))
    norms = jnp.square(residuals).sum(axis=1)
    kept = jnp.argsort(norms)[len(labels) % (blocks * width) :]

    def place(state: _Dealt, row: Array) -> tuple[_Dealt, Array]:
        sums, free, cluster = state
        sums, free = jnp.where(labels[row] == cluster, sums, 0), free | ~free.any()
        subset = jnp.where(free, matmul(sums, residuals[row]), jnp.inf).argmin()
        sums, free = sums.at[subset].add(residuals[row]), free.at[subset].set(False)
        return (sums, free, labels[row]), subset

    def deal(rows: Array) -> Array:
        rows = rows[jnp.lexsort((-norms[rows], labels[rows]))]
        sums = jnp.zeros((width, residuals.shape[1]), residuals.dtype)
        subsets = jax.lax.scan(place, (sums, jnp.ones(width, bool), labels[0]), rows)[1]
        return rows[jnp.argsort(subsets)]

    dealt = jax.lax.map(deal, jax.random.permutation(key, kept).reshape(blocks, -1))
    return dealt.reshape(blocks * width, -1)
