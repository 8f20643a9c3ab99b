"""Save and load metrics. docs/formats.md describes the file."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ssml_jax._base.archive import read_archive, write_archive
from ssml_jax.estimators.spectral_metric import SpectralMetric
from ssml_jax.metric.mahalanobis import Metric
from ssml_jax.metric.moments import Moments

_FORMAT, _VERSION = "ssml_jax metric", 1


def save_metric(path: str | os.PathLike[str], metric: Metric | SpectralMetric) -> None:
    """Write a `Metric` or a fitted `SpectralMetric` to a `.npz` file with no pickle, atomically.

    A `random_state` that is a generator is saved as None, and `set_output` is not saved.
    """
    header: dict[str, Any] = {}
    if isinstance(metric, Metric):
        arrays: dict[str, Any] = {"factor": metric.factor, "eigenvalues": metric.eigenvalues}
    elif isinstance(metric, SpectralMetric):
        check_is_fitted(metric)
        header = {"estimator": _describe(metric)}
        arrays = {
            "factor": metric.components_.T,
            "eigenvalues": metric.eigenvalues_,
            "mean": metric.mean_,
        }
        if metric._moments is not None:
            arrays |= {f"moments_{name}": x for name, x in vars(metric._moments).items()}
    else:
        raise ValueError(f"metric is {type(metric).__name__}, but needs a Metric or SpectralMetric")
    write_archive(Path(path), _FORMAT, _VERSION, header, arrays)


def load_metric(path: str | os.PathLike[str]) -> Any:
    """The `Metric` or `SpectralMetric` that was saved. A damaged or newer file is a ValueError."""
    stored: tuple[dict[str, Any], dict[str, Any]] = read_archive(Path(path), _FORMAT, _VERSION)
    header, arrays = stored
    if "estimator" not in header:
        return Metric(arrays["factor"], arrays["eigenvalues"])
    state = header["estimator"]
    metric = SpectralMetric(**state["parameters"])
    metric.components_, metric.eigenvalues_ = arrays["factor"].T, arrays["eigenvalues"]
    metric.mean_, metric.rank_ = arrays["mean"], state["rank"]
    metric.n_components_, metric.n_features_in_ = metric.components_.shape
    metric.shrinkage_, metric.standardize_ = state["shrinkage"], state["standardize"]
    metric.validation_ = state["validation"] and pd.DataFrame(state["validation"])
    metric._columns, metric._last_ids, metric._moments = state["columns"], state["last_ids"], None
    if state["named"]:
        metric.feature_names_in_ = np.array(state["columns"], object)
    if "moments_mean" in arrays:
        metric._moments = Moments(
            *(arrays[f"moments_{f.name}"] for f in dataclasses.fields(Moments))
        )
    return metric


def _describe(metric: SpectralMetric) -> dict[str, Any]:
    parameters = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in metric.get_params().items()
    }
    if not isinstance(parameters["random_state"], int):
        parameters["random_state"] = None
    return {
        "parameters": parameters,
        "rank": metric.rank_,
        "shrinkage": metric.shrinkage_,
        "standardize": metric.standardize_,
        "validation": None if metric.validation_ is None else metric.validation_.to_dict("list"),
        "columns": metric._columns,
        "named": hasattr(metric, "feature_names_in_"),
        "last_ids": metric._last_ids,
    }
