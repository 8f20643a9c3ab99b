"""Arithmetic that stays finite, and results that say when they are invalid."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

T = TypeVar("T")

_STEPS_A_TEST = 8


def epsilon(x: Array) -> float:
    """The spacing of `x`'s floating type at 1."""
    return float(jnp.finfo(x.dtype).eps)


def all_finite(*arrays: Array) -> Array:
    """Whether no entry is NaN or infinite."""
    return jnp.stack([jnp.isfinite(x).all() for x in arrays]).all()


def only_if(valid: Array, result: T) -> T:
    """The result where `valid`; otherwise NaN for floats, -1 for integers and False for flags."""

    def blank(x: Array) -> Array:
        for kind, missing in {jnp.inexact: jnp.nan, jnp.signedinteger: -1, jnp.bool: False}.items():
            if jnp.issubdtype(x.dtype, kind):
                return jnp.where(valid, x, missing)
        return x  # Keys and unsigned integers have no value to spare.

    return jax.tree.map(blank, result)


def safe_sqrt(x: Array) -> Array:
    """The root of the positive part of `x`, with gradient 0 where that is 0. NaN stays NaN."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


def safe_rsqrt(x: Array) -> Array:
    """`safe_divide(1, safe_sqrt(x))`, in one kernel."""
    return jnp.where(x <= 0, 0, jax.lax.rsqrt(jnp.where(x <= 0, 1, x)))


def safe_divide(a: Array | float, b: Array) -> Array:
    """a / b, and 0 where b is 0."""
    return jnp.where(b == 0, 0, a / jnp.where(b == 0, 1, b))


def if_needed(needed: Array, step: Callable[[T], T], state: T) -> T:
    """step(state) if `needed`, or else the state. Under `vmap` it runs if a lane needs it."""

    def taken(state: T) -> T:
        return jax.tree.map(functools.partial(jnp.where, needed), step(state), state)

    return jax.lax.cond(in_any_lane(needed), taken, lambda state: state, state)


@jax.custom_batching.custom_vmap
def in_any_lane(flag: Array) -> Array:
    """Whether the flag is true in any lane, which is one element of a `vmap`'s batch.

    The result is not batched, so a `cond` on it stays a branch and can skip its work.
    """
    return flag


in_any_lane.def_vmap(lambda size, batched, flags: (in_any_lane(flags.any()), False))


def repeat_until_fixed(
    step: Callable[[T], T], state: T, is_fixed: Callable[[T], Array], limit: Any
) -> T:
    """Take steps until the state is a fixed point of them, or `limit` have been taken.

    Under `vmap` every lane goes on until the last is fixed, which is cheaper than to mask them. An
    accelerator waits for the host at each test, so it takes several steps between two.
    """
    limit = jnp.asarray(limit, jnp.int32)

    def one(carry: tuple[Array, T]) -> tuple[Array, T]:
        return carry[0] + 1, step(carry[1])

    def within_limit(_: Array, carry: tuple[Array, T]) -> tuple[Array, T]:
        return jax.tree.map(functools.partial(jnp.where, carry[0] < limit), one(carry), carry)

    def some(carry: tuple[Array, T]) -> tuple[Array, T]:
        several = functools.partial(jax.lax.fori_loop, 0, _STEPS_A_TEST, within_limit)
        return jax.lax.platform_dependent(carry, cpu=one, default=several)

    def unfinished(carry: tuple[Array, T]) -> Array:
        return in_any_lane(~is_fixed(carry[1])) & (carry[0] < limit)

    return jax.lax.while_loop(unfinished, some, (jnp.int32(0), state))[1]
