"""The energy statistic and its permutation test (Wang, Section 4.2)."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base.boundary import compiled
from ssml_jax._base.casts import ArrayLike, as_labels, as_points
from ssml_jax._base.checks import check_choice, check_count
from ssml_jax._base.guards import all_finite, epsilon, only_if, safe_sqrt
from ssml_jax._base.products import centre, einsum, matmul, squared_distances
from ssml_jax._base.tiles import tiles, untile

_TILE_ENTRIES = 2**20  # Of the distance matrix, held at a time.
_LABEL_ENTRIES = 2**23  # Of the permuted labels, held at a time.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class EnergyTest:
    """The observed `statistic`, and its permutation `pvalue`."""

    statistic: Array
    pvalue: Array


@compiled("exponent")
def energy_statistic(z: ArrayLike, y: ArrayLike, *, exponent: int = 2) -> Array:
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
    return only_if(valid, _statistics(z, (y == 1)[:, None], exponent)[0][0])


@compiled("exponent", "num_permutations", "num_groups")
def energy_test(
    key: Array,
    z: ArrayLike,
    y: ArrayLike,
    *,
    exponent: int = 2,
    num_permutations: int = 999,
    groups: ArrayLike | None = None,
    num_groups: int | None = None,
) -> EnergyTest:
    """The permutation test on `energy_statistic` (Wang, Section 4.2).

    p = (1 + #{permuted E >= observed E}) / (1 + num_permutations). Statistics that are equal up
    to rounding count as ties.

    Args:
        key: Draws the permutations.
        z: (s, d) points.
        y: (s,) each point's arm, 0 or 1.
        exponent: 2 or 1, as in `energy_statistic`.
        num_permutations: How many to draw.
        groups: (s,) each row's subject, in 0, ..., num_groups - 1, if subjects have several rows.
            Whole subjects are then permuted. The result is NaN if a subject has both labels, or a
            label has fewer than two subjects.
        num_groups: An upper bound on the number of subjects. Needed with `groups`.
    """
    z, y, valid = _checked(z, y, exponent)
    check_count("num_permutations", num_permutations)
    if groups is None:
        units, unit_labels = None, y
    else:
        check_count("num_groups", num_groups)
        assert num_groups is not None
        units = as_labels("groups", groups, len(z), num_groups)
        unit_labels = jnp.full(num_groups, -1, y.dtype).at[units].max(y)
        valid &= (units >= 0).all() & (unit_labels[units] == y).all() & _two_of_each(unit_labels)

    count = -(-num_permutations * len(z) // _LABEL_ENTRIES)
    size = -(-num_permutations // count)

    def permuted(key: Array) -> tuple[Array, Array]:
        members = _random_subsets(key, unit_labels, size)
        members = members if units is None else members[units]
        return _statistics(z, jnp.concatenate([(y == 1)[:, None], members], axis=1), exponent)

    statistics, magnitudes = jax.lax.map(permuted, jax.random.split(key, count))
    observed = statistics[0, 0]
    slack = 16 * math.sqrt(len(z)) * epsilon(z) * magnitudes[0, 0]
    extreme = (untile(statistics[:, 1:], num_permutations) >= observed - slack).sum()
    pvalue = (1 + extreme).astype(z.dtype) / (1 + num_permutations)
    return only_if(valid & all_finite(observed, slack), EnergyTest(observed, pvalue))


def _checked(z: ArrayLike, y: ArrayLike, exponent: int) -> tuple[Array, Array, Array]:
    check_choice("exponent", exponent, (1, 2))
    z = as_points("z", z)
    if len(z) < 4:
        raise ValueError(f"z has {len(z)} rows, but needs at least 4: two in each arm")
    y = as_labels("y", y, len(z), 2)
    return z, y, all_finite(z) & (y >= 0).all() & _two_of_each(y)


def _two_of_each(labels: Array) -> Array:
    return ((labels == 0).sum() >= 2) & ((labels == 1).sum() >= 2)


def _random_subsets(key: Array, labels: Array, count: int) -> Array:
    """(len(labels), count) uniform rearrangements of the 0s and 1s. Entries of -1 take no part.

    Selection sampling picks each in turn with chance (still needed) / (still to come), which is
    far cheaper than the sort behind `jax.random.permutation`.
    """
    present = labels >= 0
    to_come = jnp.cumsum(present[::-1])[::-1].astype(jnp.float32)
    uniform = jax.random.uniform(key, (len(labels), count), jnp.float32)
    draws = jnp.where(present[:, None], (uniform * to_come[:, None]).astype(jnp.int32), len(labels))

    def select(needed: Array, draw: Array) -> tuple[Array, Array]:
        chosen = draw < needed
        return needed - chosen.astype(needed.dtype), chosen

    return jax.lax.scan(select, jnp.full(count, (labels == 1).sum(), jnp.int32), draws)[1]


def _statistics(z: Array, members: Array, exponent: int) -> tuple[Array, Array]:
    """E for each column of the (s, P) memberships, and the size of the terms that cancel in it.

    E is unchanged when a_i + a_j is taken from every D_ij with i != j. Choosing a to make the rows
    sum to zero leaves one quadratic form in the centred labels c, so that all permutations share
    one product:

        E = -(c'Dc + 2 sum a_i c_i^2) (2 / (s1 s0) + 1 / (s1 (s1 - 1)) + 1 / (s0 (s0 - 1)))
    """
    s = float(len(z))
    s1 = members.astype(z.dtype).sum(axis=0)
    s0 = s - s1
    contrasts = jnp.where(members, s0[None] / s, -s1[None] / s)
    if exponent == 2:
        z, _ = centre(z)
        form = -2 * jnp.square(einsum("sp,sd->pd", contrasts, z)).sum(axis=1)
        norms = jnp.square(z).sum(axis=1)
        row_sums = s * norms + norms.sum()
    else:
        form, row_sums = _distance_forms(z, contrasts)
    effects = (row_sums - row_sums.sum() / (2 * (s - 1))) / (s - 2)
    diagonal = 2 * matmul(effects, jnp.square(contrasts))
    weight = 2 / (s1 * s0) + 1 / (s1 * (s1 - 1)) + 1 / (s0 * (s0 - 1))
    return -weight * (form + diagonal), weight * (jnp.abs(form) + jnp.abs(diagonal))


def _distance_forms(z: Array, contrasts: Array) -> tuple[Array, Array]:
    """c'Dc for each column c, and D's row sums, from a tile of the Euclidean D at a time."""

    @jax.checkpoint
    def tile(rows: tuple[Array, Array]) -> tuple[Array, Array]:
        distances = safe_sqrt(squared_distances(rows[0], z))
        return (rows[1] * matmul(distances, contrasts)).sum(axis=0), distances.sum(axis=1)

    limit = max(_TILE_ENTRIES // len(z), 32)
    forms, row_sums = jax.lax.map(tile, (tiles(z, limit), tiles(contrasts, limit)))
    return forms.sum(axis=0), untile(row_sums, len(z))
