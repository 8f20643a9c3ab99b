"""A Mahalanobis metric, held as a factor (Wang, Section 3.1)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats
from ssml_jax._boundary.checks import check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.roles import Measured, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.factorisations import orthonormal
from ssml_jax._kernels.guards import safe_divide, safe_sqrt
from ssml_jax._kernels.products import einsum, matmul, scatter


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Metric:
    """The squared distance D_M(a, b) = (a - b)' M (a - b), with M = LL' and ||M||_F = 1.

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


@compiled()
def metric_error(a: Metric, b: Metric) -> Array:
    """||A - B||_F for the matrices of two metrics, in the span of their factors.

    It is a norm, and `theory.estimation_error` predicts its square. It forms no d x d matrix, and
    stays accurate when the two are nearly the same.

    Args:
        a: A metric of d features.
        b: Another, of any rank.

    Returns:
        A scalar, which is at most sqrt(2) for metrics of unit norm.

    >>> across, up = (Metric(jnp.eye(2)[:, i : i + 1], jnp.ones(1)) for i in (0, 1))
    >>> round(float(metric_error(across, up)), 3)
    1.414
    """
    if not (isinstance(a, Metric) and isinstance(b, Metric)):
        raise ValueError("a and b need to be Metrics, such as a fit's `metric` or `metric_`")
    first, second = as_floats(a.factor, b.factor)
    check_shape("a's factor", first, "features", "rank")
    check_shape("b's factor", second, len(first), "rank")
    both = jax.lax.stop_gradient(jnp.concatenate([first, second], axis=1))
    if len(both) > max(2 * both.shape[1], 32):
        basis = orthonormal(both).T
        first, second = matmul(basis, first), matmul(basis, second)
    return safe_sqrt(jnp.square(scatter(first.T) - scatter(second.T)).sum())


def normalised_metric(factor: Array, eigenvalues: Array) -> Metric:
    """Scale L to ||LL'||_F = 1, and sign its columns alike on every backend."""
    peaks = jnp.take_along_axis(factor, jnp.abs(factor).argmax(axis=0)[None], axis=0)
    return Metric(unit_norm(factor * jnp.sign(peaks)), eigenvalues)


def unit_norm(factor: Array) -> Array:
    """The multiple of L with ||LL'||_F = 1, or zero if L is."""
    factor = safe_divide(factor, jnp.abs(factor).max())
    norm = safe_sqrt(jnp.square(scatter(factor)).sum())
    return safe_divide(factor, safe_sqrt(norm))


def equalised(metric: Metric) -> Metric:
    """The isotropic form of a metric with orthogonal columns: equal weights on those it keeps."""
    lengths = safe_sqrt(jnp.square(metric.factor).sum(axis=0))
    return normalised_metric(safe_divide(metric.factor, lengths[None]), metric.eigenvalues)
