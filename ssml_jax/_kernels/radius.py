"""A vote of the k nearest rows with no `top_k`, which on a CPU is a serial heap.

The vote needs only a radius that holds k rows. The rows are dealt into piles, each pile keeps its
least distances, and bisection on those finds the radius. A *key* is the integer of a distance's
bits, with its row's label in place of the last few. Queries lie on the last axis, so that every
step works entry by entry across vector lanes.
"""

import functools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.products import einsum
from ssml_jax._kernels.tiles import untile

_LANES = 128  # Queries at a time.
_KEPT = 3  # The distances kept from each pile. One more shows whether those were enough.


def counting_pays(rows: int, k: int, num_classes: int) -> bool:
    """Whether bisection beats `top_k`: not for a small k, very many rows, or many classes."""
    return k >= 8 and rows <= 2**14 and num_classes <= 16


def votes_within_radius(
    rows: Array, probes: Array, y: Array, count: int | Array, most: int, num_classes: int
) -> tuple[Array, Array, Array]:
    """Each probe's votes by class, and bounds on the distances of its last voter and the next.

    A distance is the product of a row and a probe, and a row's last feature is added to it. The
    first bound is infinite if ties left the `count` voters unknown. `most` is a bound on `count`.
    """
    wanted = min(max(2 * most ** (4 / 3), len(rows) / 32), len(rows) / _KEPT)
    piles = 32 * math.ceil(wanted / 32)
    padding = jnp.zeros((-len(rows) % piles, rows.shape[1]), rows.dtype).at[:, -1].set(jnp.inf)
    whole = jnp.dtype(f"int{8 * rows.dtype.itemsize}")
    mask = 2 ** (num_classes - 1).bit_length() - 1
    marks = jnp.pad(jnp.maximum(y, 0), (0, len(padding))).astype(whole).reshape(-1, piles, 1)
    rows = jnp.concatenate([rows, padding])

    def block(lanes: Array) -> tuple[Array, Array, Array]:
        layers = einsum("nd,qd->nq", rows, lanes).reshape(len(marks), piles, -1)
        bits = (jax.lax.bitcast_convert_type(layer, whole) for layer in layers)
        *kept, spare = _least([x & ~mask | mark for x, mark in zip(bits, marks, strict=True)])
        kept = [jnp.maximum(x, x & mask) for x in kept]  # A distance that rounded below 0 is 0.
        high = kept[0 if piles >= most else -1].max(axis=0)
        radius, last, following = _edge(kept, count, kept[0].min(axis=0), high)
        votes = jnp.stack(
            [_count((x <= radius) & (x & mask == c) for x in kept) for c in range(num_classes)]
        )
        last, following = last | mask, jnp.minimum(following, spare.min(axis=0)) & ~mask
        last, following = (jax.lax.bitcast_convert_type(x, rows.dtype) for x in (last, following))
        last = jnp.where(votes.sum(axis=0, dtype=jnp.int32) == count, last, jnp.inf)
        return votes.T, last, following

    size = min(_LANES, len(probes))
    padded = jnp.pad(probes, [(0, -len(probes) % size), (0, 0)], "edge")
    blocks = padded.reshape(-1, size, probes.shape[1])
    return jax.tree.map(lambda x: untile(x, len(probes)), jax.lax.map(block, blocks))


def _least(layers: list[Array]) -> list[Array]:
    """The least few entries at each place of the layers, in order."""
    least = [jnp.full_like(layers[0], jnp.iinfo(layers[0].dtype).max)] * (_KEPT + 1)
    for layer in layers:
        for i, held in enumerate(least):
            least[i], layer = jax.lax.min(held, layer), jax.lax.max(held, layer)
    return least if least[0].dtype != jnp.int32 else [*_at_once(*least[:2]), *_at_once(*least[2:])]


def _at_once(*pair: Array) -> list[Array]:
    """Return two int32 arrays unchanged, packed so that XLA computes both in one pass."""
    both = jax.lax.complex(*(jax.lax.bitcast_convert_type(x, jnp.float32) for x in pair))
    both = jax.lax.optimization_barrier(both)
    return [jax.lax.bitcast_convert_type(x, jnp.int32) for x in (both.real, both.imag)]


def _count(flags: Iterator[Array]) -> Array:
    counts = functools.reduce(jnp.add, (x.astype(jnp.int32) for x in flags))
    return counts.sum(axis=0, dtype=jnp.int32)


def _edge(keys: list[Array], count: int | Array, low: Array, high: Array) -> tuple[Array, ...]:
    """For each column, a radius that holds `count` keys but for ties, and the keys on each side.

    Bisection stops within one key of the count, which saves a third of its steps.
    """

    def halve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        low, high, _ = state
        middle = low + (high - low) // 2
        short = count - _count(x <= middle[None] for x in keys)
        low = jnp.where(short > 1, jnp.minimum(middle, high - 1) + 1, low)
        return jnp.where(abs(short) > 1, low, middle), jnp.where(short > 1, high, middle), short

    def beside(radius: Array, above: Array) -> Array:
        """The least key `above` the radius, or else the largest within it. The rest wrap round."""
        shift, flip = jnp.iinfo(radius.dtype).max - radius, above.astype(radius.dtype) - 1
        least = functools.reduce(jnp.minimum, ((x + shift[None]) ^ flip[None] for x in keys))
        return (least.min(axis=0) ^ flip) - shift

    start: tuple = low, high, jnp.zeros(len(low), jnp.int32)
    _, near, short = jax.lax.while_loop(lambda x: (x[0] < x[1]).any(), halve, start)
    one = beside(near, short >= 0)
    other = beside(radius := jnp.where(short > 0, one, one - 1), short > 0)
    return radius[None], jnp.where(short > 0, one, other), jnp.where(short > 0, other, one)
