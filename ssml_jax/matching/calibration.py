"""The scores of subjects that a model has not seen, and the threshold that they give."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_float
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._kernels import draws
from ssml_jax._kernels.guards import only_if, safe_divide
from ssml_jax._kernels.permutations import random_places
from ssml_jax._kernels.products import matmul
from ssml_jax._kernels.sorting import conformal_quantile
from ssml_jax._kernels.subjects import Subjects
from ssml_jax.matching.model import SubjectModel, model_of_moments, size_weights, whitened_scores
from ssml_jax.metric.moments import moments_of

FEWEST_SUBJECTS = 6
_ROUNDS, _ROWS = 32, 96


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HeldOutScores:
    """Scores of pairs of rows, as vectors that are padded with NaN.

    Attributes:
        same: Those of two rows of one subject.
        different: Those of rows of two subjects.
        distances: For those pairs, the size of the rows' difference. A row's *size* is how much
            less it scores with the mean row than that row does. A shared shift changes no distance.
        ratios: Each distance over the sum of its two rows' sizes. A shared scale changes no ratio.
        sizes: The sizes of the rows.
        same_distances: The distances of two rows of one subject.
    """

    same: Array
    different: Array
    distances: Array | None = None
    ratios: Array | None = None
    sizes: Array | None = None
    same_distances: Array | None = None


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
        subject_key, row_key = draws.split(key)
        held = present & (random_places(subject_key, present.astype(jnp.int32)) < count)
        taken = (
            random_places(row_key, jnp.where(subjects.used, subjects.of_row, -1)) < size // count
        )
        rows = jnp.flatnonzero(taken & subjects.among(held).used, size=size, fill_value=-1)
        model = model_of_moments(moments_of(table, subjects.among(~held)), shrinkage, floor, dim)
        z = model.whiten(table[rows])
        # The directions outside a wide table's span hold no data, and add a constant.
        rest = (dim - table.shape[1]) * (jnp.log1p(floor) - jnp.log1p(2 * floor) / 2)
        scores = whitened_scores(model, z, z, 1)[first, second] + rest
        real = (rows[first] >= 0) & (rows[second] >= 0) & (present.sum() >= FEWEST_SUBJECTS)
        same = subjects.of_row[rows[first]] == subjects.of_row[rows[second]]
        distances, ratios, sizes = pair_distances(model, z)
        strangers = only_if(real & ~same, (scores, distances[first, second], ratios[first, second]))
        sizes = only_if((rows >= 0) & (present.sum() >= FEWEST_SUBJECTS), sizes)
        repeats = only_if(real & same, (scores, distances[first, second]))
        return HeldOutScores(repeats[0], *strangers, sizes, repeats[1])

    return jax.tree.map(jnp.ravel, jax.lax.map(one_round, draws.split(key, _ROUNDS)))


@compiled()
def pair_distances(model: SubjectModel, z: Array) -> tuple[Array, Array, Array]:
    """The distances and ratios of all pairs of whitened rows, and their sizes."""
    z = z * jnp.sqrt(size_weights(model)).astype(z.dtype)[None]
    sizes = jnp.square(z).sum(axis=1)
    sums = sizes[:, None] + sizes[None]
    distances = jnp.maximum(sums - 2 * matmul(z, z.T), 0)
    return distances, safe_divide(distances, sums), sizes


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
    return conformal_quantile(scores, jnp.asarray(rate, scores.dtype))
