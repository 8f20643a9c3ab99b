"""The power of the two tests, and what it takes to reach a power (Wang, Theorems 2 and 3).

Every function takes a model and a metric. A metric of None is the Euclidean distance.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, ndtri

from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.checks import check_count, check_shape
from ssml_jax._boundary.jit import compiled, whole
from ssml_jax._kernels.factorisations import eigh
from ssml_jax._kernels.guards import epsilon, only_if
from ssml_jax._kernels.products import matmul
from ssml_jax.metric.mahalanobis import Metric
from ssml_jax.simulate.model import FactorModel
from ssml_jax.tasks.energy import reaches
from ssml_jax.theory.quadratic import bisect, noncentral_tail, upper_quantile

_PERMUTATIONS = 999  # The default of `energy_test`.


def project(metric: Metric | None, mean: Array, covariance: Array) -> tuple[Array, Array]:
    """A vector and a covariance in the coordinates in which the metric is Euclidean."""
    if metric is None:
        return mean, covariance
    return metric.transform(mean), metric.transform(metric.transform(covariance).T)


def _spectrum(metric: Metric | None, mean: Array, covariance: Array) -> tuple[Array, Array]:
    """The weights and means of D_M(X, 0) as a sum of chi-squares, for X ~ N(mean, covariance)."""
    mean, covariance = project(metric, mean, covariance)
    values, vectors = eigh(covariance)
    values = jnp.where(values <= len(values) * epsilon(values) * values[-1], 0, values)
    return values, jnp.square(matmul(mean, vectors))


def _power(weights: Array, means: Array, level: ArrayLike) -> Array:
    return noncentral_tail(upper_quantile(jnp.asarray(level, means.dtype), weights), weights, means)


def _gain_needed(weights: Array, means: Array, power: ArrayLike, level: ArrayLike) -> Array:
    """The factor on `means` at which the test reaches `power`."""
    power, level = jnp.asarray(power, means.dtype), jnp.asarray(level, means.dtype)
    cutoff = upper_quantile(level, weights)
    unit = weights.max() / means.sum()
    span = jnp.full_like(cutoff, 20)
    log_gain = bisect(
        lambda u: noncentral_tail(cutoff, weights, unit * jnp.exp(u) * means) < power, -span, span
    )
    gain = jnp.where(means.sum() == 0, jnp.inf, unit * jnp.exp(log_gain))
    return only_if((level < power) & (power < 1) & ~jnp.isnan(cutoff), gain)


def _identification_law(
    model: FactorModel, metric: Metric | None, name: str, difference: ArrayLike
) -> tuple[Array, Array]:
    difference = jnp.asarray(difference, model.loadings.dtype)
    check_shape(name, difference, model.loadings.shape[1])
    return _spectrum(metric, matmul(model.loadings, difference), 2 * model.noise_covariance)


@compiled()
def identification_power(
    model: FactorModel, metric: Metric | None, *, difference: ArrayLike, level: ArrayLike = 0.05
) -> Array:
    """The exact power of `identify` at the exact null quantile (Wang, Theorem 2).

    X1 - X2 ~ N(B difference, 2 Sigma), so D_M is a weighted sum of non-central chi-squares.
    `difference` is Z1 - Z2, of shape (K,).

    Args:
        model: A `FactorModel`.
        metric: A `Metric`, or None for the Euclidean distance.
        difference: (K,) Z1 - Z2.
        level: The type I error.

    >>> model = factor_model(jax.random.key(0), dim=20, eigenvalues=[4.0, 1.0], shift=[0, 0.5])
    >>> round(float(identification_power(model, None, difference=[0, 0])), 2)
    0.05
    """
    return _power(*_identification_law(model, metric, "difference", difference), level)


@compiled()
def detection_radius(
    model: FactorModel,
    metric: Metric | None,
    *,
    direction: ArrayLike | None = None,
    power: ArrayLike = 0.95,
    level: ArrayLike = 0.05,
) -> Array:
    """The |Z1 - Z2| at which `identification_power` reaches `power` (Wang, Theorem 2).

    The paper's epsilon is level + 1 - power. `direction` is (K,). It defaults to the weakest
    factor, which is the hardest for the three distances of the paper when Sigma = sigma^2 I.

    Args:
        model: A `FactorModel`.
        metric: A `Metric`, or None for the Euclidean distance.
        direction: (K,) the direction of Z1 - Z2.
        power: The wanted power.
        level: The type I error.

    >>> model = factor_model(jax.random.key(0), dim=20, eigenvalues=[4.0, 1.0], shift=[0, 0.5])
    >>> [round(float(detection_radius(model, x)), 1) for x in (None, target_metric(model))]
    [7.8, 5.6]
    """
    if direction is None:
        direction = jnp.arange(model.loadings.shape[1]) == jnp.argmin(model.eigenvalues)
    direction = jnp.asarray(direction, model.loadings.dtype)
    gain = _gain_needed(*_identification_law(model, metric, "direction", direction), power, level)
    return jnp.sqrt(gain * jnp.square(direction).sum())


@compiled()
def energy_power(
    model: FactorModel, metric: Metric | None, *, num_samples: ArrayLike, level: ArrayLike = 0.05
) -> Array:
    """The asymptotic power of `energy_test` at exponent 2, for equal classes (Wang, Theorem 3).

    The difference of the class means is about N(mu, 4V / s), with mu = 2 B alpha and V the class
    covariance, and E is twice its squared length less a constant.

    Args:
        model: A `FactorModel`.
        metric: A `Metric`, or None for the Euclidean distance.
        num_samples: s, the number of points in both classes together.
        level: The type I error.

    >>> model = factor_model(jax.random.key(0), dim=20, eigenvalues=[4.0, 1.0], shift=[0, 0.5])
    >>> round(float(energy_power(model, None, num_samples=100)), 2)
    0.64
    """
    weights, means = _spectrum(metric, model.class_mean, model.class_covariance)
    return _power(weights, jnp.asarray(num_samples, means.dtype) * means, level)


def _check_level(given: dict[str, Any]) -> None:
    check_count("num_permutations", count := given.get("num_permutations", _PERMUTATIONS))
    reaches(given.get("level", 0.05), count)


@whole
@compiled("num_permutations", read=_check_level)
def samples_for_power(
    model: FactorModel,
    metric: Metric | None,
    *,
    power: ArrayLike = 0.8,
    level: ArrayLike = 0.05,
    num_permutations: int = _PERMUTATIONS,
) -> Array:
    """A size s, in both classes together, at which `energy_test` has this power (Wang, Theorem 3).

    It starts from the s at which `energy_power` does. A finite test also estimates its variance,
    and its classes have random sizes. For that 2 + (z_level^2 + z_power^2) / 2 points are added,
    with z the normal quantile, and a few more for the chance in the random permutations. And s is
    so large that the classes seldom have too few distinct permutations to reach the level.

    Args:
        model: A `FactorModel`.
        metric: A `Metric`, or None for the Euclidean distance.
        power: The wanted power.
        level: The type I error. One that the permutations cannot reach raises `ValueError`, which
            says how many it needs, or gives NaN if it is traced.
        num_permutations: Those that the test will draw.

    Returns:
        s, as an `int`, or infinity if the metric sees no difference. Under `jit` it is a float.

    >>> model = factor_model(jax.random.key(0), dim=20, eigenvalues=[4.0, 1.0], shift=[0, 0.5])
    >>> samples_for_power(model, None)
    139
    """
    weights, means = _spectrum(metric, model.class_mean, model.class_covariance)
    power, level = jnp.asarray(power, means.dtype), jnp.asarray(level, means.dtype)
    rejecting = jnp.floor(level * (1 + num_permutations) * (1 + 1e-6))  # How many p-values reject.
    level = only_if(rejecting > 0, rejecting / (1 + num_permutations))
    size = _gain_needed(weights, means, power, level)
    size += 2 + (jnp.square(ndtri(level / 2)) + jnp.square(ndtri(power))) / 2
    size *= 1 + 1 / (2 * rejecting)
    return jnp.maximum(jnp.ceil(size), _fewest_points(level / 2, (1 - power) / 2))


def _fewest_points(pvalue: Array, chance: Array) -> Array:
    """The least s at which a random split cannot give this p-value with at most this chance."""
    s = jnp.arange(4, 65, dtype=pvalue.dtype)[:, None]
    n = jnp.minimum(jnp.arange(65, dtype=pvalue.dtype)[None], s)
    ways = gammaln(s + 1) - gammaln(n + 1) - gammaln(s - n + 1)
    least = jnp.where(2 * n == s, 2, 1).astype(s.dtype) * jnp.exp(-ways)
    usable = (jnp.minimum(n, s - n) >= 2) & (least <= pvalue)
    failing = 1 - jnp.where(usable, jnp.exp(ways) / 2**s, 0).sum(axis=1) > chance
    return jnp.where(failing, s[:, 0] + 1, 4).max()
