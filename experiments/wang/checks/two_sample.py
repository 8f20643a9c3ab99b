"""Theorem 3 and its row of Table 1: the energy test."""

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

SIZE = 200


def theorem3(run: Run) -> list[Verdict]:
    """Simulated against asymptotic power, and the statistic's variance under the null."""

    def make_model(r: Array | float) -> sj.FactorModel:
        shift = r * jnp.array([0.0, 0.6, 0.8])
        return sj.factor_model(run.key, dim=40, eigenvalues=[3.0, 2.0, 1.0], shift=shift)

    def replicate(key: Array, r: Array) -> dict[str, Array]:
        data_key, test_key = jax.random.split(key)
        model = make_model(r)
        x, y = sj.sample_labelled(data_key, model, num_samples=SIZE)
        tests = {
            name: sj.energy_test(test_key, under(metric, x), y, num_permutations=399)
            for name, metric in known_metrics(model).items()
        }
        s1, s0 = y.sum(), SIZE - y.sum()
        counts = 1 / (s1 * (s1 - 1)) + 1 / (s0 * (s0 - 1)) + 2 / (s1 * s0)
        variance = 8 * jnp.square(model.class_covariance).sum() * counts
        rejections = {name: test.rejects(0.05) for name, test in tests.items()}
        return {**rejections, "variance": tests["euclidean"].statistic ** 2 / variance}

    rs = [0.0, 0.1, 0.2, 0.3, 0.4]
    result = run.sweep(replicate, 4000, grid={"r": rs})
    figure, (ax,) = panels(
        f"Theorem 3: simulated power at s = {SIZE}, and the asymptotic (circles)"
    )
    plot.sweep(result, outputs={name: STYLES[name] for name in KNOWN}, ax=ax).set(ylabel="power")
    rows = []
    for name, metric in known_metrics(make_model(0.0)).items():
        power = [theory.energy_power(make_model(r), metric, num_samples=SIZE) for r in rs]
        ax.plot(rs, power, "o", mfc="none", color=STYLES[name]["color"])
        label, draws = STYLES[name]["label"], result.values[name]
        rows.append(Verdict(f"{label}: the size", mean(draws[0]), "=", 0.05))
        rows.append(Verdict(f"{label}: the power at r = 0.3", mean(draws[3]), "=", power[3], 0.01))
    run.save_picture("theorem3", figure)
    variance = mean(result.values["variance"][0])
    return [
        *rows,
        Verdict("The null variance over 8 tr((MC)^2) times the counts' term", variance, "=", 1),
        Verdict(
            "As printed: the null variance is a quarter of that", variance, "=", 0.25, erratum=True
        ),
    ]


def measured_radius(key: Array, dim: int, num_samples: int) -> dict[str, Array]:
    """The |mu| at which the statistic's mean, 2 mu'M mu, is its simulated null deviation."""
    model = sj.factor_model(key, dim=dim, eigenvalues=np.ones(4))
    metric = sj.target_metric(model)

    def statistics(key: Array) -> Array:
        x, y = sj.sample_labelled(key, model, num_samples=num_samples)
        along = metric.transform(x) * 4**0.25  # At this scale mu'M mu = |mu|^2.
        return jnp.stack([sj.energy_statistic(x, y), sj.energy_statistic(along, y)])

    null = jax.lax.map(statistics, jax.random.split(key, 50))
    return dict(
        zip(("euclidean", "isotropic_true"), (null**2).mean(axis=0) ** 0.25 / 2**0.5, strict=True)
    )


def table1(run: Run) -> list[Verdict]:
    """Where noise dominates the radius should be (sqrt(d) / s)^(1/2), and free of d for D**."""
    fixed = {
        "dim": functools.partial(measured_radius, num_samples=50),
        "num_samples": functools.partial(measured_radius, dim=20),
    }
    grids = {"dim": [200, 3200], "num_samples": [100, 1600]}
    figure, axes = panels("Table 1: the detection radius of the energy test", 2)
    slopes = {}
    for ax, (x, fn) in zip(axes, fixed.items(), strict=True):
        result = run.sweep(fn, 30, grid={x: grids[x]})
        plot.sweep(result, outputs={name: STYLES[name] for name in result.values}, ax=ax)
        ax.set(xscale="log", yscale="log", ylabel="radius")
        slopes[x] = [log_slope(grids[x], draws) for draws in result.values.values()]
    run.save_picture("table1_two_sample", figure)
    return [  # The factors' share of ||C||_F takes 0.005 off 1/4.
        Verdict("Euclidean: the radius's slope in d", slopes["dim"][0], "=", 0.25, 0.01),
        Verdict("D**: its slope in d", slopes["dim"][1], "=", 0),
        Verdict("Euclidean: its slope in s", slopes["num_samples"][0], "=", -0.5, 0.01),
        Verdict("D**: its slope in s", slopes["num_samples"][1], "=", -0.5, 0.01),
    ]
