"""The scores of subjects that a model has not seen, and the threshold that they give."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base.boundary import compiled
from ssml_jax._base.casts import ArrayLike, as_float
from ssml_jax._base.guards import epsilon, only_if
from ssml_jax._base.subjects import Subjects
from ssml_jax.matching.model import model_of_moments, moments_of, whitened_scores
from ssml_jax.metric.folds import turns

FEWEST_SUBJECTS = 6
_ROUNDS, _ROWS = 32, 96


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HeldOutScores:
    """Scores of pairs of rows, as vectors that are padded with NaN.

    Attributes:
        same: Those of two rows of one subject.
        different: Those of rows of two subjects.

    >>> float(false_accept_threshold(HeldOutScores(jnp.ones(2), jnp.arange(9.0)).different, 0.1))
    8.0
    """

    same: Array
    different: Array


def held_out_pairs(
    key: Array, table: Array, subjects: Subjects, shrinkage: Array, floor: Array, dim: int
) -> HeldOutScores:
    """Hold out a random sixth of the subjects, 32 times, and score pairs of their rows.

    Few are held out at a time, since the scale of the scores changes with the size of the fit.
    """
    present, size = subjects.counts > 0, min(len(table), _ROWS)
    count = jnp.clip(present.sum(dtype=jnp.int32) // 6, 2, size // 2)
    first, second = jnp.triu_indices(size, 1)

    def one_round(key: Array) -> HeldOutScores:
        subject_key, row_key = jax.random.split(key)
        held = (present & (turns(subject_key, present.astype(jnp.int32)) < count))[subjects.of_row]
        taken = turns(row_key, jnp.where(subjects.used, subjects.of_row, -1)) < size // count
        rows = jnp.flatnonzero(held & taken & subjects.used, size=size, fill_value=-1)
        model = model_of_moments(moments_of(table, subjects, ~held), shrinkage, floor, dim)
        z = model.whiten(table[rows])
        # The directions outside a wide table's span hold no data, and add a constant.
        rest = (dim - table.shape[1]) * (jnp.log1p(floor) - jnp.log1p(2 * floor) / 2)
        scores = whitened_scores(model, z, z, 1)[first, second] + rest
        real = (rows[first] >= 0) & (rows[second] >= 0) & (present.sum() >= FEWEST_SUBJECTS)
        same = subjects.of_row[rows[first]] == subjects.of_row[rows[second]]
        return HeldOutScores(only_if(real & same, scores), only_if(real & ~same, scores))

    return jax.tree.map(jnp.ravel, jax.lax.map(one_round, jax.random.split(key, _ROUNDS)))


@compiled()
def false_accept_threshold(different: ArrayLike, rate: ArrayLike) -> Array:
    """The score that rows of two subjects exceed at the given rate.

    Of n scores it is the one of rank ceil((1 - rate) (n + 1)), from the lowest.

    Args:
        different: Scores of pairs of rows from two held-out subjects. NaN is left out.
        rate: The false-accept rate, between 0 and 1.

    Returns:
        The threshold: accept a pair whose score is above it. It is infinite if there are too few
        scores for the rate.

    >>> float(false_accept_threshold(jnp.arange(1, 100), 0.05))
    95.0
    """
    scores = as_float(different).ravel()
    count, rate = (~jnp.isnan(scores)).sum(dtype=jnp.int32), jnp.asarray(rate, scores.dtype)
    allowed = rate * (count + 1).astype(scores.dtype) * (1 + 2 * epsilon(scores))
    place = count - jnp.floor(allowed).astype(jnp.int32)
    threshold = jnp.where(place < count, jnp.sort(scores)[jnp.maximum(place, 0)], jnp.inf)
    return only_if((rate > 0) & (rate < 1) & (count > 0), threshold)
