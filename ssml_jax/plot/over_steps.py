"""Pictures of a sweep's outputs that are curves, such as the course of a fit."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ssml_jax._boundary.checks import check_choice
from ssml_jax.montecarlo.grid import describe_point, point_at
from ssml_jax.montecarlo.results.result import SweepResult
from ssml_jax.montecarlo.results.summaries import summarise
from ssml_jax.plot.axes import axes_of, tidy_log_ticks
from ssml_jax.plot.selection import as_text, held_axes, named_together

_MOST_REPLICATES = 30  # The most that are drawn for one curve.
_LINES = ("-", "-.", ":")  # One for each round of the ten colours.


def trajectories(
    result: SweepResult,
    output: str | Iterable[str],
    *,
    x: Any = None,
    xlabel: str = "step",
    at: Mapping[str, Any] | None = None,
    show: str = "mean",
    log: bool | str = False,
    predicted: Callable[..., Any] | Any = None,
    ax: Axes | None = None,
) -> Axes:
    """An output that is a curve, with a line for each grid point.

    A replicate that fails anywhere on a curve is left out of its mean, and the legend counts it.

    Args:
        result: From `ssml_jax.sweep`.
        output: An output whose first own axis runs along the curve, or a list of them. Each entry
            of its further axes gets a line.
        x: The positions along the curve. The default is 1, 2, and so on, so give the steps of a
            history that `record_every` has thinned.
        xlabel: What they are.
        at: Values at which to hold some of the grid's axes.
        show: "mean" draws the mean with a band of two standard errors. "spread" gives it a band
            that holds the middle 80% of the replicates. "replicates" draws the first 30 of them.
        log: Which axes are logarithmic: "x", "y", True for both, or False.
        predicted: Curves to draw dashed: an array of the output's own shape, or a function that
            gives one from a point's settings as keywords.
        ax: Where to draw.

    Returns:
        The axes, with a legend that names each curve.

    >>> walk = lambda key, size: {"walk": size * jax.random.normal(key, (50,)).cumsum() ** 2}
    >>> result = sj.sweep(walk, jax.random.key(0), num_replicates=20, grid={"size": [1.0, 2.0]})
    >>> ax = trajectories(result, "walk", predicted=lambda size: size * np.arange(1, 51))
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['size = 1.0', 'size = 2.0', 'predicted']
    """
    check_choice("show", show, ("mean", "spread", "replicates"))
    check_choice("log", log, (False, True, "x", "y"))
    names, grid = [output] if isinstance(output, str) else list(output), result.grid
    held = held_axes(grid, at)
    free = [name for name, values in grid.items() if name not in held and len(values) > 1]
    curves, predictions = [], {}
    for name in names:
        draws = result._last(name)
        if draws.ndim < len(grid) + 2:
            raise ValueError(f"{name!r} is a scalar in each replicate, but needs to be a curve")
        steps = _positions(x, draws.shape[len(grid)], log in (True, "x"))
        for position in np.ndindex(*(len(grid[axis]) for axis in free)):
            place = tuple((held | dict(zip(free, position, strict=True))).get(k, 0) for k in grid)
            point = describe_point({k: grid[k] for k in free}, position, "{} = {}")
            for entry in np.ndindex(draws.shape[len(grid) + 1 : -1]):
                parts = [name * (len(names) > 1 or bool(entry)) + str(list(entry) or "")]
                label = ", ".join(filter(None, [*parts, point if free else ""]))
                curves.append((as_text(label or name), steps, draws[place][(slice(None), *entry)]))
            if predicted is not None:
                found = _predicted(predicted, point_at(grid, place), draws[place].shape[:-1])
                predictions[found.tobytes()] = steps, found.reshape(len(steps), -1)

    ax = axes_of(ax)
    for number, curve in enumerate(curves):
        _draw(ax, *curve, show, color=f"C{number % 10}", ls=_LINES[number // 10 % len(_LINES)])
    for number, prediction in enumerate(predictions.values()):
        ax.plot(*prediction, "k--", lw=1)[0].set_label(None if number else "predicted")
    ax.set(xlabel=as_text(xlabel), ylabel=named_together(names))
    if held:
        title = describe_point({k: grid[k] for k in held}, [*held.values()], "{} = {}")
        ax.set_title(as_text(title))
    ax.set(**{f"{side}scale": "log" for side in "xy" if log in (True, side)})
    tidy_log_ticks(ax)
    ax.legend(fontsize="small" if len(curves) <= 10 else "x-small", ncols=1 + len(curves) // 11)
    return ax


def _positions(x: Any, count: int, log: bool) -> np.ndarray:
    steps = np.arange(1.0, count + 1) if x is None else np.asarray(x, float)
    if steps.shape != (count,):
        raise ValueError(f"x has shape {steps.shape}, but the curve has {count} positions")
    if log and not (steps > 0).all():
        raise ValueError("x is not positive throughout, but a logarithmic axis needs that")
    return steps


def _predicted(given: Any, point: dict[str, Any], shape: tuple[int, ...]) -> np.ndarray:
    found = np.asarray(given(**point) if callable(given) else given, float)
    if found.shape not in (shape, shape[:1]):
        raise ValueError(f"predicted has shape {found.shape}, but needs the output's, {shape}")
    return found


def _draw(ax: Axes, label: str, x: np.ndarray, draws: np.ndarray, show: str, **style: Any) -> None:
    """One curve, from its (positions, replicates) draws."""
    good = np.isfinite(draws).all(axis=0)
    label += "" if good.all() else f" ({np.count_nonzero(~good)} failed)"
    if show == "replicates":
        ax.plot(x, draws[:, :_MOST_REPLICATES], lw=0.6, alpha=0.5, **style)
        ax.plot([], label=label, **style)
        return
    mean, error, _ = summarise(draws[:, good])
    ax.plot(x, mean, label=label, **style)
    band = mean - 2 * error, mean + 2 * error
    if show == "spread" and good.any():
        band = tuple(np.quantile(draws[:, good], [0.1, 0.9], axis=1))
    ax.fill_between(x, *band, color=style["color"], alpha=0.15, lw=0)
