"""Columns, rows and ids that are legal, and yet probably not what the user meant."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ssml_jax._boundary.screening import far_cell
from ssml_jax.estimators.counters import check_clocks
from ssml_jax.estimators.inputs import place_of
from ssml_jax.estimators.table import Table


def doubts(
    table: Table, observed: np.ndarray, source: Any, whitened: bool, ids_are_y: bool
) -> Iterator[str]:
    """A message for each doubt about a table that was read from `source`. A clock raises.

    `observed` is the table with NaN in the place of what was filled in.
    """
    names = source.columns.tolist() if isinstance(source, pd.DataFrame) else range(table.dim)
    shares = table.within_shares()
    traits = np.flatnonzero(shares < 1e-8)
    if whitened and len(traits):
        yield (
            f"{len(traits)} column(s) never vary within a subject, or hardly, and may take over "
            f"the metric: {[names[i] for i in traits[:5]]}. Leave out ids, and traits such as age "
            "or sex."
        )
    check_clocks(table, np.flatnonzero((shares >= 1e-8) & (shares < 0.3)), source)
    yield from far_doubts(observed, source, "the metric")
    if ids_are_y and len(table.counts) < min(12, table.rows / 20):
        yield (
            f"y was taken for the subjects, and has only {len(table.counts)} for {table.rows} "
            "rows. If it holds classes, pass the subjects as groups=. In a search or a pipeline, "
            "that needs sklearn.set_config(enable_metadata_routing=True), or the subjects as y."
        )


def check_features(x: np.ndarray, remedy: str) -> None:
    """Raise if a table of features looks like a matrix of distances or similarities."""
    if x.shape[0] != x.shape[1] or len(x) < 3 or (x == np.diag(np.diag(x))).all():
        return
    slack = 1e-3 * np.abs(x).max()
    if np.abs(np.diag(x)).max() <= slack and x.min() >= -slack:
        raise ValueError(
            "X is square with a zero diagonal, so it looks like a matrix of distances and not like "
            f"rows of features. If it is one, pass {remedy}. If not, add a column of zeros."
        )
    if np.abs(x - x.T).max() <= slack / 1000:
        raise ValueError(
            "X is symmetric, so it looks like a matrix of similarities and not like rows of "
            f"features. If it is one, make it distances and pass {remedy}. If not, add a column of "
            "zeros."
        )


def far_doubts(x: np.ndarray, source: Any, victim: str) -> Iterator[str]:
    """A message if a cell is far from the rest of its column. NaN counts as a typical value."""
    if (gaps := np.isnan(x)).any():
        x = np.where(gaps, np.ma.median(np.ma.array(x, mask=gaps), axis=0).filled(0), x)
    if cell := far_cell(x, 50):
        yield (
            f"X has {x[cell]:g} at {place_of(source, *cell)}, which is so far from the rest of its "
            f"column that it may take over {victim}. If it codes a missing value, drop that row, "
            "fill it in, or make it NaN."
        )


def curve_doubts(x: np.ndarray, source: Any, grid: Any) -> Iterator[str]:
    """A message for each doubt about curves whose gaps are to be filled."""
    seen = ~np.isnan(x)
    if not seen.all():
        yield from far_doubts(x, source, "the filling of every curve's gaps")
    times = np.asarray(grid, float)
    first, last = times[seen.any(axis=0)].min(), times[seen.any(axis=0)].max()
    if first > times.min() or last < times.max():
        yield (
            f"No curve is observed outside {first:g} to {last:g}, so the values there are guesses. "
            "Leave those columns out."
        )
