"""Count the permutations that are as extreme as the data, by two statistics for each test.

The larger count gives the p-value, so the test keeps its level if either statistic does.
"""

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.guards import epsilon, safe_divide
from ssml_jax._kernels.products import matmul
from ssml_jax.tasks.permanova.geometry import Geometry
from ssml_jax.tasks.permanova.permutations import Design, Test


def of_centres(design: Design, residuals: Geometry, arms: Array, between: Array) -> Test:
    """Whether permutations reach the studentised statistic: as they are, and rescaled."""
    sizes, least = arms.sum(axis=0), design.observed(residuals)
    shares = safe_divide(matmul(residuals.squares, arms), jnp.square(sizes))
    scales = matmul(arms, safe_divide(shares, shares.max()))
    errors = residuals.without(design.tested)
    excess = safe_divide(errors.squares * sizes.sum(), errors.squares.sum())
    stretch = jnp.maximum(excess, 1)[:, None] ** 0.25  # A sample understates a long tail.
    errors = errors.mapped(lambda y: design.blocks.centred(stretch * y))

    def extreme(places: Array) -> Array:
        plain = design.scores(residuals, places) >= least
        needed = between & _uneven(shares, sizes, 2)
        other = jax.lax.cond(
            needed, lambda: design.scores(errors, places, scales) >= least, lambda: plain
        )
        return jnp.stack([plain, other], axis=1)

    return extreme


def of_spreads(design: Design, lengths: Geometry, arms: Array, counts: Array) -> Test:
    """Whether permutations reach the plain F, and the studentised one if the arms' rows differ."""
    sizes, least = arms.sum(axis=0), design.observed(lengths)
    noise = safe_divide(matmul(safe_divide(1, counts.astype(arms.dtype)), arms), sizes)
    observed = design.explained(lengths, jnp.arange(len(arms), dtype=jnp.int32)[:, None])

    def extreme(places: Array) -> Array:
        plain = design.explained(lengths, places) >= observed - 2**8 * epsilon(observed)
        needed = _uneven(noise, sizes, 1.5)
        other = jax.lax.cond(needed, lambda: design.scores(lengths, places) >= least, lambda: plain)
        return jnp.stack([plain, other], axis=1)

    return extreme


def _uneven(values: Array, sizes: Array, ratio: float) -> Array:
    return values.max() > ratio * values.min(where=sizes > 0, initial=jnp.inf)
