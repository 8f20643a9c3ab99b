"""Mean distances within and across arms, and the energy statistic of many labellings at once.

A *unit* is what is permuted: a row, or a subject with all its rows. The statistic is unchanged when
a_i + a_j is taken from every distance D_ij. With a_i the distance of point i from a typical point,
that leaves K_ij = D_ij - a_i - a_j, which one far row does not swamp. Between two subjects, K is
the mean over their pairs of rows.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.guards import safe_divide, safe_sqrt
from ssml_jax._kernels.origins import typical_row
from ssml_jax._kernels.products import einsum, matmul, squared_distances
from ssml_jax._kernels.subjects import Subjects
from ssml_jax._kernels.tiles import TILE_ENTRIES, tiles, untile

_REACH = 3  # In typical lengths, beyond which a row is far.


@dataclass(frozen=True)
class Energies:
    """For each labelling: the `statistic` E, and the `magnitude` of the terms that cancel in it.

    `spread` is D0 / s0 + D1 / s1, for an arm's number of units s and their mean distance D. Two
    labellings that only swap equal units, or the arms, have the same `mark`, and others seldom do.
    """

    statistic: Array
    magnitude: Array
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
    forms = _squared_forms(z, arms, arms) if exponent == 2 else _distance_forms(z, arms, None)
    sizes = arms.sum(axis=0)
    within = forms.values / (sizes * (sizes - 1))
    across = (matmul(forms.row_sums, arms) - forms.values)[sizes.argmin()] / sizes.prod()
    return across, within[0], within[1]


def energies(z: Array, members: Array, exponent: int, subjects: Subjects | None) -> Energies:
    """E for each column of the (units, P) memberships of arm 1, which all have one size.

    `z` is centred at a typical point. Taking from K the effects a that make its rows sum to zero
    leaves, for centred labels c:

        E = -(c'Kc + 2 sum a_i c_i^2) (2 / (s1 s0) + 1 / (s1 (s1 - 1)) + 1 / (s0 (s0 - 1)))
    """
    present = jnp.ones(len(z), bool) if subjects is None else subjects.counts > 0
    s, inside = present.sum().astype(z.dtype), members.astype(z.dtype)
    s0 = s - (s1 := inside[:, 0].sum())
    contrasts = jnp.where(members, s0 / s, jnp.where(present[:, None], -s1 / s, 0))
    squares = jnp.square(contrasts)
    if exponent == 2:
        forms = _squared_forms(z if subjects is None else subjects.means(z), contrasts, squares)
    else:
        forms = _distance_forms(z, contrasts, subjects)
    total = forms.row_sums.sum()
    effects = 2 * (forms.row_sums - total / (2 * (s - 1))) / (s - 2)
    diagonal, diagonal_size = matmul(jnp.stack([effects, jnp.abs(effects)]), squares)
    weight = 2 / (s1 * s0) + 1 / (s1 * (s1 - 1)) + 1 / (s0 * (s0 - 1))

    bits = jax.lax.bitcast_convert_type(forms.diagonal, f"int{8 * z.dtype.itemsize}")
    marks = jnp.where(forms.diagonal == 0, 0, 1 + bits % 1021).astype(z.dtype)
    terms = jnp.stack([forms.row_sums, forms.diagonal, marks])
    (sums, own, mark), (_, all_own, all_marks) = matmul(terms, inside), terms.sum(axis=1)
    signed = sums - s1 / s * total  # The row sums times the contrasts.

    def arm(size: Array, signed: Array, own: Array) -> Array:
        pairs = forms.values + 2 * size / s * signed + (size / s) ** 2 * total
        return jnp.maximum(pairs / (size - 1) - own, 0) / size**2

    return Energies(
        statistic=-weight * (forms.values + diagonal),
        magnitude=weight * (forms.sizes + diagonal_size),
        spread=arm(s1, signed, own) + arm(s0, -signed, all_own - own),
        mark=jnp.minimum(mark, all_marks - mark),
    )


def typical_length(z: Array) -> Array:
    """The geometric mean of the lengths that are not zero, or 0 if all are."""
    squares = jnp.square(z).sum(axis=1)
    return jnp.nan_to_num(jnp.exp(jnp.log(squares).mean(where=squares > 0) / 2))


def _squared_forms(z: Array, contrasts: Array, squares: Array) -> _Forms:
    """K = -2ZZ'. The farthest row is kept apart, so that its square never has to cancel."""
    norms = jnp.square(z).sum(axis=1)
    row = jnp.argmax(norms)
    apart = jnp.arange(len(z), dtype=row.dtype) == row
    far, rest, rest_norms = z[row], jnp.where(apart[:, None], 0, z), jnp.where(apart, 0, norms)
    sums, total = einsum("sp,sd->pd", contrasts, rest), rest.sum(axis=0)
    whole, own = jnp.square(sums).sum(axis=1), matmul(rest_norms, squares)
    across = 2 * contrasts[row] * matmul(sums, far)
    row_sums = jnp.where(apart, matmul(far, total), matmul(rest, total + far) - rest_norms)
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
