"""Exact k-nearest-neighbour classification (Wang, Section 4.4)."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base.boundary import compiled
from ssml_jax._base.casts import ArrayLike, as_floats, as_labels, as_points
from ssml_jax._base.checks import check_count, check_shape
from ssml_jax._base.guards import all_finite, epsilon, only_if, safe_sqrt
from ssml_jax._base.products import centre, einsum
from ssml_jax._base.shifts import Shift
from ssml_jax._base.sorting import top_k_any_order
from ssml_jax._base.tiles import tiles, untile
from ssml_jax.tasks.partition import Count

_TILE_ENTRIES = 2**19  # Of the queries-by-rows scores, held at a time.
_REDONE = 8  # Queries that an accelerator does again in a turn, after which it waits for the host.

Ranker = Callable[[Array], tuple[Array, Array]]


@compiled("num_neighbors", "num_classes", shifts=[Shift(("z", "queries"))])
def knn_predict(
    z: ArrayLike, y: ArrayLike, queries: ArrayLike, *, num_neighbors: int, num_classes: int
) -> Array:
    """The commonest label among each query's nearest rows (Wang, Section 4.4).

    Among rows at equal distances the earlier is nearer, and among classes with equal votes the
    smaller wins. Memory does not grow with queries x rows, or with queries x classes.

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

    return vote(z, y, queries, len(z), num_neighbors, num_neighbors, num_classes)


@compiled("most", "num_classes")
def vote(
    z: Array, y: Array, queries: Array, size: Count, count: Count, most: int, num_classes: int
) -> Array:
    """`knn_predict` among the first `size` rows, for a traced `count` of at most `most`."""
    votes = y[nearest_neighbors(z, queries, size, count, most)]
    votes = jnp.where(jnp.arange(most, dtype=jnp.int32)[None] < count, votes, num_classes)
    valid = all_finite(z) & (y >= 0).all() & jnp.isfinite(jnp.square(queries).sum(axis=1))
    return only_if(valid, _commonest(votes, num_classes))


def _commonest(votes: Array, num_classes: int) -> Array:
    """The commonest entry of each row below `num_classes`, the smallest among equals."""
    if num_classes <= 16:
        classes = jnp.arange(num_classes, dtype=votes.dtype)[None, :, None]
        return (votes[:, None] == classes).sum(axis=2).argmax(axis=1).astype(jnp.int32)
    votes = jnp.sort(votes, axis=1)
    places = jnp.arange(votes.shape[1], dtype=jnp.int32)[None]
    starts = jax.lax.cummax(jnp.where(votes != jnp.roll(votes, 1, axis=1), places, 0), axis=1)
    runs = jnp.where(votes < num_classes, places - starts, -1)
    return jnp.take_along_axis(votes, runs.argmax(axis=1)[:, None], axis=1)[:, 0]


def nearest_neighbors(z: Array, queries: Array, size: Count, count: Count, most: int) -> Array:
    """(q, most) row numbers, of which the first `count` are each query's nearest.

    A matrix product ranks the rows. Where its rounding could have changed the set, the query is
    done again from differences, so the answer depends on no other query and on no offset.
    If `most` is the number of rows, `count` has to be too.
    """
    if most == len(z):
        return jnp.broadcast_to(jnp.arange(most), (len(queries), most))
    z, queries = jax.lax.stop_gradient((z, queries))
    absent = jnp.where(jnp.arange(len(z), dtype=jnp.int32) < size, jnp.zeros((), z.dtype), jnp.inf)
    rows, mean = centre(z)
    centred = queries - mean[None]
    # The score q'z - |z|^2 / 2 is one product, with the norms as an extra feature.
    levels = jnp.square(rows).sum(axis=1) / 2 + absent
    rows = jnp.concatenate([rows, -levels[:, None]], axis=1)
    probes = jnp.concatenate([centred, jnp.ones_like(centred[:, :1])], axis=1)

    scores, indices = _top_products(probes, rows, most + 1)

    # No row that competes for the last place is farther than `reach` from the mean.
    norms = jnp.square(centred).sum(axis=1)
    reach = jnp.sqrt(norms) + safe_sqrt(norms - 2 * scores[:, count])
    rounding = (4 + math.sqrt(z.shape[1])) * epsilon(z) * jnp.square(reach)
    doubtful = scores[:, count - 1] - scores[:, count] <= rounding

    def redo(at_once: int) -> Array:
        def turn(state: tuple[Array, Array]) -> tuple[Array, Array]:
            indices, doubtful = state
            stretches = tiles(doubtful, -(-len(queries) // at_once))
            chosen = stretches.argmax(axis=1) + stretches.shape[1] * jnp.arange(len(stretches))
            distances = jnp.square(z[None] - queries[chosen][:, None]).sum(axis=2)
            exact = jax.lax.top_k(-distances - absent[None], most)[1]
            return indices.at[chosen].set(exact), doubtful.at[chosen].set(False)

        return jax.lax.while_loop(lambda x: x[1].any(), turn, (indices[:, :most], doubtful))[0]

    return jax.lax.platform_dependent(cpu=lambda: redo(1), default=lambda: redo(_REDONE))


def _top_products(probes: Array, rows: Array, count: int) -> list[Array]:
    """Each probe's `count` largest products with the rows, descending, and those rows' indices.

    Ties come in any order. A probe's last feature is 1.
    """

    def ranked(rank: Ranker) -> list[Array]:
        # A CPU runs each `top_k` on one core, and the two tiles of a step side by side.
        parts = tiles(probes, max(_TILE_ENTRIES // len(rows), 16))
        found = jax.lax.scan(lambda _, tile: (None, rank(tile)), None, parts, unroll=2)[1]
        return [untile(x, len(probes)) for x in found]

    def among_all(tile: Array) -> tuple[Array, Array]:
        return top_k_any_order(einsum("qd,sd->qs", tile, rows), count)

    return jax.lax.platform_dependent(
        cuda=lambda: ranked(among_all), default=lambda: ranked(_in_piles(rows, count))
    )


def _in_piles(rows: Array, count: int) -> Ranker:
    """Where `top_k` is slow, it should see few entries.

    The rows are dealt into piles, and the best lie in the `count` piles with the largest maxima.
    """
    width = min(max(2 ** round(math.log2(len(rows) * count / 2) / 2), count), len(rows))
    depth = -(-len(rows) // width)
    padding = jnp.zeros((depth * width - len(rows), rows.shape[1]), rows.dtype)
    rows = jnp.concatenate([rows, padding.at[:, -1].set(-jnp.inf)])
    layers = jnp.arange(depth, dtype=jnp.int32)[None, :, None]

    def rank(tile: Array) -> tuple[Array, Array]:
        scores = einsum("qd,sd->qs", tile, rows).reshape(len(tile), depth, width)
        maxima, piles = jax.lax.top_k(scores.max(axis=1), count)
        scores = jnp.take_along_axis(scores, piles[:, None], axis=2)
        # The maxima go in front, so that few later entries disturb the heap of `top_k`.
        peaks = jnp.where(scores == maxima[:, None], layers, depth).min(axis=1)
        rest = jnp.where(layers == peaks[:, None], -jnp.inf, scores).reshape(len(tile), -1)
        scores, places = jax.lax.top_k(jnp.concatenate([maxima, rest], axis=1), count)
        layer, slot = places // count - 1, places % count
        layer = jnp.where(layer < 0, jnp.take_along_axis(peaks, slot, axis=1), layer)
        return scores, layer * width + jnp.take_along_axis(piles, slot, axis=1)

    return rank
