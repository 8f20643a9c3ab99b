"""Figure 2: the power of the energy test."""

import numpy as np
import pandas as pd
from jax import Array

from experiments.report import Run, panels, show
from experiments.wang import comparison
from ssml_jax import plot, studies, theory


def fixed_mean(key: Array, lam: Array) -> dict[str, Array]:
    """The second setting, in which r falls with lambda so that |mu| stays the same."""
    return studies.two_sample(key, r=0.3 / lam, lam=lam)


def asymptotic_power(run: Run, setting: str, x: float) -> list[dict[str, object]]:
    """Theorem 3's power for the known metrics."""
    r, lam = (x, 1.0) if setting == "r" else (0.3 / x, x)
    model = studies.Design().model(run.key, lam=lam, rank=10, shift=studies.spread_over(r, 4, 10))
    return [
        {"x": x, "metric": k, "asymptotic": float(theory.energy_power(model, m, num_samples=500))}
        for k, m in comparison.known_metrics(model).items()
    ]


def main(run: Run) -> pd.DataFrame:
    """Figure 2: the two-sample test under seven distances (500 replicates)."""
    results = {
        "r": run.sweep(studies.two_sample, 500, grid={"r": np.arange(11) / 20}),
        "lam": run.sweep(fixed_mean, 500, grid={"lam": np.arange(1, 11) / 2}),
    }
    figure, axes = panels("Figure 2: the energy test, s = 500", 2, sharey=True)
    frames = []
    for ax, (setting, result) in zip(axes, results.items(), strict=True):
        predicted = [row for x in result.grid[setting] for row in asymptotic_power(run, setting, x)]
        frame = comparison.tidy(result, setting, setting).merge(pd.DataFrame(predicted), how="left")
        show(f"Figure 2: power against x = {setting}", frame, ["x"], "metric", "asymptotic")
        plot.sweep(result, setting, comparison.STYLES, ax=ax)
        comparison.mark(ax, frame, "asymptotic")
        ax.axhline(0.05, color="0.7", lw=0.8)
        frames.append(frame)
    axes[0].set(title="$\\lambda$ = 1", ylabel="power")
    axes[1].set(title="r = 0.3 / $\\lambda$", xlabel="$\\lambda$", ylabel="power")

    frame = pd.concat(frames, ignore_index=True)
    comparison.print_key(result)
    comparison.print_largest_gap(frame, "asymptotic")
    error = np.sqrt(0.05 * 0.95 / results["r"].num_replicates)
    largest = (frame["mean"][frame.x == 0] - 0.05).abs().max() / error
    print(f"Largest difference of the size from 0.05: {largest:.1f} standard errors")
    run.save("figure2", frame, figure)
    return frame
