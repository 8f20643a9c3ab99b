"""From a table and a named, learnt or given distance to what `permanova` takes."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform
from sklearn.base import BaseEstimator

from ssml_jax._boundary.checks import check_count
from ssml_jax.estimators.counters import check_counters
from ssml_jax.estimators.ids import read_subjects
from ssml_jax.estimators.inputs import place_of, read_table
from ssml_jax.estimators.suspects import check_features, far_doubts
from ssml_jax.estimators.units import by_rows
from ssml_jax.metric.mahalanobis import Metric
from ssml_jax.tasks.permanova.analysis import MAX_DISTANCES

_OF_PRESENCE = (
    "dice",
    "jaccard",
    "rogerstanimoto",
    "russellrao",
    "sokalmichener",
    "sokalsneath",
    "yule",
)
_ROUNDING = 1e-6


def read_distance(table: Any, distance: Any, subjects: Any = None) -> tuple[np.ndarray, bool]:
    """Points or distances in float64, and whether they are distances."""
    if not isinstance(distance, str | Metric):
        if not hasattr(distance, "transform"):
            raise ValueError(f"distance is {distance!r}, but needs a name, or a fitted metric")
        return read_distance(distance.transform(table), "euclidean")
    table = table.to_frame() if isinstance(table, pd.Series) else table
    advice = 'Pass a fitted SpectralMetric(missing="use") as the distance.'
    name = "" if isinstance(distance, Metric) else re.sub("[-_]", "", distance.lower())
    options: Any = {"min_rows": 3, "for_gaps": advice, "measured": name != "precomputed"}
    x = np.asarray(read_table(BaseEstimator(), table, reset=True, **options), float)
    if name != "precomputed":
        check_features(x, 'distance="precomputed"')
        ids = np.arange(len(x)) if subjects is None else subjects
        check_counters(x, read_subjects(ids, table, len(x), "subjects")[0], table)
    if isinstance(distance, Metric):
        return by_rows(distance.transform, x - x[0]), False
    if name == "euclidean":
        for message in far_doubts(x, table, "the test"):
            warnings.warn(message, stacklevel=3)
        return x, False
    check_count(f"X's number of rows, for {distance!r},", len(x), 1, MAX_DISTANCES, "the limit")
    slack = _ROUNDING * x.max() if name == "precomputed" else 0
    if name in ("precomputed", "braycurtis", *_OF_PRESENCE) and x.min() < -slack:
        place = place_of(table, *np.unravel_index(x.argmin(), x.shape))
        raise ValueError(f"X has {x.min():g} at {place}, but {distance!r} takes nothing negative")
    if name == "precomputed":
        return _as_distances(x, table), True
    if name == "braycurtis" and not (filled := x.any(axis=1)).all():
        raise ValueError(
            f"X's row {filled.argmin()} is all zero, so it has no Bray-Curtis distance"
        )
    distances = squareform(pdist(x != 0 if name in _OF_PRESENCE else x, name))
    if not (finite := np.isfinite(distances)).all():
        rows = [int(i) for i in np.unravel_index(finite.argmin(), finite.shape)]
        raise ValueError(f"The distance {distance!r} is not defined between X's rows {rows}")
    return distances, True


def _as_distances(x: np.ndarray, table: Any) -> np.ndarray:
    """The checked matrix, with both triangles if only one was filled in."""
    if x.shape[0] != x.shape[1]:
        raise ValueError(f"X has shape {x.shape}, but precomputed distances are a square matrix")
    slack = _ROUNDING * x.max()
    if not (np.tril(x, -1).any() and np.triu(x, 1).any()):
        x = x + x.T
    if (own := np.diag(x)).max() > slack:
        place = place_of(table, own.argmax(), own.argmax())
        raise ValueError(f"X has {own.max():g} at {place}, but a row's distance to itself is 0")
    if (skew := x - x.T).max() > slack:
        place = place_of(table, *np.unravel_index(skew.argmax(), x.shape))
        raise ValueError(f"X is not symmetric at {place}, as distances are")
    return x
