"""Table 4: the mis-clustering rate of k-means."""

import pandas as pd

from experiments.report import Run, panels, show
from experiments.wang import comparison
from ssml_jax import plot, studies

GRID = {"r": [0.4, 0.6, 0.8, 1.0]}
STARTS = {"random_start": "Best of 10 random starts", "perfect_start": "Start at the class means"}


def main(run: Run) -> pd.DataFrame:
    """Table 4: k-means under seven distances (500 replicates)."""
    result = run.sweep(studies.clustering, 500, grid=GRID)
    frame = comparison.tidy(result, "r")
    frame[["setting", "metric"]] = frame.metric.str.split("/", expand=True)
    frame = comparison.beside_published(frame, 4)
    show("Table 4: mis-clustering against x = r", frame, ["setting", "metric"], "x", "published")
    comparison.print_key(result)
    comparison.print_largest_gap(frame)

    figure, axes = panels("Table 4: k-means", 2, sharey=True)
    for ax, (start, title) in zip(axes, STARTS.items(), strict=True):
        plot.sweep(result, "r", {f"{start}/{k}": v for k, v in comparison.STYLES.items()}, ax=ax)
        comparison.mark(ax, frame[frame.setting == start], "published")
        ax.set(title=title, ylabel="mis-clustering rate")
    run.save("table4", frame, figure)
    return frame
