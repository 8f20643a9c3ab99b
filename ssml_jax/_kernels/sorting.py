"""Sorting and searching, each in the form that suits the platform."""

import functools
from inspect import signature

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.guards import epsilon, only_if

# jax 0.10 has no such option.
_UNSTABLE = {"is_stable": False} if "is_stable" in signature(jax.lax.top_k).parameters else {}


def in_order(x: Array) -> Array:
    """`jnp.sort` for numbers that are not NaN, with no gradient.

    They are sorted by their bits, since a CPU sorts integers three times as fast.
    """

    def mirrored(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)

    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(x), f"int{8 * x.dtype.itemsize}")
    bits = mirrored(jax.lax.sort(mirrored(bits), is_stable=False))
    return jax.lax.bitcast_convert_type(bits, x.dtype)


def conformal_quantile(x: Array, rate: Array) -> Array:
    """The ceil((1 - rate)(n + 1))-th smallest of n values, or infinity. NaN is left out."""
    count = (~jnp.isnan(x)).sum(dtype=jnp.int32)
    above = jnp.floor(rate * (count + 1).astype(x.dtype) * (1 + 2 * epsilon(x))).astype(jnp.int32)
    cut = in_order(jnp.where(jnp.isnan(x), jnp.inf, x))[jnp.maximum(count - above, 0)]
    quantile = jnp.where(above > 0, x[jnp.argmax(x == cut)], jnp.inf)
    return only_if((rate > 0) & (rate < 1) & (count > 0), quantile)


def places_in(ordered: Array, values: Array, side: str = "left") -> Array:
    """`searchsorted`, whose bisection is a serial loop on an accelerator."""
    search = functools.partial(jnp.searchsorted, side=side)
    by_sorting = functools.partial(search, method="sort")
    return jax.lax.platform_dependent(ordered, values, cpu=search, default=by_sorting)


def top_k_any_order(x: Array, count: int) -> tuple[Array, Array]:
    """`jax.lax.top_k`, with ties in any order. On long rows a GPU then needs no sort."""
    values, places = jax.lax.top_k(x, count, **_UNSTABLE)
    return values, places
