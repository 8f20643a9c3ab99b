"""Score candidate settings on folds of whole subjects, for the metric and for the matcher."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.checks import check_count, check_shape
from ssml_jax._kernels import draws
from ssml_jax._kernels.guards import only_if
from ssml_jax._kernels.permutations import random_places
from ssml_jax._kernels.subjects import Subjects
from ssml_jax.metric.moments import Moments, moments_of
from ssml_jax.metric.standardised import gains, standardised
from ssml_jax.metric.wide import is_wide, row_coordinates

NUM_FOLDS = 4
# The fewest subjects with two rows or more that leave each fold enough to compare.
MIN_SUBJECTS = 12
SCORED_ROWS, SCORED_VIEWS = 512, 32  # The most rows scored in a fold, and of one subject.
SHRINKAGES = (1.0, 0.8, 0.5, 0.2, 0.03, 0.003, 0.0001)
MAX_ORDER = 10_000  # The largest order of a matrix that is decomposed.
PLENTY = 2500  # Subjects with two rows or more. Those that no fold scores are then enough to train.

Score = Callable[[Array, Array], Array]  # Of held-out rows, and their subjects in order.
Fit = Callable[[Moments, Array], Score]  # From the training moments and a shrinkage.


@dataclass(frozen=True)
class Tuner:
    """Standardised rows `z`, and the columns' spreads as `given` and in their original units."""

    z: Array
    subjects: Subjects
    given: Array
    spreads: Array

    @classmethod
    def of(cls, x: Array, subjects: Subjects, units: ArrayLike | None) -> "Tuner":
        """For columns that have already been divided by these units. A negative one gives NaN."""
        check_order(x)
        z, given = standardised(x, subjects.used)
        units = jnp.ones_like(given) if units is None else jnp.asarray(units, x.dtype)
        check_shape("units", units, len(given))
        return cls(z, subjects, given, only_if(units >= 0, given * units))

    @property
    def possible(self) -> bool:
        """Whether the shapes leave room for `enough` subjects."""
        return len(self.subjects.counts) >= MIN_SUBJECTS and len(self.z) >= 2 * MIN_SUBJECTS

    @property
    def enough(self) -> Array:
        """Whether there are subjects enough to validate."""
        return (self.subjects.counts > 1).sum() >= MIN_SUBJECTS

    def scaled(self, standardize: Array) -> Array:
        """The rows in one of the two scalings."""
        return self.z * gains(self.spreads, standardize)[None]

    def tables(self, scalings: Array) -> Array:
        """The rows in each of these scalings, in their own span if the table is wide."""
        if is_wide(*self.z.shape):
            return jax.lax.map(lambda x: row_coordinates(self.scaled(x)), scalings)
        return jax.vmap(self.scaled)(scalings)

    def validate(
        self, key: Array, tables: Array, shrinkages: Array, fit: Fit, folds: Array | None = None
    ) -> Array:
        """(tables, folds, shrinkages, ...) scores, or NaN if there are not `enough` subjects.

        With `PLENTY` of subjects in drawn folds, one fit to those that none scores serves them all.
        """
        subjects, (fold_key, row_key) = self.subjects, draws.split(key)
        sharable = folds is None and len(subjects.counts) >= PLENTY
        shared = sharable and (subjects.counts > 1).sum() >= PLENTY
        folds = draw_folds(fold_key, subjects) if folds is None else folds
        scored = draw_scored(row_key, subjects, folds)
        owners = jnp.where(scored >= 0, subjects.of_row[scored], -1)
        owners, scored = jax.lax.sort((owners, scored))
        in_any = jnp.zeros(len(folds) + 1, bool).at[owners].set(True)[:-1]

        def on_fold(table: Array, fold: Array) -> Array:
            """(shrinkages, ...) this fold's scores, or (shrinkages, folds, ...) if `sharable`."""
            moments = moments_of(table, subjects.among(~jnp.where(shared, in_any, folds == fold)))

            def at(shrinkage: Array) -> Array:
                score = fit(moments, shrinkage)
                if not sharable:
                    return score(table[scored[fold]], owners[fold])
                last = jnp.where(shared, NUM_FOLDS, fold + 1)
                return _between(fold, last, NUM_FOLDS, lambda i: score(table[scored[i]], owners[i]))

            return jax.lax.map(at, shrinkages)

        count = len(tables)
        num_fits = count * jnp.where(self.enough, jnp.where(shared, 1, NUM_FOLDS), 0)
        scores = _between(
            0, num_fits, count * NUM_FOLDS, lambda i: on_fold(tables[i % count], i // count)
        )
        scores = scores.reshape(NUM_FOLDS, count, *scores.shape[1:])
        scores = scores.sum(axis=0).swapaxes(1, 2) if sharable else scores.swapaxes(0, 1)
        return only_if(self.enough, scores)


def _between(first: Array | int, last: Array, size: int, fn: Callable[[Array], Array]) -> Array:
    """fn(i) for each i below `size`, but zero and at no cost unless first <= i < last."""
    fn, first, last = jax.jit(fn), jnp.int32(first), jnp.int32(last)
    blank = jax.eval_shape(fn, first)

    def add(i: Array, results: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(results, fn(i), i, 0)

    return jax.lax.fori_loop(first, last, add, jnp.zeros((size, *blank.shape), blank.dtype))


def check_order(x: Array | np.ndarray) -> None:
    """Raise if a table is too large in both directions to decompose."""
    check_count("the smaller of the table's sizes", min(x.shape), 1, MAX_ORDER, of="the limit")


def candidates(given: ArrayLike | None, values: tuple[Any, ...], untuned: Array) -> Array:
    """The values of a setting to try: all of these, unless one was given."""
    return jnp.array(values, untuned.dtype) if given is None else untuned[None]


def smoothed(scores: Array, axis: int) -> Array:
    """A score is smooth in a setting and its estimate is noisy, so neighbours lend theirs."""
    places = jnp.arange(scores.shape[axis])
    before, after = (jnp.take(scores, jnp.clip(places + i, 0, places[-1]), axis) for i in (-1, 1))
    return (before + 2 * scores + after) / 4


def draw_folds(key: Array, subjects: Subjects) -> Array:
    """Each subject's fold, dealt in a random order. One with a single row gets -1, and trains."""
    repeated = subjects.counts > 1
    places = random_places(key, jnp.where(repeated, 0, 1).astype(jnp.int32))
    return jnp.where(repeated, places % NUM_FOLDS, -1)


def draw_scored(key: Array, subjects: Subjects, folds: Array) -> Array:
    """(folds, size) the numbers of random rows of each fold's subjects, padded with -1.

    The subjects share the places equally. If there are too many for two places each, some get none.
    """
    size = min(max(len(subjects.of_row) // 3, 8), SCORED_ROWS)
    subject_key, row_key = draws.split(key)
    folds = jnp.where(subjects.counts > 1, folds, -1)
    subject_turns = random_places(subject_key, folds)
    row_turns = random_places(row_key, jnp.where(subjects.used, subjects.of_row, -1))

    def rows_of(fold: Array) -> Array:
        views = jnp.clip(
            size // jnp.maximum((folds == fold).sum(dtype=jnp.int32), 1), 2, SCORED_VIEWS
        )
        taken = (folds == fold) & (subject_turns < size // views)
        scored = subjects.used & taken[subjects.of_row] & (row_turns < views)
        rows = jnp.where(scored, jnp.arange(len(scored), dtype=jnp.int32), len(scored))
        rows = jnp.sort(rows)[:size]
        return jnp.where(rows < len(scored), rows, -1)

    return jax.vmap(rows_of)(jnp.arange(NUM_FOLDS, dtype=jnp.int32))
