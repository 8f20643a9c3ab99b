"""Figure 3: the test error of k-NN."""

import numpy as np
import pandas as pd
from jax import Array

from experiments.report import Run, panels, show
from experiments.wang import comparison
from ssml_jax import plot, studies, theory

SIZES = list(range(500, 5001, 500))
STYLES = {
    **comparison.STYLES,
    "euclidean": {"label": "Euclidean, k = 4", "color": "0.25"},
    "euclidean_matched": {"label": "Euclidean, the others' k", "color": "C2"},
}


def bayes_error(run: Run, r: float) -> float:
    """The least error of any classifier at this r."""
    model = studies.Design().model(run.key, lam=2.0, rank=10, shift=studies.spread_over(r, 5, 10))
    return float(theory.bayes_error(model))


def at_size(key: Array, num_samples: int) -> dict[str, Array]:
    """A replicate at r = 0.9. The sizes are padded to two bounds, which compile once each."""
    bound = 2000 if num_samples <= 2000 else max(SIZES)
    return studies.classification(key, r=0.9, num_samples=num_samples, max_samples=bound)


def main(run: Run) -> pd.DataFrame:
    """Figure 3: k-NN under seven distances (100 replicates)."""
    results = {
        "num_samples": run.sweep(at_size, 100, grid={"num_samples": SIZES}),
        "r": run.sweep(studies.classification, 100, grid={"r": np.arange(1, 11) / 10}),
    }
    figure, axes = panels("Figure 3: k-nearest neighbours", 2)
    frames = []
    for ax, (setting, result) in zip(axes, results.items(), strict=True):
        bayes = {x: bayes_error(run, x if setting == "r" else 0.9) for x in result.grid[setting]}
        frame = comparison.tidy(result, setting, setting)
        frame["bayes"] = frame.x.map(bayes)
        show(f"Figure 3: test error against x = {setting}", frame, ["x", "bayes"], "metric")
        ax.plot(list(bayes), list(bayes.values()), color="C3", label="Bayes error")
        plot.sweep(result, setting, STYLES, ax=ax)
        frames.append(frame)
    axes[0].set(title="r = 0.9", xlabel="labelled samples s", ylabel="test error")
    axes[0].get_legend().remove()
    axes[1].set(title="s = 2000", ylabel="test error")

    frame = pd.concat(frames, ignore_index=True)
    comparison.print_key(result)
    least = ((frame["mean"] - frame.bayes) / frame.standard_error).min()
    print(f"Least excess over the Bayes error: {least:.1f} standard errors")
    run.save("figure3", frame, figure)
    return frame
