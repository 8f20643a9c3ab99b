"""Pictures of a sweep."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import scipy
from matplotlib.axes import Axes

from ssml_jax.montecarlo.names import readable
from ssml_jax.montecarlo.results.result import SweepResult, Truth
from ssml_jax.montecarlo.results.summaries import summarise
from ssml_jax.plot.axes import axes_of, tidy_log_ticks
from ssml_jax.plot.selection import as_text, held_axes, in_order, named_together, place_of

_MOST_DRAWN = 1000  # The most replicates in a picture. More would only blur it.


def sweep(
    result: SweepResult,
    x: str | None = None,
    outputs: str | Iterable[str] | Mapping[str, Mapping[str, Any]] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    log: bool = False,
    slope: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Means along one axis of a sweep, with bands of two standard errors.

    Failed replicates are left out of the means, and the legend counts them.

    Args:
        result: From `ssml_jax.sweep`.
        x: The grid's axis to draw along. The default is the first.
        outputs: The scalar outputs to draw, by default all. A dict gives each its line's keywords.
        at: Values at which to hold other axes. Any axis left gets a line for each of its values.
        log: Whether both axes are logarithmic. The axis's values and the means have to be positive.
        slope: Draw a dashed line of this slope below the means, on logarithmic axes.
        ax: Where to draw.

    >>> def replicate(key, scale):
    ...     return {"x": scale * jax.random.normal(key)}
    >>> result = sj.sweep(replicate, jax.random.key(0), num_replicates=4, grid={"scale": [1, 2]})
    >>> sweep(result, "scale").get_xlabel()
    'scale'
    """
    grid, log = result.grid, log or slope is not None
    x = x or next(iter(grid), "")
    fixed, (places, order) = held_axes(grid, at, x), in_order(x, grid[x])
    if log and not (places.dtype == float and places[0] > 0):
        raise ValueError(f"{x!r} is {grid[x]}, but a logarithmic axis needs positive numbers")
    names, ax, drawn = result._scalars(outputs), axes_of(ax), []
    free = [name for name in grid if name != x and name not in fixed]
    for name in names:
        for position in np.ndindex(*(len(grid[axis]) for axis in free)):
            chosen = dict(zip(free, position, strict=True))
            line = tuple(slice(None) if axis == x else (fixed | chosen)[axis] for axis in grid)
            mean, error, failed = summarise(result._last(name)[line][order])
            if log and (mean <= 0).any():
                raise ValueError(f"a mean of {name!r} is not positive, so it has no logarithm")
            style = dict(outputs[name]) if isinstance(outputs, Mapping) else {}
            parts = [
                as_text(f"{axis} = {readable(axis, grid[axis])[i]}") for axis, i in chosen.items()
            ]
            label = ", ".join([style.pop("label", as_text(name)), *parts])
            label += f" ({failed.sum()} failed)" if failed.any() else ""
            (curve,) = ax.plot(places, mean, **{"marker": ".", "label": label, **style})
            band = mean - 2 * error, mean + 2 * error
            ax.fill_between(places, *band, color=curve.get_color(), alpha=0.15, lw=0)
            drawn.append(mean)
    if slope is not None:
        height = 0.8 * np.nanmin(np.array(drawn) / places**slope)
        ax.plot(places, height * places**slope, "--", color="0.4", label=f"slope {slope:.3g}")
    ax.set(xlabel=as_text(x), ylabel="mean of " * (len(names) > 1) + named_together(names))
    if log:
        ax.set(xscale="log", yscale="log")
        tidy_log_ticks(ax)
    ax.legend(fontsize="small")
    return ax


