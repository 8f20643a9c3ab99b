"""Which rows belong to which subject. Public routines take this as `groups` and `num_groups`."""

import numbers
import unicodedata
from collections.abc import Iterable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._boundary.arguments import is_absent, is_traced
from ssml_jax._boundary.casts import ArrayLike, as_labels, as_mask
from ssml_jax._boundary.checks import check_count
from ssml_jax._kernels.subjects import Subjects


def as_subjects(
    groups: ArrayLike, num_groups: int, length: int, where: ArrayLike | None = None
) -> Subjects:
    """Read the public arguments, for a table of `length` rows."""
    check_count("num_groups", num_groups)
    of_row, used = as_labels("groups", groups, length, num_groups), as_mask(where, length)
    return Subjects(of_row, used, jax.ops.segment_sum(used.astype(jnp.int32), of_row, num_groups))


def numbered(ids: Any, count: int | None) -> Any:
    """Ids of any size and type as 0, 1, ... in order of appearance, or -1 if missing or negative.

    Numbers stay as they are if they are traced, are already below `count`, or cannot be made so.
    """
    if is_traced(ids):
        return ids
    array = np.asanyarray(ids)
    bounded = isinstance(count, int) and array.dtype.kind in "iuf"
    if bounded and not ((array >= count) | (array > np.floor(array))).any():
        return ids
    cells = np.array(ids, object) if isinstance(ids, list | tuple) else array
    if cells.dtype == np.float32 and (cells >= 2**24).any():
        raise ValueError(
            "groups has float32 ids above 2^24, where different ids round to one. Pass them as "
            "integers, strings or NumPy's float64."
        )
    codes: dict[Any, int] = {}

    def code(cell: Any) -> int:
        cell = cell.item() if isinstance(cell, Array) else cell
        if is_absent(cell) or cell != cell:
            return -1
        negative = isinstance(cell, numbers.Real) and not 0 <= float(cell) < np.inf
        return -1 if negative else codes.setdefault(cell, len(codes))

    found = np.array([code(cell) for cell in cells.ravel().tolist()], np.int32)
    check_spellings("groups", codes)
    return ids if bounded and len(codes) > cast(int, count) else found.reshape(cells.shape)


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
