"""What a metric has learnt: which columns matter, and how repeatable a measurement is."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats, as_points
from ssml_jax._boundary.checks import check_shape
from ssml_jax._boundary.ids import as_subjects
from ssml_jax._boundary.jit import compiled, whole
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Ids, PerRow, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.guards import all_finite, epsilon, only_if, safe_divide
from ssml_jax._kernels.products import matmul
from ssml_jax.metric.mahalanobis import Metric
from ssml_jax.metric.standardised import standardised


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Reliability:
    """The share of a single row's variance that is between subjects.

    Attributes:
        columns: (d,) that of each column, its intraclass correlation. A constant has NaN. An
            estimate can be negative.
        overall: The mean over the columns that vary, which does not depend on their units.
    """

    columns: Array
    overall: Array


@compiled("num_groups", shifts=[Shift(("x",))], squared="x")
def reliability(
    x: Rows, groups: Ids, *, num_groups: int, where: PerRow | None = None
) -> Reliability:
    """Each column's one-way intraclass correlation, R_jj / (R_jj + S_jj).

    R is `signal_covariance` and S the covariance within subjects. For the reliability of learnt
    directions, pass the transformed rows of subjects that the fit has not seen.

    Args:
        x: (N, d), one view a row.
        groups: (N,) each row's subject.
        num_groups: An upper bound on the number of subjects.
        where: (N,) booleans. Rows marked False are left out.

    Returns:
        A `Reliability`. It is NaN unless there are two subjects, and one with two rows.

    >>> reliability([[0, 1], [0, 2], [4, 2], [4, 1]], [0, 0, 1, 1], num_groups=2).columns.tolist()
    [1.0, -1.0]
    """
    x = as_points("x", x)
    subjects = as_subjects(groups, num_groups, len(x), where)
    z, spreads = standardised(x, subjects.used)
    counts, means = subjects.counts.astype(x.dtype), subjects.means(z)
    m, total = (counts > 0).sum(dtype=x.dtype), counts.sum()
    noise = jnp.square(subjects.centred(z)).sum(axis=0) / (total - m)
    typical_views = (total - jnp.square(counts).sum() / total) / (m - 1)
    signal = (matmul(counts, jnp.square(means)) / (m - 1) - noise) / typical_views
    columns = only_if(spreads > 0, signal / (signal + noise))
    valid = subjects.valid & all_finite(spreads) & (m > 1) & (total > m)
    return only_if(valid, Reliability(columns, columns.mean(where=spreads > 0)))


@whole
@compiled()
def repeats_needed(single: ArrayLike, target: ArrayLike) -> Array:
    """How many rows to average for a wanted reliability, by the Spearman-Brown formula.

        n = ceil(target (1 - single) / (single (1 - target)))

    Args:
        single: The reliability of one row, of any shape.
        target: The wanted one, between 0 and 1.

    Returns:
        n, at least 1: an `int` for one value outside `jit`, and otherwise whole floats. It
        is infinite where `single` is not positive.

    >>> repeats_needed(0.5, 0.8)
    4
    """
    single, target = jnp.broadcast_arrays(*as_floats(single, target))
    exact = target * (1 - single) / (single * (1 - target))
    count = jnp.maximum(jnp.ceil(exact * (1 - 4 * epsilon(exact) / (1 - target))), 1)
    return only_if((target > 0) & (target < 1), jnp.where(single <= 0, jnp.inf, count))


@compiled()
def feature_importances(metric: Metric, spreads: ArrayLike) -> Array:
    """Each column's share of sum_j M_jj s_j^2, which a change of its unit leaves as it is.

    Replacing column j of a row by another row's value moves the row by a mean squared distance of
    2 M_jj s_j^2. A column can matter because it carries signal, or because it cancels noise.

    Args:
        metric: M, for d features.
        spreads: (d,) s, the columns' standard deviations.

    Returns:
        (d,) shares that sum to 1, or zeros if the metric is zero.

    >>> feature_importances(Metric(jnp.array([[1.0], [0.5]]), jnp.ones(1)), [1, 2]).tolist()
    [0.5, 0.5]
    """
    factor, spreads = as_floats(metric.factor, spreads)
    check_shape("spreads", spreads, len(factor))
    moves = factor * spreads[:, None]
    squares = jnp.square(safe_divide(moves, jnp.abs(moves).max())).sum(axis=1)
    return safe_divide(squares, squares.sum())
