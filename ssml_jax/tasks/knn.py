"""Exact k-nearest-neighbour classification (Wang, Section 4.4)."""

import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats, as_labels, as_mask, as_points
from ssml_jax._boundary.checks import check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.roles import Classes, Measured, PerRow, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.guards import all_finite, only_if
from ssml_jax._kernels.neighbours import commonest, labels_of_nearest
from ssml_jax._kernels.scales import unit_of


@compiled("num_neighbors", "num_classes", shifts=[Shift(("z", "queries"))])
def knn_predict(
    z: Rows,
    y: Classes,
    queries: Measured,
    *,
    num_neighbors: int,
    num_classes: int,
    num_voters: ArrayLike | None = None,
    where: PerRow | None = None,
) -> Array:
    """The commonest label among each query's nearest rows (Wang, Section 4.4).

    Among rows at equal distances the earlier is nearer, and among classes with equal votes the
    smaller wins, where the paper has the class +1. Memory does not grow with queries x rows, or
    with queries x classes.

    Args:
        z: (s, d) labelled points.
        y: (s,) their labels, in 0, ..., num_classes - 1.
        queries: (q, d).
        num_neighbors: k, at most s.
        num_classes: The number of labels.
        num_voters: Only so many of the nearest vote, from 1 to `num_neighbors`. It is traced, so a
            grid of k compiles once, and under `vmap` its values share their distances.
        where: (s,) booleans. Rows marked False are left out, whatever they hold. So samples of
            several sizes can be padded to one, which compiles once.

    Returns:
        (q,) labels. A query that is not finite gets -1, and all do if `z` or `y` has a bad value,
        or if there are fewer rows than voters.

    >>> knn_predict([0, 1, 9], [0, 0, 1], [2, 8], num_neighbors=1, num_classes=2).tolist()
    [0, 1]
    """
    z, y, queries, used, count, valid = _checked(
        z, y, queries, num_neighbors, num_classes, num_voters, where
    )
    votes = labels_of_nearest(z, y, queries, num_neighbors, num_classes, used, count)
    return only_if(valid, commonest(votes, num_classes))


def _checked(
    z: ArrayLike,
    y: ArrayLike,
    queries: ArrayLike,
    k: int,
    num_classes: int,
    num_voters: ArrayLike | None,
    where: ArrayLike | None,
) -> tuple[Array, Array, Array, Array | None, Array | None, Array]:
    """The arguments as arrays, with the points in their `unit_of`, and which queries are valid."""
    z, queries = as_floats(z, queries)
    z, queries = as_points("z", z), as_points("queries", queries)
    check_shape("queries", queries, "queries", z.shape[1])
    check_count("num_neighbors", k, high=len(z), of="the number of rows")
    check_count("num_classes", num_classes)
    y, used, count, possible = as_labels("y", y, len(z), num_classes), None, None, jnp.asarray(True)
    if num_voters is not None:
        check_shape("num_voters", jnp.asarray(num_voters))
        count = as_labels("num_voters", jnp.asarray(num_voters)[None], 1, k + 1)[0]
        possible, count = count > 0, jnp.maximum(count, 1)
    if where is not None:
        used = as_mask(where, len(z))
        z, y = jnp.where(used[:, None], z, z[used.argmax()][None]), jnp.where(used, y, 0)
        possible &= used.sum(dtype=jnp.int32) >= (k if count is None else count)
    unit = unit_of(z, used)
    z, queries = z / unit, queries / unit
    valid = (
        possible & all_finite(z) & (y >= 0).all() & jnp.isfinite(jnp.square(queries).sum(axis=1))
    )
    return z, y, queries, used, count, valid
