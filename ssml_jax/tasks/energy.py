"""The energy statistic and its permutation test (Wang, Section 4.2)."""

import math
from dataclasses import dataclass, field
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._boundary.arguments import is_traced
from ssml_jax._boundary.casts import ArrayLike, as_float, as_labels, as_points
from ssml_jax._boundary.checks import check_choice, check_count, check_unused
from ssml_jax._boundary.ids import as_subjects
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Ids, Rows, TwoArms
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.energies import (
    Energies,
    count_as_extreme,
    energies,
    mean_shifted_distances,
    resolution,
)
from ssml_jax._kernels.guards import all_finite, only_if
from ssml_jax._kernels.origins import typical_row
from ssml_jax._kernels.permutations import pvalue_of, under_permutations
from ssml_jax._kernels.scales import unit_of
from ssml_jax._kernels.subjects import Subjects


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class EnergyTest:
    """The result of `energy_test`.

    Attributes:
        statistic: The observed energy statistic.
        pvalue: Its permutation p-value.
        num_permutations: How many were drawn, if that is known.
    """

    statistic: Array
    pvalue: Array
    num_permutations: int | None = field(default=None, metadata={"static": True})

    def rejects(self, level: ArrayLike = 0.05) -> Array:
        """Whether the test rejects, as a number whose mean over replicates is the power.

        Args:
            level: The type I error. One below 1 / (1 + num_permutations), which no p-value can
                reach, raises `ValueError`, or gives NaN if it is traced.

        Returns:
            1 if the p-value is at most `level`, 0 if it is above, and NaN if it is NaN. A plain
            `pvalue <= level` would count a failed test as one that accepts.

        >>> test = EnergyTest(jnp.zeros(3), jnp.array([0.01, 0.5, jnp.nan]))
        >>> test.rejects(0.05).tolist()
        [1.0, 0.0, nan]
        """
        pvalue = as_float(self.pvalue)
        valid = self.num_permutations is None or reaches(level, self.num_permutations)
        pvalue, level, valid = jnp.broadcast_arrays(pvalue, jnp.asarray(level, pvalue.dtype), valid)
        return only_if(valid & ~jnp.isnan(pvalue + level), (pvalue <= level).astype(pvalue.dtype))


def reaches(level: ArrayLike, num_permutations: int) -> Array | bool:
    """Whether so many permutations can give a p-value of `level`. A known level has to pass."""
    least = (1 - 1e-6) / (1 + num_permutations)
    if is_traced(level):
        return jnp.asarray(level) >= least
    if 0 < (lowest := float(np.min(np.asarray(level)))) < least:
        raise ValueError(
            f"level is {lowest:g}, but {num_permutations} permutations give no p-value below "
            f"{1 / (1 + num_permutations):.3g}. It needs num_permutations of at least "
            f"{math.ceil((1 - 1e-6) / lowest) - 1}, and ten times that to lose little power."
        )
    return True


@compiled("exponent", shifts=[Shift(("z",))])
def energy_statistic(z: Rows, y: TwoArms, *, exponent: int = 2) -> Array:
    """The U-statistic E = 2 mean(D across) - mean(D within 0) - mean(D within 1) (Wang, 4.2).

    It is NaN if an arm has fewer than two points, or a label is neither 0 nor 1.

    Args:
        z: (s, d) points.
        y: (s,) each point's arm, 0 or 1.
        exponent: D = |a - b|^exponent. 2 is the paper's: it compares means, in linear time. 1 is
            Szekely's: it compares distributions, in quadratic time and linear memory.

    >>> round(float(energy_statistic([0, 2, 5, 6, 10], [0, 0, 1, 1, 1], exponent=1)), 4)
    6.6667
    """
    z, y, valid = _checked(z, y, exponent)
    # Subtracting a_i + a_j from each D_ij leaves E unchanged, and stops an outlier from causing
    # cancellation.
    across, within_0, within_1 = mean_shifted_distances(z / (unit := unit_of(z)), y == 1, exponent)
    return only_if(valid, _times(unit, 2 * across - within_0 - within_1, exponent))


