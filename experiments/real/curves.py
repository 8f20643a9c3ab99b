"""Real curves: children's growth, and the spectra of phonemes."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

import ssml_jax as sj
from experiments.real import tables
from experiments.report import Run, control, panels
from ssml_jax import plot
from ssml_jax.verdicts import Verdict, exact

CLASSES = {"growth": "sex", "phoneme": "phoneme"}
AXES = {"growth": ("age (years)", "height (cm)"), "phoneme": ("frequency", "log-periodogram")}
POINTS = {
    "L2": sj.l2_points,
    "Sobolev": sj.sobolev_points,
    "Sobolev, auto": lambda curves, grid: sj.sobolev_points(curves, grid, weights="auto"),
    "derivative": lambda curves, grid: sj.sobolev_points(curves, grid, weights=[0, 1]),
}


def main(run: Run, data_dir: Path, cuts: bool = True) -> pd.DataFrame:
    """Cluster the growth and phoneme curves, with and without cuts, and choose their K."""
    figure, axes = panels("Real curves by cluster, and the path over K", len(POINTS) + 1, 2)
    rows = []
    for (name, column), row in zip(CLASSES.items(), axes.reshape(len(CLASSES), -1), strict=True):
        curves, grid, labels = tables.curves(data_dir / name / f"{name}.csv", column)
        truth, classes = pd.factorize(labels)
        k, limit = len(classes), min(8, len(curves) // 3)
        for ax, (product, to_points) in zip(row, POINTS.items(), strict=False):
            points = np.asarray(to_points(curves - curves.mean(axis=0), grid), float)
            gram = sj.linear_gram(points)
            plain = sj.sdp_kmeans(run.key, gram, num_clusters=k)
            ours = sj.sdp_kmeans(run.key, gram, num_clusters=k, cuts=True) if cuts else plain
            path = sj.choose_num_clusters(run.key, points, max_clusters=limit)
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
                    "gap": float(plain.gap),
                    "gap_with_cuts": float(ours.gap) if cuts else np.nan,
                    "chosen_k": int(path.num_clusters),
                    "most_prominent_k": int(path.prominence.argmax()) + 1,
                    "prominence": float(path.prominence.max()),
                }
            )
            found = np.asarray(ours.labels)
            plot.curves(curves, grid, found, pd.DataFrame(curves).groupby(found).mean(), ax=ax)
            title = f"{product}: accuracy {accuracy:.0%}\ngap {float(plain.gap):.1%}"
            title += f", and {float(ours.gap):.3%} with cuts" if cuts else ""
            ax.set(title=title, xlabel=AXES[name][0], ylabel=AXES[name][1])
            if product == "L2":
                plot.cluster_path(path, ax=row[-1]).set_title("L2")
    frame = pd.DataFrame(rows)
    print(frame.to_string(index=False, float_format="{:.6g}".format))
    print("A chosen K of 1 says that no K stands out.")
    run.save("curves", frame, figure)
    return frame


def check(run: Run, data_dir: Path) -> list[Verdict]:
    """scikit-learn should beat neither the lower bound nor, by more than 0.1%, our partition."""
    frame = main(run, data_dir, cuts=False)
    bound, ours = ((frame[x] / frame.sklearn_inertia).max() for x in ("lower_bound", "inertia"))
    return [
        Verdict("The largest lower bound / scikit-learn's inertia", exact(bound), "<=", 1),
        control("A bound that is 10% higher", exact(1.1 * bound), "<=", 1),
        Verdict("The largest inertia / scikit-learn's", exact(ours), "<=", 1, 1e-3),
    ]
