"""Pictures. Each function draws on `ax`, or on new axes, and returns them."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ssml_jax.montecarlo import identity, summaries
from ssml_jax.montecarlo.grid import Point
from ssml_jax.montecarlo.result import SweepResult, Truth

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator
    from sklearn.metrics import pairwise_distances

    from ssml_jax.estimators.inputs import read_subjects
except ModuleNotFoundError as error:
    raise ImportError(
        f"ssml_jax.plot needs {error.name}: install ssml_jax's `full` extra"
    ) from error

__all__ = ["convergence", "distances", "embedding", "membership", "spectrum", "sweep", "zip_plot"]

_MAX_ROWS = 2000  # Whose pairs `distances` draws.


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _position(name: str, value: Any, values: list[Any]) -> int:
    as_point = isinstance(values[0], Point) and isinstance(value, Mapping)
    wanted = identity.label(identity.plain(Point(value) if as_point else value))
    for position, other in sorted(enumerate(values), key=lambda pair: pair[1] is not value):
        if identity.label(identity.plain(other)) == wanted:
            return position
    raise ValueError(f"at[{name!r}] is {value!r}, but needs to be one of {values}")


def sweep(
    result: SweepResult,
    x: str | None = None,
    outputs: str | Iterable[str] | Mapping[str, Mapping[str, Any]] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Means along one axis of a sweep, with bands of two standard errors.

    Args:
        result: From `ssml_jax.sweep`.
        x: The grid's axis to draw along. The default is the first.
        outputs: The scalar outputs to draw, by default all. A dict gives each its line's keywords.
        at: Values at which to hold other axes. Any axis left gets a line for each of its values.
        ax: Where to draw.
    """
    grid, at = result.grid, at or {}
    x = x or next(iter(grid), "")
    if unknown := {x, *at} - set(grid):
        raise ValueError(f"the sweep has no axes {sorted(unknown)}: it has {list(grid)}")
    scalars = [name for name, v in result.values.items() if v.ndim == len(grid) + 1]
    names = [outputs] if isinstance(outputs, str) else list(outputs or scalars)
    if unknown := set(names) - set(scalars):
        raise ValueError(f"the sweep has no scalar outputs {sorted(unknown)}: it has {scalars}")
    fixed = {name: _position(name, value, grid[name]) for name, value in at.items()}

    ax = _axes(ax)
    numeric = all(isinstance(value, numbers.Real) for value in grid[x])
    along = np.asarray(grid[x] if numeric else [str(value) for value in grid[x]])
    order = along.argsort() if along.dtype.kind in "iuf" else np.arange(len(along))
    free = [name for name in grid if name != x and name not in at]
    for name in names:
        means, errors = result.mean(name), result.standard_error(name)
        for position in np.ndindex(*(len(grid[axis]) for axis in free)):
            chosen = dict(zip(free, position, strict=True))
            held = fixed | chosen
            line = tuple(slice(None) if axis == x else held[axis] for axis in grid)
            style = dict(outputs[name]) if isinstance(outputs, Mapping) else {}
            parts = [f"{axis} = {grid[axis][i]}" for axis, i in chosen.items()]
            label = ", ".join([style.pop("label", name), *parts])
            places, mean, width = along[order], means[line][order], 2 * errors[line][order]
            (drawn,) = ax.plot(places, mean, **{"marker": ".", "label": label, **style})
            colour = drawn.get_color()
            ax.fill_between(places, mean - width, mean + width, color=colour, alpha=0.15, lw=0)
    ax.set(xlabel=x, ylabel=names[0] if len(names) == 1 else "mean")
    ax.legend(fontsize="small")
    return ax


