"""Exact nearest rows, and their votes."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.guards import epsilon, safe_sqrt
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.products import einsum
from ssml_jax._kernels.sorting import top_k_any_order
from ssml_jax._kernels.tiles import TILE_ENTRIES, tiles, untile

_REDONE = 8  # Queries that an accelerator does again in a turn, after which it waits for the host.


Ranker = Callable[[Array], tuple[Array, Array]]


def commonest(votes: Array, num_classes: int) -> Array:
    """The commonest entry of each row below `num_classes`, the smallest among equals."""
    if num_classes <= 16:
        classes = jnp.arange(num_classes, dtype=votes.dtype)[None, :, None]
        return (votes[:, None] == classes).sum(axis=2).argmax(axis=1).astype(jnp.int32)
    votes = jnp.sort(votes, axis=1)
    places = jnp.arange(votes.shape[1], dtype=jnp.int32)[None]
    starts = jax.lax.cummax(jnp.where(votes != jnp.roll(votes, 1, axis=1), places, 0), axis=1)
    runs = jnp.where(votes < num_classes, places - starts, -1)
    return jnp.take_along_axis(votes, runs.argmax(axis=1)[:, None], axis=1)[:, 0]


def nearest_rows(z: Array, queries: Array, count: int) -> Array:
    """(q, count) the numbers of each query's nearest rows. Among equals the earlier is nearer."""
    return nearest_among(z, queries, len(z), count, count)


def nearest_among(
    z: Array, queries: Array, size: int | Array, count: int | Array, most: int
) -> Array:
    """(q, most) row numbers, of which the first `count` are the nearest in the first `size` rows.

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
        parts = tiles(probes, max(TILE_ENTRIES // 2 // len(rows), 16))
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
