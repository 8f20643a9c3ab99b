"""The two-covariance model, also called PLDA, and its likelihood ratio."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import relu

from ssml_jax._boundary.casts import ArrayLike, as_floats, as_points
from ssml_jax._boundary.checks import check_shape
from ssml_jax._boundary.ids import as_subjects
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Ids, Measured, PerRow, Rows
from ssml_jax._kernels.eigen import top_eigenpairs
from ssml_jax._kernels.guards import (
    all_finite,
    epsilon,
    if_needed,
    only_if,
    safe_divide,
    safe_rsqrt,
)
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.products import einsum, matmul
from ssml_jax._kernels.scales import unit_if_extreme
from ssml_jax._kernels.tiles import map_rows
from ssml_jax._kernels.whitening import shrunk, whitener
from ssml_jax.metric.moments import Moments, moments_of, noise_covariance, signal_covariance
from ssml_jax.metric.spectral import DEFAULT_SHRINKAGE
from ssml_jax.metric.tuning import check_order
from ssml_jax.metric.wide import is_wide

DEFAULT_FLOOR = 0.5


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SubjectModel:
    """A row is the mean, plus its subject's Gaussian signal, plus its own Gaussian noise.

    In the coordinates that `whiten` gives, the noise has variance 1, the signal has the
    `variances`, and both are uncorrelated. A model of a wide table holds no d x d matrix.

    Attributes:
        mean: (d,) the mean row.
        gains: (d,) what multiplies the centred columns first.
        span: (d, r) an orthonormal basis of a wide table's rows. Otherwise None, and r is d.
        basis: (r, r) the map from there to the whitened coordinates.
        signal: (r,) the estimated signal variances, descending and not negative.
        signal_floor: What is added to the signal variance in every direction.
        outside: One over the noise's standard deviation outside the span.
    """

    mean: Array
    gains: Array
    span: Array | None
    basis: Array
    signal: Array
    signal_floor: Array
    outside: Array

    @property
    def variances(self) -> Array:
        """The signal variance of each whitened coordinate."""
        extra = 0 if self.span is None else len(self.mean)
        return jnp.pad(self.signal, (0, extra)) + self.signal_floor

    @compiled()
    def whiten(self, x: Rows) -> Array:
        """The whitened coordinates of rows.

        Args:
            x: (N, d) rows.

        Returns:
            (N, d). With a `span` it is (N, r + d), and ends with each row's part outside the span.

        >>> subject_model([0, 2, 8, 10], [0, 0, 1, 1], num_groups=2).whiten([5]).tolist()
        [[0.0]]
        """
        x = as_points("x", x)
        check_shape("x", x, "rows", len(self.mean))
        x, mean = as_floats(x, self.mean)
        return self._linear(x - mean[None])

    def _linear(self, centred: Array) -> Array:
        """`whiten` for rows that are already centred."""
        model = jax.tree.map(lambda x: x.astype(centred.dtype), self)
        scaled = centred * model.gains[None]
        if model.span is None:
            return matmul(scaled, model.basis)
        inside = matmul(scaled, model.span)
        rest = model.outside * (scaled - matmul(inside, model.span.T))
        return jnp.concatenate([matmul(inside, model.basis), rest], axis=1)


@compiled("num_groups", squared="x")
def subject_model(
    x: Rows,
    groups: Ids,
    *,
    num_groups: int,
    shrinkage: ArrayLike = DEFAULT_SHRINKAGE,
    signal_floor: ArrayLike = DEFAULT_FLOOR,
    where: PerRow | None = None,
) -> SubjectModel:
    """Estimate the two covariances of a table of repeated measures.

    The noise covariance is S = (1 - g) S_w + g tr(S_w) I / d, for the covariance S_w within
    subjects. The signal covariance is R-hat, less its negative part against S, plus c S. With few
    subjects R-hat misses directions in which new subjects differ, and c keeps them.

    Args:
        x: (N, d), one view a row. The smaller of N and d can be at most 10,000.
        groups: (N,) each row's subject.
        num_groups: An upper bound on the number of subjects.
        shrinkage: g, from 0 to 1. A table with more columns than rows needs some.
        signal_floor: c, which is not negative.
        where: (N,) booleans. Rows marked False are left out.

    Returns:
        A `SubjectModel`. It is NaN unless there are two subjects, and one with two rows.

    >>> subject_model([0, 2, 8, 10], [0, 0, 1, 1], num_groups=2).mean.tolist()
    [5.0]
    """
    x = as_points("x", x)
    check_order(x)
    subjects, dim = as_subjects(groups, num_groups, len(x), where), x.shape[1]
    centred, mean = centre(x, subjects.used)
    span, rows = span_of(centred / (unit := unit_if_extreme(centred)))
    inner = model_of_moments(moments_of(rows, subjects), shrinkage, signal_floor, dim)
    return in_columns(inner, mean, jnp.ones_like(mean) / unit, span)


def span_of(centred: Array) -> tuple[Array | None, Array]:
    """A basis for the rows of a wide table and their coordinates in it, or None and the rows."""
    if not is_wide(*centred.shape):
        return None, centred
    span, triangle = jnp.linalg.qr(centred.T)
    return span, triangle.T


@compiled("dim")
def model_of_moments(
    moments: Moments, shrinkage: ArrayLike, signal_floor: ArrayLike, dim: int
) -> SubjectModel:
    """The model in the moments' own coordinates, which may be those of a span in `dim` features."""
    signal, noise = signal_covariance(moments), noise_covariance(moments)
    shrinkage, floor = (jnp.asarray(x, noise.dtype) for x in (shrinkage, signal_floor))
    basis = whitener(shrunk(noise, shrinkage, dim), signal + noise)
    values, rotation = top_eigenpairs(matmul(matmul(basis.T, signal), basis), len(signal), 1.0)
    outside = safe_rsqrt(shrinkage * jnp.trace(noise) / dim)
    ones, basis = jnp.ones_like(values), matmul(basis, rotation)
    model = SubjectModel(moments.mean, ones, None, basis, relu(values), floor, outside)
    return only_if(all_finite(values, floor) & (floor >= 0), model)


