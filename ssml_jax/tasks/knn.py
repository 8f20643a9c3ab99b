"""Exact k-nearest-neighbour classification (Wang, Section 4.4)."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._numerics import (
    ArrayLike,
    all_finite,
    as_floats,
    as_labels,
    as_points,
    centre,
    check_count,
    check_shape,
    compiled,
    einsum,
    epsilon,
    only_if,
    safe_sqrt,
    tiles,
    untile,
)

_TILE_ENTRIES = 2**19  # Of the queries-by-rows scores, held at a time.


@compiled("num_neighbors", "num_classes")
def knn_predict(
    z: ArrayLike, y: ArrayLike, queries: ArrayLike, *, num_neighbors: int, num_classes: int
) -> Array:
    """The commonest label among each query's nearest rows (Wang, Section 4.4).

    Among rows at equal distances the earlier is nearer, and among classes with equal votes the
    smaller wins. Memory does not grow with queries x rows.

    Args:
        z: (s, d) labelled points.
        y: (s,) their labels, in 0, ..., num_classes - 1.
        queries: (q, d).
        num_neighbors: k, at most s.
        num_classes: The number of labels.

    Returns:
        (q,) labels. A query that is not finite gets -1, and all do if `z` or `y` has a bad value.

    >>> knn_predict([0, 1, 9], [0, 0, 1], [2, 8], num_neighbors=1, num_classes=2).tolist()
    [0, 1]
    """
    z, queries = as_floats(z, queries)
    z, queries = as_points("z", z), as_points("queries", queries)
    check_shape("queries", queries, "queries", z.shape[1])
    check_count("num_neighbors", num_neighbors, high=len(z), of="the number of rows")
    check_count("num_classes", num_classes)
    y = as_labels("y", y, len(z), num_classes)

    votes = y[nearest_neighbors(z, queries, num_neighbors)]
    tally = jax.vmap(lambda labels: jnp.bincount(labels, length=num_classes))(votes)
    valid = all_finite(z) & (y >= 0).all() & jnp.isfinite(jnp.square(queries).sum(axis=1))
    return only_if(valid, jnp.argmax(tally, axis=1).astype(jnp.int32))


def nearest_neighbors(z: Array, queries: Array, count: int) -> Array:
    """(q, count) the indices of each query's nearest rows, in no stated order.

    A matrix product ranks the rows. Where its rounding could have changed the set, the query is
    done again from differences, so the answer depends on no other query and on no offset.
    """
    if count == len(z):
        return jnp.broadcast_to(jnp.arange(count), (len(queries), count))
    rows, mean = centre(z)
    centred = queries - mean[None]
    # The score q'z - |z|^2 / 2 is one product, with the norms as an extra feature.
    rows = jnp.concatenate([rows, -jnp.square(rows).sum(axis=1, keepdims=True) / 2], axis=1)
    probes = jnp.concatenate([centred, jnp.ones_like(centred[:, :1])], axis=1)

    def rank(tile: Array) -> list[Array]:
        return list(jax.lax.top_k(einsum("qd,sd->qs", tile, rows), count + 1))

    ranked = jax.lax.map(rank, tiles(probes, max(_TILE_ENTRIES // len(z), 16)))
    scores, indices = (untile(x, len(queries)) for x in ranked)

    # No row that competes for the last place is farther than `reach` from the mean.
    norms = jnp.square(centred).sum(axis=1)
    reach = jnp.sqrt(norms) + safe_sqrt(norms - 2 * scores[:, count])
    rounding = (4 + math.sqrt(z.shape[1])) * epsilon(z) * jnp.square(reach)
    doubtful = scores[:, count - 1] - scores[:, count] <= rounding

    def redo(state: tuple[Array, Array]) -> tuple[Array, Array]:
        indices, doubtful = state
        query = jnp.argmax(doubtful)
        exact = jax.lax.top_k(-jnp.square(z - queries[query][None]).sum(axis=1), count)[1]
        return indices.at[query].set(exact), doubtful.at[query].set(False)

    return jax.lax.while_loop(lambda state: state[1].any(), redo, (indices[:, :count], doubtful))[0]
