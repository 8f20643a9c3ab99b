"""Pictures of one fit: its steps, its spectrum, its points and its clusters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import pairwise_distances

from ssml_jax.estimators.ids import read_subjects
from ssml_jax.montecarlo.names import readable
from ssml_jax.montecarlo.results.result import SweepResult
from ssml_jax.montecarlo.results.summaries import summarise
from ssml_jax.plot.axes import axes_of
from ssml_jax.plot.selection import as_text

_MAX_ROWS = 2000  # The most rows whose pairs `distances` draws.


def spectrum(
    eigenvalues: Any,
    rank: int | None = None,
    *,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Descending eigenvalues, with the first `rank` filled in, and `choose_rank`'s threshold.

    Args:
        eigenvalues: A descending vector, such as `SpectralMetric.eigenvalues_`.
        rank: How many were kept. The default is all.
        threshold: Where to draw a dashed line.
        ax: Where to draw. The default is a new figure.

    >>> spectrum([4.0, 1.0, 0.1], rank=2).get_ylabel()
    'eigenvalue'
    """
    if (values := np.asarray(eigenvalues)).ndim != 1:
        raise ValueError("eigenvalues needs to be a vector, such as a fitted metric's eigenvalues_")
    ax = axes_of(ax)
    kept = len(values) if rank is None else int(rank)
    values = values[: max(3 * kept, 30)]
    order = np.arange(1, len(values) + 1)
    ax.plot(order[:kept], values[:kept], "o", color="C0", label=f"kept: {kept}")
    if kept < len(values):
        ax.plot(order[kept:], values[kept:], "o", color="0.5", mfc="none", label="left out")
    if threshold is not None:
        ax.axhline(float(threshold), color="C3", ls="--", label="largest in a sign flip")
    ax.axhline(0, color="0.7", lw=0.8)
    ax.set(xlabel="component", ylabel="eigenvalue")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(fontsize="small")
    return ax


def convergence(errors: Any, *, ax: Axes | None = None) -> Axes:
    """The error of one or more fits along their steps, on a logarithmic scale.

    Args:
        errors: A fit that recorded its `errors`, a sweep of such fits, an array with the steps last
            and any replicates before them, or a dict of these by label. Each grid point, and each
            entry of an error that is a vector, gets a curve: the mean of the replicates that did
            not fail.
        ax: Where to draw.

    >>> convergence({"triplet": [1.0, 0.3, 0.1]}).get_xlabel()
    'step'
    """
    ax = axes_of(ax)
    for label, fit in (errors if isinstance(errors, Mapping) else {None: errors}).items():
        draws, names = _curves(fit)
        means, _, failed = summarise(draws)
        for place in np.ndindex(means.shape[:-1]):
            parts = [label, *(x[i] for x, i in zip(names, place, strict=True))]
            text = ", ".join(as_text(x) for x in parts if x is not None)
            text += f" ({failed[place].max()} failed)" if failed[place].any() else ""
            ax.semilogy(np.arange(1, means.shape[-1] + 1), means[place], label=text)
    ax.set(xlabel="step", ylabel="error")
    if any(not str(line.get_label()).startswith("_") for line in ax.lines):
        ax.legend(fontsize="small")
    return ax


def _curves(fit: Any) -> tuple[np.ndarray, list[list[str]]]:
    """Errors as (..., steps, replicates), and a name for each place on the axes in front."""
    names: list[list[str]] = []
    if isinstance(fit, SweepResult):
        found = [name for name in fit.values if name.split("/")[-1] == "errors"]
        if len(found) != 1:
            raise ValueError(f"The sweep needs one output named errors, but has {list(fit.values)}")
        names = [[f"{k} = {x}" for x in readable(k, values)] for k, values in fit.grid.items()]
        values, steps = fit.values[found[0]], len(fit.grid) + 1
    elif (values := getattr(fit, "errors", fit)) is None:
        raise ValueError("The fit has no errors: give fit_metric target=, or fit_encoder error=")
    else:
        steps = np.ndim(getattr(fit, "losses", values)) - 1
    values = np.asarray(values, float)
    if steps == 0:
        values, steps = values[None], 1
    values = np.moveaxis(values, [steps, steps - 1], [-2, -1])
    return values, names + [[f"[{i}]" for i in range(n)] for n in values.shape[len(names) : -2]]


