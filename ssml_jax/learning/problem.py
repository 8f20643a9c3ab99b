"""What `fit_metric` minimises, as the paper writes it and in the data's units."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_float
from ssml_jax._boundary.checks import check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.guards import safe_divide
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.products import matmul, scatter
from ssml_jax.learning.batches import Views, as_views
from ssml_jax.learning.losses import isotropic_factor
from ssml_jax.learning.objectives import DEFAULT_TEMPERATURE, Objective
from ssml_jax.metric.moments import group_moments, signal_covariance, view_moments

_SMALL = 2**17  # Smaller samples are padded to this many entries.
_FIRST_DRAW, _PER_FEATURE = 4096, 4  # The fewest subjects from which to describe fresh data.
_ENDLESS = 1e6  # The number of subjects that fresh data count as, for the default temperature.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sample:
    """The `views` less their `origin`, or None for fresh data.

    Their R-hat and their covariance C are in the `unit` 2 ||C||_F.
    """

    views: Views | None
    origin: Array
    signal: Array
    covariance: Array
    unit: Array


def described(key: Array, objective: Objective, centred: bool) -> Sample:
    """The objective's views, with their moments. Those of fresh data come from a first draw."""
    if isinstance(source := objective.views, Views):
        return _described(source, centred)
    first = jax.eval_shape(lambda key: source.views(key, objective.size), key)
    check_shape("the result of draw", first, objective.size, "views", "features")
    views = source.sample(key, objective.size, max(_FIRST_DRAW, _PER_FEATURE * first.shape[2]))
    return replace(_described(as_views(as_float(views), None, None), centred), views=None)


@compiled("centred")
def _described(views: Views, centred: bool) -> Sample:
    """Spare rows give all small samples of d features the same shape.

    So a sweep over the number of subjects traces and compiles their fit only once.
    """
    index, dim = views.index, views.rows.shape[1]
    rows, mean = centre(views.rows, index.used if index else None)
    small = safe_divide(rows, peak := jnp.abs(rows).max())  # Its squares cannot overflow.
    if index:
        moments = group_moments(small, index.of_row, num_groups=len(index.counts), where=index.used)
    else:
        moments = view_moments(small.reshape(views.most_subjects, -1, dim))
    covariance = (moments.between + moments.within) * (moments.unit**2 / moments.total_views)
    if not centred:
        covariance += scatter(safe_divide(mean, peak)[None])
        rows, mean = views.rows, jnp.zeros_like(mean)
    size = 2 * jnp.linalg.norm(covariance)
    signal, covariance = (safe_divide(x, size) for x in (signal_covariance(moments), covariance))
    rows = jnp.pad(rows, [(0, 0 if index else max(_SMALL // dim - len(rows), 0)), (0, 0)])
    return Sample(replace(views, rows=rows), mean, signal, covariance, size * peak**2)


def margin_for(objective: Objective, sample: Sample, margin: ArrayLike | None) -> Array:
    """The given margin, or the loss's default."""
    unit, views = sample.unit, objective.views
    if margin is None:
        m = views.num_subjects.astype(unit.dtype) if isinstance(views, Views) else _ENDLESS
        usual: Any = {"n_pair": unit * m**0.5, "info_nce": DEFAULT_TEMPERATURE}
        margin = usual.get(objective.name, 20 * unit)
    margin = jnp.asarray(margin, unit.dtype)
    check_shape("margin", margin)
    return margin


@dataclass(frozen=True)
class Problem:
    """A loss of the (d, K) factor L under a constraint, with L itself as the parameters.

    `preconditioning.Preconditioned` offers an optimiser the same methods, in other parameters.
    """

    objective: Objective
    sample: Sample
    margin: Array
    weighting: str
    rank: int

    def loss_at(self, factor: Array, margin: Array, key: Array) -> Array:
        """The loss of L on the minibatch of this key."""
        anchors, positives = matmul(self.objective.pairs(key), factor)
        return self.objective.value(anchors, positives, margin)

    def loss(self, parameters: Array, key: Array) -> Array:
        """What the optimiser minimises."""
        return self.loss_at(self.factor(parameters), self.margin, key)

    def factor(self, parameters: Array) -> Array:
        """L, which meets the constraint."""
        if self.weighting == "isotropic":
            return isotropic_factor(parameters)
        if self.weighting == "anisotropic":
            return parameters * jnp.maximum(jnp.square(scatter(parameters)).sum(), 1) ** -0.25
        return parameters

    def parameters(self, factor: Array) -> Array:
        """The parameters that stand for L."""
        return factor

    def start(self, key: Array, shrink: Array | float = 5.0) -> Array:
        """Random parameters, with ||LL'||_F near 1 / shrink^2."""
        d = len(self.sample.signal)
        draws = jax.random.normal(key, (d, self.rank), self.margin.dtype)
        return draws / (shrink * math.sqrt(d * self.rank**0.5))

    @property
    def rate(self) -> Array | float:
        """Adam's first learning rate."""
        return 0.1 / len(self.sample.signal) ** 0.5

    def in_data_units(self, losses: Array) -> Array:
        """The loss of the data, from values of `loss`."""
        return losses
