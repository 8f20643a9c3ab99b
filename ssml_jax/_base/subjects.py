"""Which rows belong to which subject. Public routines take this as `groups` and `num_groups`."""

import numbers
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._base.arguments import is_absent
from ssml_jax._base.casts import ArrayLike, as_labels, as_mask
from ssml_jax._base.checks import check_count
from ssml_jax._base.guards import safe_divide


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

    def sums(self, x: Array) -> Array:
        """Each subject's sum of its rows of `x`. The rows that do not count have to be zero."""
        return jax.ops.segment_sum(x, self.of_row, len(self.counts))

    def means(self, x: Array) -> Array:
        """Each subject's mean of its rows of the matrix `x`, or zero if it has none."""
        return safe_divide(self.sums(x), self.counts.astype(x.dtype)[:, None])

    def centred(self, x: Array) -> Array:
        """The rows of the matrix `x` less their subject's mean. The others have to be zero."""
        return jnp.where(self.used[:, None], x - self.means(x)[self.of_row], 0)


def as_subjects(
    groups: ArrayLike, num_groups: int, length: int, where: ArrayLike | None = None
) -> Subjects:
    """Read the public arguments, for a table of `length` rows."""
    check_count("num_groups", num_groups)
    of_row, used = as_labels("groups", groups, length, num_groups), as_mask(where, length)
    return Subjects(of_row, used, jax.ops.segment_sum(used.astype(jnp.int32), of_row, num_groups))


def as_codes(ids: Any) -> np.ndarray:
    """Ids of any size and type as 0, 1, ..., with -1 for one that is missing or negative."""
    cells = np.array(ids, object) if isinstance(ids, list | tuple) else np.asanyarray(ids)
    if cells.dtype == np.float32 and (cells >= 2**24).any():
        raise ValueError(
            "groups has float32 ids above 2^24, where different ids round to one. Pass them as "
            "integers, strings or NumPy's float64."
        )
    codes: dict[Any, int] = {}

    def code(cell: Any) -> int:
        cell = cell.item() if isinstance(cell, Array) else cell
        absent = is_absent(cell) or cell != cell or (isinstance(cell, numbers.Real) and cell < 0)
        return -1 if absent else codes.setdefault(cell, len(codes))

    found = np.array([code(cell) for cell in cells.ravel().tolist()], np.int32)
    check_spellings("groups", codes)
    return found.reshape(cells.shape)


def check_spellings(name: str, ids: Iterable[Any]) -> None:
    """Raise if two different ids are the same but for case, spaces or invisible characters."""
    first: dict[Any, Any] = {}
    for value in ids:
        if isinstance(value, str | tuple) and first.setdefault(_plain(value), value) != value:
            raise ValueError(
                f"{name} has both {first[_plain(value)]!a} and {value!a}, which differ only in "
                "case or spacing. Give them one spelling. If they really differ, pass numbers, "
                "such as the codes of pandas.factorize."
            )


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if not isinstance(value, str):
        return value
    letters = unicodedata.normalize("NFKC", value).casefold()
    return "".join(x for x in letters if not x.isspace() and unicodedata.category(x) != "Cf")
