"""Pictures of a clustering: its path over K, and its curves."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from ssml_jax.plot.axes import axes_of
from ssml_jax.tasks.cluster_count import THRESHOLD

_MAX_CURVES = 150


def cluster_path(path: Any, *, ax: Axes | None = None) -> Axes:
    """The best number of clusters against the penalty on it. A long step is a K that stands out.

    Args:
        path: A `ClusterPath`, an `SDPKMeans` that was fitted with "auto", or its `path_`.
        ax: Where to draw.

    >>> path = sj.choose_num_clusters(jax.random.key(0), [0, 1, 2, 30, 31, 32], max_clusters=3)
    >>> cluster_path(path).get_ylabel()
    'number of clusters'
    """
    if (path := getattr(path, "path_", path)) is None:
        raise ValueError('There is no path: fit with n_clusters="auto"')
    ax, low = axes_of(ax), np.asarray(path.lowest_penalty)
    high, prominence = np.array(path.highest_penalty), np.asarray(path.prominence)
    high[0] = 3 * low[0]
    for k in np.flatnonzero(high > low):
        colour = "C0" if prominence[k] >= THRESHOLD else "0.6"
        ax.plot([low[k], high[k]], [k + 1, k + 1], color=colour, lw=4, solid_capstyle="butt")
        label, middle = f"{prominence[k]:.3g}x" if k else "", np.sqrt(low[k] * high[k])
        ax.annotate(label, (middle, k + 1), (0, 5), textcoords="offset points", ha="center")
    ax.set(xscale="log", xlabel="penalty on each cluster", ylabel="number of clusters")
    ax.set_ylim(0.5, len(low) + 0.8)
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def curves(
    values: Any, grid: Any, labels: Any, centres: Any = None, *, ax: Axes | None = None
) -> Axes:
    """At most 150 of the curves, coloured by cluster, with the centre curves on top.

    Args:
        values: (n, p) curves, with NaN for the gaps.
        grid: (p,) where they were sampled.
        labels: (n,) their clusters, from 0.
        centres: (K, p) such as `SDPKMeans.cluster_centers_`.
        ax: Where to draw.

    >>> len(curves([[0, 1], [2, 3]], [0, 1], [0, 0], centres=[[1, 2]]).lines)
    3
    """
    values, grid, labels = np.asarray(values, float), np.asarray(grid), np.asarray(labels)
    if values.shape != (len(labels), len(grid)):
        raise ValueError(f"values has shape {values.shape}, but needs {len(labels), len(grid)}")
    ax, order = axes_of(ax), grid.argsort()
    for row in np.random.default_rng(0).permutation(len(values))[:_MAX_CURVES]:
        seen = order[~np.isnan(values[row, order])]
        ax.plot(grid[seen], values[row, seen], f"C{labels[row]}", lw=0.5, alpha=0.35)
    for label, centre in enumerate([] if centres is None else np.asarray(centres)):
        outline = [withStroke(linewidth=4.5, foreground="white")]
        ax.plot(grid[order], centre[order], f"C{label}", lw=2.5, path_effects=outline)
    ax.set(xlabel="position on the grid", ylabel="value of the curve")
    return ax