def in_columns(
    inner: SubjectModel, origin: Array, gains: Array, span: Array | None
) -> SubjectModel:
    """A model of the coordinates of (x - origin) gains in a span, as a model of x."""
    mean = inner.mean if span is None else matmul(span, inner.mean)
    mean = origin + safe_divide(mean, gains)
    return SubjectModel(
        mean, gains, span, inner.basis, inner.signal, inner.signal_floor, inner.outside
    )


@compiled()
def match_scores(model: SubjectModel, a: Measured, b: Measured, *, counts: ArrayLike = 1) -> Array:
    """The log likelihood ratio of "one subject" against "two subjects", for all pairs of rows.

    In a whitened coordinate of signal variance l, a new row of a subject whose n rows have the mean
    b is N(k b, 1 + k / n), with k = n l / (1 + n l). A stranger's row is N(0, 1 + l).

    Args:
        model: The `SubjectModel`.
        a: (A, d) rows.
        b: (B, d) rows, or the mean rows of enrolled subjects.
        counts: n, or (B,): how many rows each row of `b` is the mean of.

    Returns:
        (A, B) scores, of which a larger one means more alike.

    >>> model = subject_model([0, 2, 8, 10], [0, 0, 1, 1], num_groups=2)
    >>> (match_scores(model, [1], [2, 9]) > 0).tolist()
    [[True, False]]
    """
    return whitened_scores(model, model.whiten(a), model.whiten(b), counts)


@compiled()
def whitened_scores(model: SubjectModel, a: Array, b: Array, counts: ArrayLike) -> Array:
    """`match_scores` for whitened rows."""
    a, b, signal = as_floats(a, b, model.variances)
    counts = jnp.asarray(counts, a.dtype)
    if counts.ndim:
        check_shape("counts", counts, len(b))
    signal, counts = signal[None], only_if(counts >= 1, counts).reshape(-1, 1)
    pull = counts * signal / (1 + counts * signal)
    spread = 1 + pull / counts
    logs = jnp.log((1 + signal) / spread)
    # A span's outside has d coordinates, but only d - r dimensions.
    constants = logs.sum(axis=1) - (a.shape[1] - len(model.mean)) * logs[:, -1]
    own = einsum("ak,bk->ab", jnp.square(a), 1 / (1 + signal) - 1 / spread)
    theirs = constants - (jnp.square(pull * b) / spread).sum(axis=1)
    scores = einsum("ak,bk->ab", a, pull * b / spread) + (own + theirs[None]) / 2

    def by_differences(a: Array) -> Array:
        misses = jnp.square(a[:, None] - (pull * b)[None]) / spread[None]
        return (constants[None] + ((jnp.square(a) / (1 + signal))[:, None] - misses).sum(2)) / 2

    cancels = signal.max() * epsilon(signal) > 1e-3  # The products are as large as the signal.
    return if_needed(cancels, lambda _: map_rows(by_differences, a, max(b.size, 1), 1), scores)


@compiled()
def as_distances(model: SubjectModel, whitened: Array) -> tuple[Array, Array]:
    """Points z and offsets u for which the score is a constant less |z_a - z_b|^2 + u_a + u_b."""
    signal = model.variances.astype(whitened.dtype)
    points = whitened * jnp.sqrt(signal / (2 + 4 * signal))[None]
    return points, -matmul(jnp.square(whitened), signal / (2 * (1 + signal) * (1 + 2 * signal)))


def size_weights(model: SubjectModel) -> Array:
    """The u of a whitened row's *size* sum u z^2, by which its score with the mean row falls."""
    signal = model.variances
    return jnp.square(signal) / (2 * (1 + signal) * (1 + 2 * signal))
