"""Permutation p-values: drawing within blocks, counting, their least value, and adjusting them."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from ssml_jax._base import draws
from ssml_jax._base.boundary import compiled
from ssml_jax._base.casts import ArrayLike, as_points
from ssml_jax._base.checks import check_shape
from ssml_jax._base.guards import epsilon, only_if, safe_divide
from ssml_jax._base.products import einsum
from ssml_jax._base.subjects import Subjects
from ssml_jax._base.tiles import untile
from ssml_jax.tasks.geometry import Geometry

_ENTRIES = 2**20  # Of the permuted designs, held at a time.


def pvalue_of(extreme: Array, count: int, dtype: Any) -> Array:
    """(1 + extreme) / (1 + count), rounded down, so that 1/20 is at most 0.05 in any type."""
    exact = np.arange(1, count + 2) / (count + 1)
    nearest = exact.astype(dtype)
    return jnp.asarray(np.where(nearest > exact, np.nextafter(nearest, 0 * nearest), nearest))[
        extreme
    ]


def count_extreme(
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


def smallest_pvalue(table: Array) -> Array:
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
