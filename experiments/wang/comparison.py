"""The seven distances: how they are drawn, and what Wang's tables print for them."""

from pathlib import Path
from typing import Any

import pandas as pd
from jax import Array
from matplotlib.axes import Axes

import ssml_jax as sj

STYLES: dict[str, dict[str, Any]] = {
    "euclidean": {"label": "Euclidean", "color": "0.25"},
    "anisotropic_m1000": {"label": "D*, m = 1000", "color": "C1", "ls": ":"},
    "anisotropic_m5000": {"label": "D*, m = 5000", "color": "C1", "ls": "--"},
    "anisotropic_true": {"label": "D*, known", "color": "C1"},
    "isotropic_m1000": {"label": "D**, m = 1000", "color": "C0", "ls": ":"},
    "isotropic_m5000": {"label": "D**, m = 5000", "color": "C0", "ls": "--"},
    "isotropic_true": {"label": "D**, known", "color": "C0"},
}
KNOWN = ("euclidean", "anisotropic_true", "isotropic_true")


def known_metrics(model: sj.FactorModel) -> dict[str, sj.Metric | None]:
    """The distances that need no estimate, as `ssml_jax.theory` takes them."""
    targets = [sj.target_metric(model, weighting=w) for w in ("anisotropic", "isotropic")]
    return dict(zip(KNOWN, [None, *targets], strict=True))


def under(metric: sj.Metric | None, x: Array) -> Array:
    """Points in the coordinates of one of the `known_metrics`."""
    return x if metric is None else metric.transform(x)


def tidy(result: sj.SweepResult, x: str, setting: str = "") -> pd.DataFrame:
    """A sweep's table, with the columns `setting`, `x` and `metric` of the published tables."""
    frame = result.to_frame().rename(columns={x: "x", "output": "metric"}).astype({"x": float})
    frame.insert(0, "setting", setting)
    return frame


def beside_published(frame: pd.DataFrame, table: int) -> pd.DataFrame:
    """The table with the column `published`, from Wang (2021), arXiv 2106.07138."""
    published = pd.read_csv(Path(__file__).with_name("published.csv"))
    published = published[published.table == table].drop(columns="table")
    return frame.merge(published.rename(columns={"value": "published"}), how="left")


def print_largest_gap(frame: pd.DataFrame, column: str = "published") -> None:
    """Print how far the means stray from a column of reference values."""
    print(f"Largest difference from {column}: {(frame['mean'] - frame[column]).abs().max():.3f}")


def print_key(result: sj.SweepResult) -> None:
    """Say what the names of the distances mean."""
    print(
        f"{result.num_replicates} replicates. anisotropic is D* and isotropic is D**: _true is the "
        "known metric,\nand _m1000 its estimate from m = 1000 unlabelled samples."
    )


def mark(ax: Axes, frame: pd.DataFrame, column: str, styles: dict[str, Any] = STYLES) -> None:
    """Draw a column of reference values as open circles, in each distance's colour."""
    shown = frame[frame[column].notna()]
    colours = [styles[name]["color"] for name in shown.metric]
    if colours:
        ax.scatter(shown.x, shown[column], facecolors="none", edgecolors=colours, zorder=3)
        ax.scatter([], [], facecolors="none", edgecolors="k", label=column.replace("_", " "))
    ax.legend(fontsize="small")
