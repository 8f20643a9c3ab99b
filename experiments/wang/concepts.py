"""The picture of docs/concepts.md."""

import jax
import numpy as np
import pandas as pd

import ssml_jax as sj
from experiments.report import Run, panels
from ssml_jax import plot

WEIGHTINGS = {"D*": "anisotropic", "D**": "isotropic", "Whitened": "whitened"}


def main(run: Run) -> pd.DataFrame:
    """Eight subjects under each distance, with two factors and noise that the features share."""
    model_key, train_key, test_key = jax.random.split(run.key, 3)
    model = sj.factor_model(model_key, dim=4, eigenvalues=[9.0, 1.5], noise=0.05 * np.eye(4) + 1)
    moments = sj.view_moments(sj.sample_views(train_key, model, num_samples=500, num_views=4))
    x = sj.sample_views(test_key, model, num_samples=200, num_views=12).reshape(-1, 4)
    subjects, spaces = np.arange(len(x)) // 12, {"Euclidean": x}
    for name, weighting in WEIGHTINGS.items():
        spaces[name] = sj.spectral_metric(moments, rank=2, weighting=weighting).transform(x)
    aucs = {name: float(sj.verification_scores(z, subjects).auc) for name, z in spaces.items()}

    figure, axes = panels("Twelve views of each of eight subjects, with a colour a subject", 2, 2)
    for ax, (name, z) in zip(axes, spaces.items(), strict=True):
        plot.embedding(z[:96], subjects[:96], ax=ax).legend([], frameon=False)
        ax.set_aspect("equal", "datalim")
        ax.set_title(f"{name}: AUC {aucs[name]:.2f}")
    axes[0].set(xlabel="feature 1", ylabel="feature 2")
    frame = pd.DataFrame(aucs.items(), columns=["distance", "auc"])
    run.save("concepts", frame, figure)
    return frame
