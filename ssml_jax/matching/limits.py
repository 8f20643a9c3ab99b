"""What a matcher may accept at a false-accept rate, and when no rate can be promised."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.guards import all_finite, safe_divide, safe_sqrt
from ssml_jax._kernels.products import matmul
from ssml_jax._kernels.sorting import conformal_quantile
from ssml_jax.matching.calibration import HeldOutScores
from ssml_jax.matching.gallery import Gallery, mean_sizes
from ssml_jax.matching.model import SubjectModel, size_weights


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Limits:
    """The limits for a gallery, and the tests on which their rate rests.

    Attributes:
        keywords: Those of `recognise`. Each is at the rate over the number of known subjects.
        calibrated: Whether the held-out subjects have pairs enough for that rate.
        shift: How far the known subjects' mean is from the fit's, in standard deviations.
        shifted: Whether that is far more than chance explains.
        apart: How far apart the known subjects are, relative to the held-out ones.
        too_alike: Whether that is far less than chance explains.
    """

    keywords: dict[str, Array]
    calibrated: Array
    shift: Array
    shifted: Array
    apart: Array
    too_alike: Array


def can_calibrate(rate: Any, subjects: Any) -> Any:
    """Whether a rate is above the chance that two new subjects are more alike than any of these."""
    return subjects * (subjects - 1) / 2 * rate >= 1


@compiled()
def accept_limits(
    model: SubjectModel,
    gallery: Gallery,
    held_out: HeldOutScores,
    subjects: ArrayLike,
    rate: ArrayLike,
) -> Limits:
    """The `Limits` at which a stranger gets any name at this rate. `subjects` counts the fit's."""
    dtype = gallery.sums.dtype
    held: Any = jax.tree.map(lambda x: x.astype(dtype), held_out)
    count = (gallery.counts > 0).sum(dtype=dtype)
    each = jnp.asarray(rate, dtype) / count
    keywords = {
        "threshold": conformal_quantile(held.different, each),
        "max_distance": -conformal_quantile(-held.distances, each),
        "max_ratio": -conformal_quantile(-held.ratios, each),
    }
    calibrated = can_calibrate(each, jnp.asarray(subjects, dtype)) & all_finite(*keywords.values())

    shift, mutual = _summary(model, gallery, count)
    usual, share = jnp.nanmean(held.sizes), mutual / jnp.nanmean(held.distances)
    shifted = shift > jnp.maximum(1.5 * jnp.nanmax(held.sizes) / count, usual / 2)
    # The mean of k subjects' mutual distances varies about as that of k - 1 independent ones does.
    shape = (count - 1) * jnp.nanmean(held.distances) ** 2 / jnp.nanvar(held.distances)
    chance = jax.scipy.special.gammainc(shape, shape * jnp.maximum(share, 0))
    too_alike = (count > 1) & (share < 0.6) & (chance < 1e-3)
    return Limits(
        keywords,
        calibrated & (each * count < 1),
        jnp.sqrt(shift / usual),
        shifted,
        safe_sqrt(share),
        too_alike,
    )


def _summary(model: SubjectModel, gallery: Gallery, count: Array) -> tuple[Array, Array]:
    """The size of the subjects' mean, and the mean distance between rows of two of them."""
    weights = size_weights(model).astype(count.dtype)
    means = safe_divide(gallery.sums, gallery.counts[:, None])
    shift, own = matmul(jnp.square(means.sum(axis=0) / count), weights), matmul(means**2, weights)
    products = safe_divide(count**2 * shift - own.sum(), count * (count - 1))
    return shift, 2 * (mean_sizes(model, gallery).mean(where=gallery.counts > 0) - products)
