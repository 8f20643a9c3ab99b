"""Parameters for a constrained factor L, scaled so that an optimiser finds every one as easy.

The scales come from the rows' second moments. They change no minimum, and columns of similar
variance are left as they are.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.eigen import top_eigenpairs
from ssml_jax._kernels.guards import safe_divide, safe_sqrt
from ssml_jax._kernels.products import matmul, scatter
from ssml_jax._kernels.whitening import whitener
from ssml_jax.learning.losses import isotropic_factor

_SIMILAR = 9  # Variances within this ratio need no scaling.


@dataclass(frozen=True)
class Chart:
    """L is the `basis` times `factor(parameters)`. The basis is orthonormal under a constraint."""

    basis: Array
    factor: Callable[[Array], Array]


def chart_for(weighting: str, signal: Array, total: Array, reach: Array, rank: int) -> Chart:
    """The chart for rows with these covariances, and a loss that sees distances up to `reach`."""
    signal, total = jax.lax.stop_gradient((signal, total))
    if weighting == "isotropic":
        return _projections(signal, total, reach, rank)
    if weighting == "anisotropic":
        return _ball(signal, total, reach)
    return Chart(whitener(total, total) * jnp.sqrt(reach), lambda parameters: parameters)


def _ball(signal: Array, total: Array, reach: Array) -> Chart:
    """What varies more than the loss can see, or than the best signal, will get little weight."""
    axes = _axes(total)
    best = _along(_axes(signal)[:, :1], total)
    gains = _shrinking(_along(axes, total), jnp.minimum(reach, _SIMILAR * best))
    return Chart(axes, lambda parameters: _within_ball(gains[:, None] * parameters))


def _projections(signal: Array, total: Array, reach: Array, rank: int) -> Chart:
    """Column k is expected near axis k of the signal, less any variance that is beyond reach.

    It mixes with another axis on the scale of the ratio of their standard deviations. A strong
    column moves less still, or the weakest one would be spent on repairing its errors. The more a
    column is held in this way, the nearer to its axis it starts.
    """
    axes = _axes(total)
    beyond = scatter(safe_sqrt(_along(axes, total) - reach)[:, None] * axes.T)
    basis = _axes(signal - beyond)
    variances, signals = _along(basis, total), _along(basis[:, :rank], signal)
    rows, columns = variances[:, None], variances[None, :rank]
    weakest = jnp.maximum(signals[-1], variances[rank - 1] / 50)
    ratios = jnp.minimum(
        _shrinking(jnp.maximum(rows, columns), jnp.minimum(rows, columns)),
        _shrinking(signals, weakest)[None],
    )
    gains = jnp.clip(_SIMILAR * ratios**2, ratios, 1)
    pivots = jnp.eye(len(gains), rank, dtype=gains.dtype) * (1 - gains.min(axis=0, keepdims=True))
    return Chart(basis, lambda parameters: isotropic_factor(pivots + gains * parameters))


def _along(vectors: Array, matrix: Array) -> Array:
    return jnp.maximum((vectors * matmul(matrix, vectors)).sum(axis=0), 0)


def _shrinking(variances: Array, most: Array) -> Array:
    """The gains that bring these variances down to `most`, if they are above it."""
    return jnp.where(variances > most, safe_sqrt(safe_divide(most, variances)), 1)


def _axes(matrix: Array) -> Array:
    return top_eigenpairs(matrix, len(matrix))[1]


def _within_ball(parameters: Array) -> Array:
    """A smooth map onto the factors with ||LL'||_F <= 1.

    The size of L is the sine of the parameters' size. Clipping it instead would leave no gradient
    by which a fit that is outside the ball could come back to a minimum inside it.
    """
    size = jnp.square(scatter(parameters)).sum() ** 0.25
    return parameters * (jnp.sin(jnp.pi / 2 * size) / size)
