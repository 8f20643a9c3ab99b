"""Units in which the squares of distances neither overflow nor vanish."""

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.guards import epsilon

_PAIRS = 512  # The number of evenly spaced pairs of rows from which a unit is taken.


def unit_of(z: Array, used: Array | None = None) -> Array:
    """A power of two near the typical distance between neighbouring rows, or 1 if all are equal.

    Dividing by it rounds nothing. It is a geometric mean, so a few far rows hardly move it. Only
    the `used` rows count, and the others have to be finite.
    """
    kind, z = jnp.finfo(z.dtype), jax.lax.stop_gradient(z)
    whole, bias = jnp.dtype(f"int{kind.bits}"), kind.maxexp - 1
    before, after = (slice(i, len(z) - 1 + i, 1 + len(z) // _PAIRS) for i in (0, 1))
    steps = jax.lax.bitcast_convert_type(jnp.abs(z[after] - z[before]), whole)
    exponents = (steps >> kind.nmant).max(axis=1, initial=0)
    if used is not None:
        exponents = jnp.where(used[after] | used[before], exponents, 0)
    # As one complex number, the two sums take one kernel.
    sums = jax.lax.complex(exponents.astype(z.dtype), jnp.sign(exponents).astype(z.dtype)).sum()
    total, count = sums.real, sums.imag
    exponent = jnp.where(count > 0, jnp.clip(total / count, 2, 2 * bias - 2), bias)
    return jax.lax.bitcast_convert_type(exponent.astype(whole) << kind.nmant, z.dtype)


def unit_if_extreme(z: Array) -> Array:
    """`unit_of`, but 1 unless that is needed: in float32, beyond 2^40 or below 2^-40."""
    unit, limit = unit_of(z), 2.0 ** (jnp.finfo(z.dtype).maxexp * 5 // 16)
    return jnp.where((unit > limit) | (unit < 1 / limit), unit, 1)


def can_square(size: Array) -> Array:
    """Whether numbers up to this size are all zero, or have squares that keep their digits."""
    return ~((size > 0) & (size < (float(jnp.finfo(size.dtype).tiny) / epsilon(size)) ** 0.5))
