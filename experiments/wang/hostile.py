"""Is `fit_metric` right when it says that it has converged, on badly scaled problems?"""

import jax
import numpy as np
import pandas as pd
import scipy.linalg

import ssml_jax as sj
from experiments.report import Run

DIM, RANK, SAMPLES, VIEWS = 10, 3, 2000, 4
# At the default margin every hinge is active, so each of these has a minimiser in closed form.
LOSSES = {"isotropic": "triplet", "anisotropic": "triplet", "unconstrained": "spectral_contrastive"}


def problem(seed: int) -> np.ndarray:
    """Views with a condition number up to 1e4, scales from 1e-3 to 1e3 and offsets up to 1e4."""
    rng = np.random.default_rng(seed)
    eigenvalues = np.geomspace(10 ** rng.uniform(0, 4), 1, RANK)
    loadings = np.linalg.qr(rng.normal(size=(DIM, RANK)))[0] * np.sqrt(eigenvalues)
    x = rng.normal(size=(SAMPLES, 1, RANK)) @ loadings.T + rng.normal(size=(SAMPLES, VIEWS, DIM))
    scales = 10 ** (rng.uniform(-3, 3, DIM) * [0, 1 / 3, 1, 1][seed % 4])
    return (x + rng.normal(size=DIM) * 10 ** rng.uniform(0, 4)) * scales


def distance(factor: np.ndarray, views: np.ndarray, weighting: str) -> float:
    """From the minimiser of the sample's loss, on whitened rows if there is no constraint."""
    means = views.mean(axis=1)
    noise = np.cov((views - means[:, None]).reshape(-1, DIM).T, ddof=SAMPLES)
    signal = np.cov(means.T) - noise / VIEWS
    if weighting == "unconstrained":
        root = np.linalg.cholesky(signal + noise)
        half = scipy.linalg.solve_triangular(root, signal, lower=True)
        signal, factor = scipy.linalg.solve_triangular(root, half.T, lower=True), root.T @ factor
    order = np.argsort(-np.abs(np.diag(signal)))  # The narrow columns keep their digits.
    values, vectors = np.linalg.eigh(signal[order][:, order])
    weights = 1 if weighting == "isotropic" else np.maximum(values[-RANK:], 0)
    best, found = (
        (vectors[:, -RANK:] * weights) @ vectors[:, -RANK:].T,
        factor[order] @ factor[order].T,
    )
    return float(np.linalg.norm(best / np.linalg.norm(best) - found / np.linalg.norm(found)))


def fits(seeds: range, weighting: str) -> pd.DataFrame:
    """For each problem, whether the default fit converged, and how far it is from the minimiser."""
    rows = []
    for seed in seeds:
        views, loss = problem(seed), LOSSES[weighting]
        fit = sj.fit_metric(jax.random.key(seed), views, rank=RANK, weighting=weighting, loss=loss)
        rows.append(
            (bool(fit.converged), distance(np.asarray(fit.metric.factor, float), views, weighting))
        )
    return pd.DataFrame(rows, columns=["converged", "distance"]).assign(weighting=weighting)


def main(run: Run) -> pd.DataFrame:
    """How often fit_metric converges on badly scaled problems, and how far it then is (200)."""
    count = run.replicates or 200
    frame = pd.concat(fits(range(count * run.seed, count * (run.seed + 1)), x) for x in LOSSES)
    worst = frame[frame.converged].groupby("weighting").distance.max()
    print(frame.groupby("weighting").converged.mean().to_frame().assign(worst_if_converged=worst))
    run.save("hostile", frame)
    return frame
