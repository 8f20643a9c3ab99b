"""Random draws, each in one pass over the array.

On a CPU, JAX runs the rounds of its Threefry generator as a loop, with a pass for each turn, and
makes one draw from the two words that it gets. Random numbers are much of a replicate's time, and
each such loop is ten kernels to compile.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import threefry2x32_p

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))  # From Salmon et al. (2011).
_PARITY = np.uint32(0x1BD11BDA)
_LEAST = 128  # Small draws are padded to this size, so that they share one kernel.

Law = Callable[[Array, Array], Array]  # From Threefry's two words to a draw.


def typed(key: Array) -> Array:
    """A key of the new style, from one of either. `jax.random.PRNGKey` makes the old."""
    is_typed = jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    return key if is_typed else jax.random.wrap_key_data(key)


def fold_in(key: Array, number: int | Array) -> Array:
    """`jax.random.fold_in(key, number)`."""
    return (
        _folded(key, jnp.uint32(number)) if _is_usual(key, 1) else jax.random.fold_in(key, number)
    )


def split(key: Array, count: int = 2) -> Array:
    """`jax.random.split(key, count)`."""
    if not (_is_usual(key, count) and jax.config.jax_threefry_partitionable):
        return jax.random.split(key, count)
    return _folded(key, lax.iota(np.uint32, count))


def bits(key: Array, shape: tuple[int, ...]) -> Array:
    """`jax.random.bits(key, shape, jnp.uint32)`."""
    size = math.prod(shape)
    if not (_is_usual(key, size) and jax.config.jax_threefry_partitionable):
        return jax.random.bits(key, shape, jnp.uint32)
    return _draw(key, size, lax.bitwise_xor, np.uint32(0)).reshape(shape)


def uniform(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """`jax.random.uniform(key, shape, dtype)`."""
    size = math.prod(shape)
    if not (_is_usual(key, size, dtype) and jax.config.jax_threefry_partitionable):
        return jax.random.uniform(key, shape, dtype)
    return _draw(key, size, _uniform, np.uint32(0)).reshape(shape)


def normal(key: Array, shape: tuple[int, ...], dtype: Any, stream: int | Array = 0) -> Array:
    """Standard normal draws. In float32 they are Box and Muller's, and reach to 6.6.

    A key's streams are independent, and unlike `jax.random.split` they cost nothing to compile.
    """
    size, key = math.prod(shape), typed(key)
    if not _is_usual(key, size, dtype):
        return jax.random.normal(fold_in(key, stream), shape, dtype)
    pairs = _draw(key, -(-size // 2), _normal_pair, jnp.uint32(stream) + 1)
    return jnp.concatenate([pairs.real, pairs.imag])[:size].reshape(shape)


def _is_usual(key: Array, size: int, dtype: Any = np.float32) -> bool:
    typed = str(key.dtype) == "key<fry>" and key.ndim == 0
    return typed and dtype == np.float32 and 0 < size < 2**31


@jax.jit
def _folded(key: Array, places: Array) -> Array:
    """Derive a key for each counter in `places`, as `jax.random.fold_in` does."""
    places = jnp.broadcast_to(places[..., None], (*places.shape, 2))
    both = _threefry(jax.random.key_data(key), np.uint32(0), places)
    words = jnp.where(lax.broadcasted_iota(np.int32, places.shape, places.ndim - 1) == 0, *both)
    # Without a barrier, XLA would fuse a chain of derived keys into one huge kernel.
    words = lax.optimization_barrier(words)
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(key))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _draw(key: Array, size: int, law: Law, stream: Any) -> Array:
    """Draws of the `law` from the counters 0, ..., size - 1 of a stream. JAX's own use stream 0."""
    words = jax.random.key_data(key)

    def in_one_pass() -> Array:
        """Without the last barrier, XLA would draw again in each use of the result.

        With the key and the stream hidden too, all the small draws of a program share one kernel.
        """
        places = lax.iota(np.uint32, max(-(-size // 16) * 16, _LEAST))
        hidden = lax.optimization_barrier(words), lax.optimization_barrier(stream)
        return lax.optimization_barrier(law(*_threefry(*hidden, places)))[:size]

    def by_primitive() -> Array:
        # JAX's rule for the primitive fails if `vmap` maps the stream and not the places.
        places = lax.iota(np.uint32, size) + 0 * stream
        return law(*threefry2x32_p.bind(*jnp.broadcast_arrays(words[0], words[1], stream, places)))

    return lax.platform_dependent(cpu=in_one_pass, default=by_primitive)


def _threefry(words: Array, stream: Any, places: Array) -> tuple[Array, Array]:
    """The Threefry-2x32 block cipher of each pair (stream, counter), under the key's two words."""
    keys = words[0], words[1], words[0] ^ words[1] ^ _PARITY
    a, b = keys[0] + stream, places + keys[1]
    for turn in range(5):
        for bits in map(np.uint32, _ROTATIONS[turn % 2]):
            a = lax.add(a, b)
            rotated = lax.bitwise_or(lax.shift_left(b, bits), lax.shift_right_logical(b, 32 - bits))
            b = lax.bitwise_xor(rotated, a)
        # A sum of the scalars alone would be one more kernel to compile.
        a = lax.add(a, keys[(turn + 1) % 3])
        b = lax.add(lax.add(b, keys[(turn + 2) % 3]), np.uint32(turn + 1))
    return a, b


def _uniform(a: Array, b: Array) -> Array:
    return lax.bitcast_convert_type((a ^ b) >> 9 | np.uint32(0x3F800000), jnp.float32) - 1


def _normal_pair(a: Array, b: Array) -> Array:
    """Two normals as one complex number, since with two outputs XLA would run Threefry twice.

    The first word gives the radius. The second gives an angle in half a circle, and picks the half.
    """
    # It is traced for each size, and `lax` traces five times as fast as the operators do.
    real, whole = np.float32, np.int32
    share = lax.shift_right_logical(a, np.uint32(1)).astype(whole).astype(real)
    share = lax.mul(lax.add(share, real(0.5)), real(2.0**-31))
    radius = lax.sqrt(lax.mul(real(-2), lax.log(share)))
    odd = lax.eq(lax.bitwise_and(b, np.uint32(1)), np.uint32(1))
    radius = lax.select(odd, radius, lax.neg(radius))
    angle = lax.shift_right_arithmetic(b.astype(whole), whole(8)).astype(real)
    angle = lax.mul(lax.add(angle, real(0.5)), real(math.pi / 2**24))
    square = lax.mul(angle, angle)

    def series(first: int) -> Array:  # XLA's own cosine and sine are not vectorised.
        terms: Any = (real((-1) ** i / math.factorial(2 * i + first)) for i in reversed(range(7)))
        return functools.reduce(lambda total, x: lax.add(lax.mul(total, square), x), terms)

    return lax.complex(lax.mul(radius, series(0)), lax.mul(lax.mul(radius, angle), series(1)))
