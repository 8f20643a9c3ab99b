"""Arithmetic that stays finite, and results that say when they are invalid."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

T = TypeVar("T")


def epsilon(x: Array) -> float:
    """The spacing of `x`'s floating type at 1."""
    return float(jnp.finfo(x.dtype).eps)


def all_finite(*arrays: Array) -> Array:
    """Whether no entry is NaN or infinite."""
    return jnp.stack([jnp.isfinite(x).all() for x in arrays]).all()


def only_if(valid: Array, result: T) -> T:
    """The result where `valid`; otherwise NaN for floats, -1 for integers and False for flags."""

    def blank(x: Array) -> Array:
        missing = {"b": False, "i": -1}.get(x.dtype.kind, jnp.nan)
        return jnp.where(valid, x, missing)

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

    return jax.lax.cond(_in_any_lane(needed), taken, lambda state: state, state)


@jax.custom_batching.custom_vmap
def _in_any_lane(flag: Array) -> Array:
    """One flag for all the lanes of a `vmap`, under which a `cond` would run both its branches."""
    return flag


_in_any_lane.def_vmap(lambda size, batched, flags: (_in_any_lane(flags.any()), False))


def repeat_while(needed: Callable[[T], Array], step: Callable[[T], T], state: T, turns: int) -> T:
    """`jax.lax.while_loop`, but an accelerator takes so many `turns` between two of its tests.

    It waits for the host at each test, and not in a counted loop. Spare turns change nothing.
    """

    def turn(_: Array, state: T) -> T:
        return jax.tree.map(functools.partial(jnp.where, needed(state)), step(state), state)

    def several(state: T) -> T:
        counted = functools.partial(jax.lax.fori_loop, 0, turns, turn)
        return jax.lax.platform_dependent(state, cpu=step, default=counted)

    return jax.lax.while_loop(needed, several, state)
