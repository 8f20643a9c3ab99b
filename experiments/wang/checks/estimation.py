"""R-hat, and Theorems 6 and 8: the error of the spectral estimator."""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.report import RATE, Run, control, erratum, panels, slope_of
from ssml_jax import plot, theory
from ssml_jax.verdicts import Verdict, log_slope, mean

WEIGHTINGS = ("anisotropic", "isotropic")
OPERATOR = "anisotropic operator"
EIGENVALUES = np.array([4.0, 3.0, 2.0, 1.0])
GRID: dict[str, list] = {
    "dim": [10, 50],
    "noise": [0.25, 1.0, 4.0],
    "num_views": [2, 5, 20],
    "num_samples": [1000, 10_000, 100_000],
}


def errors(
    key: Array, eigenvalues: Any, dim: int, noise: Any, num_views: Any, num_samples: Any
) -> dict[str, Array]:
    """The squared Frobenius error of both metrics, and the operator-norm error."""
    axes = np.eye(dim, len(eigenvalues))
    model = sj.factor_model(key, dim=dim, eigenvalues=eigenvalues, noise=noise, directions=axes)
    moments = sj.sample_moments(key, model, num_samples=num_samples, num_views=num_views)
    gaps = {
        w: sj.spectral_metric(moments, rank=len(eigenvalues), weighting=w).matrix
        - sj.target_metric(model, weighting=w).matrix
        for w in WEIGHTINGS
    }
    norms = {f"{w} operator": jnp.abs(jnp.linalg.eigvalsh(gap)).max() for w, gap in gaps.items()}
    return {w: jnp.square(gap).sum() for w, gap in gaps.items()} | norms


def over_grid(rate: Any, eigenvalues: Any, grid: dict[str, list], **options: Any) -> np.ndarray:
    """A function of `ssml_jax.theory` at every point of a grid."""
    points = (dict(zip(grid, x, strict=True)) for x in itertools.product(*grid.values()))
    values = [rate(eigenvalues, **point, **options) for point in points]
    return np.reshape(values, [len(axis) for axis in grid.values()])


def theorem6(run: Run) -> list[Verdict]:
    """Small errors over a grid, and the operator norm's dependence on a weak signal."""

    def replicate(key: Array, **point: Any) -> dict[str, Array]:
        return {k: x for k, x in errors(key, EIGENVALUES, **point).items() if k in WEIGHTINGS}

    result = run.sweep(replicate, 4000, grid=GRID)
    predicted = {
        w: over_grid(theory.estimation_error, EIGENVALUES, GRID, weighting=w) for w in WEIGHTINGS
    }
    small = np.maximum(*predicted.values()) < 0.02
    figure, (left, right) = panels("Theorem 6: the error of the spectral estimator", 2)
    rows = []
    for w in WEIGHTINGS:
        ratio, spread = result.mean(w) / predicted[w], result.standard_error(w) / predicted[w]
        left.errorbar(predicted[w].ravel(), ratio.ravel(), 2 * spread.ravel(), fmt=".", label=w)
        claim = f"{w}: error / predicted, the worst of {small.sum()} settings"
        pairs = zip(result.values[w][small], predicted[w][small], strict=True)
        ratios = [mean(draws).over(value) for draws, value in pairs]
        rows.append(Verdict(claim, ratios, "=", 1, 0.05))
        rows.append(
            control(f"{w}: with a constant 10% larger", [x.over(1.1) for x in ratios], "=", 1, 0.05)
        )
    left.fill_between([predicted["isotropic"].min(), 0.02], 0.95, 1.05, color="0.9", zorder=0)
    left.set(xscale="log", xlabel="predicted squared error", ylabel="simulated / predicted")
    left.legend()

    weak = [0.001, 0.002, 0.004, 0.008]
    sizes: dict[str, Any] = {"dim": 20, "noise": 1.0, "num_views": 2, "num_samples": 1e9}
    faint = run.sweep(
        lambda key, lam: errors(key, lam * EIGENVALUES, **sizes), 200, grid={"lam": weak}
    )
    options: dict[str, Any] = {**sizes, "weighting": "anisotropic", "norm": "operator"}
    rate = np.array([theory.upper_rate(lam * EIGENVALUES, **options) for lam in weak])
    first = faint.mean(OPERATOR)[0]
    right.plot(weak, first * rate / rate[0], "k--", label="corrected rate")
    right.plot(
        weak, first * (np.array(weak) / weak[0]) ** -0.5, "k:", label="as in our copy of the text"
    )
    plot.sweep(faint, outputs={OPERATOR: {"label": "simulated"}}, ax=right)
    right.set(xscale="log", yscale="log", xlabel="$\\lambda_K$", ylabel="operator-norm error")
    run.save_picture("theorem6", figure)
    slope = log_slope(weak, faint.values[OPERATOR])
    return [
        *rows,
        Verdict(
            "The operator-norm error's slope in a small lambda",
            slope,
            "=",
            slope_of(weak, rate),
            0.05,
            RATE,
        ),
        erratum(
            "In our copy of the text that slope is no steeper than -1/2", slope, ">=", -0.5, 0.05
        ),
    ]


