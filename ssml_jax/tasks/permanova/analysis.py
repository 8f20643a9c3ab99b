"""A permutation test of K arms on any distance, with subjects, strata and covariates.

A *unit* is what is permuted: the mean of a subject's rows that have one label. A *block* is a set
of units that may change places.
"""

from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_labels, as_points
from ssml_jax._boundary.checks import check_count, check_shape, check_unused
from ssml_jax._boundary.ids import as_subjects
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Arms, Ids, PerRow, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.guards import all_finite, only_if, safe_divide
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.permutations import pvalue_of
from ssml_jax._kernels.products import einsum
from ssml_jax._kernels.subjects import Subjects
from ssml_jax.tasks.permanova import rankings
from ssml_jax.tasks.permanova.effect import effect_size
from ssml_jax.tasks.permanova.geometry import Geometry, design_bases
from ssml_jax.tasks.permanova.permutations import Design, permuted, smallest_pvalue
from ssml_jax.tasks.permanova.spreads import distances_to_centres

MAX_DISTANCES = 10_000  # The most rows of a matrix of distances.


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Permanova:
    """The result of `permanova`.

    Attributes:
        pvalue: The permutation p-value.
        statistic: The pseudo-F of the labels over all rows. It is taken after the covariates, and
            within the strata or subjects in which labels are permuted.
        r2: tr(HG) / tr G, for the Gower-centred matrix G of -D^2 / 2 and the hat matrix H of what
            the labels add to those.
        interval: (2,) an approximate interval for R^2 in the population, from the variation between
            subjects. `r2` is biased upwards, so it lies towards the upper end.
        within: Whether labels were permuted within subjects. Otherwise whole subjects were.
        num_subjects: How many subjects take part in the permutations.
        freedom: How many contrasts of the labels the covariates and strata leave. At 0 the p-value
            is NaN.
        smallest_pvalue: About the least p-value that this design and number of permutations allow.
        spread_pvalue: The p-value for no difference in the rows' distances from their arm's spatial
            median. It is NaN if an arm has only two subjects, and None if it was not asked for.
    """

    pvalue: Array
    statistic: Array
    r2: Array
    interval: Array
    within: Array
    num_subjects: Array
    freedom: Array
    smallest_pvalue: Array
    spread_pvalue: Array | None = None


