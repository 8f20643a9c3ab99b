"""Save and load metrics and matchers. docs/formats.md describes the files."""

import dataclasses
import numbers
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ssml_jax._boundary.archive import read_archive, write_archive
from ssml_jax.estimators.preparation import Preparation
from ssml_jax.estimators.spectral_metric import SpectralMetric
from ssml_jax.estimators.subject_matcher import SubjectMatcher
from ssml_jax.estimators.units import Scaling, in_float64
from ssml_jax.matching.calibration import HeldOutScores, pair_distances
from ssml_jax.matching.gallery import Gallery
from ssml_jax.matching.marginals import Marginals
from ssml_jax.matching.model import SubjectModel, whitened_scores
from ssml_jax.metric.mahalanobis import Metric
from ssml_jax.metric.moments import Moments

_FORMAT, _VERSION = "ssml_jax metric", 2
_MATCHER_FORMAT, _MATCHER_VERSION = "ssml_jax matcher", 3


def save_metric(path: str | os.PathLike[str], metric: Metric | SpectralMetric) -> None:
    """Write a metric to a `.npz` file with no pickle, atomically.

    A `random_state` that is a generator is saved as None, and `set_output` is not saved.

    Args:
        path: The file.
        metric: A `Metric`, or a fitted `SpectralMetric` with its normal scores and model for gaps.

    >>> save_metric("metric.npz", Metric(np.eye(2), np.ones(2)))
    """
    header: dict[str, Any] = {}
    if isinstance(metric, Metric):
        arrays: dict[str, Any] = {"factor": metric.factor, "eigenvalues": metric.eigenvalues}
    elif isinstance(metric, SpectralMetric):
        state, arrays = _common(metric)
        header = {"estimator": state | {"rank": metric.rank_, "last_ids": metric._last_ids}}
        arrays |= _members("moments", metric._moments) | {
            "moments_unit": None,  # An estimator's moments are in float64, and their unit is 1.
            "factor": metric.components_.T,
            "eigenvalues": metric.eigenvalues_,
            "mean": metric.mean_,
        }
        if metric._spreads is not None:
            arrays["spreads"] = metric._spreads
    else:
        raise ValueError(
            f"metric is {type(metric).__name__}, but needs a Metric or SpectralMetric. "
            "save_matcher saves a SubjectMatcher."
        )
    arrays = {name: x for name, x in arrays.items() if x is not None}
    write_archive(Path(path), _FORMAT, _VERSION, header, arrays)


def load_metric(path: str | os.PathLike[str]) -> Any:
    """Read a file that `save_metric` wrote. A damaged or newer one is a ValueError.

    Args:
        path: The file.

    Returns:
        The `Metric` or `SpectralMetric` that was saved.

    >>> save_metric("metric.npz", Metric(np.eye(2), np.ones(2)))
    >>> load_metric("metric.npz").factor.shape
    (2, 2)
    """
    stored: tuple[dict[str, Any], dict[str, Any]] = read_archive(Path(path), _FORMAT, _VERSION)
    header, arrays = stored
    if "estimator" not in header:
        return Metric(arrays["factor"], arrays["eigenvalues"])
    state = header["estimator"]
    metric = _restored(SpectralMetric, state, arrays)
    metric.components_, metric.eigenvalues_ = arrays["factor"].T, arrays["eigenvalues"]
    metric.mean_, metric.rank_ = arrays["mean"], state["rank"]
    metric.n_components_, metric.n_features_in_ = metric.components_.shape
    metric._last_ids, metric._moments = state["last_ids"], _rebuilt(Moments, "moments", arrays)
    metric._spreads = arrays.get("spreads")
    if metric._spreads is None and metric._moments is not None:
        metric._spreads = Scaling.of_moments(metric._moments).spread
    return metric


def save_matcher(path: str | os.PathLike[str], matcher: SubjectMatcher) -> None:
    """Write a matcher and its known subjects to a `.npz` file with no pickle, atomically.

    Args:
        path: The file.
        matcher: A fitted `SubjectMatcher`, whose names are strings, numbers or tuples of those.

    >>> save_matcher("m.npz", SubjectMatcher().fit([[0], [1], [8], [9]], list("aabb")))
    """
    if not isinstance(matcher, SubjectMatcher):
        raise ValueError(f"matcher is {type(matcher).__name__}, but needs a SubjectMatcher")
    state, arrays = _common(matcher)
    state |= {
        "signal_floor": matcher.signal_floor_,
        "marginals": matcher.marginals_,
        "subjects": [_plain(name) for name in matcher.subjects_.astype(object)],
        "enrolled": matcher._enrolled,
        "num_training": matcher._num_training,
    }
    arrays |= _members("model", matcher.model_) | _members("gallery", matcher._gallery)
    arrays |= _members("held_out", matcher.held_out_)
    write_archive(Path(path), _MATCHER_FORMAT, _MATCHER_VERSION, {"estimator": state}, arrays)


