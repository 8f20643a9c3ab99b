"""From what a caller passes to floats, points, labels and masks."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.checks import check_shape

ArrayLike = jax.typing.ArrayLike | Sequence[Any]


def as_float(x: ArrayLike) -> Array:
    """Convert integers and booleans to the default float, and half precision to float32."""
    x = jnp.asarray(x)
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        raise ValueError(f"got {x.dtype} data, but needs real numbers")
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x.astype(float)
    return x.astype(jnp.float32) if x.dtype.itemsize < 4 else x


def as_floats(*arrays: ArrayLike) -> list[Array]:
    """Convert to one floating type: the widest among the arguments that state a precision."""
    given = [jnp.asarray(x) for x in arrays]
    stated = [x for x in given if jnp.issubdtype(x.dtype, jnp.floating) and not x.weak_type]
    dtype = max((as_float(x).dtype for x in stated or given), key=lambda dtype: dtype.itemsize)
    return [as_float(x).astype(dtype) for x in given]


def as_points(name: str, x: ArrayLike) -> Array:
    """A float matrix with one point a row. A vector holds points on a line."""
    x = as_float(x)
    x = x[:, None] if x.ndim == 1 else x
    check_shape(name, x, "rows", "features")
    return x


def as_labels(name: str, labels: ArrayLike, length: int, count: int) -> Array:
    """int32 labels, with -1 for any value that is not one of 0, ..., count - 1."""
    labels = jnp.asarray(labels)
    check_shape(name, labels, length)
    if not jnp.issubdtype(labels.dtype, jnp.floating):
        labels = labels.astype(int)
    whole = labels.astype(jnp.int32)
    if jnp.issubdtype(labels.dtype, jnp.floating):  # Larger labels may have merged in rounding.
        count = min(count, 2 ** (jnp.finfo(labels.dtype).nmant + 1))
    valid = (whole.astype(labels.dtype) == labels) & (whole >= 0) & (whole < count)
    return jnp.where(valid, whole, -1)


def as_mask(where: ArrayLike | None, length: int) -> Array:
    """The rows to use: those marked True, or all."""
    used = jnp.ones(length, bool) if where is None else jnp.asarray(where, bool)
    check_shape("where", used, length)
    return used
