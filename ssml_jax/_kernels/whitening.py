"""Coordinates in which a covariance is the identity."""

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.eigen import resolution, scaled_eigenvectors, top_eigenpairs
from ssml_jax._kernels.factorisations import eigh, unstacked
from ssml_jax._kernels.guards import if_needed, only_if, safe_divide, safe_sqrt
from ssml_jax._kernels.products import matmul


def shrunk(covariance: Array, shrinkage: Array, dim: int) -> Array:
    """(1 - g) C + g tr(C) I / d. The matrix may be in the coordinates of a subspace of the d."""
    sphere = jnp.trace(covariance) / dim * jnp.eye(len(covariance), dtype=covariance.dtype)
    return only_if(
        (shrinkage >= 0) & (shrinkage <= 1), (1 - shrinkage) * covariance + shrinkage * sphere
    )


def whitener(covariance: Array, total: Array) -> Array:
    """A matrix W with W'CW = I, for data whose whole covariance is `total`.

    Features are brought to one scale first, so that their units cost no precision. A variance below
    the rounding level is raised to it, and a direction in which nothing varies gets no weight.
    """
    floor, total = resolution(covariance), jax.lax.stop_gradient(total)
    scale = safe_divide(1, safe_sqrt(jnp.maximum(jnp.diag(covariance), floor * jnp.diag(total))))
    scaled = covariance * scale[:, None] * scale[None]
    values, vectors = top_eigenpairs(scaled, len(scaled))
    basis = scale[:, None] * scaled_eigenvectors(
        scaled, values, vectors, lambda values: 1 / jnp.sqrt(jnp.maximum(values, floor))
    )
    return within_range(basis, total, values[-1] < floor)


def within_range(columns: Array, covariance: Array, needed: Array) -> Array:
    """The columns, less their parts along the covariance's null directions if that is `needed`."""
    covariance = jax.lax.stop_gradient(covariance)

    def null_directions(_: Array) -> Array:
        scale, floor = safe_divide(1, safe_sqrt(jnp.diag(covariance))), resolution(covariance)
        constants = jnp.diag(jnp.where(scale == 0, 1, 0))
        values, vectors = unstacked(eigh, covariance * scale[:, None] * scale[None] + constants)
        vectors = scale[:, None] * jnp.where(jnp.abs(vectors) > floor, vectors, 0)
        return jnp.where(
            (values < floor * values[-1])[None], unstacked(jnp.linalg.qr, vectors)[0], 0
        )

    null = if_needed(needed, null_directions, jnp.zeros_like(covariance))
    return columns - matmul(null, matmul(null.T, columns))
