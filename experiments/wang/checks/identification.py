"""Theorem 2 and its row of Table 1: the detection radius of sample identification."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.report import Run, panels
from experiments.verdicts import Verdict, log_slope, mean
from experiments.wang.comparison import KNOWN, STYLES, known_metrics, under
from ssml_jax import plot, theory
from ssml_jax.theory.quadratic import bisect


def pairs(key: Array, model: sj.FactorModel, count: int) -> Array:
    """Null pairs, of shape (2, count, d)."""
    return sj.sample_views(key, model, num_samples=count, num_views=2).swapaxes(0, 1)


def theorem2(run: Run) -> list[Verdict]:
    """At the predicted radius the simulated power should be 0.95, under unequal noise."""
    noise = np.linspace(0.5, 2, 40)
    model = sj.factor_model(run.key, dim=40, eigenvalues=[8.0, 4.0, 2.0, 1.0], noise=noise)
    metrics = known_metrics(model)
    radii = {name: theory.detection_radius(model, metric) for name, metric in metrics.items()}

    def replicate(key: Array, fraction: Array) -> dict[str, Array]:
        null, (a, b) = pairs(key, model, 3999), pairs(jax.random.fold_in(key, 1), model, 200)
        out = {}
        for name, metric in metrics.items():
            moved = a + fraction * radii[name] * model.loadings[:, -1]
            threshold = sj.identification_threshold(*under(metric, null))
            out[name] = sj.identify(
                under(metric, moved), under(metric, b), threshold=threshold
            ).mean()
        return out

    fractions = [0.0, 0.25, 0.5, 0.75, 1.0, 1.25]
    result = run.sweep(replicate, 100, grid={"fraction": fractions})
    figure, (ax,) = panels("Theorem 2: simulated power, and the exact power (circles)")
    plot.sweep(result, outputs={name: STYLES[name] for name in KNOWN}, ax=ax)
    for name, metric in metrics.items():
        differences = np.outer(fractions, [0, 0, 0, float(radii[name])])
        exact = [theory.identification_power(model, metric, difference=x) for x in differences]
        ax.plot(fractions, exact, "o", mfc="none", color=STYLES[name]["color"])
    ax.set(xlabel="$\\|Z_1 - Z_2\\|$ / detection radius", ylabel="power")
    run.save_picture("theorem2", figure)
    return [
        Verdict(f"{STYLES[name]['label']}: the {what}", mean(result.values[name][i]), "=", value)
        for name in KNOWN
        for what, i, value in [("size", 0, 0.05), ("power at the detection radius", 4, 0.95)]
    ]


def measured_radius(key: Array, dim: int, rank: int, lam: Array | float = 1.0) -> dict[str, Array]:
    """The |Z1 - Z2| at which half of 500 simulated pairs are told apart."""
    model_key, null_key, test_key = jax.random.split(key, 3)
    model = sj.factor_model(model_key, dim=dim, eigenvalues=jnp.full(rank, lam))

    def radius(metric: sj.Metric | None) -> Array:
        threshold = sj.identification_threshold(*under(metric, pairs(null_key, model, 499)))
        (a, b), step = (
            under(metric, pairs(test_key, model, 500)),
            under(metric, model.loadings[:, 0]),
        )
        return bisect(
            lambda r: sj.identify(a + r * step, b, threshold=threshold).mean() < 0.5,
            jnp.float32(0),
            jnp.float32(100),
        )

    return {"euclidean": radius(None), "isotropic_true": radius(sj.target_metric(model))}


def table1(run: Run) -> list[Verdict]:
    """The radius should be d^(1/4) sigma / sqrt(lambda), with K for d under a learnt metric."""
    fixed = {
        "dim": functools.partial(measured_radius, rank=4),
        "rank": functools.partial(measured_radius, dim=400),
        "lam": functools.partial(measured_radius, dim=50, rank=4),
    }
    grids: dict[str, list] = {"dim": [100, 1600], "rank": [50, 400], "lam": [1.0, 4.0, 16.0]}
    figure, axes = panels("Table 1: the detection radius of identification", 3)
    slopes = {}
    for ax, (x, fn) in zip(axes, fixed.items(), strict=True):
        result = run.sweep(fn, 40, grid={x: grids[x]})
        plot.sweep(result, outputs={name: STYLES[name] for name in result.values}, ax=ax)
        ax.set(xscale="log", yscale="log", ylabel="radius at power 1/2")
        slopes[x] = [log_slope(grids[x], draws) for draws in result.values.values()]
    run.save_picture("table1_identification", figure)
    return [  # The next term of the radius, of relative order d^(-1/2), takes up to 0.02 off 1/4.
        Verdict("Euclidean: the radius's slope in d", slopes["dim"][0], "=", 0.25, 0.02),
        Verdict("D**: its slope in d", slopes["dim"][1], "=", 0),
        Verdict("D**: its slope in K", slopes["rank"][1], "=", 0.25, 0.02),
        Verdict("D**: its slope in lambda", slopes["lam"][1], "=", -0.5, 1e-4),
    ]
