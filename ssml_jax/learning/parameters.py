"""Which of a network's parameters are trained, and which of them are keys for its draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._boundary.casts import as_float

_FLAX_COLLECTIONS = {"batch_stats", "cache", "constants", "intermediates", "perturbations"}


@dataclass(frozen=True)
class Parameters:
    """A pytree's `leaves`, with a flag for each that is `trained`, and each that is a `stream`.

    A stream is a key from which an NNX network draws, as for dropout.
    """

    tree: Any
    leaves: list[Any]
    trained: list[bool]
    streams: list[bool]

    @classmethod
    def of(cls, params: Any, apply: Callable[..., Array], trainable: Any) -> "Parameters":
        """Read the arguments of `fit_encoder`."""
        leaves, tree = jax.tree.flatten(params)
        if trainable is None:
            chosen = _by_convention(params, apply)
        else:
            try:
                chosen = jax.tree.leaves(jax.tree.broadcast(trainable, params))
            except ValueError as error:
                raise ValueError(
                    "trainable needs a flag for each part of params, in the same structure"
                ) from error
        trained = [bool(flag) and _is_float(x) for flag, x in zip(chosen, leaves, strict=True)]
        if not any(trained):
            raise ValueError("params holds no array of floats, so there is nothing to train")
        return cls(tree, leaves, trained, _by_variable(params, "RngKey", False))

    def start(self) -> Any:
        """The pytree with None for what is not trained. Half precision is trained in float32."""
        pairs = zip(self.leaves, self.trained, strict=True)
        return jax.tree.unflatten(self.tree, [as_float(x) if flag else None for x, flag in pairs])

    def whole(self, part: Any, key: Array | None = None) -> Any:
        """The pytree with these trained arrays. Given a key, its streams start afresh."""
        new, leaves = iter(jax.tree.leaves(part)), []
        for place, x in enumerate(self.leaves):
            if self.trained[place]:
                x = next(new).astype(x.dtype) if x.dtype.itemsize < 4 else next(new)
            elif self.streams[place] and key is not None:
                x = jax.random.fold_in(x, jax.random.bits(key, (), jnp.uint32))
            leaves.append(x)
        return jax.tree.unflatten(self.tree, leaves)


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, Array | np.ndarray) and jnp.issubdtype(leaf.dtype, jnp.floating)


def _is_flax(value: Any, name: str) -> bool:
    """Whether a value is of Flax's class of this name. Flax need not be installed."""
    return any(x.__name__ == name and x.__module__.startswith("flax.") for x in type(value).__mro__)


def _by_variable(params: Any, name: str, otherwise: bool) -> list[bool]:
    """For each leaf, whether its NNX variable is of this class, if it is in one."""
    nodes = jax.tree.leaves(params, is_leaf=lambda x: _is_flax(x, "Variable"))
    flags = [_is_flax(x, name) if _is_flax(x, "Variable") else otherwise for x in nodes]
    return [flag for flag, x in zip(flags, nodes, strict=True) for _ in jax.tree.leaves(x)]


def _by_convention(params: Any, apply: Any) -> list[bool]:
    """Flax trains only the collection "params", or in NNX only each `Param`."""
    named = isinstance(params, Mapping) and "params" in params
    if not (named and all(isinstance(x, Mapping) for x in params.values())):
        return _by_variable(params, "Param", True)
    owner = getattr(getattr(apply, "func", apply), "__self__", None)
    if (others := set(params) - {"params", *_FLAX_COLLECTIONS}) and not _is_flax(owner, "Module"):
        raise ValueError(
            f"params has {sorted(others)} beside 'params', which Flax would not train. Say what to "
            f"train, as in trainable={ {name: name == 'params' for name in params} }."
        )
    return [path[0].key == "params" for path, _ in jax.tree.leaves_with_path(params)]
