"""Three real tables of repeated measures: which distance recognises held-out subjects?"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GroupShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ssml_jax as sj
from experiments.real import tables
from experiments.report import Run, panels, show
from ssml_jax import plot
from ssml_jax.estimators import SpectralMetric

TABLES = {
    "mice": tables.mice,
    "telemonitoring": tables.telemonitoring,
    "microbiome": tables.microbiome,
}
OURS, RANK = "SpectralMetric()", 10


def methods() -> dict[str, Any]:
    """Each distance, as a transformer that takes the subjects as y."""
    return {
        "Euclidean": StandardScaler(with_std=False),
        "standardised": StandardScaler(),
        "PCA": PCA(RANK, svd_solver="full"),
        "LDA on the ids": LinearDiscriminantAnalysis(n_components=RANK),
        "D*": SpectralMetric(RANK, weighting="anisotropic", standardize=False),
        "D**": SpectralMetric(RANK, weighting="isotropic", standardize=False),
        OURS: SpectralMetric(),
    }


def main(run: Run, data_dir: Path) -> pd.DataFrame:
    """Verification on half the subjects, fitted on the other half (5 splits)."""
    data = {name: read(data_dir) for name, read in TABLES.items()}
    figure, axes = panels("Held-out subjects. The last three columns show one split", 4, len(data))
    splits = GroupShuffleSplit(run.replicates or 5, test_size=0.5, random_state=run.seed)
    rows = []
    for (name, (x, ids)), (bars, *pictures) in zip(data.items(), axes.reshape(-1, 4), strict=True):
        subjects = pd.factorize(ids)[0]
        for train, test in splits.split(x, groups=subjects):
            for method, model in methods().items():
                fitted = make_pipeline(SimpleImputer(), model).fit(x.iloc[train], subjects[train])
                z, most = fitted.transform(x.iloc[test]), int(np.bincount(subjects).max())
                scores = sj.verification_scores(z, subjects[test], max_views=most)
                rows += [(name, method, score, float(v)) for score, v in vars(scores).items()]
            chosen = model.standardize_, model.shrinkage_, model.n_components_
            print("{}: standardize {}, shrinkage {}, rank {}".format(name, *chosen), flush=True)
        plot.spectrum(model.eigenvalues_, model.n_components_, ax=pictures[0])
        plot.embedding(z, subjects[test], ax=pictures[1])
        plot.distances(z, subjects[test], ax=pictures[2])
        bars.set(title=name, xlabel="AUC, with two standard errors")

    draws = pd.DataFrame(rows, columns=["data", "method", "score", "value"])
    grouped = draws.groupby(["data", "method", "score"], sort=False).value
    frame = grouped.agg(mean="mean", standard_error="sem").reset_index()
    show("Verification. The splits share subjects", frame, ["data", "method"], "score")
    for (name, auc), ax in zip(
        frame[frame.score == "auc"].groupby("data", sort=False), axes[::4], strict=True
    ):
        ax.errorbar(auc["mean"], auc.method, xerr=2 * auc.standard_error, fmt="o")
        means = auc.set_index("method")["mean"]
        print(
            f"{name}: {OURS} less the best other AUC: {means[OURS] - means.drop(OURS).max():+.4f}"
        )
    run.save("real", frame, figure)
    return frame
