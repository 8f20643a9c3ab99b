"""Theorem 4, Table 2 and their row of Table 1: k-means."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.report import Run, panels
from experiments.verdicts import Verdict, log_slope, mean, slope_of
from experiments.wang.comparison import KNOWN, STYLES, known_metrics, under
from ssml_jax import plot, theory
from ssml_jax.theory.quadratic import bisect

SIZE = 1000
EIGENVALUES, SHIFT = np.array([1.0, 0.5]), np.array([0.8, 0.6])


def make_model(key: Array, lam: Array | float, unit: float = 1.0) -> sj.FactorModel:
    """Two factors with kappa = 2, and the largest shift. `unit` scales the data."""
    eigenvalues = unit**2 * lam * EIGENVALUES
    return sj.factor_model(key, dim=20, eigenvalues=eigenvalues, noise=unit**2, shift=SHIFT)


def lloyd_error(z: Array, y: Array) -> Array:
    """The mis-clustering rate from an assignment with a quarter of its labels wrong."""
    start = jax.nn.one_hot(jnp.where(jnp.arange(len(y)) % 4 == 0, 1 - y, y), 2)
    labels = sj.lloyd(z, start.T @ z / start.sum(axis=0)[:, None]).labels
    return sj.misclustering_rate(labels, y, num_clusters=2)


def simulate(run: Run, lams: list[float]) -> sj.SweepResult:
    """Lloyd's error and the true centroids' under each known metric, and the printed condition."""

    def replicate(key: Array, lam: Array) -> dict[str, Array]:
        model = make_model(run.key, lam)
        x, y = sj.sample_labelled(key, model, num_samples=SIZE)
        mu = x.mean(axis=0, where=y[:, None] == 1) - x.mean(axis=0, where=y[:, None] == 0)
        total = jnp.linalg.eigvalsh(jnp.cov(x.T))
        out = {"condition": mu @ mu / (total[-1] + total.sum() / SIZE)}
        for name, metric in known_metrics(model).items():
            z, centre = under(metric, x), under(metric, model.class_mean)
            out |= {name: lloyd_error(z, y), f"{name} oracle": ((z @ centre > 0) != y).mean()}
        return out

    return run.sweep(replicate, 200, grid={"lam": lams}, vectorize_grid=False)


def theorem4(run: Run) -> list[Verdict]:
    """The exact error of the true centroids, the bound on Lloyd's, and two misprints."""
    lams = [1.0, 2.0, 4.0, 6.0, 8.0, 1000.0]
    result = simulate(run, lams)
    shown = sj.SweepResult({k: x[:-1] for k, x in result.values.items()}, {"lam": lams[:-1]})
    figure, (ax,) = panels("Theorem 4: Lloyd's error (solid) and its bound (dashed)")
    plot.sweep(shown, outputs={name: STYLES[name] for name in KNOWN}, ax=ax)
    rows, model = [], make_model(run.key, lams[2])
    for name, metric in known_metrics(model).items():
        bounds = [
            theory.kmeans_rate(make_model(run.key, x), metric, num_samples=SIZE) for x in lams
        ]
        ax.plot(lams[:-1], bounds[:-1], "--", color=STYLES[name]["color"])
        label, exact = STYLES[name]["label"], theory.centroid_error(model, metric)
        oracle = mean(result.values[f"{name} oracle"][2])
        rows.append(Verdict(f"{label}: the error of the true centroids", oracle, "=", exact))
        rows.append(
            Verdict(f"{label}: Lloyd's error", mean(result.values[name][4]), "<=", bounds[4])
        )
    ax.set(xlabel="$\\lambda_1$", ylabel="mis-clustering rate", yscale="log")
    ax.set_title("The Euclidean curves lie under those of D**", fontsize="small")
    run.save_picture("theorem4", figure)

    # Lloyd's labels do not depend on the units, but the printed exponent of D* does.
    small = make_model(run.key, lams[2], unit=0.1)
    mu, b = 2 * small.eigenvalues**0.5 * SHIFT, small.loadings
    v = b.T @ small.class_covariance @ b
    gamma = max(mu @ v @ mu, (v**2).sum() / SIZE, mu @ mu * jnp.linalg.norm(v, 2) / SIZE**0.5)
    printed = jnp.exp(-((mu @ mu) ** 2) / (8 * gamma))
    error, ratio = mean(result.values["anisotropic_true"][2]), mean(result.values["condition"][-1])
    return [
        *rows,
        Verdict(
            "As printed: D*'s bound, on data scaled by 0.1", error, "<=", printed, erratum=True
        ),
        Verdict(
            "As printed: |mu|^2 / Psi(BB' + Sigma) can pass 5 (lambda = 1000)",
            ratio,
            ">=",
            5,
            erratum=True,
        ),
    ]


def table2(run: Run) -> list[Verdict]:
    """The tables' rates, and the signal that Lloyd's iterations need as the dimension grows."""
    size, dims = 40, [800, 1600, 3200]

    def one_factor(dim: int, lam: Array | float) -> sj.FactorModel:
        axis = np.eye(dim, 1)
        return sj.factor_model(run.key, dim=dim, eigenvalues=[lam], shift=[1.0], directions=axis)

    def needed(key: Array, dim: int) -> dict[str, Array]:
        noise, y = jax.random.normal(key, (size, dim)), jnp.arange(size) * 2 // size

        def signal(metric: sj.Metric | None) -> Array:
            z, step = under(metric, noise), under(metric, one_factor(dim, 1.0).class_mean)
            return bisect(
                lambda mu2: lloyd_error(z + jnp.outer(y, step) * mu2**0.5, y) > 0.11,
                jnp.float32(0),
                jnp.float32(4000),
            )

        return {
            "euclidean": signal(None),
            "isotropic_true": signal(sj.target_metric(one_factor(dim, 1.0))),
        }

    result = run.sweep(needed, 60, grid={"dim": dims})
    figure, (ax,) = panels("Tables 1 and 2: the signal that k-means needs, and Psi (dashed)")
    plot.sweep(result, outputs={name: STYLES[name] for name in result.values}, ax=ax)
    rows = []
    for name, draws in result.values.items():
        models = [one_factor(dim, 1.0) for dim in dims]
        psi = [
            theory.kmeans_required_signal(m, known_metrics(m)[name], num_samples=size)
            for m in models
        ]
        ax.plot(dims, psi, "--", color=STYLES[name]["color"])
        claim = f"{STYLES[name]['label']}: the required signal's slope in d"
        rows.append(Verdict(claim, log_slope(dims, draws), "=", slope_of(dims, psi), 0.05))
    ax.set(xscale="log", yscale="log", ylabel="$\\|\\mu\\|^2$ for an error of 10%")
    run.save_picture("table2", figure)

    lam = 4.0
    errors, mu2 = simulate(run, [lam]).values, 4 * lam * EIGENVALUES @ SHIFT**2
    for name, kappa in zip(KNOWN, (1, 2, 1), strict=True):
        rate = np.exp(-mu2 / (8 * kappa**2 * (lam + 1)))
        claim = f"{STYLES[name]['label']}: the mis-clustering rate of the tables"
        rows.append(Verdict(claim, mean(errors[name][0]), "<=", rate))
    return rows
