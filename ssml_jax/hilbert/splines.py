"""B-splines on an uneven grid."""

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.guards import safe_divide


def spline_edges(grid: Array, num_basis: int, degree: int) -> Array:
    """Knots that average neighbouring quantiles, which keeps a fit well posed up to p splines."""
    sites = jnp.quantile(grid, jnp.linspace(0, 1, num_basis, dtype=grid.dtype))
    inner = sum(sites[1 + i : num_basis - degree + i] for i in range(degree)) / degree
    return jnp.concatenate([sites[:1], inner, sites[-1:]])


def splines(t: Array, edges: Array, degree: int) -> Array:
    """Every B-spline at every t, by the Cox-de Boor recursion."""
    knots = jnp.pad(edges, degree, mode="edge")[None]
    piece = degree + (t[:, None] >= edges[None, 1:-1]).sum(axis=1)
    values = jax.nn.one_hot(piece, knots.size - 1, dtype=t.dtype)
    for k in range(1, degree + 1):
        ramps = safe_divide(t[:, None] - knots[:, :-k], knots[:, k:] - knots[:, :-k])
        values = (ramps * values)[:, :-1] + ((1 - ramps) * values)[:, 1:]
    return values
