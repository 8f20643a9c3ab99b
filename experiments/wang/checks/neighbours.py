"""Theorem 5 and its row of Table 1: the excess risk of k-NN."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.report import RATE, Run, control, panels, slope_of
from ssml_jax import plot, theory
from ssml_jax.verdicts import Verdict, log_slope

DIM, SIZES, CONDITIONS = 8, [250, 4000], [1.0, 3.0, 9.0]
CASES = {"D**, K = 1": 1, "D**, K = 2": 2, "D**, K = 4": 4, f"Euclidean, d = {DIM}": DIM}


def excess_risk(key: Array, num_samples: int, p: int, kappa: float = 1.0) -> dict[str, Array]:
    """k-NN under the metric that keeps p coordinates, with k near s^(2 / (2 + p)).

    Gaussian data lack the theorem's compact support. Here X is uniform on a cube, whose first p
    coordinates are the factors and whose others are noise, and P(Y = 1 | X) is linear in the first.
    Under D* that one is the weakest, by the factor kappa, and s / kappa^p stands for s.
    """
    point_key, label_key = jax.random.split(key)
    x = jax.random.uniform(point_key, (num_samples + 500, DIM), minval=-1)
    y = jax.random.bernoulli(label_key, (1 + x[:, 0]) / 2)
    values = np.array([1.0] + [kappa] * (p - 1))
    model = sj.factor_model(key, dim=DIM, eigenvalues=values, directions=np.eye(DIM, p))
    z = sj.target_metric(model, weighting="anisotropic").transform(
        x * np.pad(values, (0, DIM - p)) ** 0.5
    )
    k = 2 * round(((num_samples / kappa**p) ** (2 / (2 + p)) - 1) / 2) + 1
    labels = sj.knn_predict(z[500:], y[500:], z[:500], num_neighbors=k, num_classes=2)
    return {"excess": (jnp.abs(x[:500, 0]) * (labels != (x[:500, 0] > 0))).mean()}


def theorem5(run: Run) -> list[Verdict]:
    """The excess risk should fall at least as fast as s^(-2 / (2 + p))."""
    figure, (ax, right) = panels("Theorem 5: the excess risk of k-NN, and its rate (dashed)", 2)
    rows = []
    for i, (label, p) in enumerate(CASES.items()):
        count = 1000 if p == 1 else 200  # With one factor few queries are ever wrong.
        result = run.sweep(functools.partial(excess_risk, p=p), count, grid={"num_samples": SIZES})
        rate = theory.knn_rate(num_samples=SIZES, dim=p)
        plot.sweep(result, outputs={"excess": {"label": label, "color": f"C{i}"}}, ax=ax)
        ax.plot(SIZES, rate / rate[0] * result.mean("excess")[0], "--", color=f"C{i}")
        slope = log_slope(SIZES, result.values["excess"])
        # Rounding k to an odd number moves a slope by up to 0.05.
        claim = f"{label}: the slope in s"
        rows.append(Verdict(claim, slope, "<=", slope_of(SIZES, rate), 0.1, RATE))
    rows.append(control(f"{claim} is that of K = 1", slope, "<=", -2 / 3, 0.1))
    ax.set(xscale="log", yscale="log", xlabel="labelled samples s", ylabel="excess risk")

    study = functools.partial(excess_risk, num_samples=4000, p=2)
    result = run.sweep(study, 100, grid={"kappa": CONDITIONS}, static=["kappa"])
    rate = theory.knn_rate(num_samples=4000, dim=2, condition=CONDITIONS)
    right.plot(CONDITIONS, rate / rate[0] * result.mean("excess")[0], "k--")
    plot.sweep(result, ax=right).set(xscale="log", yscale="log", title="D*, K = 2, s = 4000")
    run.save_picture("theorem5", figure)
    slope, claim = log_slope(CONDITIONS, result.values["excess"]), "D*: the slope in kappa"
    return [
        *rows,
        Verdict(claim, slope, "<=", slope_of(CONDITIONS, rate), 0.1, RATE),
        control(f"{claim}, without that factor", slope, "<=", 0, 0.1),
    ]
