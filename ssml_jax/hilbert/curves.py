"""The L2 and Sobolev inner products of sampled curves (Chen and Yang, Example 3.1)."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats
from ssml_jax._boundary.checks import check_choice, check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.roles import Measured
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.guards import all_finite, only_if
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.products import matmul
from ssml_jax.hilbert.gram import is_centred, linear_gram
from ssml_jax.hilbert.splines import spline_edges, splines

_GRID, _CURVES = Shift(("grid",)), Shift(("curves",), when=is_centred)


def _sorted(curves: ArrayLike, grid: ArrayLike) -> tuple[Array, Array, Array]:
    """The curves and the grid in order, and the roots of the trapezoid rule's weights."""
    curves, grid = as_floats(curves, grid)
    check_shape("grid", grid, "points")
    check_count("the number of grid points", len(grid), low=2)
    check_shape("curves", curves, "curves", len(grid))
    order = jnp.argsort(grid)
    steps = jnp.diff(grid[order])
    weights = (jnp.pad(steps, (0, 1)) + jnp.pad(steps, (1, 0))) / 2
    roots = only_if(all_finite(grid) & (steps > 0).all(), jnp.sqrt(weights))
    return curves[:, order], grid[order], roots


@compiled(shifts=[_GRID])
def l2_points(curves: Measured, grid: Measured) -> Array:
    """(n, p) points whose inner products are the curves' in L2, by the trapezoid rule.

    Use them wherever points are asked for, as in `certify` (Chen and Yang, Example 3.1).

    Args:
        curves: (n, p) values. A gap (NaN) makes that curve's point NaN.
        grid: (p,) where they were taken, at any spacing and in any order. A repeat gives NaN.

    Returns:
        (n, p) points.

    >>> round(float(jnp.linalg.norm(l2_points([[3, 3, 3, 3]], [0, 0.1, 0.2, 4]))), 4)
    6.0
    """
    curves, _, roots = _sorted(curves, grid)
    return curves * roots[None]


def _read_weights(given: dict[str, Any]) -> None:
    """Replace weights of "auto" by their values."""
    if isinstance(given.get("weights"), str):
        check_choice("weights", given["weights"], ("auto",))
        given["weights"] = _unit_free_weights(given["grid"], given.get("order", 1))


@compiled("order", shifts=[_GRID])
def _unit_free_weights(grid: Measured, order: int) -> Array:
    (grid,) = as_floats(grid)
    check_count("order", order, low=0)
    return jnp.ptp(grid) ** (2 * jnp.arange(order + 1, dtype=grid.dtype) - 1)


@compiled("order", "num_basis", shifts=[_GRID], read=_read_weights)
def sobolev_points(
    curves: Measured,
    grid: Measured,
    *,
    order: int = 1,
    num_basis: int | None = None,
    weights: ArrayLike | str | None = None,
) -> Array:
    """(n, num_basis) points whose inner products are sum_j w_j <f^(j), g^(j)> in L2, j <= order.

    Differences would amplify noise, so each curve is first fitted by least squares with splines
    of degree `order` + 2, whose knots are quantiles of the grid (Chen and Yang, Example 3.1).

    Args:
        curves: (n, p) values, as in `l2_points`.
        grid: (p,) as in `l2_points`. Its unit sets the weight of the derivatives.
        order: The highest derivative.
        num_basis: The number of splines, from `order` + 3 to p. Fewer smooth more. The default is
            2 sqrt(p).
        weights: (order + 1,) w. The default is ones. "auto" takes w_j = T^(2j - 1) for a grid of
            length T. That is the product with time rescaled to [0, 1], whatever its unit.

    Returns:
        (n, num_basis) points.

    >>> t = jnp.linspace(0, 1, 9)
    >>> round(float(jnp.linalg.norm(sobolev_points(2 * t[None], t, weights=[0, 1]))), 3)
    2.0
    """
    curves, grid, roots = _sorted(curves, grid)
    check_count("order", order, low=0)
    degree, size = order + 2, len(grid)
    check_count("the number of grid points", size, low=degree + 1)
    if num_basis is None:
        num_basis = min(max(round(2 * math.sqrt(size)), degree + 1), size)
    check_count("num_basis", num_basis, degree + 1, size, of="the number of grid points")
    weights = jnp.asarray([1] * (order + 1) if weights is None else weights, grid.dtype)
    check_shape("weights", weights, order + 1)

    grid = grid - grid[0]
    edges = spline_edges(grid, num_basis, degree)
    basis: Callable[[Array], Array] = functools.partial(splines, edges=edges, degree=degree)
    q, r = jnp.linalg.qr(roots[:, None] * basis(grid))
    fit = jax.scipy.linalg.solve_triangular(r, q.T * roots[None])

    # Gauss's rule is exact for the products of splines on each piece.
    nodes, masses = jnp.asarray(np.array(np.polynomial.legendre.leggauss(degree + 1)), grid.dtype)
    halves = jnp.diff(edges)[:, None] / 2
    nodes, masses = (edges[:-1, None] + halves * (1 + nodes[None])).ravel(), halves * masses[None]
    blocks = []
    for weight in weights:
        blocks.append(jnp.sqrt(weight * masses.reshape(-1, 1)) * basis(nodes))
        basis = functools.partial(_derivative, basis)
    return matmul(curves, matmul(jnp.linalg.qr(jnp.concatenate(blocks), mode="r"), fit).T)


def _derivative(fn: Callable[[Array], Array], t: Array) -> Array:
    return jax.jvp(fn, (t,), (jnp.ones_like(t),))[1]


def _centred(curves: ArrayLike, center: bool) -> Array:
    (curves,) = as_floats(curves)
    check_shape("curves", curves, "curves", "points")
    return centre(curves)[0] if center else curves


@compiled("center", shifts=[_GRID, _CURVES], squared="curves")
def l2_gram(curves: Measured, grid: Measured, *, center: bool = True) -> Array:
    """The (n, n) `linear_gram` of `l2_points` (Chen and Yang, Example 3.1).

    Args:
        curves: (n, p) values, as in `l2_points`.
        grid: (p,) where they were taken.
        center: Whether to subtract the mean curve first, which changes no distance.

    Returns:
        (n, n) inner products.

    >>> round(float(l2_gram([[3, 3, 3]], [0, 1, 4], center=False)[0, 0]), 3)
    36.0
    """
    return linear_gram(l2_points(_centred(curves, center), grid), center=False)


@compiled(
    "order", "num_basis", "center", shifts=[_GRID, _CURVES], squared="curves", read=_read_weights
)
def sobolev_gram(
    curves: Measured,
    grid: Measured,
    *,
    order: int = 1,
    num_basis: int | None = None,
    weights: ArrayLike | str | None = None,
    center: bool = True,
) -> Array:
    """The (n, n) `linear_gram` of `sobolev_points` (Chen and Yang, Example 3.1).

    Args:
        curves: (n, p) values, as in `l2_points`.
        grid: (p,) where they were taken.
        order: As in `sobolev_points`.
        num_basis: As in `sobolev_points`.
        weights: As in `sobolev_points`.
        center: Whether to subtract the mean curve first, which changes no distance.

    Returns:
        (n, n) inner products.

    >>> t = jnp.linspace(0, 1, 9)  # The curve t has the squared norm 1/3 + 1.
    >>> round(float(sobolev_gram(t[None], t, center=False)[0, 0]), 3)
    1.333
    """
    curves = _centred(curves, center)
    points = sobolev_points(curves, grid, order=order, num_basis=num_basis, weights=weights)
    return linear_gram(points, center=False)
