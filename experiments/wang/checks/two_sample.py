"""Theorem 3 and its row of Table 1: the energy test."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.report import Run, control, erratum, panels
from experiments.wang.checks.table1 import Slope, check_slopes, table_metric
from experiments.wang.comparison import KNOWN, STYLES, known_metrics, under
from ssml_jax import plot, theory
from ssml_jax.verdicts import Verdict, mean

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

    rs = [0.0, 0.1, 0.2, 0.3]
    result = run.sweep(replicate, 10_000, grid={"r": rs})
    figure, (ax,) = panels(
        f"Theorem 3: simulated power at s = {SIZE}, and the asymptotic (circles)"
    )
    plot.sweep(result, outputs={name: STYLES[name] for name in KNOWN}, ax=ax).set(ylabel="power")
    rows = []
    for name, metric in known_metrics(make_model(0.0)).items():
        power = [theory.energy_power(make_model(r), metric, num_samples=SIZE) for r in rs]
        ax.plot(rs, power, "o", mfc="none", color=STYLES[name]["color"])
        label, draws = STYLES[name]["label"], result.values[name]
        rows.append(Verdict(f"{label}: the size", mean(draws[0]), "=", 0.05, 0.015))
        rows.append(Verdict(f"{label}: the power at r = 0.3", mean(draws[3]), "=", power[3], 0.035))
        halved = theory.energy_power(make_model(rs[3]), metric, num_samples=SIZE // 2)
        rows.append(control(f"{label}: from half the sample", mean(draws[3]), "=", halved, 0.035))
    run.save_picture("theorem3", figure)
    variance = mean(result.values["variance"][0])
    return [
        *rows,
        Verdict(
            "The null variance over 8 tr((MC)^2) times the counts' term", variance, "=", 1, 0.12
        ),
        erratum("The null variance is a quarter of that", variance, "=", 0.25, 0.12),
    ]


def measured_radius(key: Array, dim: int, num_samples: int, name: str) -> dict[str, Array]:
    """The |mu| at which the statistic's mean, 2 mu'M mu, is its simulated null deviation."""
    fit_key, data_key = jax.random.split(key)
    model = sj.factor_model(key, dim=dim, eigenvalues=np.ones(4), directions=np.eye(dim, 4))
    metric = table_metric(fit_key, model, name)

    def statistic(key: Array) -> Array:
        x, y = sj.sample_labelled(key, model, num_samples=num_samples)
        return sj.energy_statistic(under(metric, x), y)

    null = jax.lax.map(statistic, jax.random.split(data_key, 50))
    gain = 2 * jnp.square(under(metric, model.loadings[:, 0])).sum()
    return {"radius": (null**2).mean() ** 0.25 / gain**0.5}


def table1(run: Run) -> list[Verdict]:
    """Where noise dominates the radius should be (sqrt(d) / s)^(1/2), and free of d for D**."""
    cases = [
        Slope("euclidean", "dim", [200, 3200], {"num_samples": 50}, 0.25, wrong=0.5),
        Slope("euclidean", "num_samples", [50, 800], {"dim": 200}, -0.5, wrong=-0.25),
        Slope("estimated", "dim", [10, 160], {"num_samples": 50}, 0.0, wrong=0.25),
    ]
    return check_slopes(run, "table1_two_sample", measured_radius, cases, 60)
