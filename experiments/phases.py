"""A phase diagram for each paper, with the predicted boundary drawn over the simulation."""

import functools

import numpy as np

from experiments.chen_yang import recovery
from experiments.report import Run, panels
from experiments.wang.checks import detection
from ssml_jax import plot, theory

SUBJECTS = np.geomspace(220, 14_080, 13).round().tolist()
SIGNALS = np.geomspace(0.025, 25.6, 16).tolist()
DIMS = [10, 20, 40, 80, 160, 320, 640, 1280]
SEPARATIONS = np.linspace(3, 14, 12).tolist()


def factors(run: Run) -> None:
    """Where the spectral estimator finds a factor."""
    result = run.sweep(detection.overlaps, 20, grid={"m": SUBJECTS, "lam": SIGNALS})
    title = f"Wang: where a factor is found, d = {detection.DIM}, n = {detection.VIEWS}"
    figure, axes = panels(title, 2)
    for ax, (name, weighting) in zip(axes, detection.WEIGHTINGS.items(), strict=True):
        boundary = {"factor_threshold": functools.partial(detection.threshold, weighting)}
        plot.heatmap(result, name, x="m", y="lam", boundary=boundary, limits=(0, 1), ax=ax)
        ax.set(title=f"Squared cosine, {name}", xlabel="subjects m", ylabel=r"signal $\lambda$")
    run.save("phases_wang", result.to_frame(), figure)


def clusters(run: Run) -> None:
    """Where the relaxation recovers the clusters."""
    sizes: dict = {"num_samples": recovery.POINTS, "num_clusters": recovery.CLUSTERS}
    result = run.sweep(recovery.outcomes, 20, grid={"dim": DIMS, "separation": SEPARATIONS})
    boundary = {"recovery_separation": lambda p: theory.recovery_separation(dim=p, **sizes)}
    title = f"Chen and Yang: exact recovery, n = {recovery.POINTS}, K = {recovery.CLUSTERS}"
    figure, axes = panels(title, 2)
    titles = {"exact": "Every label is right", "tight": "The relaxation is tight there too"}
    for ax, (name, title) in zip(axes, titles.items(), strict=True):
        plot.heatmap(result, name, x="dim", y="separation", boundary=boundary, limits=(0, 1), ax=ax)
        ax.set(title=title, xlabel="features p", ylabel="distance of the means")
    run.save("phases_chen_yang", result.to_frame(), figure)


def main(run: Run) -> None:
    """Where a factor is found, and where clusters are recovered, beside the theory."""
    factors(run)
    clusters(run)
