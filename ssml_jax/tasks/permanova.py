"""A permutation test of K arms on any distance, with subjects, strata and covariates.

A *unit* is what is permuted: the mean of a subject's rows that have one label. A *block* is a set
of units that may change places.
"""

import math
from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from ssml_jax._base import draws
from ssml_jax._base.boundary import compiled
from ssml_jax._base.casts import ArrayLike, as_labels, as_points
from ssml_jax._base.checks import check_count, check_shape
from ssml_jax._base.guards import all_finite, epsilon, only_if, safe_divide
from ssml_jax._base.products import centre, einsum
from ssml_jax._base.shifts import Shift
from ssml_jax._base.subjects import Subjects, as_subjects
from ssml_jax._base.tiles import untile
from ssml_jax.tasks.effect import effect_size
from ssml_jax.tasks.energy import pvalue_of
from ssml_jax.tasks.geometry import Geometry, design_bases

MAX_DISTANCES = 10_000  # The most rows of a matrix of distances.
_ENTRIES = 2**20  # Of the permuted designs, held at a time.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Permanova:
    """The result of `permanova`.

    Attributes:
        pvalue: The permutation p-value.
        statistic: The pseudo-F of the labels after the covariates, over all rows.
        r2: tr(HG) / tr G, for the Gower-centred matrix G of -D^2 / 2 and the labels' hat matrix H.
        interval: (2,) an approximate interval for R^2 in the population, from the variation between
            subjects. `r2` is biased upwards, so it lies towards the upper end.
        within: Whether labels were permuted within subjects. Otherwise whole subjects were.
        num_subjects: How many subjects take part in the permutations.
        freedom: How many contrasts of the labels the covariates and strata leave. At 0 the p-value
            is NaN.
        smallest_pvalue: About the least p-value that this design and number of permutations allow.

    >>> test = permanova(jax.random.key(0), [0, 1, 5, 6], [0, 0, 1, 1], num_labels=2)
    >>> round(float(test.smallest_pvalue), 3)
    0.333
    """

    pvalue: Array
    statistic: Array
    r2: Array
    interval: Array
    within: Array
    num_subjects: Array
    freedom: Array
    smallest_pvalue: Array


