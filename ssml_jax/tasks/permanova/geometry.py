"""Rows that are known by their coordinates or only by their distances, behind one interface."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.factorisations import eigenpairs, unstacked
from ssml_jax._kernels.guards import epsilon, safe_divide
from ssml_jax._kernels.products import einsum, matmul, scatter
from ssml_jax._kernels.subjects import Subjects


@dataclass(frozen=True)
class Geometry:
    """(n, d) points Y, or if `is_gram` their (n, n) inner products G, definite or not."""

    values: Array
    is_gram: bool

    def mapped(self, linear: Callable[[Array], Array]) -> "Geometry":
        """The geometry of the rows `linear(Y)`."""
        once = linear(self.values)
        return Geometry(linear(once.T) if self.is_gram else once, self.is_gram)

    def without(self, basis: Array) -> "Geometry":
        """The geometry of the residuals of Y on orthonormal columns."""
        if not self.is_gram:
            return Geometry(self.values - matmul(basis, matmul(basis.T, self.values)), False)
        image = self.times(basis)
        half = image - matmul(basis, matmul(basis.T, image)) / 2
        left, right = jnp.concatenate([basis, half], 1), jnp.concatenate([half, basis], 1)
        return Geometry(self.values - einsum("ik,jk->ij", left, right), True)

    def times(self, columns: Array) -> Array:
        """G times a matrix."""
        return matmul(self.values, columns if self.is_gram else matmul(self.values.T, columns))

    @property
    def squares(self) -> Array:
        """The diagonal of G."""
        return jnp.diag(self.values) if self.is_gram else jnp.square(self.values).sum(axis=1)


def design_bases(
    covariates: Array, indicators: Array, centre: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """Orthonormal bases of the centred covariates, and of what the labels' indicators add to them.

    A column that the earlier ones explain, to rounding, becomes a column of zeros.
    """

    def basis(columns: Array, earlier: Array) -> Array:
        columns = centre(safe_divide(columns, jnp.linalg.norm(columns, axis=0, keepdims=True)))
        for _ in range(2):
            columns -= matmul(earlier, matmul(earlier.T, columns))
        columns = matmul(columns, eigenpairs(scatter(columns))[1])[:, : len(columns)]
        vectors, sizes = unstacked(jnp.linalg.qr, columns)[0], jnp.linalg.norm(columns, axis=0)
        return jnp.where(sizes[None] > epsilon(columns) ** 0.5, vectors, 0)

    nuisance = basis(covariates, covariates[:, :0]) if covariates.size else covariates
    return nuisance, basis(indicators, nuisance)[:, : indicators.shape[1] - 1]


def leverages(basis: Array, subjects: Subjects, blocks: Subjects) -> Array:
    """Each subject's share in the fit of its own mean, by an orthonormal basis and block means."""
    sizes = jnp.maximum(subjects.counts, 1).astype(basis.dtype)
    shares = safe_divide(1, blocks.counts.astype(basis.dtype))[blocks.of_row]
    own = subjects.sums(jnp.where(blocks.used, shares, 0))
    return jnp.square(subjects.sums(basis)).sum(axis=1) / sizes + own
