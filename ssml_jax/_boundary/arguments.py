"""From what a caller passes, such as a list, a table or a model, to what `jax.jit` takes."""

import datetime
import functools
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from ssml_jax._boundary.checks import check_rows

F = TypeVar("F", bound=Callable[..., Any])
TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def as_static(name: str, value: Any) -> Any:
    """A size or a choice as a Python value."""
    if isinstance(value, jax.core.Tracer):
        raise ValueError(
            f"{name} fixes a shape or an algorithm, so it needs a Python value, but got a "
            "traced one. Declare it static in jax.jit or in sweep."
        )
    if isinstance(value, np.generic | np.ndarray | Array):
        return value.item()
    if not isinstance(value, Hashable):
        raise ValueError(f"{name} is {value!r}, but needs a single value")
    return value


def check_key(key: Any) -> None:
    """Raise if `key` is a seed or a NumPy generator."""
    if not hasattr(key, "dtype") or (key.ndim == 0 and str(key.dtype)[:3] != "key"):
        raise ValueError(f"key is {key!r}, but needs to be a JAX key, such as jax.random.key(0)")


def as_data(name: str, value: Any) -> Any:
    """A pytree of arrays. Data on the host become one NumPy array, in their own precision."""
    if isinstance(value, Array | jax.ShapeDtypeStruct):
        return value
    if callable(value):
        return _as_partial(value)
    if type(value) is int:
        return value if abs(value) < 2**31 else float(value)
    if hasattr(value, "toarray"):
        raise ValueError(f"{name} is a sparse matrix, but needs a dense one: pass {name}.toarray()")
    if isinstance(value, list | tuple):
        check_rows(name, value)
        if any(isinstance(leaf, Array) for leaf in jax.tree.leaves(value)):
            return jnp.asarray(value)
    elif not hasattr(value, "__array__"):
        return value
    masked = np.ma.is_masked(value)
    array = np.ma.filled(np.ma.array(value, float), np.nan) if masked else np.asarray(value)
    if array.dtype.kind in "mMOSUT":
        cells = [_as_number(name, cell) for cell in array.flat]
        return np.array(cells, float).reshape(array.shape)
    # JAX would wrap integers beyond 32 bits in silence.
    wide = array.dtype.kind in "iu" and array.dtype.itemsize == 8 and array.size > 0
    return array.astype(float) if wide and np.abs(array).max() >= 2**31 else array


def is_traced(value: Any) -> bool:
    """Whether an argument holds a value that is not known until it runs."""
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(value))


def same_constant(a: Any, b: Any) -> bool:
    """Whether two traces' constants have the same bits. Keys and traced values are not compared."""
    if a is b or is_traced(a) or jax.dtypes.issubdtype(a.dtype, jax.dtypes.prng_key):
        return True
    return np.asarray(a).tobytes() == np.asarray(b).tobytes()


def is_optimizer(value: Any) -> bool:
    """Whether an argument is an optax optimiser."""
    return hasattr(value, "init") and hasattr(value, "update")


def is_users_code(value: Any) -> bool:
    """Whether an argument is an optimiser, or a function that is not wholly the library's own."""
    if isinstance(value, functools.partial):
        return any(map(is_users_code, [value.func, *value.args, *value.keywords.values()]))
    if isinstance(value, _Rebuilt):
        return not jax.tree_util.treedef_is_leaf(value.tree) or is_users_code(value.others[0])
    ours = callable(value) and getattr(value, "reads_no_global", None) is value
    return (callable(value) and not ours) or is_optimizer(value)


def reads_no_global(fn: F) -> F:
    """Mark a function of the library's, whose trace can be used again when it is an argument."""
    fn.reads_no_global = fn  # type: ignore[attr-defined]  # A user's wrapper copies a plain flag.
    return fn


def is_absent(cell: Any) -> bool:
    """Whether a cell is None or pandas' NA."""
    return cell is None or cell is getattr(sys.modules.get("pandas"), "NA", None)


def _as_number(name: str, cell: Any) -> float:
    if isinstance(cell, TIMES):
        raise ValueError(f"{name} holds times, but needs numbers: convert them to days or seconds")
    try:
        return np.nan if is_absent(cell) else float(cell)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} needs numbers, but holds {str(cell)!r}. Leave text out of a table. "
            "pandas.factorize codes labels and ids as 0, 1, ..."
        ) from error


@dataclass(frozen=True)
class _Rebuilt:
    """A callable pytree without its arrays, so that new array values need no new compilation."""

    tree: Any
    others: tuple[Any, ...]

    def __call__(self, arrays: list[Any], *args: Any) -> Any:
        leaves = [y if x is None else x for x, y in zip(arrays, self.others, strict=True)]
        return jax.tree.unflatten(self.tree, leaves)(*args)


def _as_partial(fn: Any) -> Partial:
    """A function as a pytree whose leaves are the arrays that it holds, so that they are traced."""
    if isinstance(fn, Partial):
        return fn
    leaves, tree = jax.tree.flatten(fn)
    arrays = [x if isinstance(x, Array | np.ndarray) else None for x in leaves]
    others = tuple(x if array is None else None for x, array in zip(leaves, arrays, strict=True))
    return Partial(_Rebuilt(tree, others), arrays)
