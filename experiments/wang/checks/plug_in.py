"""Theorem 7: with enough samples, an estimated metric does as well as its target."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.report import RATE, Run, control, panels
from ssml_jax import plot, studies, theory
from ssml_jax.verdicts import Verdict, log_slope, mean

SIZES = (15, 100, 10_000)
DESIGN = studies.Design(dim=40, num_views=3, unlabelled_sizes=SIZES)
TASKS = {
    "identification power": (functools.partial(studies.identification, separation=3.0), "", 2000),
    "two-sample power": (functools.partial(studies.two_sample, r=0.25), "", 2000),
    "k-means error": (
        functools.partial(studies.clustering, r=1.0, num_starts=1),
        "perfect_start/",
        4000,
    ),
    "k-NN error": (functools.partial(studies.classification, r=0.9, num_samples=500), "", 200),
}


def learnt(key: Array, study: Callable[..., dict[str, Array]], prefix: str) -> dict[str, Array]:
    """The outputs that are compared. A sweep does no work for the others."""
    found = study(key, design=DESIGN)
    return {k: x for k, x in found.items() if k.startswith(prefix) and "euclidean" not in k}


def theorem7(run: Run) -> list[Verdict]:
    """Each task under the estimate less the same under the target, on the same data."""
    figure, axes = panels("Theorem 7: an estimated metric less its target", 2, 2)
    rows = []
    for ax, (task, (study, prefix, replicates)) in zip(axes, TASKS.items(), strict=True):
        values = run.sweep(functools.partial(learnt, study=study, prefix=prefix), replicates).values
        gaps = {
            label: np.stack(
                [values[f"{prefix}{w}_m{m}"] - values[f"{prefix}{w}_true"] for m in SIZES]
            )
            for label, w in [("D**", "isotropic"), ("D*", "anisotropic")]
        }
        plot.sweep(sj.SweepResult(gaps, {"m": list(SIZES)}), ax=ax).set(xscale="log", ylabel=task)
        ax.axhline(0, color="k", lw=0.8)
        allowance = 0.03 if "power" in task else 0.005
        for label, gap in gaps.items():
            claim = f"{label}: the change in {task}"
            rows.append(Verdict(f"{claim} at m = 10,000", mean(gap[-1]), "=", 0, allowance))
        rows.append(
            control(f"D**: the same at m = {SIZES[0]}", mean(gaps["D**"][0]), "=", 0, allowance)
        )
    run.save_picture("theorem7", figure)
    return rows + thresholds(run)


def thresholds(run: Run) -> list[Verdict]:
    """The cost of estimating should grow as (d u + d u^2) / m, for u = sigma^2 / (n lambda).

    So it vanishes just when m outgrows the theorem's threshold. The cost here is the excess error
    of the true centroids under an estimated D**, for one factor.
    """
    base: dict = {"dim": 20, "noise": 1.0, "num_samples": 100_000}
    changes = {"dim": 160, "noise": 16.0, "num_samples": 10_000}
    points = [base, *({**base, name: x} for name, x in changes.items())]

    def replicate(key: Array, dim: int, noise: Array, num_samples: Array) -> dict[str, Array]:
        model = sj.factor_model(key, dim=dim, eigenvalues=[1.0], noise=noise)
        moments = sj.sample_moments(key, model, num_samples=num_samples, num_views=2)
        task = sj.FactorModel(model.loadings, jnp.ones(()), jnp.ones(1))
        metrics = sj.spectral_metric(moments, rank=1), sj.target_metric(model)
        return {"cost": jnp.subtract(*(theory.centroid_error(task, x) for x in metrics))}

    costs = run.sweep(replicate, 200, points=points).values["cost"]
    rates = [theory.minimax_rate([1.0], **point, num_views=2) for point in points]
    rows = []
    for i, name in enumerate(changes, 1):
        slope = log_slope([float(rates[0]), float(rates[i])], costs[[0, i]])
        rows.append(
            Verdict(f"The cost's slope in threshold / m, by {name}", slope, "=", 1, 0.1, RATE)
        )
    slope = log_slope([base["noise"], changes["noise"]], costs[[0, 2]])
    return [*rows, control("Its slope in the noise, without the term in u^2", slope, "=", 1, 0.1)]
