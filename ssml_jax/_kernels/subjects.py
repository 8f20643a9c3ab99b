"""Sums and means over the rows of each subject."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.guards import safe_divide


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Subjects:
    """A table's rows by subject.

    Attributes:
        of_row: (N,) each row's subject, or -1 for a value that names none.
        used: (N,) which rows count.
        counts: (subjects,) each subject's number of rows that count, as int32.
    """

    of_row: Array
    used: Array
    counts: Array

    @property
    def valid(self) -> Array:
        """Whether every row that counts has a subject."""
        return ((self.of_row >= 0) | ~self.used).all()

    def among(self, kept: Array) -> "Subjects":
        """Only the subjects that are marked in the (subjects,) mask."""
        # Rows with a bad id are kept, so that `valid` still sees them.
        used = self.used & (kept[self.of_row] | (self.of_row < 0))
        return Subjects(self.of_row, used, jnp.where(kept, self.counts, 0))

    def sums(self, x: Array) -> Array:
        """Each subject's sum of its rows of `x`. The rows that do not count have to be zero."""
        return group_sums(x, self.of_row, len(self.counts))

    def means(self, x: Array) -> Array:
        """Each subject's mean of its rows of the matrix `x`, or zero if it has none."""
        return safe_divide(self.sums(x), self.counts.astype(x.dtype)[:, None])

    def centred(self, x: Array) -> Array:
        """The rows of the matrix `x` less their subject's mean. The others have to be zero."""
        return jnp.where(self.used[:, None], x - self.means(x)[self.of_row], 0)


@functools.partial(jax.jit, static_argnames="count")
def group_sums(x: Array, groups: Array, count: int) -> Array:
    """`segment_sum`, with the same rounding in every run. A GPU's own adds in any order."""

    def by_doubling() -> Array:
        places = jnp.arange(len(x), dtype=jnp.int32)
        ids, order = jax.lax.sort_key_val(groups, places)

        def double(sums: Array, step: Array) -> tuple[Array, None]:
            same = (places >= step) & (ids[places - step] == ids)
            return sums + jnp.where(same[:, None], sums[places - step], 0), None

        steps = 1 << jnp.arange((len(x) - 1).bit_length(), dtype=jnp.int32)
        running = jax.lax.scan(double, x[order].reshape(len(x), -1), steps)[0]
        last = jax.ops.segment_max(places, ids, count)
        return jnp.where(last[:, None] >= 0, running[last], 0).reshape(count, *x.shape[1:])

    return jax.lax.platform_dependent(
        cuda=by_doubling, default=lambda: jax.ops.segment_sum(x, groups, count)
    )
