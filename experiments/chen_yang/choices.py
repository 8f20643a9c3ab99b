"""Two things that the paper takes as given: the number of clusters, and complete curves."""

import jax
import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

import ssml_jax as sj
from experiments.report import Run, show
from ssml_jax.estimators import SDPKMeans

SIZE, DIM, MOST = 200, 10, 8
GRID = np.linspace(0, 1, 50)


def mixture(rng: np.random.Generator, count: int, separation: float) -> np.ndarray:
    """Unit Gaussians of unequal sizes with random centres, the nearest two `separation` apart."""
    centres = rng.normal(size=(count, rng.choice([2, DIM])))
    distances = np.linalg.norm(centres[:, None] - centres, axis=2) + np.diag([np.inf] * count)
    labels = rng.choice(count, SIZE, p=(shares := rng.uniform(1, 2, count)) / shares.sum())
    x = separation * centres[labels] / distances.min() + rng.normal(size=(SIZE, centres.shape[1]))
    return np.pad(x, [(0, 0), (0, DIM - x.shape[1])])


def by_path(x: np.ndarray) -> int:
    """What n_clusters="auto" chooses."""
    return int(sj.choose_num_clusters(jax.random.key(0), x, max_clusters=MOST).num_clusters)


def by_silhouette(x: np.ndarray) -> int:
    """The K whose K-means has the largest mean silhouette."""
    fits = {k: KMeans(k, n_init=10, random_state=0).fit(x) for k in range(2, MOST + 1)}
    return max(fits, key=lambda k: silhouette_score(x, fits[k].labels_))


def curves_with_gaps(rng: np.random.Generator, pattern: str) -> tuple[np.ndarray, np.ndarray]:
    """60 noisy curves in three clusters, each less 40% of its points: scattered, or one stretch."""
    truth, waves = np.arange(60) % 3, np.cos(np.pi * np.arange(8)[:, None] * GRID)
    means = 0.45 * np.stack([0 * GRID, np.sin(4 * np.pi * GRID), np.cos(6 * np.pi * GRID)])
    curves = means[truth] + 0.15 * (rng.normal(size=(60, 8)) / np.arange(1, 9)) @ waves
    curves += 0.3 * rng.normal(size=curves.shape)
    for curve in curves:
        stretch = rng.integers(31) + np.arange(20)
        curve[stretch if pattern == "one stretch" else rng.permutation(50)[:20]] = np.nan
    return curves, truth


def gap_errors(rng: np.random.Generator, pattern: str) -> dict[str, float]:
    """The share of curves in the wrong cluster, for each way to deal with the gaps."""
    curves, truth = curves_with_gaps(rng, pattern)
    lines = [np.interp(GRID, GRID[~np.isnan(x)], x[~np.isnan(x)]) for x in curves]
    model = SDPKMeans(3, kernel="l2", grid=GRID, missing="use", tol=1e-3)
    found = {"missing='use'": model.fit_predict(curves), "interpolation": model.fit_predict(lines)}
    return {k: float(sj.misclustering_rate(x, truth, num_clusters=3)) for k, x in found.items()}


def main(run: Run) -> pd.DataFrame:
    """The choice of K beside the silhouette, and gaps beside interpolation (70 replicates)."""
    rng, count, rows = np.random.default_rng(run.seed), run.replicates or 70, []
    for separation in (10, 8, 6, 5, 4, 3, 0):
        for index in range(count):
            truth = 2 + index % (MOST - 1) if separation else 1
            x, setting = mixture(rng, truth, separation), f"separation {separation:2}"
            path = by_path(x)
            outcomes = {"auto: right": path == truth, "auto: no K": path == 1}
            outcomes["silhouette: right"] = by_silhouette(x) == truth
            rows += [("K", setting, name, float(value)) for name, value in outcomes.items()]
    for pattern in ("scattered", "one stretch") * count:
        rows += [("gaps", pattern, *item) for item in gap_errors(rng, pattern).items()]
    draws = pd.DataFrame(rows, columns=["study", "setting", "output", "value"])
    grouped = draws.groupby(["study", "setting", "output"]).value
    frame = grouped.agg(mean="mean", standard_error="sem").reset_index()
    for study, title in {"K": "The share of runs", "gaps": "The share of wrong labels"}.items():
        show(title, frame[frame.study == study], ["setting"], "output")
    run.save("choices", frame)
    return frame
