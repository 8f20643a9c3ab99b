"""Pictures. Each function draws on `ax`, or on new axes, and returns them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ssml_jax.hilbert.sdp import SDPClustering
from ssml_jax.montecarlo.result import SweepResult

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
except ModuleNotFoundError as error:
    raise ImportError("ssml_jax.plot needs matplotlib: install ssml_jax's `full` extra") from error

__all__ = ["membership", "sweep"]


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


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
    for name, value in at.items():
        if value not in grid[name]:
            raise ValueError(f"at[{name!r}] is {value!r}, but needs to be one of {grid[name]}")

    ax = _axes(ax)
    free = [name for name in grid if name != x and name not in at]
    for name in names:
        means, errors = result.mean(name), result.standard_error(name)
        for position in np.ndindex(*(len(grid[axis]) for axis in free)):
            chosen = dict(zip(free, position, strict=True))
            held = {axis: grid[axis].index(value) for axis, value in at.items()} | chosen
            line = tuple(slice(None) if axis == x else held[axis] for axis in grid)
            style = dict(outputs[name]) if isinstance(outputs, Mapping) else {}
            parts = [f"{axis} = {grid[axis][i]}" for axis, i in chosen.items()]
            label = ", ".join([style.pop("label", name), *parts])
            mean, width = means[line], 2 * errors[line]
            (drawn,) = ax.plot(grid[x], mean, **{"marker": ".", "label": label, **style})
            colour = drawn.get_color()
            ax.fill_between(grid[x], mean - width, mean + width, color=colour, alpha=0.15, lw=0)
    ax.set(xlabel=x, ylabel=names[0] if len(names) == 1 else "mean")
    ax.legend(fontsize="small")
    return ax


def membership(result: SDPClustering, *, ax: Axes | None = None) -> Axes:
    """The matrix Z of `sdp_kmeans`, with its points sorted by label. A tight one is blocks."""
    ax, order = _axes(ax), np.argsort(np.asarray(result.labels), kind="stable")
    z = np.asarray(result.membership)[np.ix_(order, order)]
    image = ax.imshow(z, cmap="Blues", vmin=0, vmax=np.quantile(z.diagonal(), 0.9))
    ax.figure.colorbar(image, ax=ax, label="membership", extend="max")
    ax.set(xlabel="points, by cluster", ylabel="points, by cluster")
    return ax
