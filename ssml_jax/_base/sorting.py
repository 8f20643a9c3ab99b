"""Sorting and searching, each in the form that suits the platform."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

_GPU_TOP = 16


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


def top_k(x: Array, count: int) -> tuple[Array, Array]:
    """`jax.lax.top_k`. A GPU's fast kernel takes at most 16 entries, so it runs in rounds."""

    def whole(x: Array) -> tuple[Array, Array]:
        values, places = jax.lax.top_k(x, count)
        return values, places

    if not _GPU_TOP < count <= 8 * _GPU_TOP:
        return whole(x)
    return jax.lax.platform_dependent(x, cuda=lambda x: top_k_in_rounds(x, count), default=whole)


def top_k_in_rounds(x: Array, count: int) -> tuple[Array, Array]:
    """The top entries along the last axis, a few at a time. Entries of -inf may repeat."""
    found = []
    for start in range(0, count, _GPU_TOP):
        found.append(jax.lax.top_k(x, min(_GPU_TOP, count - start)))
        x = jnp.put_along_axis(x, found[-1][1], -jnp.inf, axis=-1, inplace=False)
    values, places = (jnp.concatenate(parts, axis=-1) for parts in zip(*found, strict=True))
    return values, places
