"""Exact nearest rows, and their votes."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.guards import all_finite, epsilon, safe_sqrt
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.products import einsum, squared_distances
from ssml_jax._kernels.radius import counting_pays, votes_within_radius
from ssml_jax._kernels.tiles import TILE_ENTRIES, map_rows, tiles, untile

_REDONE = 8  # An accelerator recomputes this many doubtful queries between two waits for the host.
_STRETCH = 1024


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


def labels_of_nearest(
    z: Array,
    y: Array,
    queries: Array,
    k: int,
    num_classes: int,
    used: Array | None = None,
    count: Array | None = None,
) -> Array:
    """(queries, k) the labels of the k nearest rows, in any order. Of equals the earlier is nearer.

    Only the `used` rows take part, and the others have to be finite. With a traced `count` of at
    most k, only so many rows are taken, and `num_classes` fills the other places.

    A matrix product ranks the rows. Where its rounding could have changed the set, the query is
    done again `by_definition`, so the answer depends on no other query and on no offset.
    """
    if k == len(z):
        if used is None and count is None:
            return jnp.broadcast_to(y[None], (len(queries), k))
        # To check the ranking against rounding, one more row than k is needed.
        used = jnp.pad(jnp.ones(k, bool) if used is None else used, (0, 1))
        z, y = jnp.pad(z, [(0, 1), (0, 0)]), jnp.pad(y, (0, 1))
    z, queries = jax.lax.stop_gradient((z, queries))
    absent = jnp.where(True if used is None else used, jnp.zeros(len(z), z.dtype), jnp.inf)
    taken, places = k if count is None else count, jnp.arange(k, dtype=jnp.int32)[None]

    def labels_of(neighbours: Array) -> Array:
        return jnp.where(places < taken, y[neighbours[:, :k]], num_classes)

    def by_definition(some: Array) -> Array:
        if z.shape[1] <= 16:  # A CPU is slow to sum along a short axis.
            distances = squared_distances(some, z)
        else:
            distances = jnp.square(z[None] - some[:, None]).sum(axis=2)
        return labels_of(jax.lax.top_k(-distances - absent[None], k)[1])

    mean = centre(z, used)[1][None]
    # Rows and queries must be centred with the very same rounded mean.
    rows, probes = z - mean, queries - mean
    norms, row_norms = jnp.square(probes).sum(axis=1), jnp.square(rows).sum(axis=1) + absent

    def by_ranking() -> tuple[Array, Array, Array]:
        """The labels, and the squared distances of the last row that votes and of the next."""
        # The score q'z - |z|^2 / 2 is one product, with the norms as an extra feature.
        lifted = jnp.concatenate([probes, jnp.ones_like(probes[:, :1])], axis=1)
        scores, indices = _top_products(
            lifted, jnp.concatenate([rows, -row_norms[:, None] / 2], axis=1), k + 1
        )
        return labels_of(indices), norms - 2 * scores[:, taken - 1], norms - 2 * scores[:, taken]

    def by_counting() -> tuple[Array, Array, Array]:
        table = jnp.column_stack([-2 * rows, jnp.ones_like(row_norms), row_norms])
        lifted = jnp.column_stack([probes, norms, jnp.ones_like(norms)])
        votes, last, following = votes_within_radius(table, lifted, y, taken, k, num_classes)
        ends = itertools.accumulate(votes.T[:, :, None])
        labels = functools.reduce(jnp.add, ((places >= end).astype(y.dtype) for end in ends))
        return labels, last, following

    on_cpu = by_counting if counting_pays(len(z), k, num_classes) else by_ranking
    labels, last, following = jax.lax.platform_dependent(cpu=on_cpu, default=by_ranking)

    # No row that competes for the last place is farther than `reach` from the mean.
    reach = jnp.sqrt(norms) + safe_sqrt(following)
    rounding = (4 + math.sqrt(z.shape[1])) * epsilon(z) * jnp.square(reach)
    doubtful = ~(following - last > 2 * rounding) & jnp.isfinite(queries).all(axis=1)

    def redo(fewest: int) -> Array:
        """Recompute the doubtful queries, one from each block at a time, so that turns stay few."""
        stretch = min(-(-len(queries) // fewest), _STRETCH)

        def turn(state: tuple[Array, Array]) -> tuple[Array, Array]:
            labels, doubtful = state
            stretches = tiles(doubtful, stretch)
            chosen = stretches.argmax(axis=1) + stretches.shape[1] * jnp.arange(len(stretches))
            exact = map_rows(by_definition, queries[chosen], z.size, least=fewest)
            return labels.at[chosen].set(exact), doubtful.at[chosen].set(False)

        start = labels, doubtful & all_finite(z)
        return jax.lax.while_loop(lambda state: state[1].any(), turn, start)[0]

    return jax.lax.platform_dependent(cpu=lambda: redo(1), default=lambda: redo(_REDONE))


def _top_products(probes: Array, rows: Array, count: int) -> list[Array]:
    """Each probe's `count` largest products with the rows, descending, and those rows' indices.

    Ties come in any order. A probe's last feature is 1. `top_k` is slow on long rows, so the rows
    are dealt into piles, and the best lie in the `count` piles with the largest maxima.
    """
    parts = tiles(probes, max(TILE_ENTRIES // 2 // len(rows), 16))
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

    # A CPU runs each `top_k` on one core, and the two tiles of a step side by side.
    found = jax.lax.scan(lambda _, tile: (None, rank(tile)), None, parts, unroll=2)[1]
    return [untile(x, len(probes)) for x in found]
