"""Theorem 7: with enough samples, an estimated metric does as well as its target."""

import functools

import numpy as np

import ssml_jax as sj
from experiments.report import Run, panels
from experiments.verdicts import Verdict, mean
from ssml_jax import plot, studies

SIZES = (15, 100, 10_000)
DESIGN = studies.Design(dim=40, num_views=3, unlabelled_sizes=SIZES)
TASKS = {
    "identification power": (functools.partial(studies.identification, separation=3.0), "", 2000),
    "two-sample power": (functools.partial(studies.two_sample, r=0.25), "", 1000),
    "k-means error": (
        functools.partial(studies.clustering, r=1.0, num_starts=1),
        "perfect_start/",
        200,
    ),
    "k-NN error": (functools.partial(studies.classification, r=0.9, num_samples=500), "", 200),
}


def theorem7(run: Run) -> list[Verdict]:
    """Each task under the estimate less the same under the target, on the same data."""
    figure, axes = panels("Theorem 7: an estimated metric less its target", 2, 2)
    rows = []
    for ax, (task, (study, prefix, replicates)) in zip(axes, TASKS.items(), strict=True):
        values = run.sweep(functools.partial(study, design=DESIGN), replicates).values
        gaps = {
            label: np.stack(
                [values[f"{prefix}{w}_m{m}"] - values[f"{prefix}{w}_true"] for m in SIZES]
            )
            for label, w in [("D**", "isotropic"), ("D*", "anisotropic")]
        }
        plot.sweep(sj.SweepResult(gaps, {"m": list(SIZES)}), ax=ax).set(xscale="log", ylabel=task)
        ax.axhline(0, color="k", lw=0.8)
        for label, gap in gaps.items():  # An estimate's own error, about K / m, is the allowance.
            rows.append(
                Verdict(
                    f"{label}: the change in {task} at m = 10,000", mean(gap[-1]), "=", 0, 0.001
                )
            )
    run.save_picture("theorem7", figure)
    return rows
