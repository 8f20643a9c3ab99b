"""Coordinates in which a covariance is the identity."""

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.eigen import resolution, scaled_eigenvectors
from ssml_jax._kernels.factorisations import eigenpairs, eigh, unstacked
from ssml_jax._kernels.guards import if_needed, only_if, safe_rsqrt
from ssml_jax._kernels.products import diagonal, matmul


def shrunk(covariance: Array, shrinkage: Array, dim: int) -> Array:
    """(1 - g) C + g tr(C) I / d. The matrix may be in the coordinates of a subspace of the d."""
    sphere = diagonal(covariance).sum() / dim * jnp.eye(len(covariance), dtype=covariance.dtype)
    return only_if(
        (shrinkage >= 0) & (shrinkage <= 1), (1 - shrinkage) * covariance + shrinkage * sphere
    )


def whitener(covariance: Array, total: Array) -> Array:
    """A matrix W with W'CW = I, for data whose whole covariance is `total`.

    A direction in which nothing varies gets no weight.
    """
    basis, singular = floored_whitener(covariance, total)
    return within_range(basis, total, singular)


def floored_whitener(covariance: Array, total: Array) -> tuple[Array, Array]:
    """W, with any variance below the rounding level raised to it, and whether there was one.

    Features are brought to one scale first, so that their units cost no precision.
    """
    floor, total = resolution(covariance), jax.lax.stop_gradient(total)
    scale = safe_rsqrt(jnp.maximum(diagonal(covariance), floor * diagonal(total)))
    scaled = covariance * scale[:, None] * scale[None]
    values, vectors = eigenpairs(jax.lax.stop_gradient(scaled))
    basis = scale[:, None] * scaled_eigenvectors(
        scaled, values, vectors, lambda values: 1 / jnp.sqrt(jnp.maximum(values, floor))
    )
    return basis, values[-1] < floor


def within_range(columns: Array, covariance: Array, needed: Array) -> Array:
    """The columns, less their parts along the covariance's null directions if that is `needed`."""
    covariance = jax.lax.stop_gradient(covariance)

    def null_directions(_: Array) -> Array:
        scale, floor = safe_rsqrt(diagonal(covariance)), resolution(covariance)
        constants = jnp.diag(jnp.where(scale == 0, 1, 0))
        values, vectors = unstacked(eigh, covariance * scale[:, None] * scale[None] + constants)
        vectors = scale[:, None] * jnp.where(jnp.abs(vectors) > floor, vectors, 0)
        return jnp.where(
            (values < floor * values[-1])[None], unstacked(jnp.linalg.qr, vectors)[0], 0
        )

    null = if_needed(needed, null_directions, jnp.zeros_like(covariance))
    return columns - matmul(null, matmul(null.T, columns))
