"""Mean distances within and across arms, and the energy statistic of many labellings at once.

A *unit* is what is permuted: a row, or a subject with all its rows. The statistic is unchanged when
a_i + a_j is taken from every distance D_ij. With a_i the distance of point i from a typical point,
that leaves K_ij = D_ij - a_i - a_j, which one far row does not swamp. Between two subjects, K is
the mean over their pairs of rows.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.guards import epsilon, only_if, safe_divide, safe_sqrt
from ssml_jax._kernels.origins import typical_row
from ssml_jax._kernels.products import einsum, matmul, squared_distances
from ssml_jax._kernels.subjects import Subjects
from ssml_jax._kernels.tiles import TILE_ENTRIES, tiles, untile

_REACH = 3  # A row counts as an outlier beyond this many typical lengths.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Energies:
    """For each labelling: the `statistic` E, and a bound on its `rounding` error.

    `spread` is D0 / s0 + D1 / s1, for an arm's number of units s and their mean distance D. Two
    labellings that only swap equal units, or the arms, have the same `mark`, and others seldom do.
    """

    statistic: Array
    rounding: Array
    spread: Array
    mark: Array


@dataclass(frozen=True)
class _Forms:
    """Off K's diagonal: c'Kc for each column c, the size of its terms, and K's row sums."""

    values: Array
    sizes: Array
    row_sums: Array
    diagonal: Array


def mean_shifted_distances(z: Array, second: Array, exponent: int) -> tuple[Array, Array, Array]:
    """The means of K over distinct points: across the arms, within the first, within the second."""
    z, arms = z - typical_row(z)[None], jnp.stack([~second, second], axis=1).astype(z.dtype)
    forms = _squared_forms(z, arms, 0.0) if exponent == 2 else _distance_forms(z, arms, None)
    sizes = arms.sum(axis=0)
    within = forms.values / (sizes * (sizes - 1))
    across = (matmul(forms.row_sums, arms) - forms.values)[sizes.argmin()] / sizes.prod()
    return across, within[0], within[1]


def energies(z: Array, members: Array, exponent: int, subjects: Subjects | None) -> Energies:
    """E for each column of the (units, P) memberships of arm 1, which all have one size.

    `z` is centred at a typical point. Let u_i be the row effects whose removal makes the rows of K
    sum to zero. Then, for centred labels c:

        E = -(c'Kc + 2 sum u_i c_i^2) (2 / (s1 s0) + 1 / (s1 (s1 - 1)) + 1 / (s0 (s0 - 1)))
    """
    present = jnp.ones(len(z), bool) if subjects is None else subjects.counts > 0
    s, first = present.sum().astype(z.dtype), members[:, 0].sum().astype(z.dtype)
    # E does not change when the arms swap names, and sums over the smaller arm round less.
    inside = ((members != (2 * first > s)) & present[:, None]).astype(z.dtype)
    s1 = jnp.minimum(first, s - first)
    s0 = s - s1
    # Each division of two scalars would be one more kernel to compile.
    over = 1 / jnp.stack([s, s - 1, s - 2, s1, s1 - 1, s0, s0 - 1])
    share, weight = s1 * over[0], (s - 1) * over[3] * over[4] * (s - 2) * over[5] * over[6]
    if exponent == 2:
        forms = _squared_forms(z if subjects is None else subjects.means(z), inside, share)
    else:
        forms = _distance_forms(z, jnp.where(present[:, None], inside - share, 0), subjects)
    total = forms.row_sums.sum()
    effects = jnp.where(present, (2 * forms.row_sums - total * over[1]) * over[2], 0)
    terms = jnp.stack([effects, jnp.abs(effects), forms.row_sums, forms.diagonal, _marks(forms)])
    sums, totals = matmul(terms, inside), terms.sum(axis=1)
    diagonal, diagonal_size = (_times_squares(sums[i], totals[i], share) for i in (0, 1))
    signed = sums[2] - share * total  # The row sums times the centred labels.

    def arm(share: Array, signed: Array, own: Array, over: Array) -> Array:
        pairs = forms.values + 2 * share * signed + share**2 * total
        return jnp.maximum(pairs * over[1] - own, 0) * over[0] ** 2

    smaller = arm(share, signed, sums[3], over[3:5])
    larger = arm(s0 * over[0], -signed, totals[3] - sums[3], over[5:7])
    return Energies(
        statistic=-weight * (forms.values + diagonal),
        rounding=16 * math.sqrt(len(z)) * epsilon(z) * weight * (forms.sizes + diagonal_size),
        spread=smaller + larger,
        mark=jnp.minimum(sums[4], totals[4] - sums[4]),
    )


