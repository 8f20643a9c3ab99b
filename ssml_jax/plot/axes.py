"""Where a picture is drawn."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes


def axes_of(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure."""
    return plt.subplots(layout="constrained")[1] if ax is None else ax
