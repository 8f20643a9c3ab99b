"""Name the cause of a NaN, or of a lost digit, while the arguments are still on the host."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ssml_jax._boundary.roles import Role
from ssml_jax._boundary.shifts import is_cast, median_row, some_rows


def check_alignment(given: Mapping[str, Any], roles: Mapping[str, Role]) -> None:
    """Raise if two pandas objects have the same row or column labels in different orders."""
    per_row = [name for name, role in roles.items() if role.per_row]
    for axis, names in {"index": per_row, "columns": given}.items():
        labels: dict[str, Any] = {name: getattr(given.get(name), axis, None) for name in names}
        labels = {name: x for name, x in labels.items() if hasattr(x, "equals")}
        for (first, a), (second, b) in itertools.combinations(labels.items(), 2):
            if len(a) == len(b) and not a.equals(b) and a.isin(b).all():
                match = f"loc[{first}.index]" if axis == "index" else f"loc[:, {first}.columns]"
                raise ValueError(
                    f"{first} and {second} have their {axis} in different orders. Pass {second}."
                    f"{match} to match them by label, or {second}.to_numpy() to go by position."
                )


def check_precision(given: Mapping[str, Any], roles: Mapping[str, Role]) -> None:
    """Raise if the cast to float32 would move a column's values by over 1% of their spread."""
    for name in (name for name, role in roles.items() if role.measured):
        if is_cast(x := given.get(name)) and given.get("where") is None:
            rows = np.sort(some_rows(np.asarray(x)).astype(float), axis=0)
            spread = rows[-1 - len(rows) // 10] - rows[len(rows) // 10]
            with np.errstate(all="ignore"):
                cast = np.where(np.abs(rows) < 2.0**-126, 0, rows.astype(np.float32))
                error = np.abs(cast - rows)[len(rows) // 4 : 1 + 3 * len(rows) // 4].max(axis=0)
                real = spread > 1e-13 * np.abs(rows[len(rows) // 2])
                lost = real & (error > spread / 100) & np.isfinite(error)
            # A column that is lost beside others of far more spread adds nothing to a distance.
            if (lost := lost & (spread > 1e-4 * spread.max(initial=0, where=real))).any():
                raise ValueError(
                    f"{name} has values near {rows[len(rows) // 2, lost.argmax()]:.9g} in column "
                    f"{lost.argmax()}, which float32 can hardly tell apart. Subtract their offset, "
                    "change their unit, or set JAX_ENABLE_X64=1."
                )


def complaints(
    given: Mapping[str, Any], roles: Mapping[str, Role], squared: str | None, gaps: str | None
) -> Iterator[str]:
    """A message for each NumPy array that will give NaN, or that float32 will blur.

    One far row swamps the others in the sums of squares of the argument named `squared`. In the
    one named `gaps`, NaN is allowed.
    """
    where = given.get("where")
    if isinstance(where, jax.Array):  # It may leave the bad rows out, and may not be known yet.
        return
    for name, role in roles.items():
        x = given.get(name)
        if not isinstance(x, np.ndarray) or x.ndim == 0 or x.size == 0 or x.dtype.kind not in "iuf":
            continue
        used = np.ones(len(x), bool)
        if where is not None and np.shape(where) == used.shape:
            used = where.astype(bool)
        if role.measured:
            yield from _not_finite(name, np.where(np.isnan(x), 0, x) if name == gaps else x, used)
            yield from _blurred(name, x)
            if name == squared and used.all() and (cell := far_cell(x, 1000)):
                yield (
                    f"{name}{list(cell)} is so far from the other rows that sums of squares hardly "
                    "see them. If it codes a missing value, drop that row or fill it in."
                )
        elif role.below and x.ndim == 1:
            count = given.get(role.below) if isinstance(role.below, str) else role.below
            yield from _no_label(name, x, used, count)


def far_cell(x: np.ndarray, factor: float) -> tuple[int, ...] | None:
    """The place of a cell that is `factor` times farther from its column's median than 95% are.

    Columns that mostly hold one value, as sparse counts do, have no such scale and are passed over.
    """
    table, origin = x.reshape(-1, x.shape[-1] if x.ndim > 1 else 1), median_row(x)
    with np.errstate(all="ignore"):
        gaps = np.abs(some_rows(x) - origin)
        usual, reach = np.quantile(gaps, [0.5, 0.95], axis=0, method="lower")
        extreme = np.maximum(table.max(axis=0) - origin, origin - table.min(axis=0))
        ratios = np.where((usual > 0) & np.isfinite(extreme), extreme / reach, 0)
    if len(gaps) < 8 or not ratios.max() > factor:
        return None
    column = ratios.argmax()
    place = np.abs(table[:, column] - origin[column]).argmax() * table.shape[1] + column
    return tuple(int(i) for i in np.unravel_index(place, x.shape))


def _not_finite(name: str, x: np.ndarray, used: np.ndarray) -> Iterator[str]:
    largest = np.finfo(jax.dtypes.canonicalize_dtype(float)).max
    if x.dtype.kind != "f" or -largest <= float(x.min()) <= float(x.max()) <= largest:
        return
    bad = ~(np.abs(x) <= largest)
    bad[~used] = False
    if bad.any():
        place = [int(i) for i in np.unravel_index(bad.argmax(), x.shape)]
        yield (
            f"{name}{place} is {x[tuple(place)]}, so the result is NaN or -1 ({bad.sum()} cells "
            f"are missing, infinite or too large for {largest.dtype}). Drop or fill them."
        )


def _blurred(name: str, x: np.ndarray) -> Iterator[str]:
    """Warn of nearby values that float32 can hardly tell apart, judged on a sample of the rows."""
    if not is_cast(x):
        return
    sample = some_rows(x)
    step = 1 + sample.shape[1] // 512
    values = np.sort(sample[:, ::step].astype(float), axis=0)
    with np.errstate(all="ignore"):
        gaps = np.diff(values, axis=0)
        errors = np.abs(np.diff(values.astype(np.float32), axis=0) - gaps)
        real = gaps > 1e-13 * np.abs(values[1:])
        lost = real & (errors > gaps / 4) & np.isfinite(errors)
    for column in np.flatnonzero(lost.any(axis=0)):
        lost[:, column] &= errors[:, column] > np.median(gaps[real[:, column], column]) / 10
        if lost[:, column].any():
            yield (
                f"{name} has values near {values[lost[:, column].argmax(), column]:.9g} in column "
                f"{column * step}, which float32 can hardly tell apart. Subtract their offset, "
                "drop any far rows, or set JAX_ENABLE_X64=1."
            )
            return


def _no_label(name: str, x: np.ndarray, used: np.ndarray, count: Any) -> Iterator[str]:
    limit = count if isinstance(count, int) else np.inf
    bad = used & ~((x >= 0) & (x < limit) & (x == np.round(x)))
    if bad.any():
        needed = f"from 0 to {limit - 1}" if limit < np.inf else "from 0 up"
        yield (
            f"{name}[{bad.argmax()}] is {x[bad.argmax()]}, but needs to be a whole number "
            f"{needed}, so the result is NaN or -1. numpy.unique({name}, return_inverse=True)[1] "
            "codes any values in that way. Drop the rows in which it is missing."
        )
