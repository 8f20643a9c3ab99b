"""Minibatches of pairs: two distinct views of each of several distinct subjects."""

from dataclasses import dataclass, field
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._boundary.arguments import as_data, is_traced
from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.checks import check_unused
from ssml_jax._boundary.ids import as_subjects
from ssml_jax._kernels import draws
from ssml_jax._kernels.permutations import distinct_draws


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Index:
    """Where a table has the rows of each subject with two or more.

    Attributes:
        of_row: (N,) each row's subject.
        used: (N,) which rows belong to such a subject.
        order: (N,) the rows' numbers, with each subject's together.
        starts: Each such subject's first place in `order`. Later entries are padding.
        counts: Each such subject's number of rows.
    """

    of_row: Array
    used: Array
    order: Array
    starts: Array
    counts: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Views:
    """Rows, and their subjects.

    Attributes:
        rows: (N, ...) one view a row.
        num_subjects: How many have two rows or more, or 0 if an id is bad.
        index: Where their rows are, or None if each has `num_views` rows in a run.
        num_views: n, or None if there is an index.
    """

    rows: Array
    num_subjects: Array
    index: Index | None
    num_views: int | None = field(metadata={"static": True})

    @property
    def most_subjects(self) -> int:
        """The bound on `num_subjects` that the shapes give."""
        return len(self.index.counts) if self.index else len(self.rows) // cast(int, self.num_views)

    @property
    def num_rows(self) -> Array:
        """How many rows those subjects have."""
        if self.index:
            return self.index.used.sum(dtype=jnp.int32)
        return self.num_subjects * cast(int, self.num_views)

    def check(self, loss: str, width: int) -> None:
        """Raise if the shapes rule out drawing `width` subjects."""
        most = self.most_subjects
        if most < width or len(self.rows) < 2 * (width if self.index else most):
            raise ValueError(
                f"views has {most} samples of {len(self.rows) / most:.3g} views, but the {loss} "
                f"loss needs at least {width} samples of 2 views"
            )

    def draw(self, key: Array, width: int, count: int) -> Array:
        """Row numbers (2, width, count): `count` sets of `width` subjects, with two views each."""
        bits, index = draws.bits(key, (3, width, count)), self.index
        subjects = distinct_draws(bits[0], jnp.maximum(self.num_subjects, width).astype(jnp.uint32))
        sizes = jnp.uint32(jnp.maximum(index.counts[subjects], 2) if index else self.num_views)
        places = two_distinct(bits[1], bits[2], sizes)
        if index:
            return index.order[index.starts[subjects][None] + places.astype(jnp.int32)]
        return ((subjects * sizes)[None] + places).astype(jnp.int32)

    def pairs(self, key: Array, width: int, count: int) -> Array:
        """The rows (2, width, count, ...) that `draw` numbers."""
        return self.rows[self.draw(key, width, count)]


def two_distinct(first: Array, second: Array, sizes: Array | int) -> Array:
    """(2, ...) uniform ordered pairs of different numbers below `sizes`, from two random words."""
    anchor = first % sizes
    return jnp.stack([anchor, (anchor + 1 + second % (sizes - 1)) % sizes])


def as_views(views: Array, groups: ArrayLike | None, num_groups: Any) -> Views:
    """Read (m, n, ...) views, or (N, ...) rows with each one's subject."""
    if views.ndim < (2 if groups is not None else 3) or views.size == 0:
        raise ValueError(
            f"views has shape {views.shape}, but needs (samples, views, features), or (rows, "
            "features) with groups"
        )
    if groups is None:
        check_unused("groups is not", num_groups=num_groups)
        return Views(
            views.reshape(-1, *views.shape[2:]), jnp.int32(len(views)), None, views.shape[1]
        )
    subjects = as_subjects(groups, num_groups, len(views))
    repeated = subjects.counts > 1
    front = jnp.argsort(~repeated)
    index = Index(
        of_row=subjects.of_row,
        used=repeated[subjects.of_row],
        order=jnp.argsort(subjects.of_row).astype(jnp.int32),
        starts=(jnp.cumsum(subjects.counts, dtype=jnp.int32) - subjects.counts)[front],
        counts=subjects.counts[front],
    )
    return Views(views, jnp.where(subjects.valid, repeated.sum(dtype=jnp.int32), 0), index, None)


def drop_single_rows(given: dict[str, Any]) -> None:
    """Unless the ids are traced: drop the subjects of one row, and count the others."""
    groups = given.get("groups")
    if callable(given["views"]):
        check_unused("views is a function", groups=groups, num_groups=given.get("num_groups"))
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