@compiled(
    "num_labels",
    "num_groups",
    "precomputed",
    "num_permutations",
    shifts=[Shift(("z",), when=lambda given: not given.get("precomputed")), Shift(("covariates",))],
    squared="z",
)
def permanova(
    key: Array,
    z: ArrayLike,
    labels: ArrayLike,
    *,
    num_labels: int,
    groups: ArrayLike | None = None,
    num_groups: int | None = None,
    strata: ArrayLike | None = None,
    covariates: ArrayLike | None = None,
    precomputed: bool = False,
    num_permutations: int = 999,
    level: ArrayLike = 0.05,
    where: ArrayLike | None = None,
) -> Permanova:
    """Test whether K arms have the same centroid, with subjects as the units (PERMANOVA).

    A subject's rows with one label are averaged. If every subject has one label, whole subjects are
    permuted. Otherwise labels are permuted within each subject. With covariates, what is permuted
    are the residuals of the model without the labels (Freedman and Lane, 1983).

    Permutations are ranked by a studentised statistic, which keeps the level close to the stated
    one when arms differ in size and spread. With V the diagonal matrix of the units' squared
    residuals, each over 1 - h for its leverage h, that statistic is

        (tr HG - tr HV) / sqrt(tr HVHV + sum_i (H_ii V_ii)^2 / (1 - h_i))

    Args:
        key: Draws the permutations.
        z: (N, d) points, or (N, N) distances if `precomputed`, with N at most 10,000 then.
        labels: (N,) each row's arm, in 0, ..., num_labels - 1.
        num_labels: An upper bound on K.
        groups: (N,) each row's subject, in 0, ..., num_groups - 1. By default each row is one.
        num_groups: An upper bound on the number of subjects. Needed with `groups`.
        strata: (N,) integers from 0 up. Units are permuted only within a stratum.
        covariates: (N, p) numbers to allow for first.
        precomputed: Whether `z` holds distances, which are not squared.
        num_permutations: How many to draw.
        level: The interval misses with about this chance.
        where: (N,) booleans. Rows marked False are left out.

    Returns:
        A `Permanova`. Its numbers are NaN for a bad value, and if whole subjects are permuted but
        one lies in two strata.

    >>> test = permanova(jax.random.key(0), [0, 1, 5, 6], [0, 0, 1, 1], num_labels=2)
    >>> round(float(test.statistic), 2), round(float(test.r2), 3)
    (50.0, 0.962)
    """
    z = as_points("z", z)
    size = len(z)
    check_count("num_labels", num_labels, 2, size, of="the number of rows")
    check_count("num_permutations", num_permutations)
    if groups is None:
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
    bases = design_bases(extra, indicators, lambda x: centre(x, used)[0])
    bases = tuple(jnp.where(used[:, None], basis, 0) for basis in bases)
    effect = effect_size(rows, *bases, subjects, jnp.asarray(level, z.dtype))

    within = ((subjects.sums(indicators) > 0).sum(axis=1) > 1).any()
    owners = jnp.where(within, subjects.of_row, 0)
    bound = size if strata is not None else min(size, len(subjects.counts) * num_labels)
    block_of_row, unit_of_row = _numbered(used, [layers, owners], [subjects.of_row, arms])
    units = as_subjects(unit_of_row, bound, size, used)
    valid &= within | ((units.counts > 0).sum() == (subjects.counts > 0).sum())
    block_of_unit = jnp.full(bound, -1, jnp.int32).at[unit_of_row].max(block_of_row, mode="drop")
    blocks = as_subjects(block_of_unit, bound, bound, units.counts > 0)

    def in_blocks(x: Array) -> Array:
        return jnp.where(blocks.used[:, None], x - blocks.means(x)[blocks.of_row], 0)

    nuisance, tested = design_bases(units.means(extra), units.means(indicators), in_blocks)
    residuals = rows.mapped(lambda y: in_blocks(units.means(y))).without(nuisance)
    extreme = _count_extreme(key, residuals, nuisance, tested, blocks, num_permutations)
    freedom = tested.any(axis=0).sum(dtype=jnp.int32)
    valid &= (freedom > 0) & all_finite(residuals.squares)

    table = blocks.sums(units.means(indicators))
    moving = used & ((table > 0).sum(axis=1) > 1)[block_of_row]
    numbers = pvalue_of(extreme, num_permutations, z.dtype), *vars(effect).values()
    return Permanova(
        *only_if(valid, numbers),
        within=within,
        num_subjects=(subjects.sums(moving.astype(jnp.int32)) > 0).sum(dtype=jnp.int32),
        freedom=freedom,
        smallest_pvalue=jnp.maximum(_smallest_pvalue(table), 1 / (1 + num_permutations)),
    )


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
    valid = (z >= 0).all() & (jnp.maximum(jnp.abs(z - z.T).max(), jnp.diag(z).max()) <= 1e-5)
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


