"""Sorting and searching, each in the form that suits the platform."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.guards import epsilon, only_if


def _mirrored(bits: Array) -> Array:
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def _by_bits(arrange: Callable[[Array], Array], x: Array) -> Array:
    """Sort or select floats through integer keys that have the same order."""
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(x), f"int{8 * x.dtype.itemsize}")
    return jax.lax.bitcast_convert_type(_mirrored(arrange(_mirrored(bits))), x.dtype)


def in_order(x: Array) -> Array:
    """`jnp.sort` for numbers that are not NaN, with no gradient.

    They are sorted by their bits, since a CPU sorts integers three times as fast.
    """
    return _by_bits(functools.partial(jax.lax.sort, is_stable=False), x)


def order_statistic(x: Array, place: Array) -> Array:
    """`in_order(x)[place]`. A CPU finds its bits one by one, each by counting the smaller ones."""
    place = jnp.minimum(place, len(x) - 1).astype(jnp.int32)

    def bisect(bits: Array) -> Array:
        kind = jnp.iinfo(bits.dtype)

        def step(low: Array, power: Array) -> tuple[Array, None]:
            trial = low + (jnp.ones_like(low) << power)  # The first wraps round to 0.
            return jnp.where((bits < trial).sum(dtype=jnp.int32) <= place, trial, low), None

        powers = jnp.arange(kind.bits, dtype=bits.dtype)
        return jax.lax.scan(step, jnp.asarray(kind.min, bits.dtype), powers, reverse=True)[0]

    return jax.lax.platform_dependent(
        x, cpu=functools.partial(_by_bits, bisect), default=lambda x: in_order(x)[place]
    )


def conformal_quantile(x: Array, rate: Array) -> Array:
    """The ceil((1 - rate)(n + 1))-th smallest of n values, or infinity. NaN is left out."""
    count = (~jnp.isnan(x)).sum(dtype=jnp.int32)
    above = jnp.floor(rate * (count + 1).astype(x.dtype) * (1 + 2 * epsilon(x))).astype(jnp.int32)
    cut = order_statistic(jnp.where(jnp.isnan(x), jnp.inf, x), jnp.maximum(count - above, 0))
    quantile = jnp.where(above > 0, x[jnp.argmax(x == cut)], jnp.inf)
    return only_if((rate > 0) & (rate < 1) & (count > 0), quantile)


@functools.partial(jax.jit, static_argnames="side")
def places_in(ordered: Array, values: Array, side: str = "left") -> Array:
    """`searchsorted` for values that are not NaN. Each place is found a bit at a time.

    An accelerator pays for each step of a loop, so there the steps are written out.
    """
    size, precedes = len(ordered), {"left": jnp.less, "right": jnp.less_equal}[side]
    steps = 1 << jnp.arange(size.bit_length(), dtype=jnp.int32)

    def advance(places: Array, step: Array) -> tuple[Array, None]:
        last = ordered.at[places + step - 1].get(mode="clip", wrap_negative_indices=False)
        return jnp.where(
            precedes(last, values) & (places + step <= size), places + step, places
        ), None

    def search(unroll: bool) -> Array:
        start = jnp.zeros(values.shape, jnp.int32)
        return jax.lax.scan(advance, start, steps, reverse=True, unroll=unroll)[0]

    return jax.lax.platform_dependent(cpu=lambda: search(False), default=lambda: search(True))
