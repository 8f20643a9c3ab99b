"""A phase diagram: a sweep's mean over two axes, under the boundary that theory predicts."""

from collections.abc import Callable, Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from ssml_jax.montecarlo.results.crossings import is_geometric
from ssml_jax.montecarlo.results.result import SweepResult
from ssml_jax.montecarlo.results.summaries import mean_and_spread
from ssml_jax.plot.axes import axes_of
from ssml_jax.plot.selection import as_text, in_order, place_of

Boundary = Callable[[float], Any]


def heatmap(
    result: SweepResult,
    output: str,
    *,
    x: str,
    y: str,
    boundary: Boundary | Mapping[str, Boundary] | None = None,
    limits: tuple[float, float] | None = None,
    at: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """An output's mean over two axes of a sweep, with a cell for each grid point.

    An axis is logarithmic if that spaces its values more evenly. Failed replicates are left out of
    the means, and the colour bar's label counts them. A point at which all failed is grey.

    Args:
        result: From `ssml_jax.sweep`.
        output: A scalar output.
        x: The grid's axis to draw across.
        y: The one to draw upwards.
        boundary: A function from a value of x to the predicted y, or a dict of them by label.
        limits: The means at the two ends of the colours. The default is their range.
        at: The value of each other axis that has several.
        ax: Where to draw.

    >>> result = SweepResult({"found": np.ones((2, 2, 5))}, {"m": [10, 20], "lam": [1.0, 2.0]})
    >>> heatmap(result, "found", x="m", y="lam", boundary=lambda m: 6 / m**0.5).get_ylabel()
    'lam'
    """
    if x == y:
        raise ValueError(f"x and y are both {x!r}, but need to be two axes")
    draws = result._last(*result._scalars(output))[place_of(result.grid, at, x, y)]
    if list(result.grid).index(x) < list(result.grid).index(y):
        draws = draws.swapaxes(0, 1)
    (across, columns), (up, rows) = (in_order(k, result.grid[k]) for k in (x, y))
    if boundary is not None and not across.dtype == up.dtype == float:
        raise ValueError(f"a boundary needs numbers on both axes, {x!r} and {y!r}")
    draws = draws[np.ix_(rows, columns)]
    good, ax, (least, most) = np.isfinite(draws), axes_of(ax), limits or (None, None)
    edges = _lay_out(ax, "x", x, across), _lay_out(ax, "y", y, up)
    colours = plt.get_cmap("viridis").with_extremes(bad="0.8")
    means = mean_and_spread(draws, good)[0]
    cells = ax.pcolormesh(*edges, means, cmap=colours, vmin=least, vmax=most)
    failed = "" if good.all() else f" ({np.count_nonzero(~good)} failed)"
    ax.figure.colorbar(cells, ax=ax, label=as_text(output) + failed)

    curves = {"predicted": boundary} if callable(boundary) else boundary or {}
    for number, (label, curve) in enumerate(curves.items()):
        spaced: Any = np.geomspace if ax.get_xscale() == "log" else np.linspace
        places, outline = spaced(across[0], across[-1], 60), withStroke(linewidth=3, foreground="k")
        style: Any = {"color": "w", "ls": ("-", "--", ":")[number % 3], "path_effects": [outline]}
        ax.plot(places, [float(curve(u)) for u in places], label=as_text(label), **style)
    ax.set(xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])
    if curves:
        ax.legend(fontsize="small")
    return ax


def _lay_out(ax: Axes, side: str, name: str, values: np.ndarray) -> np.ndarray:
    """Set up one side of the picture, and return the edges of its cells."""
    places = values if values.dtype == float else np.arange(len(values), dtype=float)
    if not np.isfinite(places).all() or (np.diff(places) == 0).any():
        raise ValueError(f"{name!r} is {values.tolist()}, but needs finite values, each once")
    log = is_geometric(places)
    u = np.log(places) if log else places
    u = np.pad(u, 1, "reflect", reflect_type="odd") if len(u) > 1 else u + np.array([-1, 0, 1])
    edges, step = (u[1:] + u[:-1]) / 2, -(-len(places) // 8)
    ax.set(**{f"{side}scale": "log" if log else "linear", f"{side}label": as_text(name)})
    axis = getattr(ax, f"{side}axis")
    labels = [f"{v:.3g}" if abs(v) < 100 else f"{v:.0f}" for v in places]
    axis.set_ticks(places[::step], (labels if values.dtype == float else values)[::step])
    axis.set_ticks([], minor=True)
    return np.exp(edges) if log else edges
