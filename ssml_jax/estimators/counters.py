"""Refuse columns that only count rows, subjects or time, and so are no measurements."""

from typing import Any

import numpy as np
import pandas as pd

from ssml_jax._boundary.shifts import some_rows
from ssml_jax.estimators.table import Table

_FEWEST = 8  # The fewest different values from which a column is judged.


def check_counters(x: np.ndarray, subjects: np.ndarray | None, source: Any) -> None:
    """Raise if some columns only number the rows or the subjects."""
    names = _names(source, x.shape[1])
    whole = np.flatnonzero((some_rows(x) % 1 == 0).all(axis=0))
    found = [names[i] for i in whole if _is_counter(x[:, i], subjects, names[i])]
    _refuse(found, len(names), "rows or subjects", " If one is a measurement, add 0.5 to it.")


def check_clocks(table: Table, steady: np.ndarray, source: Any) -> None:
    """Raise if some of the `steady` columns, which vary little within subjects, only tell time."""
    names = _names(source, table.dim)
    _refuse([names[i] for i in steady if _is_clock(table, i)], len(names), "rows or time")


def _names(source: Any, dim: int) -> list[Any]:
    return source.columns.tolist() if isinstance(source, pd.DataFrame) else list(range(dim))


def _refuse(found: list[Any], dim: int, what: str, advice: str = "") -> None:
    """If most columns look like counters, the table holds ranks, and it passes."""
    if 0 < 2 * len(found) <= dim:
        raise ValueError(
            f"{len(found)} column(s) only count {what}, and would decide the result: {found[:5]}. "
            f"Leave them out of X.{advice}"
        )


def _is_monotonic(values: np.ndarray) -> bool:
    return bool((np.diff(values) >= 0).all() or (np.diff(values) <= 0).all())


def _is_counter(column: np.ndarray, subjects: np.ndarray | None, name: Any) -> bool:
    """Whether each row or subject has a number of its own, in a way that chance does not give."""
    codes, values = pd.factorize(column)
    of_subjects = subjects is not None and np.array_equal(codes, pd.factorize(subjects)[0])
    if len(values) < _FEWEST or not (of_subjects or len(values) == len(column)):
        return False
    # A measurement with many neighbours that are 1 apart would also have ties.
    neighbours = (np.diff(np.sort(values)) == 1).sum()
    dense = neighbours >= 30 or neighbours == len(values) - 1 >= 11
    # Different whole numbers that fill half their range are no measurement of many subjects.
    crowded = len(values) >= 24 and np.ptp(values) < 2 * len(values)
    return bool(_is_monotonic(values) or dense or crowded or name in ("Unnamed: 0", "index"))


def _is_clock(table: Table, column: int) -> bool:
    """Whether each subject has a stretch of the column to itself, in a way that is not chance."""
    if (table.counts > 1).sum() < _FEWEST or not table.separates(column):
        return False
    gaps = np.diff(np.sort(values := table.x[:, column].astype(float)))
    # Time runs on from one subject to the next, where a reliable measurement would jump.
    between = np.diff(table.subjects_by(column)) != 0
    runs_on = between.sum() >= 30 and np.median(gaps[between]) < 3 * np.median(gaps[~between])
    return bool(_is_monotonic(values) or np.ptp(gaps) <= gaps.mean() / 100 or runs_on)
