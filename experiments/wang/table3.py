"""Table 3: the power of sample identification."""

import jax
import numpy as np
import pandas as pd

from experiments.report import Run, panels, show
from experiments.wang import comparison
from ssml_jax import FactorModel, Metric, plot, studies, theory

GRID: dict[str, list] = {"rank": [10, 50], "separation": [1.0, 2.0, 3.0, 4.0, 5.0]}


@jax.jit
def _powers(model: FactorModel, metric: Metric | None, steps: np.ndarray) -> jax.Array:
    """Under one `vmap` the differences share their threshold, which is most of the work."""
    return jax.vmap(lambda x: theory.identification_power(model, metric, difference=x))(steps)


def exact_power(run: Run) -> pd.DataFrame:
    """Theorem 2's power for the known metrics."""
    rows = []
    for rank in GRID["rank"]:
        model = studies.Design().model(run.key, lam=4.0, rank=rank)
        steps = np.outer(GRID["separation"], studies.spread_over(1.0, rank // 2, rank, rank))
        for name, metric in comparison.known_metrics(model).items():
            for x, power in zip(
                GRID["separation"], _powers(model, metric, steps).tolist(), strict=True
            ):
                rows.append({"rank": rank, "x": x, "metric": name, "exact": power})
    return pd.DataFrame(rows)


def main(run: Run) -> pd.DataFrame:
    """Table 3: sample identification under seven distances (500 replicates)."""
    result = run.sweep(studies.identification, 500, grid=GRID)
    frame = comparison.tidy(result, "separation")
    frame["setting"] = "rank" + frame["rank"].astype(str)
    frame = comparison.beside_published(frame, 3).merge(exact_power(run), how="left")

    title = "Table 3: power against x = |Z1 - Z2|, the distance of two samples' K = rank factors"
    show(title, frame, ["setting", "metric"], "x", "published")
    comparison.print_key(result)
    comparison.print_largest_gap(frame)
    print(
        "A published row has one simulated cut-off, which moves all its cells together. With\n"
        "thousands of replicates, expect differences of up to 0.07. The CSV has the exact power."
    )
    errors = np.sqrt(frame.exact * (1 - frame.exact) / result.num_replicates)
    largest = ((frame["mean"] - frame.exact).abs() / errors.where(errors > 0)).max()
    print(f"Largest difference from the exact power: {largest:.1f} standard errors")

    figure, axes = panels("Table 3: sample identification", 2, sharey=True)
    for ax, rank in zip(axes, GRID["rank"], strict=True):
        plot.sweep(result, "separation", comparison.STYLES, at={"rank": rank}, ax=ax)
        comparison.mark(ax, frame[frame["rank"] == rank], "published")
        ax.set(title=f"K = {rank}", xlabel="$\\|Z_1 - Z_2\\|$", ylabel="power")
    run.save("table3", frame, figure)
    return frame
