"""Enrol subjects, and name the subject of a new row."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.ids import as_subjects
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Numbered, PerRow, Rows
from ssml_jax._kernels.guards import only_if, safe_divide
from ssml_jax._kernels.products import matmul
from ssml_jax.matching.model import SubjectModel, size_weights, whitened_scores


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Gallery:
    """Enrolled subjects. Every field is a sum over their rows, so two galleries can be added.

    Attributes:
        counts: (subjects,) the numbers of rows, as floats.
        sums: (subjects, coordinates) the sums of the whitened rows.
        anchors: (subjects,) the sums of the rows' scores against the model's mean.
    """

    counts: Array
    sums: Array
    anchors: Array


@compiled("num_groups")
def enroll(
    model: SubjectModel,
    x: Rows,
    groups: Numbered,
    *,
    num_groups: int,
    where: PerRow | None = None,
) -> Gallery:
    """Summarise the known rows of each subject, for `recognise`.

    Args:
        model: The `SubjectModel`, which need not have seen these subjects.
        x: (N, d) rows.
        groups: (N,) each row's subject, as the number from 0 that `recognise` is to give it.
        num_groups: An upper bound on the number of subjects.
        where: (N,) booleans. Rows marked False are left out.

    >>> model = subject_model([0, 2, 8, 10], [0, 0, 1, 1], num_groups=2)
    >>> enroll(model, [0, 1, 9], [0, 0, 1], num_groups=2).sums.shape
    (2, 1)
    """
    z = model.whiten(x)
    subjects = as_subjects(groups, num_groups, len(z), where)
    z = jnp.where(subjects.used[:, None], z, 0)
    anchors = subjects.sums(jnp.where(subjects.used, _against_mean(model, z), 0))
    gallery = Gallery(subjects.counts.astype(z.dtype), subjects.sums(z), anchors)
    return only_if(subjects.valid, gallery)


@compiled()
def recognise(
    model: SubjectModel,
    gallery: Gallery,
    x: Rows,
    *,
    threshold: ArrayLike = -float("inf"),
    max_distance: ArrayLike = float("inf"),
    max_ratio: ArrayLike = float("inf"),
) -> Array:
    """Name the enrolled subject with the largest likelihood ratio, given all its rows.

    The name is kept if the row's mean `match_scores` with that subject's rows is above the
    threshold. So one threshold serves any number of enrolled rows.

    Rows of a new batch that share a shift or a smaller scale all score highly with each other. The
    two limits, at low quantiles of a `HeldOutScores`' `distances` and `ratios`, are proof against
    one each.

    Args:
        model: The `SubjectModel`.
        gallery: The subjects that `enroll` summarised with it.
        x: (N, d) new rows.
        threshold: Such as a `false_accept_threshold`. By default every row is named.
        max_distance: The most for the row's mean distance from the subject's rows.
        max_ratio: The most for that distance over the sum of its size and their mean size.

    Returns:
        (N,) subjects, with -1 for "none of these" and for a bad value.

    >>> model = subject_model([0, 2, 8, 10], [0, 0, 1, 1], num_groups=2)
    >>> gallery = enroll(model, [0, 1, 12], [0, 0, 1], num_groups=2)
    >>> recognise(model, gallery, [1, 6, 11], threshold=0.0).tolist()
    [0, -1, 1]
    """
    z, means = model.whiten(x), safe_divide(gallery.sums, gallery.counts[:, None])
    ratios = whitened_scores(model, z, means, jnp.maximum(gallery.counts, 1))
    best = jnp.where(gallery.counts[None] == 0, -jnp.inf, ratios).argmax(axis=1)
    # A score is quadratic in each row, so the mean score is that of the mean row plus a scatter.
    scatter = safe_divide(gallery.anchors, gallery.counts) - _against_mean(model, means)
    scores = whitened_scores(model, z, means, 1) + scatter[None]
    score = jnp.take_along_axis(scores, best[:, None], axis=1)[:, 0]
    accepted = (score > jnp.asarray(threshold, z.dtype)) & (gallery.counts[best] > 0)
    weights = size_weights(model).astype(z.dtype)
    theirs = mean_sizes(model, gallery)[best]
    distance = matmul(jnp.square(z - means[best]) - jnp.square(means[best]), weights) + theirs
    ratio = safe_divide(distance, matmul(jnp.square(z), weights) + theirs)
    accepted &= distance <= jnp.asarray(max_distance, z.dtype)
    accepted &= ratio <= jnp.asarray(max_ratio, z.dtype)
    return only_if(accepted, best.astype(jnp.int32))


def mean_sizes(model: SubjectModel, gallery: Gallery) -> Array:
    """The mean size of each subject's rows."""
    origin = _against_mean(model, jnp.zeros_like(gallery.sums[:1]))
    return origin - safe_divide(gallery.anchors, gallery.counts)


def _against_mean(model: SubjectModel, z: Array) -> Array:
    return whitened_scores(model, jnp.zeros_like(z[:1]), z, 1)[0]
