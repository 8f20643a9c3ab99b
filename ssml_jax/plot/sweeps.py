"""Pictures of a sweep."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ssml_jax.montecarlo import identity, summaries
from ssml_jax.montecarlo.grid import Point
from ssml_jax.montecarlo.result import SweepResult, Truth
from ssml_jax.plot.axes import axes_of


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

    Returns:
        The axes.

    >>> def replicate(key, scale):
    ...     return {"x": scale * jax.random.normal(key)}
    >>> result = sj.sweep(replicate, jax.random.key(0), num_replicates=4, grid={"scale": [1, 2]})
    >>> sweep(result, "scale").get_xlabel()
    'scale'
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

    ax = axes_of(ax)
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
    ax, rows = axes_of(ax), order[ranks]
    ends = misses[rows] - widths[rows], misses[rows] + widths[rows]
    colours = np.where(covered[rows], "C0", "C3").tolist()
    ax.hlines(100 * (ranks + 0.5) / len(order), *ends, colours, lw=0.6)
    ax.axvline(0, color="k", lw=0.8)
    ax.axhline(100 * level, color="k", ls="--", lw=0.8)
    title = f"coverage {covered.mean():.1%}, {np.count_nonzero(~good)} failed"
    ax.set(xlabel="interval less the truth", ylabel="percentile of |error| / width", title=title)
    return ax
