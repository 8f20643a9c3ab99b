"""What the two rows of Table 1 share: a detection radius, and its slope in one size."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from jax import Array

import ssml_jax as sj
from experiments.report import RATE, Run, control, panels
from ssml_jax import plot
from ssml_jax.verdicts import Verdict, log_slope

LABELS = {"euclidean": "Euclidean", "known": "D**", "estimated": "D** from m = 100,000"}
SYMBOLS = {"dim": "d", "rank": "K", "num_samples": "s"}


@dataclass(frozen=True)
class Slope:
    """Under the distance `name`, the radius's log-log `slope` along an axis, and a `wrong` one."""

    name: str
    axis: str
    values: list[int]
    fixed: dict[str, int]
    slope: float
    wrong: float


def table_metric(key: Array, model: sj.FactorModel, name: str) -> sj.Metric | None:
    """One of the `LABELS`. A known metric is free of d by construction, and an estimate is not."""
    if name != "estimated":
        return sj.target_metric(model) if name == "known" else None
    moments = sj.sample_moments(key, model, num_samples=100_000, num_views=5)
    return sj.spectral_metric(moments, rank=model.loadings.shape[1])


def check_slopes(
    run: Run, title: str, radius: Callable[..., dict[str, Array]], cases: list[Slope], count: int
) -> list[Verdict]:
    """Measure each slope, and draw the radii."""
    figure, axes = panels("Table 1: the detection radius", len(cases))
    rows = []
    for ax, case in zip(axes, cases, strict=True):
        fn = functools.partial(radius, name=case.name, **case.fixed)
        result = run.sweep(fn, count, grid={case.axis: case.values}, static=[case.axis])
        label, symbol = LABELS[case.name], SYMBOLS[case.axis]
        plot.sweep(result, ax=ax).set(xscale="log", yscale="log", xlabel=symbol, title=label)
        ax.set_ylim(result.mean("radius").min() / 1.5, result.mean("radius").max() * 1.5)
        slope, claim = (
            log_slope(case.values, result.values["radius"]),
            f"{label}: the slope in {symbol}",
        )
        rows.append(Verdict(claim, slope, "=", case.slope, 0.05, RATE))
        rows.append(control(claim, slope, "=", case.wrong, 0.05))
    run.save_picture(title, figure)
    return rows
