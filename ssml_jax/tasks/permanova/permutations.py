"""The permutation test of a linear design, its least p-value, and Holm's adjustment."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from ssml_jax._boundary.casts import ArrayLike, as_points
from ssml_jax._boundary.checks import check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels import draws
from ssml_jax._kernels.guards import epsilon, only_if, safe_divide
from ssml_jax._kernels.permutations import shuffles
from ssml_jax._kernels.products import einsum
from ssml_jax._kernels.subjects import Subjects
from ssml_jax._kernels.tiles import TILE_ENTRIES, untile
from ssml_jax.tasks.permanova.geometry import Geometry

_LANES = 64

Test = Callable[[Array], Array]  # From (units, P) places to (P, ...) flags: as extreme as the data?


@dataclass(frozen=True)
class Design:
    """Orthonormal bases of the covariates and of the labels, for units that are in blocks."""

    nuisance: Array
    tested: Array
    blocks: Subjects

    def scores(self, residuals: Geometry, places: Array, scales: Array | None = None) -> Array:
        """The statistic of each column of `places`, in a finite form that ranks alike.

        Permuting the design's rows is the same as permuting the residuals, and is cheaper. With
        `scales`, a residual is multiplied by that of the place to which it moves.
        """
        return safe_divide(*self._ratio(residuals, places, scales))

    def explained(self, response: Geometry, places: Array) -> Array:
        """The share of what the covariates leave of one variable that the labels explain."""
        y = response.values[:, 0]
        allowed, added = (
            jnp.square(einsum("n,npk->pk", y, x[places])).sum(axis=1)
            for x in (self.nuisance, self.tested)
        )
        return safe_divide(added, jnp.square(y).sum() - allowed)

    def observed(self, residuals: Geometry) -> Array:
        """The least score that is as extreme as the data's, with rounding taken as a tie."""
        size, squares = len(self.tested), residuals.squares
        excess, scale = self._ratio(residuals, jnp.arange(size, dtype=jnp.int32)[:, None], None)
        terms = scale + jnp.abs(squares).sum() / self.blocks.used.sum(dtype=squares.dtype)
        rounding = 8 * math.sqrt(size) * epsilon(squares) * safe_divide(terms, scale)
        return jnp.where(scale == 0, -jnp.inf, safe_divide(excess, scale) - rounding)[0]

    def _ratio(self, residuals: Geometry, places: Array, scales: Any) -> tuple[Array, Array]:
        """The excess, and its size plus its scale."""
        design, blocks = jnp.concatenate([self.nuisance, self.tested], axis=1), self.blocks
        count, squares = self.tested.shape[1], residuals.squares[:, None]
        own = safe_divide(1, blocks.counts.astype(design.dtype))[blocks.of_row]
        slack = 1 - own - jnp.square(design).sum(axis=1)
        # A unit that is fitted exactly has no residual, so the one without the labels stands in.
        exact = slack < 1e-4
        inflation = jnp.where(exact, 0, 1 / slack)
        if scales is not None:  # Scaled residuals are no longer centred.
            ones = blocks.used.astype(design.dtype)[:, None]
            design = jnp.concatenate([ones / jnp.linalg.norm(ones), design], axis=1)
            squares = squares * jnp.square(scales[places])

        def scaled(x: Array) -> Array:
            return x if scales is None else x * scales[places][:, None]

        moved = design[places].swapaxes(1, 2)
        image = scaled(residuals.times(scaled(moved).reshape(len(moved), -1)).reshape(moved.shape))
        inner = einsum("nkp,nlp->klp", moved, image)
        fitted = einsum("nkp,klp->nlp", moved, inner)
        left = squares + (moved * (fitted - 2 * image)).sum(axis=1)
        variances = jnp.where(exact[places], squares, inflation[places] * left)
        labels, shares = moved[:, -count:], jnp.square(self.tested).sum(axis=1)[places] * variances
        excess = jnp.diagonal(inner)[:, -count:].sum(axis=1) - shares.sum(axis=0)
        spread = jnp.square(einsum("nkp,nlp->klp", labels * variances[:, None], labels)).sum((0, 1))
        spread += (inflation[places] * jnp.square(shares)).sum(axis=0)
        return excess, jnp.sqrt(spread) + jnp.abs(excess)


def permuted(key: Array, design: Design, count: int, tests: list[Test]) -> Array:
    """(count, tests, ...) each test's flags for the same random permutations."""
    size, width = len(design.tested), design.nuisance.shape[1] + design.tested.shape[1]
    batches = -(-count * size * width // TILE_ENTRIES)
    batch = -(-count // batches)
    together = min(-(-_LANES // batch), batches)  # A shuffle is a loop, which needs many lanes.

    def scores(places: Array) -> Array:
        return jnp.stack([test(places) for test in tests], axis=1)

    def some(key: Array) -> Array:
        places = shuffles(key, design.blocks, together * batch).reshape(size, together, batch)
        return untile(jax.lax.map(scores, places.swapaxes(0, 1)), together * batch)

    keys = draws.split(key, -(-count // (together * batch)))
    return untile(jax.lax.map(some, keys), count)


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
