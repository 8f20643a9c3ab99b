"""The jit boundary of the public routines."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from ssml_jax._base.checks import check_rows

P = ParamSpec("P")
T = TypeVar("T")


def compiled(*static: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`jax.jit` for a public routine: it also takes lists and tables, and names a traced size."""

    def decorate(fn: Callable[P, T]) -> Callable[P, T]:
        jitted = jax.jit(fn, static_argnames=static)
        names = list(inspect.signature(fn).parameters)

        def prepare(name: str, value: Any) -> Any:
            if name not in static:
                return _as_data(name, value)
            if isinstance(value, jax.core.Tracer):
                raise ValueError(
                    f"{name} fixes a shape or an algorithm, so it needs a Python value, but got a "
                    "traced one. Declare it static in jax.jit or in sweep."
                )
            scalar = isinstance(value, np.generic | np.ndarray | Array)
            return value.item() if scalar else value

        @functools.wraps(fn)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            leading = [prepare(name, value) for name, value in zip(names, args, strict=False)]
            keywords = {name: prepare(name, value) for name, value in kwargs.items()}
            return jitted(*leading, *args[len(names) :], **keywords)

        return call

    return decorate


def _as_data(name: str, value: Any) -> Any:
    if isinstance(value, Array | jax.ShapeDtypeStruct):
        return value
    if callable(value):  # As a pytree, so that the arrays of a `Partial` are traced.
        return value if isinstance(value, Partial) else Partial(value)
    if type(value) is int:
        return value if abs(value) < 2**31 else float(value)
    if isinstance(value, list | tuple):
        check_rows(name, value)
        if any(isinstance(leaf, Array) for leaf in jax.tree.leaves(value)):
            return jnp.asarray(value)
    elif not hasattr(value, "__array__"):
        return value
    masked = np.ma.is_masked(value)
    array = np.ma.filled(np.ma.array(value, float), np.nan) if masked else np.asarray(value)
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} holds times, but needs numbers: convert them to days or seconds")
    if array.dtype.kind in "OSUT":
        try:
            array = array.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name} needs numbers ({error}). pandas.factorize codes labels as 0, 1, ..."
            ) from error
    # JAX would wrap integers beyond 32 bits in silence.
    wide = array.dtype.kind in "iu" and array.dtype.itemsize == 8 and array.size > 0
    return array.astype(float) if wide and np.abs(array).max() >= 2**31 else array
