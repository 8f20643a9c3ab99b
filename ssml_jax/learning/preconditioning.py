"""Parameters and units in which an optimiser finds every direction of the factor L as easy.

The scales come from the rows' second moments. They change no minimum, and columns of similar
variance are left as they are.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.eigen import top_eigenpairs
from ssml_jax._kernels.guards import safe_divide, safe_rsqrt, safe_sqrt
from ssml_jax._kernels.products import matmul, scatter
from ssml_jax._kernels.whitening import whitener
from ssml_jax.learning.losses import isotropic_factor
from ssml_jax.learning.objectives import takes_margin
from ssml_jax.learning.problem import Problem

ADAM_EPS = 1e-18  # A weak column's gradient can be far below Adam's usual epsilon.
_SIMILAR = 9  # Variances within this ratio need no scaling.


@dataclass(frozen=True)
class Chart:
    """A map from free parameters onto the factors that meet a constraint.

    Attributes:
        basis: (d, d) axes, which are orthonormal under a constraint and otherwise whiten the rows.
        dual: (d, d) the inverse of the basis.
        factor: From the parameters to L in that basis.
        parameters: The way back.
    """

    basis: Array
    dual: Array
    factor: Callable[[Array], Array]
    parameters: Callable[[Array], Array]


@dataclass(frozen=True)
class Preconditioned:
    """A `problem` with the same methods, in the parameters of a `chart` and with a scaled loss.

    Its `reach` is the margin in the sample's unit: pairs that are farther apart have no gradient. A
    loss without a margin has the reach of a squared distance of 1.
    """

    problem: Problem
    reach: Array
    chart: Chart

    @classmethod
    def of(cls, problem: Problem) -> "Preconditioned":
        """Choose the chart that suits the problem's rows and constraint."""
        objective, sample = problem.objective, problem.sample
        is_distance = takes_margin(objective.loss) and objective.loss != "info_nce"
        reach = problem.margin if objective.scale_free or is_distance else 1
        reach = jnp.where((reach := safe_divide(reach, sample.unit)) > 0, reach, 1)
        signal, total = jax.lax.stop_gradient((sample.signal, sample.covariance))
        if problem.weighting == "isotropic":
            return cls(problem, reach, _projections(signal, total, reach, problem.rank))
        if problem.weighting == "anisotropic":
            return cls(problem, reach, _ball(signal, total, reach))
        return cls(problem, reach, _whitened(total, reach))

    def loss(self, parameters: Array, key: Array) -> Array:
        """What the optimiser minimises. Wang's losses are taken in the sample's unit."""
        problem, factor = self.problem, self.factor(parameters)
        if not problem.objective.scale_free:
            return problem.loss_at(factor, problem.margin, key)
        margin = jnp.where(problem.margin == 0, 0, self.reach)
        return self._boost * problem.loss_at(factor * safe_rsqrt(problem.sample.unit), margin, key)

    def factor(self, parameters: Array) -> Array:
        """L, in the data's units."""
        return matmul(self.chart.basis, self.chart.factor(parameters))

    def parameters(self, factor: Array) -> Array:
        """The parameters that stand for L, once it has been brought to meet the constraint."""
        return self.chart.parameters(matmul(self.chart.dual, self.problem.factor(factor)))

    def start(self, key: Array) -> Array:
        """Random parameters."""
        return self.problem.start(key, self._haste)

    @property
    def rate(self) -> Array | float:
        """Adam's first learning rate."""
        return self._haste * self.problem.rate

    def in_data_units(self, losses: Array) -> Array:
        """The loss of the data, from values of `loss`."""
        objective = self.problem.objective
        has_units = objective.scale_free and objective.loss != "n_pair"
        return losses / self._boost * (self.problem.sample.unit if has_units else 1)

    @property
    def _boost(self) -> Array | float:
        """A factor on the loss, so that its gradient fades with neither temperature nor margin."""
        objective = self.problem.objective
        boost = self.reach if objective.loss == "n_pair" else 1.0
        free = objective.scale_free and self.problem.weighting == "unconstrained"
        return boost / self.reach if free else boost

    @property
    def _haste(self) -> Array | float:
        """The factor by which to shrink the start and raise the learning rate, for a curved loss.

        There a large start shrinks in all directions, and the weak ones are slow to come back.
        """
        if self.problem.weighting == "anisotropic":
            return jnp.clip(0.5 / self.reach, 1, 5)
        return 1.0 if self.problem.weighting == "isotropic" else 5.0


