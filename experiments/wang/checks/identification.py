"""Theorem 2 and its row of Table 1: the detection radius of sample identification."""

import jax
import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.report import Run, control, panels
from experiments.wang.checks.bisection import bisect
from experiments.wang.checks.table1 import Slope, check_slopes, table_metric
from experiments.wang.comparison import KNOWN, STYLES, known_metrics, under
from ssml_jax import plot, theory
from ssml_jax.verdicts import Verdict, mean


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

    fractions = [0.0, 0.25, 0.5, 0.9, 1.0, 1.25]
    result = run.sweep(replicate, 300, grid={"fraction": fractions})
    figure, (ax,) = panels("Theorem 2: simulated power, and the exact power (circles)")
    plot.sweep(result, outputs={name: STYLES[name] for name in KNOWN}, ax=ax)
    for name, metric in metrics.items():
        differences = np.outer(fractions, [0, 0, 0, float(radii[name])])
        power = [theory.identification_power(model, metric, difference=x) for x in differences]
        ax.plot(fractions, power, "o", mfc="none", color=STYLES[name]["color"])
    ax.set(xlabel="$\\|Z_1 - Z_2\\|$ / detection radius", ylabel="power")
    run.save_picture("theorem2", figure)
    rows = []
    for name in KNOWN:
        label, draws = STYLES[name]["label"], result.values[name]
        rows += [
            Verdict(f"{label}: the size", mean(draws[0]), "=", 0.05, 0.007),
            Verdict(
                f"{label}: the power at the detection radius", mean(draws[4]), "=", 0.95, 0.007
            ),
            control(f"{label}: the power at 0.9 of it", mean(draws[3]), "=", 0.95, 0.007),
        ]
    return rows


def measured_radius(key: Array, dim: int, rank: int, name: str) -> dict[str, Array]:
    """The |Z1 - Z2| at which half of 500 simulated pairs are told apart."""
    keys = jax.random.split(key, 4)
    model = sj.factor_model(
        keys[0], dim=dim, eigenvalues=np.ones(rank), directions=np.eye(dim, rank)
    )
    metric = table_metric(keys[3], model, name)
    threshold = sj.identification_threshold(*under(metric, pairs(keys[1], model, 499)))
    (a, b), step = under(metric, pairs(keys[2], model, 500)), under(metric, model.loadings[:, 0])
    radius = bisect(
        lambda r: sj.identify(a + r * step, b, threshold=threshold).mean() < 0.5, 0, 100
    )
    return {"radius": radius}


def table1(run: Run) -> list[Verdict]:
    """The radius should grow as d^(1/4), and as K^(1/4) in its place under a learnt metric."""
    # The next term of the radius, of relative order d^(-1/2), takes up to 0.02 off 1/4.
    cases = [
        Slope("euclidean", "dim", [100, 1600], {"rank": 4}, 0.25, wrong=0.5),
        Slope("known", "rank", [50, 400], {"dim": 400}, 0.25, wrong=0.5),
        Slope("estimated", "dim", [10, 160], {"rank": 4}, 0.0, wrong=0.25),
    ]
    return check_slopes(run, "table1_identification", measured_radius, cases, 60)
