"""The search by which two checks find the least signal that a task needs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array


def bisect(below: Callable[[Array], Array], low: float, high: float) -> Array:
    """The point of [low, high] at which `below` turns false, to a millionth of that range."""

    def halve(point: Array, step: Array) -> tuple[Array, None]:
        return point + jnp.where(below(point), step, -step), None

    steps = (high - low) * 0.5 ** jnp.arange(2, 21, dtype=jnp.float32)
    return jax.lax.scan(halve, jnp.float32((low + high) / 2), steps)[0]
