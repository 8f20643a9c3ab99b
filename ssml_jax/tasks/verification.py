"""How well distances tell a subject's own rows from others', at every threshold."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._boundary.arguments import is_traced
from ssml_jax._boundary.casts import ArrayLike, as_labels, as_mask, as_points
from ssml_jax._boundary.checks import check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Ids, PerRow, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.guards import all_finite, only_if
from ssml_jax._kernels.roc import pair_scores
from ssml_jax._kernels.scales import unit_of

MAX_ROWS = 65_000  # Pairs are counted in 32 bits.
_MAX_STORED = 2**27  # The most distances that are sorted, which is rows x max_views.


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Verification:
    """The result of `verification_scores`.

    Attributes:
        auc: The chance that a pair from one subject is closer than a pair from two. A tie is half.
        equal_error_rate: Where the two errors of a threshold meet, on the interpolated ROC curve.
        top1: The share of rows, among subjects with several, whose nearest row is their own
            subject's. A tie counts as a miss.
    """

    auc: Array
    equal_error_rate: Array
    top1: Array


def _count_views(given: dict[str, Any]) -> None:
    """Bound a subject's rows, unless the ids are traced."""
    ids = given["groups"]
    if given.get("max_views") is None and not is_traced(ids) and ids.ndim == 1 and len(ids):
        most = int(np.bincount(ids[ids >= 0], minlength=2).max(initial=2))
        # A power of two, so that similar tables share a compilation.
        given["max_views"] = max(min(2 ** (most - 1).bit_length(), _MAX_STORED // len(ids)), most)


@compiled("max_views", shifts=[Shift(("z",))], read=_count_views)
def verification_scores(
    z: Rows,
    groups: Ids,
    *,
    max_views: int | None = None,
    where: PerRow | None = None,
    offsets: ArrayLike | None = None,
) -> Verification:
    """Score the test of Wang's Section 4.1 exactly, over all pairs of rows and all thresholds.

    Use subjects that the metric was not fitted on. The scores are NaN if no pair is from one
    subject, or none from two. Time is quadratic in N.

    Args:
        z: (N, d) points, with N at most 65,000.
        groups: (N,) each row's subject, as a name or a number from 0 up. Traced ids are integers.
        max_views: An upper bound on a subject's rows, past which the scores are NaN. Memory is
            N x max_views, which can be at most 2^27. The default is counted, or N for traced ids.
        where: (N,) booleans. Rows marked False are left out.
        offsets: (N,) u, to score |z_a - z_b|^2 + u_a + u_b. A likelihood ratio has that form.

    Returns:
        A `Verification`, with the `auc`, the `equal_error_rate` and the `top1` rate.

    >>> float(verification_scores([0, 2, 3, 4], [0, 0, 1, 1]).auc)
    0.75
    """
    z = as_points("z", z)
    size, used = len(z), as_mask(where, len(z))
    check_count("the number of rows", size, 3, MAX_ROWS, of="the limit")
    max_views = size if max_views is None else max_views
    check_count("max_views", max_views, low=2)
    max_views = min(max_views, size)
    if max_views * size > _MAX_STORED:
        raise ValueError(
            f"z has {size} rows and a subject may have {max_views} of them, but the product can be "
            "at most 2^27. Pass a smaller max_views if no subject has so many, or score a sample."
        )
    subjects = as_labels("groups", groups, size, 2**31 - 1)
    z = jnp.where(used[:, None], z, 0)
    z = z / (unit := unit_of(z, used))
    valid = all_finite(jnp.square(2 * z).sum(axis=1)) & ((subjects >= 0) | ~used).all()
    extra = jnp.zeros(size, z.dtype) if offsets is None else jnp.asarray(offsets, z.dtype)
    check_shape("offsets", extra, size)
    extra = jnp.where(used, extra - extra.min(where=used, initial=jnp.inf), 0)
    extra = jnp.where(extra > 0, extra / unit / unit, extra)

    subjects = jnp.where(used, subjects, -1)
    order = jnp.argsort(subjects)
    columns, extra = jnp.tile(z[order].T, 2), jnp.tile(extra[order], 2)

    def distances_at(shift: Array) -> Array:
        gaps = columns[:, :size] - jax.lax.dynamic_slice_in_dim(columns, shift, size, axis=1)
        both = extra[:size] + jax.lax.dynamic_slice_in_dim(extra, shift, size)
        return jnp.square(gaps).sum(axis=0) + both

    scores = pair_scores(
        lambda shifts: jax.lax.map(distances_at, shifts), subjects[order], max_views
    )
    return only_if(valid & all_finite(extra, scores[0]), Verification(*scores))
