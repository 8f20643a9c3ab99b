"""The losses, and the isotropic constraint on M.

Those of Wang's Section 3.1 are functions of distances, and the others of embeddings. The paper
sums its terms. These average them, so that a minibatch estimates the same loss.
"""

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_float, as_floats
from ssml_jax._boundary.checks import check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.factorisations import householder
from ssml_jax._kernels.guards import safe_divide, safe_sqrt
from ssml_jax._kernels.products import matmul, scatter


@compiled()
def linear_loss(similar: ArrayLike, dissimilar: ArrayLike) -> Array:
    """mean(similar) - mean(dissimilar), for any shapes (Wang, objective 3, negated).

    Args:
        similar: Squared distances between views of one subject.
        dissimilar: Squared distances between views of different subjects.

    >>> float(linear_loss([1.0, 3.0], [5.0]))
    -3.0
    """
    similar, dissimilar = as_floats(similar, dissimilar)
    return similar.mean() - dissimilar.mean()


@compiled()
def contrastive_loss(
    similar: ArrayLike,
    dissimilar: ArrayLike,
    *,
    margin: ArrayLike = 1.0,
    similar_weight: ArrayLike = 1.0,
) -> Array:
    """similar_weight mean(similar) + mean(max(0, margin - dissimilar)) (Wang, Section 3.1).

    The distances have any shapes. The paper's raw sums amount to a `similar_weight` of the number
    of similar pairs over the number of dissimilar ones, which vanishes as m grows.

    Args:
        similar: Squared distances between views of one subject.
        dissimilar: Squared distances between views of different subjects.
        margin: The margin, in the units of a squared distance.
        similar_weight: The weight of the first term.

    >>> float(contrastive_loss([1.0, 3.0], [2.0, 9.0], margin=4.0))
    3.0
    """
    similar, dissimilar, margin, weight = as_floats(similar, dissimilar, margin, similar_weight)
    return weight * similar.mean() + jax.nn.relu(margin - dissimilar).mean()


@compiled()
def triplet_loss(similar: ArrayLike, dissimilar: ArrayLike, *, margin: ArrayLike = 1.0) -> Array:
    """mean(max(0, similar - dissimilar + margin)) (Wang, Section 3.1).

    The two arrays have one shape, and hold each anchor's distance to its positive and negative.

    Args:
        similar: Squared distances between views of one subject.
        dissimilar: Squared distances between views of different subjects.
        margin: The margin, in the units of a squared distance.

    >>> float(triplet_loss([1.0, 1.0], [1.5, 9.0]))
    0.25
    """
    similar, dissimilar, margin = as_floats(similar, dissimilar, margin)
    check_shape("dissimilar", dissimilar, *similar.shape)
    return jax.nn.relu(similar - dissimilar + margin).mean()


@compiled()
def n_pair_loss(similar: ArrayLike, dissimilar: ArrayLike, *, margin: ArrayLike = 1.0) -> Array:
    """mean(log(1 + sum_i exp((similar - dissimilar_i) / margin))) (Wang, Section 3.1).

    `similar` is (...) and `dissimilar` is (..., N - 1). `margin` is a temperature, 1 in the paper.

    Args:
        similar: Squared distances between views of one subject.
        dissimilar: Squared distances between views of different subjects.
        margin: The temperature.

    >>> round(float(n_pair_loss([1.0], [[1.0, 1.0]])), 3)
    1.099
    """
    similar, dissimilar, margin = as_floats(similar, dissimilar, margin)
    check_shape("dissimilar", dissimilar, *similar.shape, "negatives")
    return jax.nn.softplus(jax.nn.logsumexp((similar[..., None] - dissimilar) / margin, -1)).mean()


@compiled()
def info_nce_loss(
    anchors: ArrayLike, positives: ArrayLike, *, temperature: ArrayLike = 0.5
) -> Array:
    """mean_i(log sum_j exp(c_ij / t) - c_ii / t), for the cosine c_ij of anchor i and positive j.

    Args:
        anchors: (batch, K) the embedding of one view of each subject.
        positives: (batch, K) that of another view. Those of the other subjects are the negatives.
        temperature: t.

    Returns:
        The loss, a scalar. It is log(batch) for an embedding that tells no subjects apart.

    >>> round(float(info_nce_loss([[1.0, 0], [0, 1]], [[2.0, 0], [0, 3]], temperature=1.0)), 3)
    0.313
    """
    anchors, positives = _pairs(anchors, positives)
    a, p = (
        safe_divide(x, safe_sqrt(jnp.square(x).sum(axis=1, keepdims=True)))
        for x in (anchors, positives)
    )
    a /= jnp.asarray(temperature, a.dtype)
    return (jax.nn.logsumexp(matmul(a, p.T), axis=1) - (a * p).sum(axis=1)).mean()


@compiled()
def spectral_contrastive_loss(anchors: ArrayLike, positives: ArrayLike) -> Array:
    """-2 mean_i(a_i'p_i) + mean_{i != j}((a_i'p_j)^2), in linear time (HaoChen et al., 2021).

    Args:
        anchors: (batch, K) the embedding a of one view of each of at least two subjects.
        positives: (batch, K) the embedding p of another view of the same subjects.

    >>> float(spectral_contrastive_loss([[1.0, 0], [0, 1]], [[1.0, 0], [1, 1]]))
    -1.5
    """
    anchors, positives = _pairs(anchors, positives)
    own, size = (anchors * positives).sum(axis=1), len(anchors)
    others = (scatter(anchors) * scatter(positives)).sum() - jnp.square(own).sum()
    return others / float(size * (size - 1)) - 2 * own.mean()


def _pairs(anchors: ArrayLike, positives: ArrayLike) -> list[Array]:
    pairs = as_floats(anchors, positives)
    check_shape("anchors", pairs[0], "batch", "outputs")
    check_shape("positives", pairs[1], *pairs[0].shape)
    check_count("the number of anchors", len(pairs[0]), low=2)
    return pairs


@compiled()
def isotropic_factor(parameters: ArrayLike) -> Array:
    """Map a (d, K) matrix of full rank to L with LL' = UU' / sqrt(K), where U'U = I.

    This is the set M' of Wang's Section 3.2, scaled to unit norm.

    Args:
        parameters: (d, K) a matrix of full rank.

    Returns:
        (d, K) L.

    >>> round(float(jnp.linalg.norm(isotropic_factor([[3.0], [4.0]]))), 3)
    1.0
    """
    parameters = as_float(parameters)
    check_shape("parameters", parameters, "features", "rank")
    return householder(parameters) / parameters.shape[1] ** 0.25
