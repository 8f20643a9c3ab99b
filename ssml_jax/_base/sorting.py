"""Sorting and searching, each in the form that suits the platform."""

import functools
from inspect import signature

import jax
import jax.numpy as jnp
from jax import Array

# jax 0.10 has no such option.
_UNSTABLE = {"is_stable": False} if "is_stable" in signature(jax.lax.top_k).parameters else {}


def sorted_lengths(x: Array) -> Array:
    """Numbers that are not negative, in order and with no gradient.

    Their bits are in the same order, and a CPU sorts integers three times as fast.
    """
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(x), f"int{8 * x.dtype.itemsize}")
    return jax.lax.bitcast_convert_type(jax.lax.sort(bits, is_stable=False), x.dtype)


def places_in(ordered: Array, values: Array, side: str = "left") -> Array:
    """`searchsorted`, whose bisection is a serial loop on an accelerator."""
    search = functools.partial(jnp.searchsorted, side=side)
    by_sorting = functools.partial(search, method="sort")
    return jax.lax.platform_dependent(ordered, values, cpu=search, default=by_sorting)


def top_k_any_order(x: Array, count: int) -> tuple[Array, Array]:
    """`jax.lax.top_k`, with ties in any order. On long rows a GPU then needs no sort."""
    values, places = jax.lax.top_k(x, count, **_UNSTABLE)
    return values, places
