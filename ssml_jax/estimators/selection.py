"""Choose the scaling, the shrinkage and the rank, by validation over whole subjects."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd

from ssml_jax.estimators.scaling import Scaling, padded
from ssml_jax.estimators.table import Settings, Table
from ssml_jax.metric.moments import group_moments
from ssml_jax.metric.rank import choose_rank
from ssml_jax.metric.spectral import metric_of_moments
from ssml_jax.tasks.verification import verification_scores

AUTO = "auto"
SHRINKAGES = (1.0, 0.8, 0.5, 0.2, 0.03, 0.003, 0.0001)
MIN_SUBJECTS = 12  # With two rows or more. Fewer leave a fold too few to compare.
_FOLDS = 4
_SCORED_ROWS, _SCORED_VIEWS = 512, 32  # In a fold, and of a subject.
_CLOSE_ENOUGH = 0.001  # The AUC that is given up for the rank of the sign-flip test.


def default_settings(request: dict[str, Any], scaling: Scaling) -> Settings:
    """The settings without validation: standardise if the spreads differ over tenfold."""
    spreads = scaling.spread[scaling.varies]
    uneven = bool(len(spreads) and spreads.max() > 10 * spreads.min())
    return Settings(
        weighting=request["weighting"],
        standardize=uneven if request["standardize"] == AUTO else bool(request["standardize"]),
        shrinkage=0.2 if request["shrinkage"] == AUTO else float(request["shrinkage"]),
        rank=None if isinstance(request["n_components"], str) else int(request["n_components"]),
    )


def select(
    key: jax.Array, table: Table, request: dict[str, Any]
) -> tuple[Settings, pd.DataFrame | None]:
    """The settings for `SpectralMetric`'s parameters, and any candidates' scores."""
    default = default_settings(request, table.scaling)
    enough = (table.counts > 1).sum() >= MIN_SUBJECTS
    tuned = {name for name, value in request.items() if enough and value == AUTO}
    scalings = [False, True] if "standardize" in tuned else [default.standardize]
    shrunk = "shrinkage" in tuned and default.weighting == "whitened"
    shrinkages = SHRINKAGES if shrunk else [default.shrinkage]
    coordinates = {standardize: table.coordinates(standardize) for standardize in scalings}
    flip_key, fold_key = jax.random.split(key)

    most = min(table.dim, len(table.counts) - 1)
    ranks = [default.rank or most]
    if "n_components" in tuned or request["n_components"] == "sign_flip":
        choice = choose_rank(flip_key, coordinates[scalings[-1]], **table.grouping())
        ranks = [max(int(choice.rank), 1)]
    if "n_components" in tuned:
        ranks += sorted({most, *(2**i for i in range(most.bit_length()))} - set(ranks))

    def settings(standardize: Any, shrinkage: Any, rank: Any) -> Settings:
        kept = None if rank == most and default.rank is None else int(rank)
        return Settings(default.weighting, bool(standardize), float(shrinkage), kept)

    candidates = list(itertools.product(scalings, shrinkages, ranks))
    if len(candidates) == 1:
        return settings(*candidates[0]), None
    scores = [
        [
            auc
            for x in coordinates.values()
            for auc in _scores(table, x, fold, default.weighting, shrinkages, ranks)
        ]
        for fold in _folds(fold_key, table)
    ]
    frame = pd.DataFrame(candidates, columns=["standardize", "shrinkage", "n_components"])
    frame["auc"] = np.mean(scores, axis=0)
    frame["standard_error"] = np.std(scores, axis=0, ddof=1) / np.sqrt(_FOLDS)

    # The AUC is smooth in the shrinkage and its estimate is noisy, so neighbours lend their scores.
    auc = frame.auc.to_numpy().reshape(len(scalings), len(shrinkages), len(ranks))
    edged = np.pad(auc, [(0, 0), (1, 1), (0, 0)], mode="edge")
    smooth = ((edged[:, :-2] + 2 * auc + edged[:, 2:]) / 4).ravel()
    best = int(smooth.argmax())  # Ties go to no scaling and more shrinkage.
    tested = best - best % len(ranks)
    chosen = tested if smooth[tested] >= smooth[best] - _CLOSE_ENOUGH else best
    return settings(*candidates[chosen]), frame.assign(chosen=frame.index == chosen)


def _folds(key: jax.Array, table: Table) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A mask of the rows to fit on, and the rows to score. Subjects of one row always train."""
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    repeated = rng.permutation(np.flatnonzero(table.counts > 1))
    starts = np.cumsum(table.counts) - table.counts
    for fold in range(_FOLDS):
        held = repeated[fold::_FOLDS]
        views = np.clip(_SCORED_ROWS // len(held), 2, _SCORED_VIEWS)
        scored = [
            starts[subject] + rng.permutation(table.counts[subject])[:views]
            for subject in held[: _SCORED_ROWS // views]
        ]
        yield ~np.isin(table.subjects, held), np.concatenate(scored)


def _scores(
    table: Table,
    x: np.ndarray,
    fold: tuple[np.ndarray, np.ndarray],
    weighting: str,
    shrinkages: Any,
    ranks: list[int],
) -> Iterator[float]:
    """The held-out AUC at each shrinkage and rank. One decomposition serves all the ranks."""
    training, scored = fold
    moments = group_moments(x, **table.grouping(training))
    size = _SCORED_ROWS if len(scored) > _SCORED_ROWS // 4 else _SCORED_ROWS // 4
    groups, where = padded(table.subjects[scored], size), np.arange(size) < len(scored)
    for shrinkage in shrinkages:
        metric = metric_of_moments(moments, x.shape[1], weighting, shrinkage, table.dim)
        z = np.asarray(metric.transform(padded(x[scored], size, x.shape[1])))
        z, known = z[:, : max(int(metric.rank), 1)], {}
        for rank in (min(rank, z.shape[1]) for rank in ranks):
            if rank not in known:
                width = next(16 * 4**i for i in itertools.count() if 16 * 4**i >= rank)
                points = padded(z[:, :rank], size, width)  # Few shapes, so few compilations.
                scores = verification_scores(points, groups, max_views=_SCORED_VIEWS, where=where)
                known[rank] = float(scores.auc)
            yield known[rank]
