"""Real curves: children's growth, and the spectra of phonemes."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

import ssml_jax as sj
from experiments.real import tables
from experiments.report import Run, panels
from experiments.verdicts import (
    Verdict,
    control,
    exact,
)

CLASSES = {"growth": "sex", "phoneme": "phoneme"}
AXES = {"growth": ("age (years)", "height (cm)"), "phoneme": ("frequency", "log-periodogram")}
POINTS = {
    "L2": sj.l2_points,
    "Sobolev": sj.sobolev_points,
    "derivative": lambda curves, grid: sj.sobolev_points(curves, grid, weights=[0, 1]),
}


def main(run: Run, data_dir: Path) -> pd.DataFrame:
    """Cluster the growth and phoneme curves, beside scikit-learn's K-means on the same points."""
    figure, axes = panels("Real curves, coloured by their SDP cluster", len(POINTS), len(CLASSES))
    rows = []
    for (name, column), row in zip(CLASSES.items(), axes.reshape(len(CLASSES), -1), strict=True):
        curves, grid, labels = tables.curves(data_dir / name / f"{name}.csv", column)
        truth, classes = pd.factorize(labels)
        k = len(classes)
        for ax, (product, to_points) in zip(row, POINTS.items(), strict=True):
            points = np.asarray(to_points(curves - curves.mean(axis=0), grid), float)
            ours = sj.sdp_kmeans(run.key, sj.linear_gram(points), num_clusters=k)
            peer = KMeans(k, n_init=run.replicates or 10, random_state=run.seed).fit(points)
            accuracy, peer_accuracy = (
                1 - float(sj.misclustering_rate(found, truth, num_clusters=k))
                for found in (ours.labels, peer.labels_)
            )
            rows.append(
                {
                    "data": name,
                    "product": product,
                    "accuracy": accuracy,
                    "sklearn_accuracy": peer_accuracy,
                    "inertia": float(ours.inertia),
                    "sklearn_inertia": peer.inertia_,
                    "lower_bound": float(ours.lower_bound),
                    "gap": float(ours.gap),
                }
            )
            step = max(len(curves) // 90, 1)
            for curve, label in zip(curves[::step], ours.labels[::step], strict=True):
                ax.plot(grid, curve, f"C{label}", lw=0.5, alpha=0.7)
            title = f"{product}: accuracy {accuracy:.0%}, gap {float(ours.gap):.1%}"
            ax.set(title=title, xlabel=AXES[name][0], ylabel=AXES[name][1])
    frame = pd.DataFrame(rows)
    print(frame.to_string(index=False, float_format="{:.6g}".format))
    run.save("curves", frame, figure)
    return frame


def check(run: Run, data_dir: Path) -> list[Verdict]:
    """scikit-learn should beat neither the lower bound nor, by more than 0.1%, our partition."""
    frame = main(run, data_dir)
    bound, ours = ((frame[x] / frame.sklearn_inertia).max() for x in ("lower_bound", "inertia"))
    return [
        Verdict("The largest lower bound / scikit-learn's inertia", exact(bound), "<=", 1),
        control("A bound that is 10% higher", exact(1.1 * bound), "<=", 1),
        Verdict("The largest inertia / scikit-learn's", exact(ours), "<=", 1, 1e-3),
    ]
