"""The units and axes in which a linear fit is well conditioned. They change no minimum."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.checks import check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.eigen import top_eigenpairs
from ssml_jax._kernels.guards import safe_divide
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.products import matmul, scatter
from ssml_jax.learning.batches import Views
from ssml_jax.learning.charts import Chart, chart_for
from ssml_jax.learning.objectives import DEFAULT_TEMPERATURE, Objective, OwnLoss, takes_margin
from ssml_jax.metric.mahalanobis import Metric, normalised_metric
from ssml_jax.metric.moments import group_moments, signal_covariance, view_moments

BatchLoss = Callable[[Array, Array], Array]  # Also takes the key of a minibatch.

_SMALL = 2**17  # Entries of a sample.


@dataclass(frozen=True)
class Frame:
    """A fit's problem, for rows that are centred, rotated and divided by the root of the `unit`.

    Attributes:
        objective: The loss and its minibatches.
        weighting: The constraint on M.
        rank: K.
        unit: 2 ||C||_F, for the covariance C of the rows.
        margin: In the units of the data.
        signal: R-hat over the unit.
        covariance: C over the unit.
        reach: The largest squared distance that the loss sees, over the unit.
        chart: The map from the optimiser's parameters to factors that meet the constraint.
        rows: (N, d) in the chart's basis.
    """

    objective: Objective
    weighting: str
    rank: int
    unit: Array
    margin: Array
    signal: Array
    covariance: Array
    reach: Array
    chart: Chart
    rows: Array

    @classmethod
    def of(
        cls,
        objective: Objective,
        sample: "Sample",
        weighting: str,
        margin: ArrayLike | None,
        rank: int,
    ) -> "Frame":
        """A margin of None is the loss's default."""
        signal, covariance, unit = sample.signal, sample.covariance, sample.unit
        if margin is None:
            m = objective.views.num_subjects.astype(unit.dtype)
            usual: Any = {"n_pair": unit * jnp.sqrt(m), "info_nce": DEFAULT_TEMPERATURE}
            margin = usual.get(objective.name, 20 * unit)
        margin = jnp.asarray(margin, unit.dtype)
        check_shape("margin", margin)
        own_margin = isinstance(objective.loss, OwnLoss) and takes_margin(objective.loss)
        reach = safe_divide(margin if objective.scale_free or own_margin else 1, unit)
        reach = jnp.where(reach > 0, reach, 1)
        chart = chart_for(weighting, signal, covariance, reach, rank)
        rows = matmul(sample.views.rows, chart.basis)
        return cls(objective, weighting, rank, unit, margin, signal, covariance, reach, chart, rows)

    def factor(self, parameters: Array) -> Array:
        """L for the `rows`. Unless the loss is free of scale, L brings back the data's units."""
        gain = 1 if self.objective.scale_free else jnp.where(self.unit > 0, self.unit, 1) ** 0.5
        return gain * self.chart.factor(parameters)

    def conditioned(self, loss: BatchLoss) -> BatchLoss:
        """A loss of the factor as the optimiser gets it: a loss of its parameters, rescaled."""
        return lambda parameters, key: self.boost * loss(self.factor(parameters), key)

    @property
    def scaled_margin(self) -> Array:
        """The margin for the `rows`. One of Wang's losses is the same if both are scaled alike."""
        if not self.objective.scale_free:
            return self.margin
        return jnp.where(self.margin == 0, 0, self.reach)

    def in_data_units(self, losses: Array) -> Array:
        """The objective for the data, from its values for the `rows` times the `boost`."""
        has_units = self.objective.scale_free and self.objective.loss != "n_pair"
        return losses / self.boost * (self.unit if has_units else 1)

    def start(self, key: Array) -> Array:
        """Random parameters."""
        d = len(self.signal)
        draws = jax.random.normal(key, (d, self.rank), self.unit.dtype)
        return draws / (self._haste * math.sqrt(d * self.rank**0.5))

    @property
    def rate(self) -> Array | float:
        """Adam's first learning rate."""
        return 0.1 * self._haste / len(self.signal) ** 0.5

    def metric(self, parameters: Array) -> Metric:
        """The metric for the data, without its eigenvalues."""
        factor = matmul(self.chart.basis, self.chart.factor(parameters))
        return normalised_metric(factor, jnp.ones_like(factor[0]))

    def principal_form(self, parameters: Array) -> tuple[Metric, Array]:
        """The metric for the data, along its own axes, and ||M||_F before it was scaled."""
        factor = matmul(self.chart.basis, self.chart.factor(parameters))
        factor = jnp.where(self.unit == 0, 0, factor)
        values, rotation = top_eigenpairs(scatter(factor), self.rank)
        norm = jnp.linalg.norm(safe_divide(values, values[0])) * values[0]
        return normalised_metric(matmul(factor, rotation), safe_divide(values, norm)), norm

    @property
    def boost(self) -> Array | float:
        """A factor on the loss, so that its gradient fades with neither temperature nor margin."""
        boost = self.reach if self.objective.loss == "n_pair" else 1.0
        free = self.objective.scale_free and self.weighting == "unconstrained"
        return boost / self.reach if free else boost

    @property
    def _haste(self) -> Array | float:
        """How much smaller the start is, and how much longer the steps, where the loss is curved.

        There a large start shrinks in all directions, and the weak ones are slow to come back.
        """
        if self.weighting == "anisotropic":
            return jnp.clip(0.5 / self.reach, 1, 5)
        return 1.0 if self.weighting == "isotropic" else 5.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sample:
    """Centred `views`, their R-hat and their covariance C, all in the `unit` 2 ||C||_F."""

    views: Views
    signal: Array
    covariance: Array
    unit: Array


@compiled()
def in_units(views: Views) -> Sample:
    """The sample, with spare rows that give all small ones of d features the same shape.

    So a sweep over the number of subjects traces and compiles their fit only once.
    """
    index, dim = views.index, views.rows.shape[1]
    rows = centre(views.rows, index.used if index else None)[0]
    rows = safe_divide(rows, peak := jnp.abs(rows).max())
    if index:
        moments = group_moments(rows, index.of_row, num_groups=len(index.counts), where=index.used)
    else:
        moments = view_moments(rows.reshape(views.most_subjects, -1, dim))
    covariance = (moments.between + moments.within) * (moments.unit**2 / moments.total_views)
    size = 2 * jnp.linalg.norm(covariance)
    signal, covariance = (safe_divide(x, size) for x in (signal_covariance(moments), covariance))
    spare = 0 if index else max(_SMALL // dim - len(rows), 0)
    rows = jnp.pad(safe_divide(rows, size**0.5), [(0, spare), (0, 0)])
    return Sample(replace(views, rows=rows), signal, covariance, size * peak**2)
