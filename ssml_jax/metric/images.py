"""Views of an image by shifting it (Wang, Section 6.2)."""

import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import as_float
from ssml_jax._boundary.checks import check_count
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.roles import Measured


@compiled("pixels")
def shifted_views(images: Measured, *, pixels: int = 2) -> Array:
    """Five flattened views: the image, then shifted left, right, up and down (Wang, Figure 4).

    Args:
        images: (m, height, width) or (m, height, width, channels).
        pixels: The size of each shift. Pixels that leave at one edge return at the other.

    Returns:
        (m, 5, d), ready for `view_moments`.

    >>> shifted_views(jnp.ones((3, 8, 8))).shape
    (3, 5, 64)
    """
    images = as_float(images)
    if images.ndim not in (3, 4):
        raise ValueError(
            f"images has shape {images.shape}, but needs (images, height, width[, channels])"
        )
    check_count("pixels", pixels, high=min(images.shape[1:3]) - 1, of="the shorter side less 1")
    shifts = [(0, 0), (0, -pixels), (0, pixels), (-pixels, 0), (pixels, 0)]
    views = jnp.stack([jnp.roll(images, shift, axis=(1, 2)) for shift in shifts], axis=1)
    return views.reshape(len(images), len(shifts), -1)
