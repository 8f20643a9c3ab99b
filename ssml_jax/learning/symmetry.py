"""Starts that hold a network at a saddle, where the gradient is zero but the loss is not least.

Training keeps any symmetry that the start has, however noisy the minibatches are.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ssml_jax._kernels.factorisations import eigenpairs
from ssml_jax._kernels.guards import epsilon, safe_divide
from ssml_jax._kernels.products import scatter


def is_trapped(key: Array, embed: Callable[[Any], Array], start: Any, end: Any) -> Array:
    """Whether units that began equal still are, or the outputs still lack a direction."""
    noise = optax.tree.random_like(key, start)
    nudged = jax.tree.map(lambda x, z: x + z * (jnp.abs(x).mean() + 1e-3), start, noise)
    points = jax.tree.map(lambda *x: jnp.stack(x), start, end, nudged)
    first, last, possible = jax.lax.map(lambda x: _rank(embed(x)), points)
    pairs = zip(jax.tree.leaves(start), jax.tree.leaves(end), strict=True)
    twins = [_has_twins(a, b, axis) for a, b in pairs if a.ndim > 1 for axis in (0, -1)]
    return jnp.stack([(last <= first) & (first < possible), *twins]).any()


def _rank(z: Array) -> Array:
    """The number of independent columns, whatever their units."""
    values = eigenpairs(scatter(safe_divide(z, jnp.linalg.norm(z, axis=0, keepdims=True))))[0]
    return (values > 16 * epsilon(z) * values[0]).sum()


def _has_twins(start: Array, end: Array, axis: int) -> Array:
    """Whether two neighbouring slices of a weight began equal, have moved, and are still equal."""
    start, end = (jnp.moveaxis(x, axis, 0).reshape(x.shape[axis], -1) for x in (start, end))
    moved, apart = (jnp.abs(x).max(axis=1, initial=0) for x in (end - start, end[1:] - end[:-1]))
    began_equal = (start[1:] == start[:-1]).all(axis=1)
    return (began_equal & (apart < 2**8 * epsilon(end) * moved[1:])).any()
