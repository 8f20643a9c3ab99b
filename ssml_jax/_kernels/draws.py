"""The draws of `jax.random.uniform` and `jax.random.normal`, in one pass over the array.

On a CPU, JAX runs the rounds of its Threefry generator as a loop, with a pass for each turn. Random
numbers are much of a replicate's time, and these are the same ones at about twice the speed. An
accelerator makes JAX's own in one kernel.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))  # Of Threefry-2x32 (Salmon et al., 2011).
_PARITY = np.uint32(0x1BD11BDA)

Law = Callable[[Array, Array], Array]  # From a key's two words and the entries' places to draws.


def uniform(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """`jax.random.uniform(key, shape, dtype)`."""
    return _draw(key, shape, dtype, jax.random.uniform, _uniform)


def normal(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """`jax.random.normal(key, shape, dtype)`."""
    return _draw(key, shape, dtype, jax.random.normal, _normal)


def _draw(
    key: Array, shape: tuple[int, ...], dtype: Any, theirs: Callable[..., Array], ours: Law
) -> Array:
    """Ours serve a CPU, for enough float32 draws to matter from JAX's default generator."""
    default = str(key.dtype) == "key<fry>" and jax.config.values["jax_threefry_partitionable"]
    if not (default and dtype == np.float32 and 2**9 <= math.prod(shape) < 2**31):
        return theirs(key, shape, dtype)
    return lax.platform_dependent(
        key,
        cpu=lambda key: _in_halves(jax.random.key_data(key), shape, ours),
        default=lambda key: theirs(key, shape, dtype),
    )


@functools.partial(jax.jit, static_argnums=(1, 2))
def _in_halves(words: Array, shape: tuple[int, ...], law: Law) -> Array:
    """Two halves in turn. Without the loop, XLA would draw again inside each use of the result."""
    size = math.prod(shape)
    half = lax.iota(np.uint32, -(-size // 64) * 32)
    halves = lax.map(lambda start: law(words, start + half), np.array([0, len(half)], np.uint32))
    return halves.ravel()[:size].reshape(shape)


def _normal(words: Array, places: Array) -> Array:
    low = np.nextafter(np.float32(-1), np.float32(0))
    return np.float32(2**0.5) * lax.erf_inv(_uniform(words, places) * (1 - low) + low)


def _uniform(words: Array, places: Array) -> Array:
    """Encrypt each entry's place with the key's two words, and keep 23 bits."""
    keys = words[0], words[1], words[0] ^ words[1] ^ _PARITY
    a, b = keys[0], places + keys[1]
    for turn in range(5):
        for bits in map(np.uint32, _ROTATIONS[turn % 2]):
            a = lax.add(a, b)
            rotated = lax.bitwise_or(lax.shift_left(b, bits), lax.shift_right_logical(b, 32 - bits))
            b = lax.bitwise_xor(rotated, a)
        a, b = a + keys[(turn + 1) % 3], b + (keys[(turn + 2) % 3] + np.uint32(turn + 1))
    return lax.bitcast_convert_type((a ^ b) >> 9 | np.uint32(0x3F800000), jnp.float32) - 1
