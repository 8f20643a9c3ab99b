"""Laws with mean 0 and variance 1, and drawing from a law that the user gives."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.arguments import reads_no_global
from ssml_jax._boundary.casts import ArrayLike, as_float
from ssml_jax._boundary.checks import check_shape
from ssml_jax._kernels import draws
from ssml_jax._kernels.guards import only_if

Shape = tuple[int, ...]
Law = Callable[[Array, Shape], Array]


def draw(name: str, law: Law | None, key: Array, shape: Shape, dtype: Any, stream: int) -> Array:
    """One of a key's streams from the argument of this name, which if None is the normal law."""
    if law is None:
        return draws.normal(key, shape, dtype, stream)
    if not callable(law):
        raise ValueError(
            f"{name} is {law!r}, but needs to be a function (key, shape) -> draws, such as "
            "ssml_jax.laws.student_t(5)"
        )
    values = jnp.asarray(law(draws.fold_in(key, stream), shape), dtype)
    check_shape(f"the result of {name}", values, *shape)
    return values


def _unit(key: Array, shape: Shape) -> Array:
    return draws.uniform(key, shape, jax.dtypes.canonicalize_dtype(float))


@reads_no_global
def uniform(key: Array, shape: Shape) -> Array:
    """The uniform law from -sqrt(3) to sqrt(3), whose excess kurtosis is -1.2.

    Args:
        key: A JAX key.
        shape: Of the draws.

    >>> bool(abs(uniform(jax.random.key(0), (99,))).max() < 1.74)
    True
    """
    return math.sqrt(3) * (2 * _unit(key, shape) - 1)


@reads_no_global
def rademacher(key: Array, shape: Shape) -> Array:
    """The values -1 and 1 with equal chances. The excess kurtosis is -2, the least there is.

    Args:
        key: A JAX key.
        shape: Of the draws.

    >>> abs(rademacher(jax.random.key(0), (2,))).tolist()
    [1.0, 1.0]
    """
    return 2 * jnp.floor(2 * _unit(key, shape)) - 1


@reads_no_global
def exponential(key: Array, shape: Shape) -> Array:
    """The exponential law less its mean, with skewness 2 and excess kurtosis 6.

    Args:
        key: A JAX key.
        shape: Of the draws.

    >>> bool(exponential(jax.random.key(0), (99,)).min() >= -1)
    True
    """
    return -jnp.log1p(-_unit(key, shape)) - 1


@reads_no_global
def laplace(key: Array, shape: Shape) -> Array:
    """The Laplace law, whose excess kurtosis is 3.

    Args:
        key: A JAX key.
        shape: Of the draws.

    >>> round(float(laplace(jax.random.key(0), (100_000,)).var()), 1)
    1.0
    """
    first, second = exponential(key, (2, *shape))
    return (first - second) / math.sqrt(2)


def student_t(df: ArrayLike) -> Law:
    """Student's t law, scaled to variance 1. It is drawn by Bailey's (1994) polar formula.

    Args:
        df: The degrees of freedom, which may be traced. The draws are NaN unless it is above 2.

    Returns:
        The law, a function `(key, shape) -> draws`.

    >>> round(float(student_t(8.0)(jax.random.key(0), (100_000,)).var()), 1)
    1.0
    """
    return _StudentT(df)


@dataclass(frozen=True, eq=False, repr=False)
class _StudentT:
    df: ArrayLike

    def __call__(self, key: Array, shape: Shape) -> Array:
        size, angle = _unit(key, (2, *shape))
        freedom = as_float(self.df).astype(size.dtype)
        check_shape("df", freedom)
        radius = jnp.sqrt((freedom - 2) * jnp.expm1(-2 / freedom * jnp.log1p(-size)))
        return only_if(freedom > 2, radius * jnp.cos(2 * math.pi * angle))

    def __repr__(self) -> str:
        return f"student_t({self.df})"
