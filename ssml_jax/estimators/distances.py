"""From a table and a named, learnt or given distance to what `permanova` takes."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform
from sklearn.base import BaseEstimator

from ssml_jax._base.checks import check_count
from ssml_jax.estimators.inputs import place_of, read_table
from ssml_jax.estimators.suspects import far_doubts
from ssml_jax.estimators.units import by_rows
from ssml_jax.metric.mahalanobis import Metric
from ssml_jax.tasks.permanova import MAX_DISTANCES


def read_distance(table: Any, distance: Any) -> tuple[np.ndarray, bool]:
    """Points or distances in float64, and whether they are distances."""
    if not isinstance(distance, str | Metric):
        if not hasattr(distance, "transform"):
            raise ValueError(f"distance is {distance!r}, but needs a name, or a fitted metric")
        return read_distance(distance.transform(table), "euclidean")
    table = table.to_frame() if isinstance(table, pd.Series) else table
    advice = 'Pass a fitted SpectralMetric(missing="use") as the distance.'
    x = read_table(BaseEstimator(), table, reset=True, min_rows=3, for_gaps=advice)
    x = np.asarray(x, float)
    if distance == "euclidean":
        for message in far_doubts(x, table, "the test"):
            warnings.warn(message, stacklevel=3)
    if distance != "precomputed" and np.array_equal(x, x.T) and not x.diagonal().any():
        message = 'X looks like a matrix of distances. If it is one, pass distance="precomputed".'
        warnings.warn(message, stacklevel=3)
    if isinstance(distance, Metric):
        return by_rows(distance.transform, x - x[0]), False
    name = distance.lower().replace("-", "").replace("_", "")
    if name == "euclidean":
        return x, False
    check_count(f"X's number of rows, for {distance!r},", len(x), 1, MAX_DISTANCES, "the limit")
    if name in ("precomputed", "braycurtis") and x.min() < 0:
        place = place_of(table, *np.unravel_index(x.argmin(), x.shape))
        raise ValueError(f"X has {x.min():g} at {place}, but {distance!r} takes nothing negative")
    if name == "precomputed":
        _check_distances(x, table)
        return x, True
    if name == "braycurtis" and not (filled := x.any(axis=1)).all():
        raise ValueError(
            f"X's row {filled.argmin()} is all zero, so it has no Bray-Curtis distance"
        )
    distances = squareform(pdist(x, name))
    if not (finite := np.isfinite(distances)).all():
        rows = [int(i) for i in np.unravel_index(finite.argmin(), finite.shape)]
        raise ValueError(f"The distance {distance!r} is not defined between X's rows {rows}")
    return distances, True


def _check_distances(x: np.ndarray, table: Any) -> None:
    if x.shape[0] != x.shape[1]:
        raise ValueError(f"X has shape {x.shape}, but precomputed distances are a square matrix")
    slack = 1e-6 * x.max()
    if (own := np.diag(x)).max() > slack:
        place = place_of(table, own.argmax(), own.argmax())
        raise ValueError(f"X has {own.max():g} at {place}, but a row's distance to itself is 0")
    if (skew := x - x.T).max() > slack:
        place = place_of(table, *np.unravel_index(skew.argmax(), x.shape))
        raise ValueError(f"X is not symmetric at {place}, as distances are")
