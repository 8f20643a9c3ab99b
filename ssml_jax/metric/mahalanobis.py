"""A Mahalanobis metric, held as a factor (Wang, Section 3.1)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats, as_points
from ssml_jax._boundary.checks import check_choice, check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Measured, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.eigen import top_eigenpairs, weighted_eigenvectors
from ssml_jax._kernels.factorisations import orthonormal
from ssml_jax._kernels.guards import safe_divide, safe_rsqrt, safe_sqrt
from ssml_jax._kernels.products import einsum, matmul, scatter


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Metric:
    """The squared distance D_M(a, b) = (a - b)' M (a - b), with M = LL' and ||M||_F = 1.

    `as_metric` makes one from any factor or matrix. The constructor scales nothing.

    Attributes:
        factor: (d, K) L. A direction with no weight is a column of zeros.
        eigenvalues: (K,) descending, of the matrix that chose the directions: R-hat, BB', their
            whitened forms, or M itself for an optimised metric.

    >>> Metric(jnp.array([[1.0], [0.0]]), jnp.ones(1)).matrix.tolist()
    [[1.0, 0.0], [0.0, 0.0]]
    """

    factor: Array
    eigenvalues: Array

    @property
    def matrix(self) -> Array:
        """M, (d, d), or (..., d, d) for a stack of metrics such as `vmap` returns."""
        factor = jnp.asarray(self.factor)
        return einsum("...ik,...jk->...ij", factor, factor)

    @property
    def rank(self) -> Array:
        """The number of directions with weight, or -1 if the metric is NaN."""
        kept = (self.factor != 0).any(axis=-2).sum(axis=-1)
        return jnp.where(jnp.isnan(self.factor).any(axis=(-2, -1)), -1, kept)

    @compiled()
    def transform(self, x: Rows) -> Array:
        """Map points (..., d) to xL (..., K), whose squared Euclidean distances are D_M.

        A table's columns go by position, in the order of the fit, whatever their names.

        Args:
            x: (..., d) points.

        Returns:
            (..., K) points.

        >>> Metric(jnp.array([[1.0], [0.0]]), jnp.ones(1)).transform([3, 4]).tolist()
        [3.0]
        """
        return matmul(*as_floats(self._checked("x", x), self.factor))

    @compiled(shifts=[Shift(("a", "b"))])
    def distance(self, a: Measured, b: Measured) -> Array:
        """D_M, a squared distance, between points (..., d) whose leading axes broadcast.

        Args:
            a: (..., d) points.
            b: (..., d) points.

        Returns:
            (...) squared distances.

        >>> float(Metric(jnp.array([[1.0], [0.0]]), jnp.ones(1)).distance([0, 0], [3, 4]))
        9.0
        """
        a, b, _ = as_floats(self._checked("a", a), self._checked("b", b), self.factor)
        a, b = jnp.broadcast_arrays(a, b)
        return jnp.square(self.transform(a - b)).sum(axis=-1)

    @compiled()
    def equalised(self) -> "Metric":
        """The same directions with equal weights, which turns D* into D** at no further cost.

        The factor's columns have to be orthogonal, as they are unless the metric is whitened.

        Returns:
            A `Metric` with the same `eigenvalues` and `rank`.

        >>> flat = as_metric(factor=[[3.0, 0.0], [0.0, 1.0]]).equalised()
        >>> [round(float(x), 3) for x in jnp.diag(flat.matrix)]
        [0.707, 0.707]
        """
        squares = jnp.square(self.factor).sum(axis=-2, keepdims=True)
        rank = jnp.sign(squares).sum(axis=-1, keepdims=True)
        return Metric(self.factor * safe_rsqrt(squares * jnp.sqrt(rank)), self.eigenvalues)

    def _checked(self, name: str, x: ArrayLike) -> Array:
        x = jnp.asarray(x)
        if self.factor.ndim != 2:
            raise ValueError(
                f"The factor has shape {self.factor.shape}, so this is a stack of metrics. Map "
                "over it, as in jax.vmap(lambda metric: metric.transform(x))(stack)."
            )
        if x.shape[-1:] != self.factor.shape[:1]:
            raise ValueError(f"{name} has shape {x.shape}, but needs (..., {len(self.factor)})")
        return x


@compiled("rank")
def as_metric(
    *, factor: Measured | None = None, matrix: Measured | None = None, rank: int | None = None
) -> Metric:
    """The metric M / ||M||_F of an estimate of your own, given as a factor or as a matrix.

    Args:
        factor: (d, K) any L with M = LL', such as a model's `loadings`. A vector is one column.
        matrix: (d, d) M. Only its symmetric part matters to a distance, and a direction whose
            eigenvalue is not positive gets no weight.
        rank: How many of M's top directions to keep. The default is all.

    Returns:
        A `Metric` along M's own axes, whose `eigenvalues` are M's before the scaling.

    >>> round(float(as_metric(matrix=[[3.0, 0.0], [0.0, 4.0]]).distance([0, 0], [1, 0])), 3)
    0.6
    """
    if matrix is not None and factor is None:
        inner = as_points("matrix", matrix)
        check_shape("matrix", inner, len(inner), len(inner))
        inner = (inner + inner.T) / 2
    elif factor is not None and matrix is None:
        factor = as_points("factor", factor)
        inner = scatter(unit_norm(factor))
    else:
        raise ValueError("as_metric needs one of factor and matrix, and not both")
    rank = len(inner) if rank is None else rank
    check_count("rank", rank, high=len(inner), of="the estimate's number of columns")
    values, vectors = top_eigenpairs(inner, rank, least=0.0)
    weight = jnp.positive if factor is None else jnp.sign
    axes = weighted_eigenvectors(inner, values, vectors, weight, jnp.zeros_like(values))
    if factor is None:
        return normalised_metric(axes, values)
    columns = matmul(jnp.asarray(factor), axes)
    return normalised_metric(columns, jnp.square(columns).sum(axis=0))


@compiled("norm")
def metric_error(a: Metric, b: Metric, *, norm: str = "frobenius") -> Array:
    """||A - B|| for the matrices of two metrics, in the span of their factors.

    It is a norm, and `theory.estimation_error` predicts the square of the Frobenius one. It forms
    no d x d matrix, and stays accurate when the two are nearly the same.

    Args:
        a: A metric of d features.
        b: Another, of any rank. `as_metric` makes one from a factor or a matrix.
        norm: "frobenius", or "operator" for the largest size of an eigenvalue of A - B.

    Returns:
        A scalar, which is at most sqrt(2) for metrics of unit norm.

    >>> across, up = (Metric(jnp.eye(2)[:, i : i + 1], jnp.ones(1)) for i in (0, 1))
    >>> round(float(metric_error(across, up)), 3)
    1.414
    """
    if not (isinstance(a, Metric) and isinstance(b, Metric)):
        raise ValueError("a and b need to be Metrics, such as a fit's `metric` or as_metric's")
    check_choice("norm", norm, ("frobenius", "operator"))
    first, second = as_floats(a.factor, b.factor)
    check_shape("a's factor", first, "features", "rank")
    check_shape("b's factor", second, len(first), "rank")
    both = jax.lax.stop_gradient(jnp.concatenate([first, second], axis=1))
    if len(both) > max(2 * both.shape[1], 32):
        basis = orthonormal(both).T
        first, second = matmul(basis, first), matmul(basis, second)
    difference = scatter(first.T) - scatter(second.T)
    if norm == "operator":
        return jnp.abs(top_eigenpairs(difference, len(difference))[0]).max()
    return safe_sqrt(jnp.square(difference).sum())


def normalised_metric(factor: Array, eigenvalues: Array, orthogonal: bool = False) -> Metric:
    """The metric of a `signed` L, scaled to ||LL'||_F = 1."""
    return Metric(unit_norm(signed(factor), orthogonal), eigenvalues)


def signed(factor: Array) -> Array:
    """L with each column's largest entry positive, so that every backend gives the same signs."""
    return factor * jnp.where(factor.max(axis=0) < -factor.min(axis=0), -1, 1)[None]


def unit_norm(factor: Array, orthogonal: bool = False) -> Array:
    """The multiple of L with ||LL'||_F = 1, or zero if L is. `orthogonal` saves a product."""
    factor = safe_divide(factor, jnp.abs(factor).max())
    squares = jnp.square(jnp.square(factor).sum(axis=0) if orthogonal else scatter(factor)).sum()
    return factor * jnp.where(squares == 0, 1, squares) ** -0.25
