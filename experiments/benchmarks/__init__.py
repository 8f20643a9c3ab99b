"""Each workload beside its peers, in one run. docs/performance.md gives the method."""

import functools
import importlib
import importlib.metadata
import multiprocessing
import platform
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import pandas as pd

from experiments.benchmarks import cold
from experiments.benchmarks.harness import Workload, measure
from experiments.benchmarks.replicates import STUDIES
from experiments.report import InputError, Run, panels
from ssml_jax.montecarlo.engine.plan import cpu_cores

# The module, the function that builds the workload, and its arguments. Some peers import slowly.
WORKLOADS: dict[str, tuple] = {
    "estimator": ("sweeps", "estimator", "exact"),
    "estimator_raw": ("sweeps", "estimator", "raw"),
    "table3": ("sweeps", "identification"),
    "table4": ("sweeps", "clustering"),
    **{f"pieces_{name}": ("sweeps", "in_pieces", name) for name in ("estimator", *STUDIES)},
    "kmeans": ("routines", "kmeans", 10),
    "kmeans_d100": ("routines", "kmeans", 100),
    "kmeans_apart": ("routines", "kmeans", 10, True),
    "kmeans_apart_d100": ("routines", "kmeans", 100, True),
    "kmeans_sweep": ("routines", "kmeans_sweep"),
    "energy": ("routines", "energy", 500),
    "energy512": ("routines", "energy", 512),
    "energy777": ("routines", "energy", 777),
    "permanova": ("routines", "permanova", "precomputed"),
    "permanova_points": ("routines", "permanova", "euclidean"),
    "knn": ("routines", "knn", 10),
    "knn_d100": ("routines", "knn", 100),
    "fit": ("routines", "fit"),
    "triplet_fits": ("fits", "triplet", False),
    "fresh_fits": ("fits", "triplet", True),
    "sdp200_apart": ("relaxation", "solver", 200, 8),
    "sdp200_overlapping": ("relaxation", "solver", 200, 3),
    "sdp400_apart": ("relaxation", "solver", 400, 8),
    "sdp400_overlapping": ("relaxation", "solver", 400, 3),
    "sdp400_own_tolerance": ("relaxation", "own_tolerance"),
    "sdp_cuts": ("relaxation", "cuts"),
    "sdp_digits": ("relaxation", "digits"),
    "certify": ("relaxation", "certificate"),
    "certified_gap": ("relaxation", "gap"),
}
NAMES = (*WORKLOADS, *cold.ROUNDS)
COLUMNS = [
    "work",
    "peer",
    "ours_ms",
    "peer_ms",
    "ratio",
    "naive_ratio",
    "compile_s",
    "fusions",
    "peak_mb",
    "time_at_10x",
    "work_at_10x",
    "peak_mb_at_10x",
]
PACKAGES = (
    "jax",
    "numpy",
    "scikit-learn",
    "dcor",
    "faiss-cpu",
    "cvxpy",
    "scs",
    "scikit-bio",
    "torch",
)


def build(name: str) -> Workload:
    """The workload of this name."""
    module, function, *arguments = WORKLOADS[name]
    return getattr(importlib.import_module(f"{__name__}.{module}"), function)(*arguments)


def _measure(name: str, against: Path | None) -> list[dict[str, Any]]:
    if name in cold.ROUNDS:
        return cold.measure(name, against)
    try:
        return measure(functools.partial(build, name))
    finally:
        for worker in multiprocessing.active_children():  # Those of the experts' pool.
            worker.terminate()


def setting(packages: Sequence[str] = PACKAGES) -> str:
    """The hardware, and the versions of these packages."""
    installed = {d.name.replace("_", "-"): d.version for d in importlib.metadata.distributions()}
    if missing := [name for name in packages if name not in installed]:
        raise InputError(f'The benchmark needs {missing}: run pip install ".[benchmark]" torch')
    versions = ", ".join(f"{name} {installed[name]}" for name in packages)
    machine = f"{platform.machine()}, {cpu_cores()} cores, JAX on {jax.devices()[0].device_kind}"
    return f"{machine}\nPython {platform.python_version()}, {versions}"


def main(run: Run, names: Sequence[str] = (), against: Path | None = None) -> pd.DataFrame:
    """Time each workload beside its peers, and first calls beside another version's."""
    if unknown := set(names) - set(NAMES):
        raise InputError(f"There are no workloads {sorted(unknown)}. Choose from {[*NAMES]}.")
    if against is not None and not (against / "ssml_jax" / "__init__.py").is_file():
        raise InputError(f"{against} is no checkout of the library: it has no ssml_jax folder.")
    rows = []
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        packages = PACKAGES[:3] if names and set(names) <= set(cold.ROUNDS) else PACKAGES
        machine = pool.submit(setting, packages).result()  # This process leaves a GPU free.
        print(machine)
        for name in names or NAMES:
            found = pool.submit(_measure, name, against).result()
            ratios = "".join(f", {r['ratio']:.3g}x {r['peer']}" for r in found if "peer" in r)
            print(f"{name}: {found[0]['ours_ms']:.4g} ms{ratios}", flush=True)
            rows += found  # They are saved as they come, so that a stop or a failure loses none.
            pd.DataFrame(rows, columns=COLUMNS).to_csv(run.out / "benchmark.csv", index=False)
    frame = pd.DataFrame(rows, columns=COLUMNS)
    print(frame.to_string(index=False, float_format="{:.4g}".format, na_rep=""))

    figure, (ax,) = panels("The peer's time over ours")
    raced = frame.dropna(subset="ratio")
    figure.set_size_inches(9.5, 1.8 + 0.3 * len(raced))
    labels = [f"{row.work}: {row.peer}" for row in raced.itertuples()]
    colours = ["C0" if ratio >= 1 else "C3" for ratio in raced.ratio]
    bars = ax.barh(labels, raced.ratio - 1, left=1, color=colours)
    ax.bar_label(bars, [f"{ratio:.3g}x" for ratio in raced.ratio], padding=3)
    ax.axvline(1, color="k", lw=0.8)
    ax.set(xlim=(0.3, 3 * max([1, *raced.ratio])), xscale="log")
    ax.invert_yaxis()
    figure.supxlabel(machine, fontsize="small")
    run.save("benchmark", frame.assign(setting=machine.replace("\n", "; ")), figure)
    return frame