def theorem8(run: Run) -> list[Verdict]:
    """The estimator's error should have the lower rate's slopes, whichever of its terms dominates.

    That shows that the rate is attained. No simulation can show that no estimator beats it.
    """
    noises, dims = [0.001, 0.01, 1.0, 30.0, 100.0], [32, 128]
    grid: dict[str, list] = {"dim": dims, "noise": noises}
    sizes: dict[str, Any] = {"num_views": 2, "num_samples": 1e8}
    result = run.sweep(
        lambda key, **point: errors(key, np.ones(2), **point, **sizes),
        300,
        grid=grid,
    )
    figure, axes = panels(
        "Theorem 8: the spectral estimator's error, and the lower rate (dashed)", 2, 2
    )
    rows = []
    for ax, (norm, w) in zip(
        axes, itertools.product(["frobenius", "operator"], WEIGHTINGS), strict=True
    ):
        name = w if norm == "frobenius" else f"{w} operator"
        rate = over_grid(theory.minimax_rate, np.ones(2), grid, weighting=w, norm=norm, **sizes)
        plot.sweep(result, "noise", name, ax=ax).set(
            xscale="log", yscale="log", ylabel=f"{norm} error"
        )
        ax.set_prop_cycle(None)
        ax.plot(noises, rate.T, "--")
        draws, label = result.values[name], f"{w}, {norm}: the slope in"
        cases: dict[str, tuple] = {
            "a small noise": (noises[:2], np.s_[0, :2]),
            "a large noise": (noises[-2:], np.s_[0, -2:]),
            "d": (dims, np.s_[:, -2]),
        }
        for what, (x, part) in cases.items():
            slope = log_slope(x, draws[part])
            rows.append(Verdict(f"{label} {what}", slope, "=", slope_of(x, rate[part]), 0.12, RATE))
        slope, first = log_slope(noises[-2:], draws[0, -2:]), 1 if norm == "frobenius" else 0.5
        rows.append(
            control(f"{label} a large noise, without the last term", slope, "=", first, 0.12)
        )
    run.save_picture("theorem8", figure)
    return rows


def r_hat(run: Run) -> list[Verdict]:
    """R-hat is unbiased. The paper's pairwise form, and its lambda_k, are twice it."""
    m, n, lam = 5, 3, 2.0

    def replicate(key: Array, noise: Array) -> dict[str, Array]:
        model = sj.factor_model(key, dim=1, eigenvalues=[lam], noise=noise)
        views = sj.sample_views(key, model, num_samples=m, num_views=n)
        x, means = views[..., 0], views.mean(axis=(1, 2))
        within = 2 * (x.sum(axis=1) ** 2 - (x**2).sum(axis=1)).sum() / (m * n * (n - 1))
        between = 2 * (means.sum() ** 2 - (means**2).sum()) / (m * (m - 1))
        return {
            "R-hat": sj.signal_covariance(sj.view_moments(views))[0, 0],
            "the means' variance": means.var(ddof=1),
            "the pairwise form": within - between,
            "Section 3.2's lambda": (x[0, 0] - x[1, 0]) ** 2 - (x[0, 0] - x[0, 1]) ** 2,
        }

    result = run.sweep(replicate, 100_000, grid={"noise": [0.0, 1.0, 2.0, 4.0]})
    figure, (ax,) = panels("R-hat is unbiased, and two printed forms are twice it")
    ax.axhline(lam, color="k", ls="--", label="BB'")
    plot.sweep(result, ax=ax).set(ylim=(0, 5))
    run.save_picture("r_hat", figure)
    ours, naive, *printed = result.values
    return [
        Verdict("R-hat is unbiased at m = 5", mean(result.values[ours][-1]), "=", lam, 0.06),
        control(
            "So is the variance of the samples' means",
            mean(result.values[naive][-1]),
            "=",
            lam,
            0.06,
        ),
        *(erratum(f"So is {k}", mean(result.values[k][-1]), "=", lam, 0.06) for k in printed),
    ]
