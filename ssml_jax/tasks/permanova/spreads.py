"""How far each row is from its arm's centre, as in vegan's `betadisper` (Anderson, 2006)."""

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.guards import safe_divide, safe_sqrt
from ssml_jax._kernels.subjects import Subjects
from ssml_jax.tasks.permanova.geometry import Geometry, design_bases, leverages

_STEPS = 8


def distances_to_centres(
    rows: Geometry, covariates: Array, indicators: Array, units: Subjects, blocks: Subjects
) -> Array:
    """(N,) the distance of each row's residual from the spatial median of its arm's residuals.

    A small arm's fitted centre is too near its own rows. So a squared distance is multiplied by
    1 + c h / (1 - h), for its unit's leverage h and the share c of its squares that its rows share.
    """
    basis = jnp.concatenate(design_bases(covariates, indicators, blocks.centred), axis=1)
    residuals = rows.mapped(blocks.centred).without(basis)

    def squares_from(weights: Array) -> Array:
        weights = safe_divide(weights, weights.sum(axis=0, keepdims=True))
        image = residuals.times(weights)
        gaps = (weights * image).sum(axis=0, keepdims=True) - 2 * image
        return residuals.squares + (indicators * gaps).sum(axis=1)

    def weiszfeld(_: Array, squares: Array) -> Array:
        lengths = safe_sqrt(squares)[:, None] * indicators
        floors = safe_divide(lengths.sum(axis=0), 20 * indicators.sum(axis=0))
        return squares_from(safe_divide(indicators, jnp.maximum(lengths, floors[None])))

    squares = jax.lax.fori_loop(0, _STEPS, weiszfeld, residuals.squares)
    h = jnp.minimum(leverages(basis, units, blocks), 0.75)
    shared = safe_divide(
        residuals.mapped(units.means).squares, units.means(residuals.squares[:, None])[:, 0]
    )
    gains = 1 + jnp.clip(shared, 0, 1) * h / (1 - h)
    return jnp.where(units.used, safe_sqrt(squares * gains[units.of_row]), 0)