def zip_plot(
    result: SweepResult,
    estimate: str,
    *,
    truth: Truth,
    standard_error: str,
    level: float = 0.95,
    at: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each replicate's interval at one grid point, ranked by how nearly it misses the truth.

    With right coverage the colour changes at the dashed line, and the two sides look alike (Morris,
    White and Crowther, 2019). At most 1,000 evenly ranked intervals are drawn.

    Args:
        result: From `ssml_jax.sweep`.
        estimate: The scalar output that holds the estimates.
        truth: As in `SweepResult.performance`.
        standard_error: The output that holds their standard errors.
        level: Of the normal intervals.
        at: The value of each axis that has several. That of the axis "point" is a dict.
        ax: Where to draw.

    Returns:
        The axes. Their title gives the coverage and the number of failed replicates.

    >>> result = SweepResult({"b": np.array([0.0, 5.0]), "s": np.ones(2)}, {})
    >>> zip_plot(result, "b", truth=0, standard_error="s").get_title()
    'coverage 50.0%, 0 failed'
    """
    at = {name: x[0] for name, x in result.grid.items() if len(x) == 1} | dict(at or {})
    if set(at) != set(result.grid):
        raise ValueError(f"at needs one value for each of the axes {list(result.grid)}")
    place = tuple(_position(name, at[name], x) for name, x in result.grid.items())
    x, target, errors = (v[place] for v in result._estimates(estimate, truth, standard_error))
    good, z = summaries.succeeded(x, target, errors), summaries.critical_value(level)
    if x.ndim > 1 or not good.any():
        raise ValueError(
            f"{estimate!r} needs to be a scalar output with a replicate that succeeded"
        )
    misses, widths = (x - target)[good], z * errors[good]
    covered, order = abs(misses) <= widths, np.argsort(np.arctan2(abs(misses), widths))
    ranks = np.linspace(0, len(order) - 1, min(len(order), 1000)).round().astype(int)
    ax, rows = _axes(ax), order[ranks]
    ends = misses[rows] - widths[rows], misses[rows] + widths[rows]
    colours = np.where(covered[rows], "C0", "C3").tolist()
    ax.hlines(100 * (ranks + 0.5) / len(order), *ends, colours, lw=0.6)
    ax.axvline(0, color="k", lw=0.8)
    ax.axhline(100 * level, color="k", ls="--", lw=0.8)
    title = f"coverage {covered.mean():.1%}, {np.count_nonzero(~good)} failed"
    ax.set(xlabel="interval less the truth", ylabel="percentile of |error| / width", title=title)
    return ax


def spectrum(
    eigenvalues: Any,
    rank: int | None = None,
    *,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Descending eigenvalues, with the first `rank` filled in, and `choose_rank`'s threshold."""
    if (values := np.asarray(eigenvalues)).ndim != 1:
        raise ValueError("eigenvalues needs to be a vector, such as a fitted metric's eigenvalues_")
    ax = _axes(ax)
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
        errors: A fit that recorded its `errors`, those errors, or a dict of either by label. Errors
            with leading axes, as from `vmap` or a sweep, are drawn as their mean.
        ax: Where to draw.

    Returns:
        The axes.

    >>> convergence({"triplet": [1.0, 0.3, 0.1]}).get_xlabel()
    'step'
    """
    ax = _axes(ax)
    for label, fit in (errors if isinstance(errors, Mapping) else {None: errors}).items():
        if (values := getattr(fit, "errors", fit)) is None:
            raise ValueError(
                "The fit has no errors: give fit_metric target=, or fit_encoder error="
            )
        means = np.reshape(values, (-1, np.shape(values)[-1])).mean(axis=0)
        ax.semilogy(np.arange(1, len(means) + 1), means, label=label)
    ax.set(xlabel="step", ylabel="error")
    if isinstance(errors, Mapping):
        ax.legend(fontsize="small")
    return ax


def _points_and_subjects(z: Any, groups: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    points = np.asarray(z, float).reshape(len(z), -1)
    return points, *read_subjects(groups, z, len(points))


def embedding(z: Any, groups: Any, *, ax: Axes | None = None) -> Axes:
    """The first two columns of the points `z`, coloured by subject. Up to ten get a legend."""
    points, subjects, ids = _points_and_subjects(z, groups)
    ax, flat = _axes(ax), points.shape[1] == 1
    heights = subjects if flat else points[:, 1]
    markers = "o^sDvP"
    for style in range(min(len(ids), 10 * len(markers))):
        rows = subjects % (10 * len(markers)) == style
        look: dict[str, Any] = {
            "color": f"C{style % 10}",
            "marker": markers[style // 10],
            "lw": 0,
            "alpha": 0.7,
        }
        ax.scatter(points[rows, 0], heights[rows], s=14, label=str(ids[style]), **look)
    ax.set(xlabel="component 1", ylabel="subject" if flat else "component 2")
    ax.locator_params(axis="x", nbins=5)
    if len(ids) <= 10:
        ax.legend(fontsize="small")
    return ax


def distances(z: Any, groups: Any, *, ax: Axes | None = None) -> Axes:
    """Histograms of the distances within and between subjects, among at most 2000 rows of `z`."""
    points, subjects, ids = _points_and_subjects(z, groups)
    if len(points) > _MAX_ROWS:  # Whole subjects, in a random order, and at most 200 rows of each.
        order = np.argsort(np.random.default_rng(0).permutation(len(ids))[subjects], kind="stable")
        rows = order[
            (np.arange(len(order)) < 200) | (subjects[order] != np.roll(subjects[order], 200))
        ]
        points, subjects = points[rows[:_MAX_ROWS]], subjects[rows[:_MAX_ROWS]]
    first, second = np.triu_indices(len(points), 1)
    gaps = pairwise_distances(points - points[0])[first, second]
    same = subjects[first] == subjects[second]
    if same.all() or not same.any():
        raise ValueError("groups needs two subjects, and one with two rows")
    ax, bins = _axes(ax), np.linspace(0, np.quantile(gaps, 0.99), 50).tolist()
    for label, pairs in {"within a subject": same, "between subjects": ~same}.items():
        ax.hist(
            gaps[pairs], bins, weights=np.full(pairs.sum(), 1 / pairs.sum()), alpha=0.6, label=label
        )
    ax.set(xlabel="distance", ylabel="share of pairs")
    ax.legend(fontsize="small")
    return ax


def membership(matrix: Any, labels: Any = None, *, ax: Axes | None = None) -> Axes:
    """The relaxation's (n, n) solution Z, sorted by the points' labels. A tight one is blocks."""
    z = np.asarray(matrix)
    if z.ndim != 2 or z.shape[0] != z.shape[1]:
        raise ValueError(f"matrix has shape {z.shape}, but needs (points, points)")
    if labels is not None:
        order = np.argsort(np.asarray(labels), kind="stable")
        z = z[np.ix_(order, order)]
    ax = _axes(ax)
    image = ax.imshow(z, cmap="Blues", vmin=0, vmax=np.quantile(z.diagonal(), 0.9))
    ax.figure.colorbar(image, ax=ax, label="membership", extend="max")
    name = "points" if labels is None else "points, by cluster"
    ax.set(xlabel=name, ylabel=name)
    return ax
