"""Beyond Theorem 6: the estimator when d is not small beside m."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.report import Run, control, panels
from experiments.wang.checks.estimation import errors
from ssml_jax import plot, theory
from ssml_jax.verdicts import Verdict, mean

DIM, VIEWS = 200, 2
WEIGHTINGS = {"plain": "isotropic", "whitened": "whitened"}


def overlaps(key: Array, m: Any, lam: Any) -> dict[str, Array]:
    """The squared cosine between one factor, on the first axis, and each of its estimates."""
    model = sj.factor_model(key, dim=DIM, eigenvalues=jnp.stack([lam]), directions=np.eye(DIM, 1))
    moments = sj.sample_moments(key, model, num_samples=m, num_views=VIEWS)
    plain = sj.spectral_metric(moments, rank=1)
    whitened = sj.spectral_metric(moments, rank=1, weighting="whitened", shrinkage=0.0)
    return {"plain": plain.factor[0, 0] ** 2, "whitened": whitened.factor[0, 0] ** 2}


def threshold(weighting: str, m: float) -> float:
    """The least signal that is found."""
    sizes: dict = {"dim": DIM, "noise": 1.0, "num_samples": m, "num_views": VIEWS}
    return float(theory.factor_threshold(rank=1, weighting=weighting, **sizes))


def factor_detection(run: Run) -> list[Verdict]:
    """A factor should be lost below its threshold, and have the predicted overlap above it."""
    m, multiples = 400.0, np.array([0.25, 0.5, 1, 1.5, 2, 4, 8])
    signals = {name: multiples * threshold(w, m) for name, w in WEIGHTINGS.items()}
    sizes: dict = {"dim": DIM, "noise": 1.0, "num_samples": m, "num_views": VIEWS}
    figure, (ax,) = panels(f"Finding a factor: d = {DIM}, m = {m:g}, n = {VIEWS}")
    rows = []
    for (name, weighting), other in zip(WEIGHTINGS.items(), reversed(WEIGHTINGS), strict=True):
        lam = signals[name]
        dense = np.geomspace(lam[0], lam[-1], 100)
        result = run.sweep(lambda key, lam: overlaps(key, m, lam), 200, grid={"lam": lam})
        found = [mean(x) for x in result.values[name]]
        own, others, curve = (
            theory.factor_overlap(x[:, None], weighting=w, **sizes)[:, 0]
            for x, w in [(lam, weighting), (lam, WEIGHTINGS[other]), (dense, weighting)]
        )
        plot.sweep(result, outputs={name: {"ls": "", "marker": "o"}}, ax=ax)
        ax.plot(dense, curve, "k--", lw=0.8)
        rows += [
            Verdict(f"{name}: the overlap at half the threshold", found[1], "<=", 0, 0.05),
            Verdict(f"{name}: the overlap at 1.5 thresholds", found[3], ">=", 0.1),
            control(f"{name}: the threshold is three times as large", found[3], "<=", 0, 0.05),
            *(
                Verdict(
                    f"{name}: the overlap at {multiples[i]:g} thresholds", found[i], "=", x, 0.05
                )
                for i, x in enumerate(own[4:], 4)
            ),
            control(f"{name}: it follows the {other} formula", found[4], "=", others[4], 0.05),
        ]
    ax.set(
        xscale="log", xlabel=r"signal $\lambda$", ylabel="squared cosine, and predicted (dashed)"
    )
    run.save_picture("factor_detection", figure)
    return rows


def large_errors(run: Run) -> list[Verdict]:
    """The predicted error should hold up to its ceiling of 2, which an error of c / m passes."""
    eigenvalues, counts = np.array([4.0, 2.0, 1.0]), [20.0, 30.0, 50.0, 100.0, 300.0, 1000.0]
    sizes: dict = {"dim": 100, "noise": 1.0, "num_views": 2}
    result = run.sweep(
        lambda key, m: errors(key, eigenvalues, num_samples=m, **sizes), 2000, grid={"m": counts}
    )
    figure, axes = panels("The error with few subjects: d = 100, n = 2", 2)
    rows = []
    for ax, w in zip(axes, ("isotropic", "anisotropic"), strict=True):
        m = np.array([*counts, 1e6])
        *sharp, last = theory.estimation_error(eigenvalues, num_samples=m, weighting=w, **sizes)
        first_order = last * m[-1] / m[:-1]
        ax.plot(counts, sharp, "k--", label="estimation_error")
        ax.plot(counts, first_order, "k:", label="its first order in 1 / m")
        plot.sweep(result, outputs={w: {"label": "simulated"}}, log=True, ax=ax)
        ax.set(title=w, xlabel="subjects m", ylabel="squared error")
        ratios, rough = (
            [mean(x).over(value) for x, value in zip(result.values[w], values, strict=True)]
            for values in (sharp, first_order)
        )
        rows.append(Verdict(f"{w}: error / predicted, from m = 20", ratios, "=", 1, 0.05))
        rows.append(control(f"{w}: error / its first order", rough, "=", 1, 0.05))
    run.save_picture("large_errors", figure)
    return rows
