"""The error of the spectral estimator, and the data that a given error needs (Wang, Section 5).

The factors are Gaussian and the noise is sigma^2 I. `eigenvalues` is (K,), `dim` is d, `noise` is
sigma^2, `num_samples` is m and `num_views` is n.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats
from ssml_jax._boundary.checks import check_choice, check_shape
from ssml_jax._boundary.jit import compiled, whole
from ssml_jax._kernels.guards import only_if
from ssml_jax.theory.quadratic import bisect

_WEIGHTINGS = ("isotropic", "anisotropic")


def _checked(eigenvalues: ArrayLike, weighting: str, **numbers: ArrayLike) -> list[Array]:
    """The eigenvalues, NaN if the setting is impossible, and then d, sigma^2, m and n."""
    check_choice("weighting", weighting, _WEIGHTINGS)
    values, *scalars = as_floats(eigenvalues, *numbers.values())
    check_shape("eigenvalues", values, "rank")
    for name, scalar in zip(numbers, scalars, strict=True):
        check_shape(name, scalar)
    d, noise, m, n = scalars
    valid = (values > 0).all() & (d >= len(values)) & (noise >= 0) & (m > 1) & (n > 1)
    return [only_if(valid, values), *scalars]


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
    """E ||M-hat - M||_F^2 to first order, with no unknown constant (sharpens Wang's Theorem 6).

    With t = sigma^2 / n, a_k = lambda_k + t, w = t^2 / (m (n - 1)) and F = sum lambda_k^2:

        v_kl = a_k a_l / (m - 1) + w,    v_k0 = a_k t / (m - 1) + w
        isotropic:    2 (d - K) / K sum v_k0 / lambda_k^2
        anisotropic:  (sum v_kl + sum v_kk - 2 sum lambda_k^2 v_kk / F + 2 (d - K) sum v_k0) / F

    It is accurate to 3% where m >= 1000 and both values are below 0.02. The noise's law matters
    only through its variance. Independent factors with the excess `kurtosis` c add
    c lambda_k^2 / (2m) to v_kk, which only "anisotropic" feels.

    Args:
        eigenvalues: (K,) those of BB', all positive.
        dim: d, the number of features.
        noise: sigma^2, the variance of the noise in each feature.
        num_samples: m, the number of subjects.
        num_views: n, the number of views of each.
        weighting: "isotropic" for D**, or "anisotropic" for D*.
        kurtosis: The excess kurtosis of the factors.

    Returns:
        The mean of the square of `metric_error`, a scalar.

    >>> round(float(estimation_error([1.0], dim=11, noise=1.0, num_samples=1000, num_views=10)), 4)
    0.0022
    """
    values, d, noise, m, n = _checked(
        eigenvalues, weighting, dim=dim, noise=noise, num_samples=num_samples, num_views=num_views
    )
    values, t = values / values.max(), noise / n / values.max()
    a, w = values + t, t**2 / (m * (n - 1))
    inside, outside = jnp.outer(a, a) / (m - 1) + w, 2 * (d - len(a)) * (a * t / (m - 1) + w)
    if weighting == "isotropic":
        return (outside / values**2).mean()
    inside += jnp.diag(jnp.asarray(kurtosis, values.dtype) * values**2 / (2 * m))
    norm = jnp.square(values).sum()
    radial = 2 * (values**2 * jnp.diag(inside)).sum() / norm
    return (inside.sum() + jnp.trace(inside) - radial + outside.sum()) / norm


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
        eigenvalues: (K,) those of BB', all positive.
        dim: d, the number of features.
        noise: sigma^2, the variance of the noise in each feature.
        num_samples: m, the number of subjects.
        num_views: n, the number of views of each.
        weighting: "isotropic" for D**, or "anisotropic" for D*.
        norm: "frobenius" or "operator".

    Returns:
        The rate, a scalar.

    >>> round(float(minimax_rate([4.0, 1.0], dim=50, noise=1.0, num_samples=1000, num_views=5)), 3)
    0.012
    """
    check_choice("norm", norm, ("frobenius", "operator"))
    values, d, noise, m, n = _checked(
        eigenvalues, weighting, dim=dim, noise=noise, num_samples=num_samples, num_views=num_views
    )
    u, first = noise / (n * values.min()), int(weighting == "anisotropic")
    if norm == "frobenius":
        return (first * len(values) + d * u + d * u**2) / m
    return (first + jnp.sqrt(d / len(values)) * (jnp.sqrt(u) + u)) / jnp.sqrt(m)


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
        eigenvalues: (K,) those of BB', all positive.
        dim: d, the number of features.
        noise: sigma^2, the variance of the noise in each feature.
        num_samples: m, the number of subjects.
        num_views: n, the number of views of each.
        weighting: "isotropic" for D**, or "anisotropic" for D*.
        norm: "frobenius" or "operator".

    Returns:
        The rate, a scalar.

    >>> round(float(upper_rate([4.0, 1.0], dim=50, noise=1.0, num_samples=1000, num_views=5)), 3)
    0.083
    """
    sizes = {"dim": dim, "noise": noise, "num_samples": num_samples, "num_views": num_views}
    rate = minimax_rate(eigenvalues, **sizes, weighting=weighting, norm=norm)
    factor = jnp.log(jnp.asarray(dim, rate.dtype) + jnp.asarray(num_samples, rate.dtype))
    return rate * (factor if norm == "frobenius" else jnp.sqrt(factor))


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
    """The least m at which `estimation_error`, a squared norm, is at most `error` (Wang, 5.1).

    Args:
        eigenvalues: (K,) those of BB', all positive.
        error: The wanted mean of ||M-hat - M||_F^2.
        dim: d, the number of features.
        noise: sigma^2, the variance of the noise in each feature.
        num_views: n, the number of views of each.
        weighting: "isotropic" for D**, or "anisotropic" for D*.

    Returns:
        m, as an `int`. Under `jit` it is a whole float.

    >>> samples_for_error([4.0, 1.0], dim=50, noise=1.0, error=0.01, num_views=5)
    1456
    """
    values, error = as_floats(eigenvalues, error)
    fixed = {"dim": dim, "noise": noise, "num_views": num_views}
    return _least_count(
        lambda m: estimation_error(values, num_samples=m, weighting=weighting, **fixed), error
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
    """The least n at which `estimation_error`, a squared norm, is at most `error` (Wang, 5.1).

    It is infinite if no number of views will do: those of D* leave an error of about K / m.

    Args:
        eigenvalues: (K,) those of BB', all positive.
        error: The wanted mean of ||M-hat - M||_F^2.
        dim: d, the number of features.
        noise: sigma^2, the variance of the noise in each feature.
        num_samples: m, the number of subjects.
        weighting: "isotropic" for D**, or "anisotropic" for D*.

    Returns:
        n, as an `int`. Under `jit` it is a whole float.

    >>> views_for_error([4.0, 1.0], dim=50, noise=1.0, error=0.01, num_samples=1000)
    7
    """
    values, error = as_floats(eigenvalues, error)
    fixed = {"dim": dim, "noise": noise, "num_samples": num_samples}
    return _least_count(
        lambda n: estimation_error(values, num_views=n, weighting=weighting, **fixed), error
    )
