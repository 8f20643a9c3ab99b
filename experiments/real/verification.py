"""Three real tables of repeated measures: which distance recognises held-out subjects?"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GroupShuffleSplit
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ssml_jax as sj
from experiments.real import tables
from experiments.report import Run, panels, show
from ssml_jax import plot
from ssml_jax.estimators import SpectralMetric, SubjectMatcher

TABLES = {
    "mice": tables.mice,
    "telemonitoring": tables.telemonitoring,
    "microbiome": tables.microbiome,
}
OURS, RANK = "SubjectMatcher()", 10
_NCA_ROWS = 1500  # Its time is quadratic in the rows.


class SampledNCA(NeighborhoodComponentsAnalysis):
    """Neighbourhood components analysis, fitted on at most 1,500 random rows."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> "SampledNCA":
        """Fit on a sample of the rows."""
        rows = np.random.default_rng(0).permutation(len(X))[:_NCA_ROWS]
        return super().fit(X[rows], y[rows])


def methods(shape: tuple[int, int]) -> dict[str, Any]:
    """Each way to compare rows, as an estimator that takes the subjects as y."""
    nca = SampledNCA(min(shape[1], 100), init="pca", random_state=0)
    imputed = {
        "Euclidean": [StandardScaler(with_std=False)],
        "standardised": [StandardScaler()],
        "PCA": [PCA(RANK, svd_solver="full")],
        "LDA on the ids": [LinearDiscriminantAnalysis(n_components=RANK)],
        "LDA, every direction": [LinearDiscriminantAnalysis()],
        # A wide table's columns are in one unit here, and standardising them does harm.
        "NCA": [StandardScaler(with_std=shape[1] < shape[0]), nca],
        "D*": [SpectralMetric(RANK, weighting="anisotropic", standardize=False)],
        "D**": [SpectralMetric(RANK, weighting="isotropic", standardize=False)],
    }
    return {name: make_pipeline(SimpleImputer(), *steps) for name, steps in imputed.items()} | {
        "SpectralMetric()": SpectralMetric(missing="use"),
        "scoring='top1'": SpectralMetric(missing="use", scoring="top1"),
        "marginals='normal'": SpectralMetric(missing="use", marginals="normal"),
        OURS: SubjectMatcher(missing="use"),
    }


def main(run: Run, data_dir: Path) -> pd.DataFrame:
    """Recognise half the subjects, after fitting on the other half (5 splits)."""
    data = {name: read(data_dir) for name, read in TABLES.items()}
    figure, axes = panels("Held-out subjects. The last two columns show one split", 4, len(data))
    splits = GroupShuffleSplit(run.replicates or 5, test_size=0.5, random_state=run.seed)
    rows = []
    for (name, (x, ids)), pictures in zip(data.items(), axes.reshape(-1, 4), strict=True):
        subjects = pd.factorize(ids)[0]
        for train, test in splits.split(x, groups=subjects):
            models = methods(x.shape)
            for method, model in models.items():
                model.fit(x.iloc[train], subjects[train])
                scores = _scores(model, x.iloc[test], subjects[test])
                rows += [(name, method, score, float(v)) for score, v in vars(scores).items()]
            chosen = model.marginals_, model.standardize_, model.shrinkage_, model.signal_floor_
            print("{}: marginals {}, standardize {}, shrinkage {}, floor {}".format(name, *chosen))
        _draw_split(models, x.iloc[test], subjects[test], *pictures[2:])

    draws = pd.DataFrame(rows, columns=["data", "method", "score", "value"])
    grouped = draws.groupby(["data", "method", "score"], sort=False).value
    frame = grouped.agg(mean="mean", standard_error="sem").reset_index()
    show("Recognition. The splits share subjects", frame, ["data", "method"], "score")
    for name, pictures in zip(data, axes.reshape(-1, 4), strict=True):
        for score, ax in zip(("auc", "top1"), pictures, strict=False):
            part = frame[(frame.data == name) & (frame.score == score)].set_index("method")
            ax.errorbar(part["mean"], part.index, xerr=2 * part.standard_error, fmt="o")
            ax.set(title=name, xlabel=f"{score}, with two standard errors")
            rival = part["mean"].drop(OURS).idxmax()
            lead, error = part["mean"][OURS] - part["mean"][rival], part.standard_error[rival]
            print(f"{name}, {score}: {OURS} less {rival} is {lead:+.4f} +-{error:.4f}")
    run.save("real", frame, figure)
    return frame


def _scores(model: Any, x: pd.DataFrame, subjects: np.ndarray) -> sj.Verification:
    if isinstance(model, SubjectMatcher):
        return model.evaluate(x, subjects)
    return sj.verification_scores(model.transform(x), subjects)


def _draw_split(models: dict[str, Any], x: pd.DataFrame, subjects: np.ndarray, *axes: Any) -> None:
    names = "Euclidean", "LDA on the ids", "NCA", "SpectralMetric()"
    scores = {name: -pdist(models[name].transform(x)) for name in names}
    scores[OURS] = models[OURS].similarity(x)[np.triu_indices(len(x), 1)]
    same = pdist(subjects[:, None]) == 0
    plot.detection_errors({name: (s[same], s[~same]) for name, s in scores.items()}, ax=axes[0])
    models["SpectralMetric()"].importances()[9::-1].plot.barh(ax=axes[1], xlabel="importance")
