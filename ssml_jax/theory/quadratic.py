"""The exact law of a weighted sum of chi-squares, behind Theorems 2 and 3 and the hinges."""

import cmath
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats
from ssml_jax._boundary.checks import check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.roles import Rows
from ssml_jax._kernels.guards import all_finite, only_if, safe_divide

_DIRECTION = cmath.exp(3j * math.pi / 8)
_STEP = 0.1


def bisect(below: Callable[[Array], Array], low: Array, high: Array, steps: int = 0) -> Array:
    """The point of [low, high] at which `below` turns false, by default to full precision."""

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        right = below(middle)
        return jnp.where(right, middle, bracket[0]), jnp.where(right, bracket[1], middle)

    low, high = jax.lax.fori_loop(0, steps or jnp.finfo(high.dtype).nmant + 12, halve, (low, high))
    return (low + high) / 2


@compiled()
def chi_square_tail(x: Rows, weights: ArrayLike, offsets: ArrayLike = 0.0) -> Array:
    """P(Q > x) for Q = sum_j weights_j (g_j + offsets_j)^2, with g standard normal.

    This is Imhof's inversion integral, moved to a ray through the saddle point. There it decays
    exponentially for any number of terms, and keeps its relative accuracy far into the tail.

    Args:
        x: A scalar.
        weights: (J,) non-negative. A negative one gives NaN.
        offsets: (J,) or a scalar.

    >>> round(float(chi_square_tail(3.841459, [1.0])), 4)
    0.05
    """
    x, weights, offsets = as_floats(x, weights, offsets)
    check_shape("x", x)
    check_shape("weights", weights, "terms")
    offsets = jnp.broadcast_to(offsets, weights.shape)
    return noncentral_tail(x, weights, weights * jnp.square(offsets))


def noncentral_tail(x: Array, weights: Array, means: Array) -> Array:
    """`chi_square_tail` in terms of means = weights offsets^2, which allows a weight of zero."""
    valid = all_finite(weights, means) & (weights >= 0).all() & ~jnp.isnan(x)
    top = weights.max()
    constant = jnp.where(weights == 0, means, 0).sum()
    a, b = safe_divide(weights, top), safe_divide(jnp.where(weights == 0, 0, means), top)
    t = safe_divide(x - constant, top)

    def slope(s: Array) -> Array:
        return (a / (1 - 2 * a * s) + b / (1 - 2 * a * s) ** 2).sum()

    def spread(s: Array) -> Array:
        return jnp.sqrt((2 * a**2 / (1 - 2 * a * s) ** 2 + 4 * a * b / (1 - 2 * a * s) ** 3).sum())

    # The saddle point s = (1 - e^u) / 2, kept clear of the integrand's pole at zero.
    zero = jnp.zeros_like(t)
    saddle = -jnp.expm1(bisect(lambda u: slope(-jnp.expm1(u) / 2) > t, zero - 15, zero + 30)) / 2
    clear = 0.25 / spread(zero)
    start = jnp.where(saddle > 0, jnp.maximum(saddle, clear), jnp.minimum(saddle, -clear))

    radius = jnp.exp(np.arange(-28, 8, _STEP).astype(t.dtype)) / spread(start)
    with jax.numpy_dtype_promotion("standard"):
        step = radius * _DIRECTION
        s = start + step
        w = 2 * a[None] * s[:, None]
        cumulant = (-jnp.log1p(-w) / 2 + b[None] * s[:, None] / (1 - w)).sum(axis=1)
        integral = (jnp.exp(cumulant - s * t) * step / s).imag.sum() * _STEP / math.pi
    tail = jnp.clip(jnp.where(start > 0, integral, 1 + integral), 0, 1)
    tail = jnp.where(t <= 0, 1, jnp.where(jnp.isinf(t), 0, tail))
    return only_if(valid, jnp.where(top > 0, tail, (constant > x).astype(t.dtype)))


def upper_quantile(level: Array, weights: Array) -> Array:
    """The x with P(sum_j weights_j g_j^2 > x) = level."""
    exponent = -jnp.log(level)  # Laurent and Massart's tail bound brackets the root.
    high = weights.sum() + 2 * (exponent**0.5 * jnp.linalg.norm(weights) + exponent * weights.max())
    central = jnp.zeros_like(weights)
    root = bisect(lambda x: noncentral_tail(x, weights, central) > level, 0 * high, high)
    return only_if((level > 0) & (level < 1), root)


def expected_shortfall(level: Array, weights: Array) -> Array:
    """E max(0, level - Q) - level, for Q = sum_j weights_j g_j^2 and a positive level.

    The weights may have either sign. With Q's cumulant function K, the integral of
    exp(K(s) - s level) / s^2 is E max(0, level - Q) on a path left of zero, and E max(0, Q - level)
    on one to the right. The smaller of the two is taken, on a ray through the saddle point.
    """
    unit = jax.lax.stop_gradient(jnp.maximum(jnp.abs(weights).max(), level))
    a, t = weights / unit, level / unit
    fixed, fixed_t = jax.lax.stop_gradient((a, t))
    right = fixed_t > fixed.sum()
    right_end = 1 / jnp.maximum(2 * fixed.max(), 1e-4)
    left_end = -1 / jnp.maximum(-2 * fixed.min(), fixed_t / (len(a) + 4))
    end = jnp.where(right, right_end, left_end)

    def falling(u: Array) -> Array:
        s = end * jax.nn.sigmoid(u)
        return s * ((fixed / (1 - 2 * fixed * s)).sum() - fixed_t) < 2

    zero = jnp.zeros_like(end)
    start = end * jax.nn.sigmoid(bisect(falling, zero - 25, zero + 8))
    spread = jnp.sqrt(2 * jnp.square(fixed / (1 - 2 * fixed * start)).sum() + 2 / start**2)
    radius = jnp.exp(np.arange(-28, 12, _STEP).astype(t.dtype)) / spread
    with jax.numpy_dtype_promotion("standard"):
        step = radius * _DIRECTION
        s = start + step
        cumulant = -jnp.log1p(-2 * a[None] * s[:, None]).sum(axis=1) / 2
        integral = (jnp.exp(cumulant - s * t) * step / s**2).imag.sum() * _STEP / math.pi
    return unit * (integral - jnp.where(right, a.sum(), t))
