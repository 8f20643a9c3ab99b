"""Points from which to measure rows, so that an offset costs no precision."""

import jax
import jax.numpy as jnp
from jax import Array


def centre(x: Array, used: Array | None = None) -> tuple[Array, Array]:
    """The rows less their mean, and the mean. A large offset costs no precision.

    Given a mask of the rows of a matrix, the others are left out, and become zero.
    """
    if used is None:
        shifted = x - x[:1]
        mean = shifted.mean(axis=0)
        return shifted - mean[None], x[0] + mean
    origin = x[jnp.argmax(used)]
    shifted = jnp.where(used[:, None], x - origin[None], 0)
    mean = shifted.sum(axis=0) / used.sum().astype(x.dtype)
    return jnp.where(used[:, None], shifted - mean[None], 0), origin + mean


def typical_row(z: Array) -> Array:
    """Each column's median over a few evenly spaced rows: an origin that a far row cannot move."""
    rows = jax.lax.stop_gradient(z[:: 1 + len(z) // 16])
    at_least = (rows[:, None] >= rows[None]).sum(axis=0, dtype=jnp.int32)  # Quicker than a sort.
    return jnp.where(2 * at_least > len(rows), rows, -jnp.inf).max(axis=0)


def exact_origin(z: Array) -> Array:
    """A point whose subtraction rounds nothing, and leaves no column much larger than its range.

    Floats within a factor of two of each other have an exact difference (Sterbenz's lemma).
    """
    z = jax.lax.stop_gradient(z)
    low, high = z.min(axis=0), z.max(axis=0)
    return jnp.where(high <= 2 * low, low, jnp.where(low >= 2 * high, high, 0))
