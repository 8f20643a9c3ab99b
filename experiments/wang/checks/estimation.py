"""R-hat, and Theorems 6 and 8: the error of the spectral estimator."""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.report import Run, panels
from experiments.verdicts import Verdict, log_slope, mean, slope_of, worst
from ssml_jax import plot, theory

WEIGHTINGS = ("anisotropic", "isotropic")
EIGENVALUES = np.array([4.0, 3.0, 2.0, 1.0])
GRID: dict[str, list] = {
    "dim": [10, 40, 100],
    "noise": [0.25, 1.0, 4.0],
    "num_views": [2, 5, 20],
    "num_samples": [1000, 10_000, 100_000],
}


def errors(
    key: Array, eigenvalues: Any, dim: int, noise: Any, num_views: Any, num_samples: Any
) -> dict[str, Array]:
    """The squared Frobenius error of both metrics, and the operator-norm error of D*."""
    axes = np.eye(dim, len(eigenvalues))
    model = sj.factor_model(key, dim=dim, eigenvalues=eigenvalues, noise=noise, directions=axes)
    moments = sj.sample_moments(key, model, num_samples=num_samples, num_views=num_views)
    gaps = {
        w: sj.spectral_metric(moments, rank=len(eigenvalues), weighting=w).matrix
        - sj.target_metric(model, weighting=w).matrix
        for w in WEIGHTINGS
    }
    operator = jnp.abs(jnp.linalg.eigvalsh(gaps["anisotropic"])).max()
    return {**{w: jnp.square(gap).sum() for w, gap in gaps.items()}, "operator": operator}


def over_grid(rate: Any, eigenvalues: Any, grid: dict[str, list], **options: Any) -> np.ndarray:
    """A function of `ssml_jax.theory` at every point of a grid."""
    points = (dict(zip(grid, x, strict=True)) for x in itertools.product(*grid.values()))
    values = [rate(eigenvalues, **point, **options) for point in points]
    return np.reshape(values, [len(axis) for axis in grid.values()])


def theorem6(run: Run) -> list[Verdict]:
    """The first-order error over a grid, and the operator norm's dependence on a weak signal."""

    def replicate(key: Array, **point: Any) -> dict[str, Array]:
        return {k: x for k, x in errors(key, EIGENVALUES, **point).items() if k in WEIGHTINGS}

    result = run.sweep(replicate, 2000, grid=GRID, static=["dim"], vectorize_grid=False)
    predicted = {
        w: over_grid(theory.estimation_error, EIGENVALUES, GRID, weighting=w) for w in WEIGHTINGS
    }
    small = np.maximum(*predicted.values()) < 0.02
    figure, (left, right) = panels("Theorem 6: the error of the spectral estimator", 2)
    rows = []
    for w in WEIGHTINGS:
        ratio, spread = result.mean(w) / predicted[w], result.standard_error(w) / predicted[w]
        left.errorbar(predicted[w].ravel(), ratio.ravel(), 2 * spread.ravel(), fmt=".", label=w)
        claim = f"{w}: error / first order, the worst of {small.sum()} settings"
        rows.append(
            Verdict(claim, worst(result.values[w][small], predicted[w][small]), "=", 1, 0.03)
        )
    left.fill_between([predicted["isotropic"].min(), 0.02], 0.97, 1.03, color="0.9", zorder=0)
    left.set(xscale="log", xlabel="predicted squared error", ylabel="simulated / predicted")
    left.legend()

    weak = [0.001, 0.002, 0.004, 0.008]
    sizes: dict[str, Any] = {"dim": 20, "noise": 1.0, "num_views": 2, "num_samples": 1e9}
    faint = run.sweep(
        lambda key, lam: errors(key, lam * EIGENVALUES, **sizes), 200, grid={"lam": weak}
    )
    options: dict[str, Any] = {**sizes, "weighting": "anisotropic", "norm": "operator"}
    rate = np.array([theory.upper_rate(lam * EIGENVALUES, **options) for lam in weak])
    first = faint.mean("operator")[0]
    right.plot(weak, first * rate / rate[0], "k--", label="corrected rate")
    right.plot(weak, first * (np.array(weak) / weak[0]) ** -0.5, "k:", label="as printed")
    plot.sweep(faint, outputs={"operator": {"label": "simulated"}}, ax=right)
    right.set(xscale="log", yscale="log", xlabel="$\\lambda_K$", ylabel="operator-norm error")
    run.save_picture("theorem6", figure)
    slope = log_slope(weak, faint.values["operator"])
    return [
        *rows,
        Verdict(
            "The operator-norm error's slope in a small lambda",
            slope,
            "=",
            slope_of(weak, rate),
            0.05,
        ),
        Verdict(
            "As printed: that slope is no steeper than -1/2", slope, ">=", -0.5, 0.05, erratum=True
        ),
    ]


def theorem8(run: Run) -> list[Verdict]:
    """The error should be a constant times the lower rate, whichever of its terms dominates.

    For equal eigenvalues and two views, the first-order formula puts that constant from 1 to 4.
    """
    grid: dict[str, list] = {"dim": [32, 64], "noise": (10.0 ** np.arange(-3, 3)).tolist()}
    sizes: dict[str, Any] = {"num_views": 2, "num_samples": 1e9}
    result = run.sweep(
        lambda key, **point: errors(key, np.ones(8), **point, **sizes),
        200,
        grid=grid,
        static=["dim"],
    )
    figure, axes = panels(
        "Theorem 8: the spectral estimator's error, and the lower rate (dashed)", 2
    )
    rows = []
    for ax, w in zip(axes, WEIGHTINGS, strict=True):
        rate = over_grid(theory.minimax_rate, np.ones(8), grid, weighting=w, **sizes)
        plot.sweep(result, "noise", w, ax=ax).set(
            xscale="log", yscale="log", ylabel="squared error"
        )
        ax.set_prop_cycle(None)
        ax.plot(grid["noise"], rate.T, "--")
        ratios = sorted(map(mean, (result.values[w] / rate[..., None]).reshape(rate.size, -1)))
        rows.append(Verdict(f"{w}: the least error / lower rate", ratios[0], ">=", 1))
        rows.append(Verdict(f"{w}: the greatest error / lower rate", ratios[-1], "<=", 4))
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
            "the pairwise form": within - between,
            "Section 3.2's lambda": (x[0, 0] - x[1, 0]) ** 2 - (x[0, 0] - x[0, 1]) ** 2,
        }

    result = run.sweep(replicate, 20_000, grid={"noise": [0.0, 1.0, 2.0, 4.0]})
    figure, (ax,) = panels("R-hat is unbiased, and two printed forms are twice it")
    ax.axhline(lam, color="k", ls="--", label="BB'")
    plot.sweep(result, ax=ax).set(ylim=(0, 5))
    run.save_picture("r_hat", figure)
    ours, *printed = result.values
    return [
        Verdict("R-hat is unbiased at m = 5", mean(result.values[ours][-1]), "=", lam),
        *(
            Verdict(f"As printed: so is {k}", mean(result.values[k][-1]), "=", lam, erratum=True)
            for k in printed
        ),
    ]
