"""Exact k-nearest-neighbour classification (Wang, Section 4.4)."""

import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import as_floats, as_labels, as_points
from ssml_jax._boundary.checks import check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.roles import Classes, Measured, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.guards import all_finite, only_if
from ssml_jax._kernels.neighbours import majority
from ssml_jax._kernels.scales import unit_of


@compiled("num_neighbors", "num_classes", shifts=[Shift(("z", "queries"))])
def knn_predict(
    z: Rows, y: Classes, queries: Measured, *, num_neighbors: int, num_classes: int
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

    unit = unit_of(z)
    z, queries = z / unit, queries / unit
    labels = majority(z, y, queries, num_neighbors, num_classes)
    valid = all_finite(z) & (y >= 0).all() & jnp.isfinite(jnp.square(queries).sum(axis=1))
    return only_if(valid, labels)
