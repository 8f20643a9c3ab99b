"""Rows with missing cells, under the two-covariance model."""

from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats, as_points
from ssml_jax._boundary.checks import check_shape
from ssml_jax._boundary.ids import as_subjects
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Ids, PerRow, Rows
from ssml_jax._kernels import draws
from ssml_jax._kernels.guards import all_finite, epsilon, only_if, safe_divide, safe_rsqrt
from ssml_jax._kernels.permutations import random_places
from ssml_jax._kernels.subjects import Subjects
from ssml_jax.matching.model import SubjectModel, in_columns, model_of_moments, span_of
from ssml_jax.metric.moments import Moments, moments_of, noise_covariance
from ssml_jax.metric.tuning import NUM_FOLDS, check_order

_FLOOR = 0.1  # The signal floor of the model that fills gaps.
_LEAST_SHRINKAGE = 1e-3  # It bounds the condition of the equations for the gaps.
_MOST_STEPS = 2000


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Completion:
    """The result of `complete_rows`.

    Attributes:
        rows: (N, d) the table to fit a metric on. If m subjects have over m + 10 d rows, each gap
            is drawn given its subject's observed cells, which leaves the covariances consistent.
            With fewer, draws add more error than they remove, and this is `expected`.
        expected: (N, d) the table, with each gap at its mean given the observed cells of its row.
            These are the rows as `fill_gaps` would give them for new subjects.
        model: The `SubjectModel` with which to fill the gaps of new rows.
    """

    rows: Array
    expected: Array
    model: SubjectModel


@compiled("num_groups", gaps="x")
def fill_gaps(
    model: SubjectModel,
    x: Rows,
    *,
    groups: Ids | None = None,
    num_groups: int | None = None,
    key: Array | None = None,
) -> Array:
    """Replace each NaN by its conditional mean, m_g + C_go C_oo^-1 (x_o - m_o).

    Here g are the gaps, o the observed cells, and C the model's covariance. Conjugate gradients
    solve the equations, so no matrix is formed for a pattern of gaps.

    Args:
        model: A `SubjectModel`, such as that of `complete_rows`.
        x: (N, d) rows with NaN for the gaps.
        groups: (N,) each row's subject, to condition on all its rows. By default rows stand alone.
        num_groups: An upper bound on the number of subjects. Needed with `groups`.
        key: If given, the gaps are drawn from their conditional law.

    Returns:
        (N, d) rows, whose observed cells are unchanged. A gap stays NaN if its subject has an
        infinite cell, or if the equations could not be solved.

    >>> model = subject_model([[0, 0], [1, 1], [8, 8], [9, 9]], [0, 0, 1, 1], num_groups=2)
    >>> round(float(fill_gaps(model, [[7, jnp.nan]])[0, 1]))
    7
    """
    x, _ = as_floats(as_points("x", x), model.mean)
    check_shape("x", x, "rows", len(model.mean))
    if groups is None:
        groups, num_groups = jnp.arange(len(x)), len(x)
    subjects = as_subjects(groups, cast(int, num_groups), len(x))
    tol = epsilon(x) ** 0.75  # The gaps are then solved as well as their type allows.
    return only_if(subjects.valid, _filled(model, x, jnp.isnan(x), subjects, key, tol))


def _filled(
    model: SubjectModel,
    x: Array,
    gaps: Array,
    subjects: Subjects,
    key: Array | None,
    tol: Array | float,
) -> Array:
    """Minimise |root(x) - noise|^2 over the gaps, where root'root is a subject's precision."""
    mean, signal = model.mean.astype(x.dtype)[None], model.variances.astype(x.dtype)[None]
    pull = 1 - jax.lax.rsqrt(1 + subjects.counts.astype(x.dtype)[:, None] * signal)

    def decorrelated(z: Array) -> Array:  # This map is its own transpose.
        return z - (pull * subjects.means(z))[subjects.of_row]

    def root(centred: Array) -> Array:
        return decorrelated(model._linear(centred))

    def dot(a: Array, b: Array) -> Array:
        return subjects.sums((a * b).sum(axis=1))[subjects.of_row, None]

    def downhill(misfit: Array) -> Array:
        """The negative gradient, in units of each column's spread for good conditioning."""
        (slope,) = jax.linear_transpose(model._linear, start)(decorrelated(misfit))
        return jnp.where(gaps, units * slope, 0)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        centred, residual, direction, size, count = state
        image = root(units * direction)
        length = jnp.where(size > goal, safe_divide(size, dot(image, image)), 0)
        residual -= length * downhill(image)
        smaller = dot(residual, residual)
        turned = residual + jnp.where(size > goal, safe_divide(smaller, size), 0) * direction
        return centred + length * units * direction, residual, turned, smaller, count + 1

    units = safe_divide(1, model.gains.astype(x.dtype))[None]
    start = jnp.where(gaps | ~subjects.used[:, None], 0, x - mean)
    misfit = -root(start)
    if key is not None:
        misfit += jax.random.normal(key, misfit.shape, x.dtype)
    residual = downhill(misfit)
    size = dot(residual, residual)
    goal = tol**2 * size
    first: tuple[Array, ...] = start, residual, residual, size, jnp.int32(0)
    centred, *_, size, _ = jax.lax.while_loop(
        lambda state: (state[3] > goal).any() & (state[4] < _MOST_STEPS),
        step,
        first,
    )
    return jnp.where(gaps, only_if((size <= goal) & jnp.isfinite(size), centred + mean), x)


