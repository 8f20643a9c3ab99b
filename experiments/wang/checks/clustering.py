"""Theorem 4, Table 2 and their row of Table 1: k-means."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.report import RATE, Run, control, erratum, panels, slope_of
from experiments.wang.checks.bisection import bisect
from experiments.wang.comparison import KNOWN, STYLES, known_metrics, under
from ssml_jax import plot, theory
from ssml_jax.verdicts import Verdict, log_slope, mean

SIZE = 1000
EIGENVALUES, SHIFT = np.array([1.0, 0.5]), np.array([0.8, 0.6])


def make_model(key: Array, lam: Array | float, unit: float = 1.0) -> sj.FactorModel:
    """Two factors with kappa = 2, the largest shift, and unequal noise. `unit` scales the data."""
    eigenvalues, noise = unit**2 * lam * EIGENVALUES, unit**2 * np.linspace(0.5, 1.5, 20)
    return sj.factor_model(key, dim=20, eigenvalues=eigenvalues, noise=noise, shift=SHIFT)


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

    return run.sweep(replicate, 400, grid={"lam": lams})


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
        label, best = STYLES[name]["label"], theory.centroid_error(model, metric)
        oracle, error = mean(result.values[f"{name} oracle"][2]), mean(result.values[name][4])
        rows += [
            Verdict(f"{label}: the error of the true centroids", oracle, "=", best, 0.003),
            Verdict(f"{label}: Lloyd's error is under the bound", error, "<=", bounds[4]),
            control(f"{label}: with 1/4 for 1/8 in its exponent", error, "<=", bounds[4] ** 2),
        ]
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
        erratum("D*'s bound, on data scaled by 0.1", error, "<=", printed),
        erratum("|mu|^2 / Psi(BB' + Sigma) can pass 5 (lambda = 1000)", ratio, ">=", 5),
    ]


def needed_signal(noise: Array, step: Array) -> Array:
    """The |mu|^2 along `step` from which Lloyd misplaces at most a tenth of the points."""
    y = jnp.arange(len(noise)) * 2 // len(noise)
    return jnp.exp(
        bisect(lambda u: lloyd_error(noise + jnp.outer(y, step) * jnp.exp(u / 2), y) > 0.11, -3, 15)
    )


def table2(run: Run) -> list[Verdict]:
    """The signal that Lloyd's iterations need, as d grows and as D*'s condition number does."""
    size = 40

    def setting(dim: int, kappa: Array | float | None) -> tuple[sj.FactorModel, sj.Metric | None]:
        """The classes differ in the weakest factor. Given a stronger one, the distance is D*."""
        values, shift = ([1.0], [1.0]) if kappa is None else ([kappa, 1.0], [0.0, 1.0])
        axes = np.eye(dim, len(values))
        model = sj.factor_model(run.key, dim=dim, eigenvalues=values, shift=shift, directions=axes)
        return model, None if kappa is None else sj.target_metric(model, weighting="anisotropic")

    def needed(key: Array, dim: int = 2, kappa: Array | None = None) -> dict[str, Array]:
        model, metric = setting(dim, kappa)
        noise = jax.random.normal(key, (size, dim)) * jnp.sqrt(jnp.diag(model.class_covariance))
        return {"signal": needed_signal(under(metric, noise), under(metric, model.class_mean))}

    cases: dict[str, tuple[str, list, float]] = {
        "Euclidean": ("dim", [400, 1600], 0.5),
        "D*": ("kappa", [4.0, 16.0, 64.0], 1.0),
    }
    figure, axes = panels("Table 2: the signal that k-means needs, and Psi (dashed)", 2)
    rows = []
    for ax, (label, (axis, values, wrong)) in zip(axes, cases.items(), strict=True):
        result = run.sweep(needed, 100, grid={axis: values})
        settings = [setting(x, None) if axis == "dim" else setting(2, x) for x in values]
        psi = [theory.kmeans_required_signal(*x, num_samples=size) for x in settings]
        ax.plot(values, psi, "k--")
        plot.sweep(result, ax=ax).set(xscale="log", yscale="log", title=label)
        ax.set_ylabel("$\\|\\mu\\|^2$ for an error of 10%")
        slope, claim = (
            log_slope(values, result.values["signal"]),
            f"{label}: the signal's slope in {axis}",
        )
        rows.append(Verdict(claim, slope, "=", slope_of(values, psi), 0.15, RATE))
        rows.append(control(claim, slope, "=", wrong, 0.15))
    run.save_picture("table2", figure)
    return rows
