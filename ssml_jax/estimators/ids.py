"""Read the ids of subjects, arms and strata, whatever their type."""

from typing import Any

import numpy as np
import pandas as pd

from ssml_jax._boundary.ids import check_spellings


def read_subjects(
    ids: Any, table: Any, rows: int, name: str = "groups"
) -> tuple[np.ndarray, pd.Index]:
    """Each row's subject as 0, 1, ..., and the subjects' ids. Two indexes must match."""
    if isinstance(ids, str):
        raise ValueError(f"{name} is {ids!r}, but needs the ids themselves, as in table[{ids!r}]")
    if isinstance(ids, pd.DataFrame) and ids.shape[1] == 1:
        ids = ids.iloc[:, 0]
    if isinstance(ids, pd.MultiIndex):
        ids = ids.to_flat_index()
    if not isinstance(ids, pd.Series | pd.Index | pd.api.extensions.ExtensionArray | list | tuple):
        ids = np.asanyarray(ids)
        if ids.ndim == 0 or ids.size != len(ids):
            raise ValueError(f"{name} has shape {ids.shape}, but needs one id for each row of X")
        ids = ids.reshape(-1)
    if len(ids) != rows:
        raise ValueError(f"{name} has {len(ids)} ids, but X has {rows} rows")
    if isinstance(ids, pd.Series) and isinstance(table, pd.DataFrame):
        ids = aligned(ids, table.index, name)
    ids = pd.Series(ids, dtype=object if isinstance(ids, list | tuple) else None)

    codes, names = pd.factorize(ids)
    absent = [code for code, value in enumerate(names) if _is_missing(value)]
    if (missing := np.isin(codes, [-1, *absent])).any():
        raise ValueError(
            f"{name} has no id at row {ids.index[missing.argmax()]} ({missing.sum()} are missing). "
            "Drop those rows, or give each its id."
        )
    check_spellings(name, names)
    return codes, names


def aligned(ids: Any, index: pd.Index, name: str) -> Any:
    """A Series or DataFrame in the order of X's index."""
    if ids.index.equals(index):
        return ids
    # An index of 0, 1, ... may have been reset, and then says nothing about which row is which.
    plain = pd.RangeIndex(len(index))
    reset = index.equals(plain) or ids.index.equals(plain)
    if not reset and index.is_unique and index.isin(ids.index).all():
        return ids.reindex(index)
    raise ValueError(
        f"{name} and X have different indexes. Pass {name}.to_numpy() if they are in the same "
        f"order, or {name}.loc[X.index] to match them by label."
    )


def _is_missing(name: Any) -> bool:
    if isinstance(name, tuple):
        return any(map(_is_missing, name))
    return name.strip() in ("", "nan") if isinstance(name, str) else bool(pd.isna(name))
