"""The path of plain gradient descent on fresh data."""

import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats
from ssml_jax._boundary.checks import check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.guards import only_if, safe_divide


@compiled()
def learning_curves(
    eigenvalues: ArrayLike, *, noise: ArrayLike, start: ArrayLike, time: ArrayLike
) -> Array:
    """How plain descent on the spectral contrastive loss learns each factor: a logistic curve.

    With isotropic noise, the loss of an unconstrained L has the mean -2 tr(L'AL) + ||L'CL||_F^2,
    for A = BB' and C = A + sigma^2 I. Let column k of L start along factor k. In the limit of small
    steps it stays there, and its squared length u obeys

        du/dt = 8 u (lambda - (lambda + sigma^2)^2 u)

    So u rises to lambda / (lambda + sigma^2)^2, and gets half way at about the time
    log(that limit / start) / (8 lambda). From a small start, the strongest factor is learnt first.

    Args:
        eigenvalues: (K,) those of BB', the lambdas.
        noise: sigma^2, a scalar.
        start: u at the time 0, for every factor or (K,) for each.
        time: (...) the learning rate times the number of steps.

    Returns:
        (..., K) u at each time. It is NaN if an argument is negative.

    >>> curves = learning_curves([4.0, 1.0], noise=1.0, start=1e-4, time=[0.4, 9.0])
    >>> np.array(curves, float).round(2).tolist()
    [[0.16, 0.0], [0.16, 0.25]]
    """
    signal, noise, start, time = as_floats(eigenvalues, noise, start, time)
    check_shape("eigenvalues", signal, "factors")
    check_shape("noise", noise)
    check_shape("start", start, *signal.shape[: start.ndim])
    signal, start, time = jnp.broadcast_arrays(signal, start, time[..., None])
    # 1 / u obeys a linear equation. Its solution is written so that it also holds at lambda = 0.
    elapsed = jnp.where(signal > 0, safe_divide(-jnp.expm1(-8 * signal * time), signal), 8 * time)
    u = safe_divide(start, jnp.exp(-8 * signal * time) + start * (signal + noise) ** 2 * elapsed)
    return only_if((signal >= 0) & (noise >= 0) & (start >= 0) & (time >= 0), u)