def load_matcher(path: str | os.PathLike[str]) -> SubjectMatcher:
    """Read a file that `save_matcher` wrote. A damaged or newer one is a ValueError.

    Args:
        path: The file.

    >>> save_matcher("m.npz", SubjectMatcher().fit([[0], [1], [8], [9]], list("aabb")))
    >>> load_matcher("m.npz").predict([[7]]).tolist()
    ['b']
    """
    header, arrays = read_archive(Path(path), _MATCHER_FORMAT, _MATCHER_VERSION)
    state = header["estimator"]
    matcher = _restored(SubjectMatcher, state, arrays)
    matcher.signal_floor_, matcher.marginals_ = state["signal_floor"], state["marginals"]
    matcher._enrolled, matcher._num_training = state["enrolled"], state["num_training"]
    matcher.model_ = _rebuilt(SubjectModel, "model", arrays)
    matcher.held_out_ = _rebuilt(HeldOutScores, "held_out", arrays)
    if matcher.held_out_.same_distances is None:  # Versions 1 and 2.
        matcher.held_out_ = _with_distances(matcher.held_out_, matcher.model_)
    matcher.n_features_in_ = len(matcher.model_.mean)
    names = [tuple(name) if isinstance(name, list) else name for name in state["subjects"]]
    matcher._set_gallery(_rebuilt(Gallery, "gallery", arrays), names)
    return matcher


def _common(estimator: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and the arrays that both estimators have."""
    check_is_fitted(estimator)
    parameters = estimator.get_params()
    if not isinstance(parameters["random_state"], numbers.Integral):
        parameters["random_state"] = None
    validation, preparation = estimator.validation_, estimator._preparation
    state = {
        "parameters": {name: _plain(value) for name, value in parameters.items()},
        "shrinkage": estimator.shrinkage_,
        "standardize": estimator.standardize_,
        "validation": None if validation is None else validation.to_dict("list"),
        "columns": estimator._columns,
        "named": hasattr(estimator, "feature_names_in_"),
    }
    return state, _members("marginals", preparation.marginals) | _members("gaps", preparation.gaps)


def _restored(kind: type, state: dict[str, Any], arrays: dict[str, Any]) -> Any:
    """An estimator with what `_common` took from it."""
    estimator = kind(**state["parameters"])
    estimator.shrinkage_, estimator.standardize_ = state["shrinkage"], state["standardize"]
    estimator.validation_ = state["validation"] and pd.DataFrame(state["validation"])
    estimator._columns = state["columns"]
    if state["named"]:
        estimator.feature_names_in_ = np.array(state["columns"], object)
    estimator._preparation = Preparation(
        _rebuilt(Marginals, "marginals", arrays), _rebuilt(SubjectModel, "gaps", arrays)
    )
    return estimator


def _members(prefix: str, record: Any) -> dict[str, Any]:
    fields = {} if record is None else vars(record)
    return {f"{prefix}_{name}": x for name, x in fields.items() if x is not None}


def _rebuilt(kind: Any, prefix: str, arrays: dict[str, Any]) -> Any:
    """The record, or None if the file has none. A field that it lacks gets its default."""
    fields = dataclasses.fields(kind)
    defaults = (None if x.default is dataclasses.MISSING else x.default for x in fields)
    values = [arrays.get(f"{prefix}_{x.name}", y) for x, y in zip(fields, defaults, strict=True)]
    return None if values[0] is None else kind(*values)


def _plain(value: Any) -> Any:
    """A name or a parameter as JSON holds it."""
    if isinstance(value, tuple):
        return [_plain(part) for part in value]
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"{value!r} cannot be saved: use a string or a number in its place")
    return value


def _with_distances(held_out: HeldOutScores, model: SubjectModel) -> HeldOutScores:
    """Held-out scores, with any distances that the file lacks from rows drawn from the model.

    Scores are quadratic in the rows, so one factor brings them to the scale of the stored ones.
    """
    spreads = np.sqrt(1 + np.asarray(model.variances) - model.signal_floor)
    z, pairs = np.random.default_rng(0).normal(size=(512, len(spreads))), np.triu_indices(512, 1)
    with in_float64():
        rows = jax.device_put(np.vstack([z * spreads, 0 * z[:1]]))
        scores = np.asarray(whitened_scores(model, rows, rows, 1))
        distances, ratios, sizes = jax.device_get(pair_distances(model, rows[:-1]))
        repeats = np.asarray(pair_distances(model, jax.device_put(z))[0])
    origin, stored = scores[-1, -1], held_out.different
    scale = (origin - np.median(stored)) / (origin - np.median(scores[pairs])) if len(stored) else 1
    drawn = {"distances": scale * distances[pairs], "ratios": ratios[pairs], "sizes": scale * sizes}
    drawn["same_distances"] = scale * repeats[pairs]
    return dataclasses.replace(
        held_out, **{k: x for k, x in drawn.items() if vars(held_out)[k] is None}
    )