def count_as_extreme(observed: Energies, permuted: Energies, harmless: float) -> Array:
    """How many `permuted` have E / spread at least as large as the `observed`, up to rounding.

    It is -1 if the rounding is above `harmless` and makes so many ties that it decides the count.
    """
    # E / (spread + |E|) ranks the labellings as E / spread does, and stays finite.
    scale, own_scale = (x.spread + jnp.abs(x.statistic) for x in (permuted, observed))
    score, own_score = (
        safe_divide(permuted.statistic, scale),
        safe_divide(observed.statistic, own_scale),
    )
    excess, slack = (score - own_score) * own_scale, observed.rounding
    # A tie between labellings that only swap equal rows is real, and no work of rounding.
    ties = (jnp.abs(excess) <= slack) & (permuted.mark != observed.mark)
    extreme, tied = jnp.stack([excess >= -slack, ties]).sum(axis=1)
    # Ties matter once they exceed two standard errors of the count, which is about its root.
    undecided = (slack > harmless) & (jnp.square(tied) > 4 * extreme + 4)
    return only_if(jnp.isfinite(observed.statistic + slack) & ~undecided, extreme)


def resolution(z: Array, exponent: int) -> float:
    """A rounding error in E that is too small to matter, for rows in their `unit_of`.

    In that unit, a typical squared distance is about a sixteenth of the number of features.
    """
    return max(z.shape[1] / 16, 1) ** (exponent / 2) / (100 * len(z))


def _marks(forms: _Forms) -> Array:
    """A 10-bit hash of each unit's diagonal entry of K, by which to recognise true ties."""
    kind = jnp.dtype(f"uint{8 * forms.diagonal.dtype.itemsize}")
    bits = jax.lax.bitcast_convert_type(jnp.abs(jax.lax.stop_gradient(forms.diagonal)), kind)
    golden = kind.type(0x9E3779B97F4A7C15 >> (64 - 8 * kind.itemsize))  # Knuth's multiplier.
    return (bits * golden >> (8 * kind.itemsize - 10)).astype(forms.diagonal.dtype)


def _times_squares(inside: Array, total: Array, share: Array | float) -> Array:
    """sum v_i c_i^2 for labels c = 1 - share inside and -share outside, from v's two sums."""
    return (1 - 2 * share) * inside + share**2 * total


def typical_length(z: Array) -> Array:
    """The geometric mean of the lengths that are not zero, or 0 if all are."""
    squares = jnp.square(z).sum(axis=1)
    return jnp.nan_to_num(jnp.exp(jnp.log(squares).mean(where=squares > 0) / 2))


def _squared_forms(z: Array, inside: Array, share: Array | float) -> _Forms:
    """K = -2ZZ', for the labels c = inside - share.

    The farthest row is kept apart, so that its square never has to cancel.
    """
    norms = jnp.square(z).sum(axis=1)
    row = jnp.argmax(norms)
    apart = jnp.arange(len(z), dtype=row.dtype) == row
    with_far = (z * z[row][None]).sum(axis=1)
    terms = jnp.where(apart[None], 0, jnp.vstack([z.T, norms, with_far]))
    sums, totals = matmul(terms, inside), terms.sum(axis=1)
    centred = sums - share * totals[:, None]
    whole = jnp.square(centred[:-2]).sum(axis=0)
    own = _times_squares(sums[-2], totals[-2], share)
    across = 2 * (inside[row] - share) * centred[-1]
    row_sums = jnp.where(apart, totals[-1], (z * totals[None, :-2]).sum(axis=1) + with_far - norms)
    sizes = whole + own + jnp.abs(across)
    return _Forms(-2 * (whole - own + across), 2 * sizes, -2 * row_sums, -2 * norms)


def _distance_forms(z: Array, contrasts: Array, subjects: Subjects | None) -> _Forms:
    """K_ij = -2 (z_i'z_j + a_i a_j) / (D_ij + a_i + a_j), a tile at a time."""
    lengths = safe_sqrt(jnp.square(z).sum(axis=1))
    units, shares = jnp.arange(len(z), dtype=jnp.int32), jnp.ones(len(z), z.dtype)
    if subjects is not None:
        units, shares = subjects.of_row, 1 / subjects.counts[subjects.of_row].astype(z.dtype)
        contrasts = contrasts[units] * shares[:, None]

    # A far row adds little to the statistic's variance, so it may add only so much to the spread.
    floor = -_REACH * 2 * jax.lax.stop_gradient(typical_length(z))

    @jax.checkpoint
    def tile(rows: list[Array]) -> tuple[Array, Array, Array]:
        points, own_lengths, own_units, own_contrasts = rows
        products = einsum("id,jd->ij", points, z) + own_lengths[:, None] * lengths[None]
        paths = safe_sqrt(squared_distances(points, z)) + own_lengths[:, None] + lengths[None]
        k, same = safe_divide(-2 * products, paths), own_units[:, None] == units[None]
        between, within = jnp.where(same, 0, k), jnp.where(same, jnp.maximum(k, floor), 0)
        values = (own_contrasts * matmul(between, contrasts)).sum(axis=0)
        own = jnp.maximum(-2 * own_lengths, floor) if subjects is None else matmul(within, shares)
        return values, matmul(between, shares), own

    limit = max(TILE_ENTRIES // len(z), 32)
    values, *by_row = jax.lax.map(tile, [tiles(x, limit) for x in (z, lengths, units, contrasts)])
    sums = jnp.stack([untile(x, len(z)) for x in by_row], axis=1)
    sums = sums if subjects is None else subjects.means(sums)
    values = values.sum(axis=0)
    return _Forms(values, jnp.abs(values), sums[:, 0], sums[:, 1])
