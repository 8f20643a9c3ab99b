"""The error of the spectral estimator, and the data that a given error needs (Wang, Section 5).

The factors are Gaussian and the noise is sigma^2 I. Every function broadcasts its other arguments
against the leading axes of `eigenvalues`.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats
from ssml_jax._boundary.checks import check_choice, check_shape
from ssml_jax._boundary.jit import compiled, whole
from ssml_jax._kernels.guards import only_if
from ssml_jax.theory.quadratic import bisect
from ssml_jax.theory.resolvent import Spectrum

_WEIGHTINGS = ("isotropic", "anisotropic")


def _broadcast(eigenvalues: ArrayLike, weighting: str, *numbers: ArrayLike) -> list[Array]:
    """The (..., K) eigenvalues, NaN where the setting is impossible, then d, sigma^2, m, n, ..."""
    check_choice("weighting", weighting, _WEIGHTINGS)
    values, *scalars = as_floats(eigenvalues, *numbers)
    check_shape("eigenvalues", values, *values.shape[:-1], "rank")
    least, *scalars = jnp.broadcast_arrays(values.min(axis=-1), *scalars)
    d, noise, m, n = scalars[:4]
    valid = (least > 0) & (d >= values.shape[-1]) & (noise >= 0) & (m > 1) & (n > 1)
    values = jnp.broadcast_to(values, (*valid.shape, values.shape[-1]))
    return [only_if(valid[..., None], values), *scalars]


@compiled("weighting")
def estimation_error(
    eigenvalues: ArrayLike,
    *,
    dim: ArrayLike,
    noise: ArrayLike,
    num_samples: ArrayLike,
    num_views: ArrayLike,
    weighting: str = "isotropic",
    kurtosis: ArrayLike = 0.0,
) -> Array:
    """E ||M-hat - M||_F^2 at any size, with no unknown constant (sharpens Wang's Theorem 6).

    Let (l_j, u_j) be the eigenpairs that the estimator keeps, in the basis of B. Then

        isotropic:    2 - 2 sum_jk u_jk^2 / K
        anisotropic:  2 - 2 sum_jk l_j lambda_k u_jk^2 / (|l| |lambda|)

    and the sums' means are contour integrals of R-hat's resolvent, as docs/theory.md derives. The
    result is at most 2, and is within about 5% of simulation once d and m are 30 or more. The
    views are Gaussian. While the error is small, the noise's law matters only through its variance.
    The other arguments broadcast against the leading axes of `eigenvalues`.

    Args:
        eigenvalues: (..., K) those of BB', all positive.
        dim: d, the number of features.
        noise: sigma^2, the variance of the noise in each feature.
        num_samples: m, the number of subjects.
        num_views: n, the number of views of each.
        weighting: "isotropic" for D**, or "anisotropic" for D*.
        kurtosis: The excess kurtosis of independent factors. Only "anisotropic" feels it.

    >>> round(float(estimation_error([1.0], dim=11, noise=1.0, num_samples=1000, num_views=10)), 4)
    0.0022
    """
    given = _broadcast(eigenvalues, weighting, dim, noise, num_samples, num_views, kurtosis)
    at_one_setting = functools.partial(_error, weighting)
    return jnp.vectorize(at_one_setting, signature="(k),(),(),(),(),()->()")(*given)


def _error(
    weighting: str, values: Array, d: Array, noise: Array, m: Array, n: Array, kurtosis: Array
) -> Array:
    """The error at one setting, in a form in which nothing cancels."""
    rank, unit = len(values), values.max() + noise / n
    values, t = values / unit, noise / n / unit
    counts = jnp.append(jnp.ones_like(values), d - rank)
    spectrum = Spectrum(jnp.pad(values, (0, 1)), counts, t, m - 1, m * (n - 1))
    inside, change, first, second = spectrum.sums_above(spectrum.cut(rank))
    if weighting == "isotropic":
        # Where fewer than K eigenvalues are positive, the estimate has a lower rank.
        kept = (counts * (inside + change)).sum()
        kept = jnp.where(kept < rank - 0.05, kept, rank)
        astray = (d - rank) * change[-1]
        return jnp.clip(2 - 2 * (kept / rank) ** 0.5 + 2 * astray / (kept * rank) ** 0.5, 0, 2)

    missed, size = (1 - inside - change)[:-1], jnp.square(values).sum()
    distance = (counts * second).sum() + (values**2 * missed).sum()  # Before either is scaled.
    growth = distance + 2 * (values * (first[:-1] - values * missed)).sum()
    norms = jnp.sqrt(size + growth), jnp.sqrt(size)
    error = (distance - (growth / sum(norms)) ** 2) / (norms[0] * norms[1])

    # The estimate's own diagonal varies as a real matrix's does, which the equivalent leaves out.
    gaussian, shares = (values + t) ** 2 / (m - 1) + t**2 / (m * (n - 1)), values**2 / size
    wobble = (1 - 2 * shares) * gaussian + (1 - shares) * kurtosis * values**2 / m
    shrink = jnp.expm1(-jnp.log1p(wobble.sum() / (size + growth)) / 2)
    return jnp.clip(error + (error - 2) * shrink, 0, 2)


@compiled("weighting", "norm")
def minimax_rate(
    eigenvalues: ArrayLike,
    *,
    dim: ArrayLike,
    noise: ArrayLike,
    num_samples: ArrayLike,
    num_views: ArrayLike,
    weighting: str = "isotropic",
    norm: str = "frobenius",
) -> Array:
    """The lower bound on any estimator's worst error, up to a constant (Wang, Theorem 8).

    With u = sigma^2 / (n lambda_K), and each first term for "anisotropic" only:

        "frobenius", squared:  (K + d u + d u^2) / m
        "operator":            (1 + sqrt(d u / K) + sqrt(d / K) u) / sqrt(m)

    The operator norm's last term is corrected: as printed it depends on the units.

    Args:
        eigenvalues: (..., K) those of BB', all positive.
        dim: d, the number of features.
        noise: sigma^2, the variance of the noise in each feature.
        num_samples: m, the number of subjects.
        num_views: n, the number of views of each.
        weighting: "isotropic" for D**, or "anisotropic" for D*.
        norm: "frobenius" or "operator".

    >>> round(float(minimax_rate([4.0, 1.0], dim=50, noise=1.0, num_samples=1000, num_views=5)), 3)
    0.012
    """
    check_choice("norm", norm, ("frobenius", "operator"))
    values, d, noise, m, n = _broadcast(eigenvalues, weighting, dim, noise, num_samples, num_views)
    u, first = noise / (n * values.min(axis=-1)), int(weighting == "anisotropic")
    if norm == "frobenius":
        return (first * values.shape[-1] + d * u + d * u**2) / m
    return (first + jnp.sqrt(d / values.shape[-1]) * (jnp.sqrt(u) + u)) / jnp.sqrt(m)


@compiled("weighting", "norm")
def upper_rate(
    eigenvalues: ArrayLike,
    *,
    dim: ArrayLike,
    noise: ArrayLike,
    num_samples: ArrayLike,
    num_views: ArrayLike,
    weighting: str = "isotropic",
    norm: str = "frobenius",
) -> Array:
    """The spectral estimator's high-probability bound, up to a constant (Wang, Theorem 6).

    It is `minimax_rate` times log(d + m), or times its root for the operator norm.

    Args:
        eigenvalues: (..., K) those of BB', all positive.
        dim: d, the number of features.
        noise: sigma^2, the variance of the noise in each feature.
        num_samples: m, the number of subjects.
        num_views: n, the number of views of each.
        weighting: "isotropic" for D**, or "anisotropic" for D*.
        norm: "frobenius" or "operator".

    >>> round(float(upper_rate([4.0, 1.0], dim=50, noise=1.0, num_samples=1000, num_views=5)), 3)
    0.083
    """
    sizes = {"dim": dim, "noise": noise, "num_samples": num_samples, "num_views": num_views}
    rate = minimax_rate(eigenvalues, **sizes, weighting=weighting, norm=norm)
    d, m = (jnp.broadcast_to(jnp.asarray(x, rate.dtype), rate.shape) for x in (dim, num_samples))
    factor = jnp.log(d + m)
    return rate * (factor if norm == "frobenius" else jnp.sqrt(factor))


def _discounted(m: Array, d: Array, error: Array) -> Array:
    """The subjects that a plan counts on. The predicted error runs low, most with few features."""
    spare = jnp.maximum(0.05, 6 * jnp.minimum(error, 1) / jnp.maximum(d, 20))
    return jnp.maximum((m - 1) / (1 + spare), 2)


def _least_count(error_at: Callable[[Array], Array], error: Array) -> Array:
    """The least whole count from 2 on whose error is at most `error`, or infinity."""
    low, high = jnp.log(jnp.full_like(error, 2)), jnp.full_like(error, 35)
    near = jnp.round(jnp.exp(bisect(lambda u: error_at(jnp.exp(u)) > error, low, high)))
    count = jnp.where(error_at(near) > error, near + 1, near)
    floor = error_at(jnp.exp(high))
    return only_if((error > 0) & ~jnp.isnan(floor), jnp.where(floor > error, jnp.inf, count))


@whole
@compiled("weighting")
def samples_for_error(
    eigenvalues: ArrayLike,
    *,
    error: ArrayLike,
    dim: ArrayLike,
    noise: ArrayLike,
    num_views: ArrayLike,
    weighting: str = "isotropic",
) -> Array:
    """The number of subjects that brings the squared error down to `error` (Wang, Section 5.1).

    It inverts `estimation_error`, and adds 5% and one subject because that runs a little low. For
    a large error with few features it adds 6 error / d if that is more, and at most 30%.

    Args:
        eigenvalues: (..., K) those of BB', all positive.
        error: The wanted mean of ||M-hat - M||_F^2.
        dim: d, the number of features.
        noise: sigma^2, the variance of the noise in each feature.
        num_views: n, the number of views of each.
        weighting: "isotropic" for D**, or "anisotropic" for D*.

    Returns:
        m, as an `int`. Under `jit`, or for several settings, it is a whole float.

    >>> samples_for_error([4.0, 1.0], dim=50, noise=1.0, error=0.01, num_views=5)
    1523
    """
    values, d, noise, _, n, error = _broadcast(
        eigenvalues, weighting, dim, noise, 2, num_views, error
    )
    fixed: dict = {"dim": d, "noise": noise, "num_views": n, "weighting": weighting}
    return _least_count(
        lambda m: estimation_error(values, num_samples=_discounted(m, d, error), **fixed), error
    )


@whole
@compiled("weighting")
def views_for_error(
    eigenvalues: ArrayLike,
    *,
    error: ArrayLike,
    dim: ArrayLike,
    noise: ArrayLike,
    num_samples: ArrayLike,
    weighting: str = "isotropic",
) -> Array:
    """The number of views that brings the squared error down to `error` (Wang, Section 5.1).

    It inverts `estimation_error`, with as many subjects to spare as `samples_for_error` has. It is
    infinite if no number of views will do: those of D* leave an error of about K / m.

    Args:
        eigenvalues: (..., K) those of BB', all positive.
        error: The wanted mean of ||M-hat - M||_F^2.
        dim: d, the number of features.
        noise: sigma^2, the variance of the noise in each feature.
        num_samples: m, the number of subjects.
        weighting: "isotropic" for D**, or "anisotropic" for D*.

    Returns:
        n, as an `int`. Under `jit`, or for several settings, it is a whole float.

    >>> views_for_error([4.0, 1.0], dim=50, noise=1.0, error=0.01, num_samples=1000)
    8
    """
    given = _broadcast(eigenvalues, weighting, dim, noise, num_samples, 2, error)
    values, d, noise, m, _, error = given
    fixed: dict = {
        "dim": d,
        "noise": noise,
        "num_samples": _discounted(m, d, error),
        "weighting": weighting,
    }
    return _least_count(lambda n: estimation_error(values, num_views=n, **fixed), error)
