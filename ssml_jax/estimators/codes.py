"""Find the codes, such as -999, that stand for missing values in a table."""

import re

import numpy as np

from ssml_jax._boundary.shifts import some_rows

_CODE = re.compile(r"-?(9{2,}[78]?(\.9+)?|8{3,}|7{3,}|3276[78])|-9|65535")
_FEWEST = 8  # The fewest values from which a column is judged.


def missing_code(x: np.ndarray) -> tuple[int, int] | None:
    """The row and column of a cell such as -999 that lies far outside the rest of its column.

    Any whole number from 99 up that is repeated far outside a column of fractions counts too.
    """
    ends = np.stack([np.fmin.reduce(x), np.fmax.reduce(x)])
    fractions = (np.nan_to_num(some_rows(x)) % 1 != 0).any(axis=0)
    for side, column in np.argwhere((np.abs(ends) >= 99) | (ends == -9)):
        end = ends[side, column]
        possible = _is_code(end) or (fractions[column] and end % 1 == 0)
        if possible and _stands_apart(end, x[:, column], x):
            return int((x[:, column] == end).argmax()), int(column)
    return None


def _is_code(value: float) -> bool:
    text = f"{value:.7g}"
    return bool(_CODE.fullmatch(text)) and float(value) in (float(text), float(np.float32(text)))


def _stands_apart(end: float, column: np.ndarray, table: np.ndarray) -> bool:
    values = np.unique(column[~np.isnan(column)])
    codes = [x for x in {*values[:3], *values[-3:]} if x == end or _is_code(x)]
    if len(rest := column[~np.isnan(column) & ~np.isin(column, codes)]) < _FEWEST:
        return False
    gap, span = max(rest.min() - end, end - rest.max()), np.ptp(rest)
    if not _is_code(end):
        return bool((column == end).sum() >= 3 and gap > 10 * span)
    whole = (rest % 1 == 0).all()
    if end < 0 <= rest.min():
        return bool(whole or end != -9)  # The logarithm of 0 + 1e-9 is a real zero.
    if not whole:
        return bool(gap > (span if abs(end) > 100 else 3 * span) and end != -9)
    # A count with a long tail can be 99 by chance, but then other columns have such gaps too.
    return bool(gap > 5 * (span + 1) and gap / (span + 1) > _widest_gap(table))


def _widest_gap(x: np.ndarray) -> float:
    """The most by which a column's largest value, if it is no code, exceeds the others' range."""
    top, low = np.fmax.reduce(x), np.fmin.reduce(x)
    second = np.maximum(np.where(x < top, x, -np.inf).max(axis=0), low)
    ratios = (top - second) / (second - low + 1)
    return max((r for r, x in zip(ratios, top, strict=True) if not _is_code(x)), default=0)
