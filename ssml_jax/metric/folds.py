"""Folds of whole subjects, and the rows of each on which a candidate metric is scored."""

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base.subjects import Subjects

NUM_FOLDS = 4
MIN_SUBJECTS = 12  # With two rows or more. Fewer leave a fold too few to compare.
SCORED_ROWS, SCORED_VIEWS = 512, 32  # The most in a fold, and of one subject.


def draw_folds(key: Array, subjects: Subjects) -> Array:
    """Each subject's fold, dealt in a random order. One with a single row gets -1, and trains."""
    repeated = subjects.counts > 1
    places = turns(key, jnp.where(repeated, 0, 1).astype(jnp.int32))
    return jnp.where(repeated, places % NUM_FOLDS, -1)


def draw_scored(key: Array, subjects: Subjects, folds: Array) -> Array:
    """(folds, size) the numbers of random rows of each fold's subjects, padded with -1.

    The subjects share the places equally. If there are too many for two places each, some get none.
    """
    size = min(max(len(subjects.of_row) // 3, 8), SCORED_ROWS)
    subject_key, row_key = jax.random.split(key)
    folds = jnp.where(subjects.counts > 1, folds, -1)
    subject_turns = turns(subject_key, folds)
    row_turns = turns(row_key, jnp.where(subjects.used, subjects.of_row, -1))

    def rows_of(fold: Array) -> Array:
        views = jnp.clip(
            size // jnp.maximum((folds == fold).sum(dtype=jnp.int32), 1), 2, SCORED_VIEWS
        )
        taken = (folds == fold) & (subject_turns < size // views)
        scored = subjects.used & taken[subjects.of_row] & (row_turns < views)
        return jnp.flatnonzero(scored, size=size, fill_value=-1).astype(jnp.int32)

    return jax.vmap(rows_of)(jnp.arange(NUM_FOLDS, dtype=jnp.int32))


def turns(key: Array, owners: Array) -> Array:
    """Each entry's place, from 0, in a random order of the entries with the same owner."""
    order = jnp.lexsort((jax.random.bits(key, owners.shape, jnp.uint32), owners))
    places, ordered = jnp.arange(len(owners), dtype=jnp.int32), owners[order]
    firsts = jax.lax.cummax(jnp.where(ordered != jnp.roll(ordered, 1), places, 0))
    return jnp.zeros_like(places).at[order].set(places - firsts)
