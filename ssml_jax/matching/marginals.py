"""Map each column to normal scores, so that skew and far values lose their say."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import as_floats, as_mask, as_points
from ssml_jax._boundary.checks import check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import PerRow, Rows
from ssml_jax._kernels.guards import only_if, safe_divide
from ssml_jax._kernels.sorting import places_in


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Marginals:
    """An increasing map for each column, which is linear between its knots and flat beyond them.

    Attributes:
        knots: (d, Q) values that each column took, ascending.
        scores: (d, Q) their normal scores.
    """

    knots: Array
    scores: Array

    @compiled(gaps="x")
    def transform(self, x: Rows) -> Array:
        """The normal scores of rows.

        Args:
            x: (N, d) rows. NaN stays NaN.

        Returns:
            (N, d) scores.

        >>> normal_marginals([1, 10, 1000]).transform([10]).tolist()
        [[0.0]]
        """
        x, knots, scores = as_floats(as_points("x", x), self.knots, self.scores)
        check_shape("x", x, "rows", len(knots))

        def column(values: Array, knots: Array, scores: Array) -> Array:
            high = jnp.clip(places_in(knots, values), 1, len(knots) - 1)
            share = safe_divide(values - knots[high - 1], knots[high] - knots[high - 1])
            return scores[high - 1] + jnp.clip(share, 0, 1) * (scores[high] - scores[high - 1])

        return only_if(jnp.isfinite(x), jax.vmap(column, (1, 0, 0), 1)(x, knots, scores))


@compiled("num_knots", gaps="x")
def normal_marginals(x: Rows, *, num_knots: int = 1024, where: PerRow | None = None) -> Marginals:
    """Fit the map from a value of rank r among n to the normal quantile of (r - 1/2) / n.

    Args:
        x: (N, d) rows. NaN is left out, and tied values share their mean rank.
        num_knots: The most values to keep of a column. They are evenly spaced in rank.
        where: (N,) booleans. Rows marked False are left out.

    Returns:
        The `Marginals`. A column with no value is NaN.

    >>> normal_marginals([1, 10, 1000]).scores.round(2).tolist()[0][1]
    0.0
    """
    x = as_points("x", x)
    check_count("num_knots", num_knots, low=2)
    levels = jnp.linspace(0, 1, max(min(num_knots, len(x)), 2), dtype=x.dtype)

    def column(values: Array) -> Marginals:
        count = jnp.isfinite(values).sum(dtype=x.dtype)
        ordered = jnp.sort(jnp.where(jnp.isfinite(values), values, jnp.inf), stable=False)
        knots = ordered[jnp.round(levels * (count - 1)).astype(jnp.int32)]
        ranks = places_in(ordered, knots, "left") + places_in(ordered, knots, "right")
        scores = jax.scipy.special.ndtri(ranks.astype(x.dtype) / (2 * count))
        return only_if(count > 0, Marginals(knots, scores))

    return jax.vmap(column, 1)(jnp.where(as_mask(where, len(x))[:, None], x, jnp.nan))