def qq(
    result: SweepResult,
    output: str,
    law: Any = None,
    *,
    at: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """An output's quantiles at one grid point, against those of the law that it should have.

    If the law is right, each point is within the grey band with a chance of 95%. The output is not
    standardised, so a wrong mean or spread shows too. At most 1,000 points are drawn.

    Args:
        result: From `ssml_jax.sweep`.
        output: A scalar output.
        law: A SciPy distribution such as `scipy.stats.chi2(3)`, or a quantile function. The default
            is the standard normal law.
        at: The value of each axis that has several.
        ax: Where to draw.

    Returns:
        The axes. Their title gives the numbers of replicates and of failed ones.

    >>> qq(SweepResult({"t": np.array([-1.0, 0.2, 0.9, np.nan])}, {}), "t").get_title()
    '4 replicates, 1 failed'
    """
    draws = result._last(*result._scalars(output))[place_of(result.grid, at)]
    if not (count := len(ordered := np.sort(draws[np.isfinite(draws)]))):
        raise ValueError(f"{output!r} needs a replicate that succeeded")
    quantile = scipy.special.ndtri if law is None else getattr(law, "ppf", law)
    outer = np.geomspace(1, (count + 1) / 2, _MOST_DRAWN // 2).round().astype(int)  # All the tails.
    ranks = np.union1d(outer, count + 1 - outer) if count > _MOST_DRAWN else 1 + np.arange(count)
    low, expected, high = (
        np.asarray(quantile(scipy.special.betaincinv(ranks, count + 1 - ranks, share)))
        for share in (0.025, 0.5, 0.975)
    )
    ax = axes_of(ax)
    ax.fill_between(expected, low, high, color="0.88", lw=0)
    ax.plot(expected, expected, color="0.4", lw=0.8)
    ax.plot(expected, ordered[ranks - 1], ".", ms=4)
    title = f"{len(draws)} replicates, {len(draws) - count} failed"
    ax.set(xlabel="quantile of the law", ylabel=as_text(output), title=title)
    return ax


def zip_plot(
    result: SweepResult,
    estimate: str,
    *,
    truth: Truth,
    standard_error: str | None = None,
    level: float = 0.95,
    df: Truth | None = None,
    lower: str | None = None,
    upper: str | None = None,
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
        level: Of the intervals.
        df: As in `SweepResult.performance`.
        lower: The output that holds the lower limits of intervals of your own.
        upper: The one that holds their upper limits.
        at: The value of each axis that has several. That of the axis "point" is a dict.
        ax: Where to draw.

    Returns:
        The axes. Their title gives the coverage and the number of failed replicates.

    >>> result = SweepResult({"b": np.array([0.0, 5.0]), "s": np.ones(2)}, {})
    >>> zip_plot(result, "b", truth=0, standard_error="s").get_title()
    'coverage 50.0%, 0 failed'
    """
    place = place_of(result.grid, at)
    found = result._estimates(estimate, truth, standard_error, level, df, lower, upper)
    if found.limits is None:
        raise ValueError("zip_plot needs intervals: give standard_error, or lower and upper")
    if (good := found.succeeded[place]).ndim > 1 or not good.any():
        raise ValueError(
            f"{estimate!r} needs to be a scalar output, with a replicate that is valid"
        )
    misses, low, high = ((x - found.truth)[place][good] for x in (found.values, *found.limits))
    widths = np.where(misses > 0, misses - low, high - misses)
    covered = found.holds(found.truth)[place][good]
    order = np.lexsort((np.arctan2(abs(misses), widths), ~covered))
    ranks = np.linspace(0, len(order) - 1, min(len(order), _MOST_DRAWN)).round().astype(int)
    ax, rows, ends = axes_of(ax), order[ranks], np.array([low, high])
    widest = np.abs(np.append(ends[np.isfinite(ends)], misses)).max()
    colours = np.where(covered[rows], "C0", "C3").tolist()
    heights = 100 * (ranks + 0.5) / len(order)
    lefts, rights = ends[:, rows].clip(-widest, widest)
    ax.hlines(heights, lefts, rights, colours, lw=0.6)
    ax.axvline(0, color="k", lw=0.8)
    ax.axhline(100 * level, color="k", ls="--", lw=0.8)
    title = f"coverage {covered.mean():.1%}, {np.count_nonzero(~good)} failed"
    ax.set(xlabel="interval less the truth", ylabel="percentile of |error| / width", title=title)
    return ax