@compiled(
    "num_labels",
    "num_groups",
    "precomputed",
    "num_permutations",
    "spreads",
    shifts=[Shift(("z",), when=lambda given: not given.get("precomputed")), Shift(("covariates",))],
    squared="z",
)
def permanova(
    key: Array,
    z: Rows,
    labels: Arms,
    *,
    num_labels: int,
    groups: Ids | None = None,
    num_groups: int | None = None,
    strata: PerRow | None = None,
    covariates: Rows | None = None,
    precomputed: bool = False,
    num_permutations: int = 999,
    level: ArrayLike = 0.05,
    where: PerRow | None = None,
    spreads: bool = True,
    within: ArrayLike | None = None,
) -> Permanova:
    """Test whether K arms have the same centroid, with subjects as the units (PERMANOVA).

    A subject's rows with one label are averaged. If every subject has one label, whole subjects are
    permuted. If most have several, labels are permuted within each subject. Any other design has
    to be declared by `within`. With covariates, what is permuted are the residuals of the model
    without the labels (Freedman and Lane, 1983).

    Permutations are ranked by a studentised statistic, which keeps the level close to the stated
    one when arms differ in size and spread. Let G hold the inner products of those means, and H be
    the labels' hat matrix. Let V be diagonal, with each mean's squared residual over 1 - h for its
    leverage h. The statistic is

        (tr HG - tr HV) / sqrt(tr HVHV + sum_i (H_ii V_ii)^2 / (1 - h_i))

    That is not enough for a small, wide or skewed arm. So if the arms' mean squares over their
    sizes differ more than twofold, the permuted residuals are also scaled by those, which lets the
    least certain arm set the null distribution. Those beyond their root mean square are first
    stretched by the root of their ratio to it. The p-value is the larger of the two.

    Args:
        key: Draws the permutations.
        z: (N, d) points, or (N, N) distances if `precomputed`, with N at most 10,000 then.
        labels: (N,) each row's arm, in 0, ..., num_labels - 1.
        num_labels: An upper bound on K.
        groups: (N,) each row's subject. By default each row is one.
        num_groups: An upper bound on the number of subjects. Needed with `groups`.
        strata: (N,) integers from 0 up. Units are permuted only within a stratum.
        covariates: (N, p) numbers to allow for first.
        precomputed: Whether `z` holds distances, which are not squared.
        num_permutations: How many to draw.
        level: The interval misses with about this chance.
        where: (N,) booleans. Rows marked False are left out.
        spreads: Whether to test the spreads too.
        within: Whether to permute labels within subjects. By default the design has to be plain.

    Returns:
        A `Permanova`. Its numbers are NaN for a bad value, for an arm of one subject, and if whole
        subjects are permuted but one lies in two strata or two arms.

    >>> test = permanova(jax.random.key(0), [0, 1, 5, 6], [0, 0, 1, 1], num_labels=2)
    >>> round(float(test.statistic), 2), round(float(test.r2), 3)
    (50.0, 0.962)
    """
    z = as_points("z", z)
    size = len(z)
    check_count("num_labels", num_labels, 2, size, of="the number of rows")
    check_count("num_permutations", num_permutations)
    if groups is None:
        check_unused("groups is not", num_groups=num_groups)
        groups, num_groups = jnp.arange(size), size
    subjects = as_subjects(groups, cast(int, num_groups), size, where)
    used, arms = subjects.used, as_labels("labels", labels, size, num_labels)
    layers = jnp.zeros_like(arms) if strata is None else as_labels("strata", strata, size, 2**30)
    extra = z[:, :0] if covariates is None else as_points("covariates", covariates)
    check_shape("covariates", extra, size, extra.shape[1])
    extra = centre(extra.astype(z.dtype), used)[0]
    rows, valid = _geometry(z, used, precomputed)
    valid &= subjects.valid & all_finite(extra) & ((arms >= 0) & (layers >= 0) | ~used).all()
    extra = jnp.where(valid, extra, 0)

    indicators = jax.nn.one_hot(jnp.where(used, arms, -1), num_labels, dtype=z.dtype)
    mixed = ((subjects.sums(indicators) > 0).sum(axis=1) > 1).sum()
    within = (
        2 * mixed > (subjects.counts > 0).sum() if within is None else jnp.asarray(within, bool)
    )
    owners = jnp.where(within, subjects.of_row, 0)
    bound = size if strata is not None else min(size, len(subjects.counts) * num_labels)
    block_of_row, unit_of_row = _numbered(used, [layers, owners], [subjects.of_row, arms])
    units = as_subjects(unit_of_row, bound, size, used)
    valid &= within | ((units.counts > 0).sum() == (subjects.counts > 0).sum())
    block_of_unit = jnp.full(bound, -1, jnp.int32).at[unit_of_row].max(block_of_row, mode="drop")
    blocks = as_subjects(block_of_unit, bound, bound, units.counts > 0)

    row_blocks = as_subjects(block_of_row, bound, size, used)
    effect = effect_size(rows, extra, indicators, subjects, row_blocks, jnp.asarray(level, z.dtype))

    unit_arms = units.means(indicators)
    design = Design(*design_bases(units.means(extra), unit_arms, blocks.centred), blocks)

    def residuals(response: Geometry) -> Geometry:
        return response.mapped(lambda y: blocks.centred(units.means(y))).without(design.nuisance)

    tests = [rankings.of_centres(design, residuals(rows), unit_arms, ~within)]
    if spreads:
        coarse = _coarse(row_blocks, blocks.used.sum())
        distances = distances_to_centres(rows, extra, indicators, units, coarse)
        lengths = Geometry(distances[:, None], is_gram=False)
        tests.append(rankings.of_spreads(design, residuals(lengths), unit_arms, units.counts))
    extreme = permuted(key, design, num_permutations, tests).sum(axis=0).max(axis=1)
    pvalues, sizes = pvalue_of(extreme, num_permutations, z.dtype), unit_arms.sum(axis=0)
    pvalues = only_if(jnp.array([True, ((sizes == 0) | (sizes > 2)).all()])[: len(tests)], pvalues)
    freedom = design.tested.any(axis=0).sum(dtype=jnp.int32)
    valid &= (freedom > 0) & (sizes != 1).all()

    table = blocks.sums(unit_arms)
    moving = used & ((table > 0).sum(axis=1) > 1)[block_of_row]
    numbers = {**dict(zip(("pvalue", "spread_pvalue"), pvalues, strict=False)), **vars(effect)}
    return Permanova(
        **only_if(valid, numbers),
        within=within,
        num_subjects=(subjects.sums(moving.astype(jnp.int32)) > 0).sum(dtype=jnp.int32),
        freedom=freedom,
        smallest_pvalue=jnp.maximum(smallest_pvalue(table), 1 / (1 + num_permutations)),
    )


def _coarse(blocks: Subjects, num_units: Array) -> Subjects:
    """The blocks, or one for all if they are so small that their means would hide the spreads."""
    of_row = jnp.where(num_units >= 6 * (blocks.counts > 0).sum(), blocks.of_row, 0)
    return as_subjects(of_row, len(blocks.counts), len(of_row), blocks.used)


def _geometry(z: Array, used: Array, precomputed: bool) -> tuple[Geometry, Array]:
    """The used rows, centred and of about unit size, and whether they are valid."""
    if not precomputed:
        y = centre(z, used)[0]
        y = safe_divide(y, jnp.abs(y).max())
        wide = y.shape[1] > len(y)
        return Geometry(einsum("id,jd->ij", y, y) if wide else y, wide), all_finite(y)
    check_shape("z", z, len(z), len(z))
    check_count("the number of rows of distances", len(z), 1, MAX_DISTANCES, of="the limit")
    z = jnp.where(used[:, None] & used[None], z, 0)
    z = safe_divide(z, jnp.abs(z).max())
    valid = (z >= -1e-5).all() & (jnp.abs(z - z.T) <= 1e-5).all() & (jnp.diag(z) <= 1e-5).all()
    mean = used.astype(z.dtype)[:, None] / jnp.sqrt(used.sum(dtype=z.dtype))
    return Geometry(-jnp.square(z) / 2, True).without(mean), valid


def _numbered(used: Array, outer: list[Array], inner: list[Array]) -> tuple[Array, Array]:
    """Number the combinations of the `outer` keys, and of all keys, in order. Unused rows last."""
    keys = jnp.stack([(~used).astype(jnp.int32), *outer, *inner])
    order = jnp.lexsort(keys[::-1])
    changes = jnp.pad(jnp.diff(keys[:, order], axis=1) != 0, [(0, 0), (1, 0)])

    def numbers(count: int) -> Array:
        running = jnp.cumsum(changes[:count].any(axis=0), dtype=jnp.int32)
        return jnp.where(used, jnp.zeros_like(running).at[order].set(running), len(used))

    return numbers(1 + len(outer)), numbers(len(keys))
