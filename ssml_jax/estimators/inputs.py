"""Read tables, and refuse what is wrong by its place."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from ssml_jax._boundary.arguments import TIMES
from ssml_jax._boundary.checks import check_choice, check_rows
from ssml_jax.estimators.codes import missing_code

_USE_GAPS = 'Pass missing="use" to work from the observed cells.'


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


def read_table(
    estimator: Any,
    table: Any,
    *,
    reset: bool,
    min_rows: int = 1,
    for_gaps: str = _USE_GAPS,
    measured: bool = True,
) -> np.ndarray:
    """A float matrix, with the columns that the estimator was fitted on unless `reset`.

    It is finite, but for NaN if the estimator's parameter `missing` is "use". `for_gaps` is the
    advice to give otherwise. Only a `measured` table is searched for missing-value codes.
    """
    missing = getattr(estimator, "missing", None)
    if hasattr(estimator, "missing"):
        check_choice("missing", missing, ("raise", "use"))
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

    finite = np.isfinite(x)
    if missing == "use" and not np.isinf(x).any():
        _check_observed(finite, frame, reset and getattr(estimator, "grid", None) is None)
    elif not finite.all():
        finite |= np.isnan(x) & (missing == "use")
        row, column = map(int, np.unravel_index(finite.argmin(), x.shape))
        what = "NaN" if np.isnan(x[row, column]) else "infinity"
        place = place_of(frame, row, column)
        advice = f"{for_gaps} Or else drop" if what == "NaN" else "Drop"
        raise ValueError(
            f"X has {what} at {place} ({finite.size - finite.sum()} cells are not finite). "
            f"{advice} those rows, or fill them in."
        )
    if measured and (cell := missing_code(x)):
        raise ValueError(
            f"X has {x[cell]:g} at {place_of(frame, *cell)}, which looks like a code for a missing "
            f"value. Make such cells NaN, as with X.replace({x[cell]:g}, np.nan). If it is a "
            "measurement, add 0.01 to it."
        )
    return x


def _check_observed(seen: np.ndarray, frame: pd.DataFrame | None, columns_too: bool) -> None:
    labelled = pd.DataFrame(seen) if frame is None else frame
    axes = [("row", labelled.index, 1), ("column", labelled.columns, 0)]
    for name, labels, axis in axes[: 1 + columns_too]:
        if empty := labels[~seen.any(axis=axis)].tolist():
            raise ValueError(
                f"X's {name} {empty[0]!r} has no observed cell ({len(empty)} such): leave it out"
            )


def place_of(table: Any, row: Any, column: Any) -> str:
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
    if isinstance(table, pd.DataFrame):
        return table.where(table.notna(), np.nan)
    return np.where(pd.isna(cells), np.nan, cells)


def _check_numeric(name: Any, column: pd.Series) -> None:
    if column.dtype.kind in "mM":
        raise ValueError(f"X's column {name!r} holds times, but needs numbers")
    if not pd.api.types.is_numeric_dtype(column):
        text = column[pd.to_numeric(column.astype(object), errors="coerce").isna() & column.notna()]
        if len(text):
            raise ValueError(
                f"X has {text.iloc[0]!r} at row {text.index[0]}, column {name!r}, but needs "
                "numbers. Correct that cell, or leave the column out of X. For numbers such as "
                "'1,5', read the file with decimal=','."
            )