def _whitened(total: Array, reach: Array) -> Chart:
    """With no constraint, parameters of length 1 give distances that the loss can just see."""
    basis = whitener(total, total) * jnp.sqrt(reach)
    return Chart(basis, matmul(basis.T, total) / reach, lambda x: x, lambda x: x)


def _ball(signal: Array, total: Array, reach: Array) -> Chart:
    """A smooth map onto the factors with ||LL'||_F <= 1.

    The size of L is the sine of the parameters' size. Clipping it instead would leave no gradient
    by which a fit that is outside the ball could come back to a minimum inside it.

    Along an axis of variance v, a step is scaled by sqrt(cap / v) if that is below 1. The cap is
    the reach, or nine times the variance along the best signal if that is less.
    """
    axes = _axes(total)
    best = _along(_axes(signal)[:, :1], total)
    gains = _shrinking(_along(axes, total), jnp.minimum(reach, _SIMILAR * best))[:, None]

    def resized(x: Array, change: Callable[[Array], Array]) -> Array:
        size = jnp.square(scatter(x)).sum() ** 0.25
        return x * (change(size) / size)

    return Chart(
        axes,
        axes.T,
        lambda x: resized(gains * x, lambda size: jnp.sin(jnp.pi / 2 * size)),
        lambda x: safe_divide(resized(x, lambda s: jnp.asin(s.clip(max=1)) * 2 / jnp.pi), gains),
    )


def _projections(signal: Array, total: Array, reach: Array, rank: int) -> Chart:
    """A chart of the Stiefel manifold, centred near the spectral estimate.

    Column k is expected near eigenvector k of the signal, less any variance beyond the loss's
    reach. Its steps towards another eigenvector are scaled by the ratio of their standard
    deviations. A strong column takes smaller steps still, or its noise would swamp the weakest one.
    The smaller a column's steps, the nearer to its eigenvector it starts.
    """
    axes = _axes(total)
    beyond = scatter(safe_sqrt(_along(axes, total) - reach)[:, None] * axes.T)
    basis = _axes(signal - beyond)
    variances, signals = _along(basis, total), _along(basis[:, :rank], signal)
    rows, columns = variances[:, None], variances[None, :rank]
    # A factor with hardly any signal counts as having 2% of its variance, or no column would move.
    weakest = jnp.maximum(signals[-1], variances[rank - 1] / 50)
    ratios = jnp.minimum(
        _shrinking(jnp.maximum(rows, columns), jnp.minimum(rows, columns)),
        _shrinking(signals, weakest)[None],
    )
    gains = jnp.clip(_SIMILAR * ratios**2, ratios, 1)  # Similar variances get no scaling.
    pivots = jnp.eye(len(gains), rank, dtype=gains.dtype) * (1 - gains.min(axis=0, keepdims=True))
    return Chart(
        basis,
        basis.T,
        lambda x: isotropic_factor(pivots + gains * x),
        lambda x: safe_divide(x * rank**0.25 - pivots, gains),
    )


def _along(vectors: Array, matrix: Array) -> Array:
    return jnp.maximum((vectors * matmul(matrix, vectors)).sum(axis=0), 0)


def _shrinking(variances: Array, most: Array) -> Array:
    """The gains that bring these variances down to `most`, if they are above it."""
    return jnp.where(variances > most, safe_sqrt(safe_divide(most, variances)), 1)


def _axes(matrix: Array) -> Array:
    return top_eigenpairs(matrix, len(matrix))[1]