@compiled("num_groups", gaps="x")
def complete_rows(
    key: Array,
    x: Rows,
    groups: Ids,
    *,
    num_groups: int,
    num_rounds: ArrayLike = 12,
    where: PerRow | None = None,
) -> Completion:
    """Fit the two-covariance model to the observed cells, and complete the table from it.

    This is stochastic EM, which assumes that cells are missing at random. The subjects are dealt
    into four folds. In each round, the gaps of each fold are drawn from the model of the other
    three, so that no row explains itself.

    Args:
        key: Draws the folds and the gaps.
        x: (N, d) rows with NaN for the gaps. The smaller of N and d can be at most 10,000.
        groups: (N,) each row's subject.
        num_groups: An upper bound on the number of subjects.
        num_rounds: How many rounds to make. Raise it if most of a column is missing.
        where: (N,) booleans. Rows marked False are left out.

    Returns:
        A `Completion`. It is NaN if a column has no observed cell, or a cell is infinite.

    >>> x = [[0, 1], [1, jnp.nan], [8, 9], [9, 7]]
    >>> done = complete_rows(jax.random.key(0), x, [0, 0, 1, 1], num_groups=2)
    >>> bool(jnp.isfinite(done.rows).all())
    True
    """
    x = as_points("x", x)
    check_order(x)
    subjects = as_subjects(groups, num_groups, len(x), where)
    gaps, seen = jnp.isnan(x) & subjects.used[:, None], ~jnp.isnan(x) & subjects.used[:, None]
    origin = jnp.take_along_axis(x, seen.argmax(axis=0)[None], axis=0)[0]
    origin += jnp.where(seen, x - origin[None], 0).sum(axis=0) / seen.sum(axis=0, dtype=x.dtype)
    centred = jnp.where(seen, x - origin[None], 0)
    gains = safe_rsqrt(jnp.square(centred).mean(axis=0, where=seen))
    z = centred * gains[None]

    fold_key, draw_key = draws.split(key)
    folds = random_places(fold_key, jnp.minimum(subjects.counts, 2)) % NUM_FOLDS
    crossed = (subjects.counts > 1).sum() >= NUM_FOLDS

    def fitted(rows: Array, among: Subjects, origin: Array, gains: Array) -> SubjectModel:
        span, coordinates = span_of(rows)
        moments = moments_of(coordinates, among)
        inner = model_of_moments(moments, _shrinkage(moments, len(gains)), _FLOOR, len(gains))
        return in_columns(inner, origin, gains, span)

    def turn(index: Array, tables: tuple[Array, Array]) -> tuple[Array, Array]:
        (rows, expected), held = tables, folds == index % NUM_FOLDS
        model = fitted(
            rows, subjects.among(~(held & crossed)), jnp.zeros_like(gains), jnp.sign(gains)
        )
        here, key = gaps & held[subjects.of_row, None], draws.fold_in(draw_key, index)
        rows = _filled(model, rows, here, subjects, key, 1e-3)
        alone = as_subjects(jnp.arange(len(x)), len(x), len(x), subjects.used)
        last = here & (index >= count - NUM_FOLDS)
        return rows, _filled(model, expected, last, alone, None, 1e-3)

    rounds = jnp.maximum(jnp.asarray(num_rounds, jnp.int32), 1)
    count = jnp.where(gaps.any(), NUM_FOLDS * rounds, 0)
    tables = jax.lax.fori_loop(jnp.int32(0), count, turn, (z, z))
    model = fitted(tables[0], subjects, origin, gains)
    rows, expected = (
        jnp.where(gaps, origin[None] + safe_divide(t, gains[None]), x) for t in tables
    )
    repeats = jnp.maximum(subjects.counts - 1, 0).sum()
    rows = jnp.where(repeats > 10 * len(gains), rows, expected)
    valid = all_finite(origin, gains, model.basis) & subjects.valid
    return only_if(valid, Completion(rows, expected, model))


def _shrinkage(moments: Moments, dim: int) -> Array:
    """The oracle approximating shrinkage of the noise (Chen, Wiesel, Eldar and Hero, 2010)."""
    noise, count = noise_covariance(moments), moments.total_views - moments.num_samples
    squares, trace = jnp.square(noise).sum(), jnp.square(jnp.trace(noise))
    excess = (count + 1) * (squares - trace / dim)
    return jnp.clip(jnp.where(excess > 0, (squares + trace) / excess, 1), _LEAST_SHRINKAGE, 1)
