"""Random rearrangements, and the p-value of a count of them."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._kernels import draws
from ssml_jax._kernels.subjects import Subjects
from ssml_jax._kernels.tiles import untile

T = TypeVar("T")

_LABEL_ENTRIES = 2**23  # The most permuted labels held at a time.
_FEW = 1024  # Up to this many entries, comparing all pairs compiles sooner than a sort.


def shuffles(key: Array, blocks: Subjects, count: int) -> Array:
    """(units, count) uniform permutations in blocks, whose units are together (Fisher-Yates)."""
    size, lanes = len(blocks.of_row), jnp.arange(count, dtype=jnp.int32)
    places = jnp.arange(size, dtype=jnp.int32)
    starts = jnp.cumsum(blocks.counts, dtype=jnp.int32) - blocks.counts
    choices = jnp.where(blocks.used, places - starts[blocks.of_row] + 1, 1)[:, None]
    uniform = draws.uniform(key, (size, count), jnp.float32)
    partners = places[:, None] - (uniform * choices.astype(jnp.float32)).astype(jnp.int32)

    def insert(order: Array, turn: tuple[Array, Array]) -> tuple[Array, None]:
        place, partner = turn
        return order.at[place].set(order[partner, lanes]).at[partner, lanes].set(place), None

    return jax.lax.scan(insert, jnp.zeros_like(partners), (places, partners))[0]


def random_subsets(key: Array, labels: Array, count: int) -> Array:
    """(len(labels), count) uniform rearrangements of the 0s and 1s. Entries of -1 take no part.

    Selection sampling picks each in turn with chance (still needed) / (still to come). Unlike
    `shuffles`, it neither gathers nor scatters.
    """
    present = labels >= 0
    uniform = draws.uniform(key, (len(labels), count), jnp.float32)

    def select(state: tuple[Array, Array], turn: tuple[Array, Array]) -> tuple[Any, Array]:
        (needed, to_come), (uniform, present) = state, turn
        chosen = present & ((uniform * to_come.astype(jnp.float32)).astype(jnp.int32) < needed)
        return (needed - chosen.astype(jnp.int32), to_come - present.astype(jnp.int32)), chosen

    def select_all(unroll: int) -> Array:
        start = jnp.full(count, (labels == 1).sum(), jnp.int32), present.sum(dtype=jnp.int32)
        return jax.lax.scan(select, start, (uniform, present), unroll=unroll)[1]

    # An accelerator pays for each step of a loop, so there a step takes many entries.
    return jax.lax.platform_dependent(cpu=lambda: select_all(1), default=lambda: select_all(32))


def under_permutations(
    key: Array, statistics: Callable[[Array], T], labels: Array, count: int, rows: int
) -> tuple[T, T]:
    """The statistics of the labels, and those of `count` of their `random_subsets`.

    `statistics` takes a mask with a column for each labelling, and its memory may grow with the
    columns times `rows`. The labels are a column among the others, so that they round alike.
    """
    blocks = -(-count * rows // _LABEL_ENTRIES)

    def block(key: Array) -> T:
        drawn = random_subsets(key, labels, -(-count // blocks))
        return statistics(jnp.concatenate([(labels == 1)[:, None], drawn], axis=1))

    if blocks == 1:  # With no loop, a sweep draws the permutations once for its whole grid.
        found = jax.tree.map(lambda x: x[None], block(key))
    else:
        found = jax.lax.map(block, draws.split(key, blocks))
    observed = jax.tree.map(lambda x: x[0, 0], found)
    return observed, jax.tree.map(lambda x: untile(x[:, 1:], count), found)


def random_places(key: Array, owners: Array) -> Array:
    """Each entry's place, from 0, in a random order of the entries with the same owner."""
    marks, places = draws.bits(key, owners.shape), jnp.arange(len(owners), dtype=jnp.int32)
    if len(owners) <= _FEW:
        tied = (marks[None] == marks[:, None]) & (places[None] < places[:, None])
        before = (owners[None] == owners[:, None]) & ((marks[None] < marks[:, None]) | tied)
        return before.sum(axis=1, dtype=jnp.int32)
    order = jnp.lexsort((marks, owners))
    ordered = owners[order]
    firsts = jax.lax.cummax(jnp.where(ordered != jnp.roll(ordered, 1), places, 0))
    return jnp.zeros_like(places).at[order].set(places - firsts)


def pvalue_of(extreme: Array, count: int, dtype: Any) -> Array:
    """(1 + extreme) / (1 + count), rounded down, so that 1/20 is at most 0.05 in any type."""
    exact = np.arange(1, count + 2) / (count + 1)
    nearest = exact.astype(dtype)
    rounded_down = np.where(nearest > exact, np.nextafter(nearest, 0 * nearest), nearest)
    return jnp.asarray(rounded_down)[extreme]


def distinct_draws(bits: Array, size: Array) -> Array:
    """In each column, a uniform subset of 0, ..., size - 1, by Floyd's method.

    Entry i picks a number up to its own `last`, and takes `last` if the pick is already in the set.
    That is so if an earlier entry picked it too, or took it as its own `last`.
    """
    turns = jnp.arange(len(bits), dtype=jnp.uint32)[:, None]
    first = size - len(bits)
    picks = bits % (first + turns + 1)
    repeats = ((picks[:, None] == picks[None]) & (turns[None] < turns[:, None])).any(axis=1)
    owners = jnp.where(picks >= first, picks - first, turns)

    def spread(state: tuple[Array, Array]) -> tuple[Array, Array]:
        taken = state[0] | jnp.take_along_axis(state[0], owners, axis=0)
        return taken, (taken != state[0]).any()

    # With two entries there is at most one collision, so no chain has to be followed.
    taken = repeats
    if len(bits) > 2:
        taken = jax.lax.while_loop(lambda state: state[1], spread, (repeats, repeats.any()))[0]
    return jnp.where(taken, first + turns, picks)
