"""Theorems 2 and 3 under unequal noise, and D*'s factor of the condition number.

Their constants are unknown, so only the rates are checked. The radii come from the exact power and
the asymptotic power, which the checks `theorem2` and `theorem3` hold against simulation.
"""

import jax.numpy as jnp
import numpy as np

import ssml_jax as sj
from experiments.report import RATE, Run, control, panels, slope_of
from experiments.wang.comparison import STYLES, known_metrics
from ssml_jax import theory
from ssml_jax.verdicts import Verdict, exact

SIZES, CONDITIONS, SHIFT = [100, 800], [16.0, 64.0, 256.0], 0.002


def radii(run: Run, name: str, dim: int, eigenvalues: np.ndarray) -> np.ndarray:
    """Each theorem's radius along the weakest factor, its bound, and the bound by the trace."""
    rank, noise = len(eigenvalues), np.arange(1, dim + 1) ** -0.25
    shift = SHIFT * (np.arange(rank) == rank - 1)
    model = sj.factor_model(
        run.key,
        dim=dim,
        eigenvalues=eigenvalues,
        noise=noise,
        shift=shift,
        directions=np.eye(dim, rank),
    )
    metric, weakest = known_metrics(model)[name], eigenvalues[-1]
    signal = np.pad(eigenvalues, (0, dim - rank))
    # B, Sigma and the metric are all diagonal here. These are the metric's weights.
    weights = {"euclidean": 1, "anisotropic_true": signal / weakest, "isotropic_true": signal > 0}[
        name
    ]
    measured = (
        theory.detection_radius(model, metric, direction=shift, power=0.5),
        2 * SHIFT * jnp.sqrt(weakest * theory.samples_for_power(model, metric, power=0.5)),
    )
    spectra = weights * noise / weakest, weights * (signal + noise)
    return np.array(
        [
            [r, np.linalg.norm(x) ** 0.5, x.sum() ** 0.5]
            for r, x in zip(measured, spectra, strict=True)
        ]
    )


def general_noise(run: Run) -> list[Verdict]:
    """The radii should grow as the theorems' Frobenius norms do, for Sigma_jj = j^(-1/4)."""
    cases: dict[str, tuple] = {
        "euclidean": ("d", SIZES, lambda d: (d, np.full(2, 0.1))),
        "isotropic_true": ("K", SIZES, lambda k: (SIZES[-1], np.full(k, 0.1))),
        "anisotropic_true": ("kappa", CONDITIONS, lambda kappa: (20, np.array([kappa, 1.0]))),
    }
    figure, axes = panels("Theorems 2 and 3 under unequal noise, and their rates (dashed)", 3)
    rows = []
    for ax, (name, (axis, values, setting)) in zip(axes, cases.items(), strict=True):
        found, label = (
            np.stack([radii(run, name, *setting(x)) for x in values]),
            STYLES[name]["label"],
        )
        for i, theorem in enumerate(("Theorem 2", "Theorem 3")):
            radius, bound, by_trace = found[:, i].T
            ax.loglog(values, radius, f"C{i}o-", label=theorem)
            ax.loglog(values, bound * radius[0] / bound[0], f"C{i}--")
            slope, claim = (
                exact(slope_of(values, radius)),
                f"{theorem}, {label}: the slope in {axis}",
            )
            rows.append(Verdict(claim, slope, "=", slope_of(values, bound), 0.03, RATE))
            if axis == "kappa":
                rows.append(control(f"{claim}, without that factor", slope, "=", 0, 0.03))
            else:
                wrong = slope_of(values, by_trace)
                rows.append(control(f"{claim}, from the trace", slope, "=", wrong, 0.03))
        ax.set(title=label, xlabel=axis, ylabel="radius")
        ax.legend()
    run.save_picture("general_noise", figure)
    return rows
