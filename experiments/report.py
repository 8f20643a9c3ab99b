"""What every experiment shares: its settings, and writing its table and picture."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ssml_jax as sj
from ssml_jax.plot.axes import tidy_log_ticks

RATE, FITTED = "rate only", "fitted constant"  # The bases of the weaker verdicts.
control = functools.partial(sj.verdicts.Verdict, role="control")
erratum = functools.partial(sj.verdicts.Verdict, role="erratum")


class InputError(ValueError):
    """A fault in the user's files or options, shown as a message with no traceback."""


@dataclass(frozen=True)
class Run:
    """A seed, a number of replicates (None for each experiment's own), and an output folder."""

    seed: int = 0
    replicates: int | None = None
    out: Path = Path("results")

    def __post_init__(self) -> None:
        self.out.mkdir(parents=True, exist_ok=True)

    @property
    def key(self) -> jax.Array:
        """The key of the seed."""
        return jax.random.key(self.seed)

    def sweep(self, fn: Callable[..., Any], replicates: int, **options: Any) -> sj.SweepResult:
        """A sweep with this run's key, and `replicates` unless the run sets its own."""
        return sj.sweep(fn, self.key, num_replicates=self.replicates or replicates, **options)

    def save(self, name: str, frame: pd.DataFrame, figure: Figure | None = None) -> None:
        """Write `name`.csv and `name`.png."""
        frame.to_csv(self.out / f"{name}.csv", index=False)
        if figure is not None:
            self.save_picture(name, figure)
        print(f"Wrote {self.out / name}.csv{'' if figure is None else ' and .png'}\n")

    def save_picture(self, name: str, figure: Figure) -> None:
        """Write `name`.png."""
        for ax in figure.axes:
            tidy_log_ticks(ax)
        figure.savefig(self.out / f"{name}.png", dpi=130)
        plt.close(figure)


def slope_of(x: Sequence[float], predictions: Any) -> float:
    """The log-log slope of a predicted curve."""
    return np.polyfit(np.log(x), np.log(np.asarray(predictions, float)), 1)[0]


def panels(title: str, columns: int = 1, rows: int = 1, **options: Any) -> tuple[Figure, Any]:
    """A titled figure, and its axes as a flat array."""
    size = (max(4.8 * columns, 6.4), 3.9 * rows + 0.3)
    figure, axes = plt.subplots(
        rows, columns, figsize=size, layout="constrained", squeeze=False, **options
    )
    figure.suptitle(title)
    return figure, axes.ravel()


def show(title: str, frame: pd.DataFrame, rows: list[str], columns: str, beside: str = "") -> None:
    """Print means with standard errors as a table, with the column `beside` in brackets."""
    cells = frame["mean"].map("{:.3f}".format) + frame["standard_error"].map(" +-{:.3f}".format)
    if beside:
        cells += frame[beside].map(lambda x: "" if pd.isna(x) else f" [{x:.3f}]")
    table = frame.assign(cell=cells).pivot(index=rows, columns=columns, values="cell")
    print(f"{title}\nMean +- standard error" + (f" [{beside}]" if beside else ""))
    print(table.fillna("").to_string())
