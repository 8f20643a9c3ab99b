"""Curves with gaps: a Gaussian model of their splines' coefficients, fitted by EM."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import as_floats
from ssml_jax._boundary.checks import check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Measured
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.factorisations import inverse_root, unstacked
from ssml_jax._kernels.guards import all_finite, epsilon, only_if, safe_divide
from ssml_jax._kernels.products import einsum, matmul, scatter
from ssml_jax.hilbert.gram import gram_inertia
from ssml_jax.hilbert.solution import SDPClustering
from ssml_jax.hilbert.splines import spline_edges, splines

FEWEST_POINTS = 2
_ITERATIONS = 60
_PRIOR_CURVES = 0.5  # The weight of a prior under which a gap is bridged by a straight line.


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CurveModel:
    """A curve is `basis` times Gaussian coefficients, plus white noise.

    Attributes:
        basis: (p, q) the splines at the grid's points.
        mean: (q,) the coefficients' mean.
        root: (q, q) a factor of their covariance.
        noise: The variance of the noise at a point. With few curves it is somewhat too small.
    """

    basis: Array
    mean: Array
    root: Array
    noise: Array

    @compiled(gaps="curves")
    def complete(self, curves: Measured) -> Array:
        """Give each gap its mean, given the curve's observed points.

        Args:
            curves: (n, p) values on the model's grid, with NaN for the gaps.

        Returns:
            (n, p) curves, whose observed values are unchanged. One with under two points is NaN.

        >>> curves = [[0, 1, 2, 3], [1, jnp.nan, 3, 4], [4, 5, 6, 7]]
        >>> round(float(curve_model(curves, [0, 1, 2, 3]).complete(curves)[1, 1]))
        2
        """
        curves, *arrays = as_floats(curves, *jax.tree.leaves(self))
        model = CurveModel(*arrays)
        check_shape("curves", curves, "curves", len(model.basis))
        seen = ~jnp.isnan(curves)
        fitted = matmul(_posterior(model, curves, _products(model.basis, seen))[0], model.basis.T)
        enough = seen.sum(axis=1, keepdims=True) >= FEWEST_POINTS
        return only_if(enough, jnp.where(seen, curves, fitted))


@compiled("num_basis", shifts=[Shift(("grid",))], gaps="curves")
def curve_model(curves: Measured, grid: Measured, *, num_basis: int | None = None) -> CurveModel:
    """Fit the mean, the covariance and the noise of curves from their observed points.

    The covariance includes the differences between clusters, so a long gap is filled in the way
    that similar curves run. Points have to be missing at random.

    Args:
        curves: (n, p) values, with NaN for the gaps. Put curves with different grids on the union.
        grid: (p,) where the values were taken, in any order.
        num_basis: The number of cubic splines. The default is 3 sqrt(p), and at most 40.

    Returns:
        A `CurveModel`, whose method `complete` fills the gaps.

    >>> model = curve_model([[0, 1, 2, 3], [1, jnp.nan, 3, 4]], [0, 1, 2, 3])
    >>> bool(model.noise < 0.1)
    True
    """
    curves, grid = as_floats(curves, grid)
    check_shape("grid", grid, "points")
    check_shape("curves", curves, "curves", len(grid))
    check_count("the number of grid points", len(grid), low=2)
    size = min(round(3 * math.sqrt(len(grid))), 40, len(grid)) if num_basis is None else num_basis
    check_count("num_basis", size, 2, len(grid), of="the number of grid points")
    degree, seen = min(3, size - 1), ~jnp.isnan(curves)
    times = (grid - grid.min()) / jnp.ptp(grid)
    basis = splines(times, spline_edges(times, size, degree), degree)
    products, total = _products(basis, seen), seen.sum(dtype=curves.dtype)

    # The splines sum to 1, so the level can be taken out here and put back in the mean.
    level = curves.mean(where=seen)
    values = jnp.where(seen, curves - level, 0)
    scale = jnp.sqrt(jnp.square(values).sum() / total)
    values = safe_divide(values, scale)
    curves = jnp.where(seen, values, jnp.nan)
    sites = matmul(times, basis) / basis.sum(axis=0)
    bridge, floor = jnp.exp(-jnp.abs(sites[:, None] - sites[None])), 1e3 * epsilon(values)

    def step(_: Array, model: CurveModel) -> CurveModel:
        means, covariances = _posterior(model, curves, products)
        misfit = jnp.square(jnp.where(seen, values - matmul(means, basis.T), 0)).sum()
        noise = (misfit + (covariances * products).sum()) / total
        spread = scatter(means - means.mean(axis=0, keepdims=True)) + covariances.sum(axis=0)
        prior = _PRIOR_CURVES * (jnp.trace(spread) / (size * len(means)) + floor) * bridge
        root = unstacked(jnp.linalg.cholesky, (spread + prior) / (len(means) + _PRIOR_CURVES))
        return CurveModel(basis, means.mean(axis=0), root, jnp.maximum(noise, floor))

    root = unstacked(jnp.linalg.cholesky, bridge / 10)
    start = CurveModel(basis, jnp.zeros_like(sites), root, jnp.ones_like(scale))
    model = jax.lax.fori_loop(0, _ITERATIONS, step, start)
    mean, root = level + scale * model.mean, scale * model.root
    valid = all_finite(mean, root) & (jnp.diff(jnp.sort(grid)) > 0).all()
    return only_if(valid, CurveModel(basis, mean, root, scale**2 * model.noise))


def _products(basis: Array, seen: Array) -> Array:
    """(n, q, q) each curve's sum of the splines' outer products over its observed points."""
    return einsum("np,pij->nij", seen.astype(basis.dtype), basis[:, :, None] * basis[:, None])


def _posterior(model: CurveModel, curves: Array, products: Array) -> tuple[Array, Array]:
    """The mean and the covariance of each curve's coefficients."""
    errors = jnp.where(jnp.isnan(curves), 0, curves - matmul(model.basis, model.mean)[None])
    root = safe_divide(model.root, jnp.sqrt(model.noise))
    precisions = einsum("ia,nij,jb->nab", root, products, root)
    factors = jax.vmap(inverse_root)(precisions + jnp.eye(len(root), dtype=root.dtype)[None])
    halves = einsum("nab,ib->nai", factors, root)
    gains = einsum("nai,naj->nij", halves, halves)
    pulls = einsum("nai,ni->na", halves, matmul(errors, model.basis))
    return model.mean[None] + einsum("nai,na->ni", halves, pulls), model.noise * gains


@compiled()
def with_missing_noise(gram: Array, gaps: Any, variances: Any) -> Array:
    """The Gram matrix of completed curves, with the noise that their filled points lack.

    Noise adds to the diagonal alone, and unequal additions mislead the relaxation. `variances` are
    what the noise at each grid point adds to a curve's squared length.
    """
    return gram + jnp.diag(matmul(gaps.astype(gram.dtype), variances.astype(gram.dtype)))


@compiled("room")
def relabelled(
    run: SDPClustering, labels: Array, gram: Array, corrected: Array, room: int
) -> SDPClustering:
    """The run on `gram`, with these labels if they are the better on the `corrected` matrix."""
    better = gram_inertia(corrected, labels, room) < gram_inertia(corrected, run.labels, room)
    labels = jnp.where(better, labels, run.labels)
    tight = run.tight & ~better
    return replace(run, labels=labels, inertia=gram_inertia(gram, labels, room), tight=tight)