def _points_and_subjects(z: Any, groups: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    points = np.asarray(z, float).reshape(len(z), -1)
    return points, *read_subjects(groups, z, len(points))


def embedding(z: Any, groups: Any, *, ax: Axes | None = None) -> Axes:
    """The first two columns of the points `z`, coloured by subject. Up to ten get a legend.

    Args:
        z: (rows, features) points.
        groups: (rows,) each row's subject, as ids of any type.
        ax: Where to draw. The default is a new figure.

    >>> embedding([[0, 1], [1, 1], [5, 0]], list("aab")).get_xlabel()
    'component 1'
    """
    points, subjects, ids = _points_and_subjects(z, groups)
    ax, flat = axes_of(ax), points.shape[1] == 1
    heights = subjects if flat else points[:, 1]
    markers = "o^sDvP"
    for style in range(min(len(ids), 10 * len(markers))):
        rows = subjects % (10 * len(markers)) == style
        look: Any = {"color": f"C{style % 10}", "marker": markers[style // 10], "alpha": 0.7}
        ax.scatter(points[rows, 0], heights[rows], s=14, lw=0, label=as_text(ids[style]), **look)
    ax.set(xlabel="component 1", ylabel="subject" if flat else "component 2")
    ax.locator_params(axis="x", nbins=5)
    if len(ids) <= 10:
        ax.legend(fontsize="small")
    return ax


def distances(z: Any, groups: Any, *, ax: Axes | None = None) -> Axes:
    """Histograms of the distances within and between subjects, among at most 2000 rows of `z`.

    Args:
        z: (rows, features) points.
        groups: (rows,) each row's subject, as ids of any type.
        ax: Where to draw. The default is a new figure.

    >>> distances([0, 1, 5, 6], list("aabb")).get_xlabel()
    'distance'
    """
    points, subjects, ids = _points_and_subjects(z, groups)
    if len(points) > _MAX_ROWS:  # Whole subjects, in a random order, and at most 200 rows of each.
        order = np.argsort(np.random.default_rng(0).permutation(len(ids))[subjects], kind="stable")
        early = (np.arange(len(order)) < 200) | (subjects[order] != np.roll(subjects[order], 200))
        rows = order[early][:_MAX_ROWS]
        points, subjects = points[rows], subjects[rows]
    first, second = np.triu_indices(len(points), 1)
    gaps = pairwise_distances(points - points[0])[first, second]
    same = subjects[first] == subjects[second]
    if same.all() or not same.any():
        raise ValueError("groups needs two subjects, and one with two rows")
    ax, bins = axes_of(ax), np.linspace(0, np.quantile(gaps, 0.99), 50).tolist()
    for label, pairs in {"within a subject": same, "between subjects": ~same}.items():
        ax.hist(
            gaps[pairs], bins, weights=np.full(pairs.sum(), 1 / pairs.sum()), alpha=0.6, label=label
        )
    ax.set(xlabel="distance", ylabel="share of pairs")
    ax.legend(fontsize="small")
    return ax


def membership(matrix: Any, labels: Any = None, *, ax: Axes | None = None) -> Axes:
    """The relaxation's (n, n) solution Z, sorted by the points' labels. A tight one is blocks.

    Args:
        matrix: (n, n) Z, such as `SDPKMeans.membership_`.
        labels: (n,) the clusters by which to sort it.
        ax: Where to draw. The default is a new figure.

    >>> membership(np.eye(3), [0, 1, 0]).get_xlabel()
    'points, by cluster'
    """
    z = np.asarray(matrix)
    if z.ndim != 2 or z.shape[0] != z.shape[1]:
        raise ValueError(f"matrix has shape {z.shape}, but needs (points, points)")
    if labels is not None:
        order = np.argsort(np.asarray(labels), kind="stable")
        z = z[np.ix_(order, order)]
    ax = axes_of(ax)
    image = ax.imshow(z, cmap="Blues", vmin=0, vmax=np.quantile(z.diagonal(), 0.9))
    ax.figure.colorbar(image, ax=ax, label="membership", extend="max")
    name = "points" if labels is None else "points, by cluster"
    ax.set(xlabel=name, ylabel=name)
    return ax
