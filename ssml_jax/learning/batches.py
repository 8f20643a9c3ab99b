"""Minibatches of pairs: two distinct views of each of several distinct subjects."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._boundary.arguments import as_data, is_traced
from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.checks import check_unused
from ssml_jax._boundary.ids import as_subjects
from ssml_jax._kernels.permutations import distinct_draws


@dataclass(frozen=True)
class Views:
    """Rows, and where to find those of each subject that has two or more.

    Attributes:
        rows: (N, ...) one view a row.
        used: (N,) which rows belong to such a subject, or None if all do.
        order: (N,) the rows' numbers, with each subject's together.
        starts: Each such subject's first place in `order`. Later entries are padding.
        counts: Each such subject's number of rows.
        num_subjects: How many there are, or 0 if an id is bad.
    """

    rows: Array
    used: Array | None
    order: Array
    starts: Array
    counts: Array
    num_subjects: Array

    @property
    def num_rows(self) -> Array:
        """How many rows those subjects have."""
        return jnp.int32(len(self.rows)) if self.used is None else self.used.sum(dtype=jnp.int32)

    @property
    def of_row(self) -> Array:
        """(N,) a number for each row's subject, below `len(counts)`."""
        firsts = jnp.where(self.counts > 1, self.starts, len(self.rows))
        marks = jnp.zeros_like(self.order).at[firsts].set(1, mode="drop")
        return jnp.zeros_like(marks).at[self.order].set(jnp.cumsum(marks, dtype=marks.dtype) - 1)

    def check(self, loss: str, width: int) -> None:
        """Raise if the shapes rule out drawing `width` subjects."""
        fewest = 2 * (len(self.counts) if self.used is None else width)
        if len(self.counts) < width or len(self.rows) < fewest:
            raise ValueError(
                f"views has {len(self.counts)} samples of {len(self.rows) / len(self.counts):.3g} "
                f"views, but the {loss} loss needs at least {width} samples of 2 views"
            )

    def draw(self, key: Array, width: int, count: int) -> Array:
        """Row numbers (2, width, count): `count` sets of `width` subjects, with two views each."""
        bits = jax.random.bits(key, (3, width, count), jnp.uint32)
        subjects = distinct_draws(bits[0], jnp.maximum(self.num_subjects, width).astype(jnp.uint32))
        sizes = jnp.maximum(self.counts[subjects], 2).astype(jnp.uint32)
        anchor = bits[1] % sizes
        places = jnp.stack([anchor, (anchor + 1 + bits[2] % (sizes - 1)) % sizes])
        return self.order[self.starts[subjects][None] + places.astype(jnp.int32)]


def as_views(views: Array, groups: ArrayLike | None, num_groups: Any) -> Views:
    """Read (m, n, ...) views, or (N, ...) rows with each one's subject."""
    if views.ndim < (2 if groups is not None else 3) or views.size == 0:
        raise ValueError(
            f"views has shape {views.shape}, but needs (samples, views, features), or (rows, "
            "features) with groups"
        )
    if groups is None:
        check_unused("groups is not", num_groups=num_groups)
        (m, n), rows = views.shape[:2], views.reshape(-1, *views.shape[2:])
        # XLA would take seconds to fold large constants.
        order = jax.lax.optimization_barrier(jnp.arange(m * n, dtype=jnp.int32))
        return Views(rows, None, order, order[::n], jnp.full(m, n, jnp.int32), jnp.int32(m))
    subjects = as_subjects(groups, num_groups, len(views))
    repeated = subjects.counts > 1
    front = jnp.argsort(~repeated)
    return Views(
        rows=views,
        used=repeated[subjects.of_row],
        order=jnp.argsort(subjects.of_row).astype(jnp.int32),
        starts=(jnp.cumsum(subjects.counts, dtype=jnp.int32) - subjects.counts)[front],
        counts=subjects.counts[front],
        num_subjects=jnp.where(subjects.valid, repeated.sum(dtype=jnp.int32), 0),
    )


def drop_single_rows(given: dict[str, Any]) -> None:
    """Unless the ids are traced: drop the subjects of one row, and count the others."""
    groups = given.get("groups")
    if groups is None or is_traced(groups):
        return
    ids, views = np.asarray(groups), as_data("views", given["views"])
    if ids.shape != views.shape[:1]:
        raise ValueError(f"groups has shape {ids.shape}, but views has {len(views)} rows")
    if not (known := ids >= 0).all():
        raise ValueError(f"groups[{known.argmin()}] is missing or negative, but needs to be an id")
    _, ids, counts = np.unique(ids, return_inverse=True, return_counts=True)
    kept = np.flatnonzero(counts[ids] > 1)
    names, codes = np.unique(ids[kept], return_inverse=True)
    if len(names) < 2:
        raise ValueError(f"groups has {len(names)} subjects with two rows, but needs at least 2")
    given |= {"views": views[kept], "groups": codes, "num_groups": len(names)}