@compiled("exponent", "num_permutations", "num_groups", shifts=[Shift(("z",))])
def energy_test(
    key: Array,
    z: Rows,
    y: TwoArms,
    *,
    exponent: int = 2,
    num_permutations: int = 999,
    groups: Ids | None = None,
    num_groups: int | None = None,
) -> EnergyTest:
    """The permutation test on `energy_statistic` (Wang, Section 4.2).

    p = (1 + #{permuted T >= observed T}) / (1 + num_permutations),    T = E / (D0 / s0 + D1 / s1)

    Here s is an arm's size and D its mean distance. The paper ranks by E alone, which rejects equal
    means too often when the smaller arm has the larger spread. For arms of one size both rank
    alike. With exponent 1, a row adds to D0 or D1 as if it were at most three times as far out as a
    typical row.

    Statistics that are equal up to rounding count as ties. If several far rows make the rounding so
    coarse that it decides the p-value, the result is NaN: drop them, or use float64.

    With `groups`, whole subjects are permuted. The distance of two subjects is the mean of D over
    their pairs of rows, so each subject counts once and pairs within a subject do not count.

    Args:
        key: Draws the permutations.
        z: (s, d) points.
        y: (s,) each point's arm, 0 or 1.
        exponent: 2 or 1, as in `energy_statistic`.
        num_permutations: How many to draw.
        groups: (s,) each row's subject, if subjects have several rows.
            The result is NaN if a subject is in both arms, or an arm has fewer than two subjects.
        num_groups: An upper bound on the number of subjects. Needed with `groups`.

    >>> x = jnp.arange(20.0)
    >>> bool(energy_test(jax.random.key(0), x, x >= 10).pvalue < 0.01)
    True
    """
    z, y, valid = _checked(z, y, exponent)
    check_count("num_permutations", num_permutations)
    subjects, arms, grouped = _permuted_units(y, groups, num_groups)
    z = (z - typical_row(z)[None]) / (unit := unit_of(z))

    def statistics(labellings: Array) -> Energies:
        return energies(z, labellings, exponent, subjects)

    observed, permuted = under_permutations(key, statistics, arms, num_permutations, len(z))
    extreme = count_as_extreme(observed, permuted, resolution(z, exponent))
    pvalue = pvalue_of(extreme, num_permutations, z.dtype)
    test = EnergyTest(_times(unit, observed.statistic, exponent), pvalue, num_permutations)
    return only_if(valid & grouped & (extreme >= 0), test)


def _permuted_units(
    y: Array, groups: ArrayLike | None, num_groups: int | None
) -> tuple[Subjects | None, Array, Array | bool]:
    """The subjects, the arm of each row or subject (-1 if it has no rows), and if that is sound."""
    if groups is None:
        check_unused("groups is not", num_groups=num_groups)
        return None, y, True
    subjects = as_subjects(groups, cast(int, num_groups), len(y))
    arms = jnp.full(num_groups, -1, y.dtype).at[subjects.of_row].max(y)
    return subjects, arms, subjects.valid & (arms[subjects.of_row] == y).all() & _two_of_each(arms)


def _times(unit: Array, statistic: Array, exponent: int) -> Array:
    """The statistic of points that are `unit` times as large."""
    return unit * (unit ** (exponent - 1) * statistic)


def _checked(z: ArrayLike, y: ArrayLike, exponent: int) -> tuple[Array, Array, Array]:
    check_choice("exponent", exponent, (1, 2))
    z = as_points("z", z)
    if len(z) < 4:
        raise ValueError(f"z has {len(z)} rows, but needs at least 4: two in each arm")
    y = as_labels("y", y, len(z), 2)
    return z, y, all_finite(z) & (y >= 0).all() & _two_of_each(y)


def _two_of_each(labels: Array) -> Array:
    return ((labels == 0).sum() >= 2) & ((labels == 1).sum() >= 2)
