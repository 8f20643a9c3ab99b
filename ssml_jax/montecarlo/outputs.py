"""From the pytree that a replicate returns to arrays with names."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_NUMBERS = Array | np.ndarray | np.generic | int | float | complex


def named_outputs(result: Any) -> dict[str, Array | np.ndarray]:
    """Each leaf by its path, such as "test/pvalue". A bare array is named "value".

    An integer that is too long for JAX is a constant, so it stays whole in a NumPy array.
    """
    outputs: dict[str, Array | np.ndarray] = {}
    for path, leaf in _leaves(result, ()):
        if (name := "/".join(path) or "value") in outputs:
            raise ValueError(f"fn returns two outputs that would both be named {name!r}")
        outputs[name] = _as_output(name, leaf)
    if not outputs:
        raise ValueError(f"fn returned {result!r}, but needs to return at least one array")
    return outputs


def _leaves(node: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """A dict keeps its order, and a list of numbers inside the result is one array.

    A dataclass may mark a field as no output, as a fit does with its optimiser's state.
    """
    if isinstance(node, Mapping):
        children = [(str(name), child) for name, child in node.items()]
    elif jax.tree_util.all_leaves([node]) or (path and _shape(node) is not None):
        yield path, node
        return
    else:
        found = jax.tree.leaves_with_path(node, is_leaf=lambda x: x is not node)
        children = [(jax.tree_util.keystr(step, simple=True), child) for step, child in found]
    fields = dataclasses.fields(node) if dataclasses.is_dataclass(node) else ()
    left_out = {x.name for x in fields if x.metadata.get("output") is False}
    for name, child in children:
        if name not in left_out:
            yield from _leaves(child, (*path, name))


def _shape(node: Any) -> tuple[int, ...] | None:
    """The shape of a nested list of numbers, or None if it is ragged or holds anything else."""
    if type(node) not in (list, tuple):
        return np.shape(node) if isinstance(node, _NUMBERS) else None
    shape, *others = set(map(_shape, node)) or {()}
    return None if others or shape is None else (len(node), *shape)


def _as_output(name: str, value: Any) -> Array | np.ndarray:
    if _shape(value) is None:
        raise ValueError(
            f"fn's output {name!r} is {type(value).__name__}, but needs to be an array"
        )
    if not any(isinstance(x, Array) for x in jax.tree.leaves(value)):
        host, limit = np.asarray(value), np.iinfo(jax.dtypes.canonicalize_dtype(int)).max
        if host.dtype == object and all(type(x) is int for x in host.flat):  # Beyond 64 bits.
            return host.astype(float)
        if not jnp.issubdtype(host.dtype, jnp.number) and host.dtype != bool:
            raise ValueError(f"fn's output {name!r} is an array of {host.dtype}, but needs numbers")
        if host.dtype.kind in "iu" and host.itemsize == 8 and np.abs(host).max(initial=0) > limit:
            return host
    array = value if isinstance(value, Array) else jnp.asarray(value)  # A float64 stays one.
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        raise ValueError(f"fn's output {name!r} is a key: return jax.random.key_data of it")
    return array
