"""Read tables and subject ids, and refuse what is wrong by its place."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from ssml_jax._base.arguments import TIMES
from ssml_jax._base.checks import check_rows


@contextlib.contextmanager
def unchanged_on_error(estimator: BaseEstimator) -> Iterator[None]:
    """Keep what an estimator had learnt if a fit is refused or interrupted."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


def forget(estimator: BaseEstimator) -> None:
    """Drop the fitted attributes, some of which the next fit may not set."""
    for name in [name for name in vars(estimator) if name.endswith("_")]:
        delattr(estimator, name)


def key_of(random_state: Any) -> jax.Array:
    """A JAX key from scikit-learn's `random_state`."""
    return jax.random.key(check_random_state(random_state).randint(2**31 - 1))


def read_table(estimator: Any, table: Any, *, reset: bool, min_rows: int = 1) -> np.ndarray:
    """A finite float matrix, with the columns that the estimator was fitted on unless `reset`."""
    frame = table if isinstance(table, pd.DataFrame) else None
    if frame is not None:
        for name, column in frame.items():
            _check_numeric(name, column)
    elif isinstance(table, list | tuple):
        check_rows("X", table)
    if isinstance(table, np.ndarray | list | tuple) or (
        frame is not None and (frame.dtypes == "object").any()
    ):
        table = _without_objects(table)
    if isinstance(table, np.ma.MaskedArray):
        table = np.ma.filled(table.astype(float), np.nan)
    x = validate_data(
        estimator,
        table,
        reset=reset,
        dtype=[np.float64, np.float32],
        ensure_all_finite=False,
        ensure_min_samples=min_rows,
    )

    # scikit-learn compares the columns' labels only if they are strings.
    labels = None if frame is None else [str(label) for label in frame.columns]
    if reset:
        estimator._columns = labels
    elif labels and (fitted := estimator._columns) and set(labels) & set(fitted):
        for at, (now, then) in enumerate(zip(labels, fitted, strict=True)):
            if now != then:
                raise ValueError(f"X's column {at} is {now}, but was {then} in fit")

    if not (finite := np.isfinite(x)).all():
        row, column = map(int, np.unravel_index(finite.argmin(), x.shape))
        what = "NaN" if np.isnan(x[row, column]) else "infinity"
        place = place_of(frame, row, column)
        raise ValueError(
            f"X has {what} at {place} ({finite.size - finite.sum()} cells are not finite). Drop "
            "those rows, fill them with sklearn.impute.SimpleImputer, or interpolate a curve."
        )
    return x


def place_of(table: Any, row: int, column: int) -> str:
    """A cell's place in words, by its labels if the table has any."""
    if isinstance(table, pd.DataFrame):
        return f"row {table.index[row]}, column {table.columns.tolist()[column]!r}"
    return f"row {row}, column {column}"


def _without_objects(table: Any) -> Any:
    """The table with NaN for pandas' NA. Times are refused, which NumPy would cast in silence."""
    cells = np.asarray(table)
    if cells.dtype.kind in "mM" or (
        cells.dtype == object and any(isinstance(x, TIMES) for x in cells.flat)
    ):
        raise ValueError("X holds times, but needs numbers: convert them to days or seconds")
    if cells.dtype != object or cells.ndim != 2:
        return table
    return (
        table.where(table.notna(), np.nan)
        if isinstance(table, pd.DataFrame)
        else np.where(pd.isna(cells), np.nan, cells)
    )


def _check_numeric(name: Any, column: pd.Series) -> None:
    if column.dtype.kind in "mM":
        raise ValueError(f"X's column {name!r} holds times, but needs numbers")
    if not pd.api.types.is_numeric_dtype(column):
        text = column[pd.to_numeric(column.astype(object), errors="coerce").isna() & column.notna()]
        if len(text):
            raise ValueError(
                f"X has {text.iloc[0]!r} at row {text.index[0]}, column {name!r}, but needs "
                "numbers. Leave ids and other text out of X."
            )


def read_subjects(ids: Any, table: Any, rows: int) -> tuple[np.ndarray, pd.Index]:
    """Each row's subject as 0, 1, ..., and the subjects' ids. Two indexes must match."""
    if isinstance(ids, str):
        raise ValueError(f"groups is {ids!r}, but needs the ids themselves, as in table[{ids!r}]")
    if isinstance(ids, pd.DataFrame) and ids.shape[1] == 1:
        ids = ids.iloc[:, 0]
    if isinstance(ids, pd.MultiIndex):
        ids = ids.to_flat_index()
    if not isinstance(ids, pd.Series | pd.Index | pd.api.extensions.ExtensionArray | list | tuple):
        ids = np.asanyarray(ids)
        if ids.ndim == 0 or ids.size != len(ids):
            raise ValueError(f"groups has shape {ids.shape}, but needs one id for each row of X")
        ids = ids.reshape(-1)
    if len(ids) != rows:
        raise ValueError(f"groups has {len(ids)} ids, but X has {rows} rows")
    if isinstance(ids, pd.Series) and isinstance(table, pd.DataFrame):
        ids = _aligned(ids, table.index)
    ids = pd.Series(ids, dtype=object if isinstance(ids, list | tuple) else None)

    codes, names = pd.factorize(ids)
    absent = [code for code, name in enumerate(names) if _is_missing(name)]
    if (missing := np.isin(codes, [-1, *absent])).any():
        raise ValueError(
            f"groups has no id at row {ids.index[missing.argmax()]} ({missing.sum()} are missing). "
            "Drop those rows, or give each its subject."
        )
    for name in names:
        if isinstance(name, str) and name != name.strip() and name.strip() in names:
            raise ValueError(f"groups has both {name!r} and {name.strip()!r}: strip the spaces")
    return codes, names


def _aligned(ids: pd.Series, index: pd.Index) -> pd.Series:
    if ids.index.equals(index):
        return ids
    # An index of 0, 1, ... may have been reset, and then says nothing about which row is which.
    plain = pd.RangeIndex(len(index))
    reset = index.equals(plain) or ids.index.equals(plain)
    if not reset and index.is_unique and index.isin(ids.index).all():
        return ids.reindex(index)
    raise ValueError(
        "groups and X have different indexes. Pass groups.to_numpy() if they are in the same "
        "order, or groups.loc[X.index] to match them by label."
    )


def _is_missing(name: Any) -> bool:
    if isinstance(name, tuple):
        return any(map(_is_missing, name))
    return name.strip() in ("", "nan") if isinstance(name, str) else bool(pd.isna(name))