def _count_extreme(
    key: Array, residuals: Geometry, nuisance: Array, tested: Array, blocks: Subjects, count: int
) -> Array:
    """How many permutations are at least as extreme as the data, with rounding taken as a tie.

    Permuting the design's rows is the same as permuting the residuals, and is cheaper.
    """
    design, squares = jnp.concatenate([nuisance, tested], axis=1), residuals.squares[:, None]
    (size, width), dtype = design.shape, design.dtype
    own = safe_divide(1, blocks.counts.astype(dtype))[blocks.of_row]
    slack, weights = 1 - own - jnp.square(design).sum(axis=1), jnp.square(tested).sum(axis=1)
    # A unit that is fitted exactly has no residual, so the one without the labels stands in.
    exact = slack < 1e-4
    inflation = jnp.where(exact, 0, 1 / slack)

    def ratio(places: Array) -> tuple[Array, Array]:
        """The excess, and its size plus its scale. Their ratio ranks alike, and is finite."""
        moved = design[places].swapaxes(1, 2)
        image = residuals.times(moved.reshape(size, -1)).reshape(moved.shape)
        inner = einsum("nkp,nlp->klp", moved, image)
        fitted = einsum("nkp,klp->nlp", moved, inner)
        left = squares + (moved * (fitted - 2 * image)).sum(axis=1)
        variances = jnp.where(exact[places], squares, inflation[places] * left)
        labels, shares = moved[:, nuisance.shape[1] :], weights[places] * variances
        excess = jnp.diagonal(inner)[:, nuisance.shape[1] :].sum(axis=1) - shares.sum(axis=0)
        spread = jnp.square(einsum("nkp,nlp->klp", labels * variances[:, None], labels)).sum((0, 1))
        spread += (inflation[places] * jnp.square(shares)).sum(axis=0)
        return excess, jnp.sqrt(spread) + jnp.abs(excess)

    batches = -(-count * size * width // _ENTRIES)
    batch = -(-count // batches)
    excess, scale = ratio(jnp.arange(size, dtype=jnp.int32)[:, None])

    def scores(key: Array) -> Array:
        return safe_divide(*ratio(_shuffles(key, blocks, batch)))

    permuted = untile(jax.lax.map(scores, jax.random.split(key, batches)), count)
    terms = scale + jnp.abs(squares).sum() / blocks.used.sum(dtype=dtype)
    rounding = 8 * math.sqrt(size) * epsilon(design) * safe_divide(terms, scale)
    return ((permuted >= safe_divide(excess, scale) - rounding) | (scale == 0)).sum()


def _shuffles(key: Array, blocks: Subjects, count: int) -> Array:
    """(units, count) uniform permutations in blocks, whose units are together (Fisher-Yates)."""
    size, lanes = len(blocks.of_row), jnp.arange(count, dtype=jnp.int32)
    places = jnp.arange(size, dtype=jnp.int32)
    starts = jnp.cumsum(blocks.counts, dtype=jnp.int32) - blocks.counts
    choices = jnp.where(blocks.used, places - starts[blocks.of_row] + 1, 1)[:, None]
    uniform = draws.uniform(key, (size, count), jnp.float32)
    partners = places[:, None] - (uniform * choices.astype(jnp.float32)).astype(jnp.int32)

    def insert(order: Array, turn: tuple[Array, Array]) -> tuple[Array, None]:
        place, partner = turn
        return order.at[place].set(order[partner, lanes]).at[partner, lanes].set(place), None

    return jax.lax.scan(insert, jnp.zeros_like(partners), (places, partners))[0]


def _smallest_pvalue(table: Array) -> Array:
    """From the (blocks, labels) counts: the share of labellings that only rename the arms."""
    arrangements = gammaln(table.sum(axis=1) + 1).sum() - gammaln(table + 1).sum()
    moving = jnp.where((table > 0).sum(axis=1, keepdims=True) > 1, table, 0)
    alike = (moving[:, :, None] == moving[:, None]).all(axis=0) & moving.any(axis=0)[None]
    renamings = jnp.log(jnp.maximum(jnp.tril(alike).sum(axis=1, dtype=table.dtype), 1)).sum()
    return jnp.minimum(jnp.exp(renamings - arrangements), 1)


@compiled()
def holm_adjusted(pvalues: ArrayLike) -> Array:
    """Holm's adjustment, under which the chance of any false rejection is at most the level.

    Args:
        pvalues: (T,) p-values. NaN stays NaN, and does not count as a test.

    Returns:
        (T,) the running maximum of (T - i + 1) p_(i) over the sorted p-values, at most 1.

    >>> holm_adjusted([0.125, 0.5, 0.25]).tolist()
    [0.375, 0.5, 0.5]
    """
    pvalues = as_points("pvalues", pvalues)
    check_shape("pvalues", pvalues, "tests", 1)
    order, known = jnp.argsort(pvalues[:, 0]), ~jnp.isnan(pvalues[:, 0])
    factors = known.sum(dtype=pvalues.dtype) - jnp.arange(len(order), dtype=pvalues.dtype)
    adjusted = jnp.minimum(jax.lax.cummax(factors * pvalues[order, 0]), 1)
    return only_if(known, jnp.zeros_like(adjusted).at[order].set(adjusted))
