"""Theorem 6 beyond Gaussian, independent views."""

import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.report import Run, control, panels
from ssml_jax import laws, theory
from ssml_jax.verdicts import Verdict, mean

EIGENVALUES, DIM, SAMPLES, VIEWS = [4.0, 2.0, 1.0], 20, 2000, 4
LABELS = {"isotropic": "D**", "anisotropic": "D*"}
# Each model's departure from the paper's, and its factors' excess kurtosis.
MODELS: dict[str, tuple[dict, float]] = {
    "t5 noise": ({"noise_law": laws.student_t(5)}, 0),
    "exponential noise": ({"noise_law": laws.exponential}, 0),
    "Laplace factors": ({"factor_law": laws.laplace}, 3),
    "factors of +-1": ({"factor_law": laws.rademacher}, -2),
    "correlated views": ({"view_correlation": 0.3}, 0),
}


def theorem6_laws(run: Run) -> list[Verdict]:
    """The error should need only the noise's variance and the factors' kurtosis."""
    model = sj.factor_model(run.key, dim=DIM, eigenvalues=EIGENVALUES)
    sizes: dict = {"num_samples": SAMPLES, "num_views": VIEWS}

    def replicate(key: Array, name: str) -> dict[str, Array]:
        moments = sj.sample_raw_moments(key, model, **sizes, **MODELS[name][0])
        fits = {w: sj.spectral_metric(moments, rank=3, weighting=w) for w in LABELS}
        errors = {
            w: sj.metric_error(x, sj.target_metric(model, weighting=w)) for w, x in fits.items()
        }
        return {w: x**2 for w, x in errors.items()} | {
            "trace": sj.signal_covariance(moments).trace()
        }

    def predicted(weighting: str, kurtosis: float) -> Array:
        options: dict = {"dim": DIM, "noise": 1.0, "weighting": weighting, "kurtosis": kurtosis}
        return theory.estimation_error(EIGENVALUES, **sizes, **options)

    result = run.sweep(replicate, 1500, grid={"name": list(MODELS)})
    figure, axes = panels(
        "Theorem 6 beyond Gaussians: simulated, and predicted (bars)", 2, sharey=True
    )
    rows, places = [], np.arange(len(MODELS))
    for ax, (w, label) in zip(axes, LABELS.items(), strict=True):
        expected = [predicted(w, kurtosis) for _, kurtosis in MODELS.values()]
        ax.barh(list(MODELS), expected, color="0.85")
        ax.errorbar(result.mean(w), places, xerr=2 * result.standard_error(w), fmt="o")
        ax.set(title=label, xlabel="squared error")
        for name, draws, value in zip(list(MODELS)[:-1], result.values[w], expected, strict=False):
            claim = f"{label}, {name}: error / predicted"
            rows.append(Verdict(claim, mean(draws).over(value), "=", 1, 0.08))
    run.save_picture("theorem6_laws", figure)
    heavy, linked = (
        mean(result.values["anisotropic"][i]).over(predicted("anisotropic", 0)) for i in (2, 4)
    )
    bias = mean(result.values["trace"][-1] - sum(EIGENVALUES)).over(DIM)
    return [
        *rows,
        control("D*, Laplace factors: error / the Gaussian formula", heavy, "=", 1, 0.08),
        control("D*, correlated views: error / predicted", linked, "=", 1, 0.08),
        Verdict(
            "A correlation of 0.3 between views adds 0.3 Sigma to R-hat", bias, "=", 0.3, 0.005
        ),
    ]
