"""Whole sweeps, beside loops over replicates. Times are for one replicate."""

import functools
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import numpy as np

import ssml_jax as sj
from experiments.benchmarks import experts, loops, replicates
from experiments.benchmarks.harness import Contender, Workload, same_means
from experiments.wang import table3, table4
from ssml_jax.montecarlo.engine.pieces import cutter, graph

KEY = jax.random.key(0)


def against_loops(
    title: str,
    fn: Callable[..., Any],
    count: int,
    expert: tuple[str, experts.Replicate, int],
    naive: tuple[experts.Replicate, int],
    **options: Any,
) -> Workload:
    """A sweep of `count` replicates. Each peer is a replicate, and how many of it to run."""

    def sweep(count: int) -> np.ndarray:
        result = sj.sweep(fn, KEY, num_replicates=count, progress=False, **options)
        return np.stack([result.values[name] for name in sorted(result.values)])

    library, replicate, size = expert
    experts.on_processes(replicate, 2)  # The processes start here.
    peers = {library: Contender(functools.partial(experts.on_processes, replicate, size), size)}
    ours = Contender(functools.partial(sweep, count), count)
    loop = Contender(functools.partial(loops.loop, *naive), naive[1])
    return Workload(title, ours, peers, same_means, naive=loop)


def estimator(sampler: str) -> Workload:
    """The estimator's replicate, with the exact sampler or from raw views."""
    draw = sj.sample_moments if sampler == "exact" else sj.sample_raw_moments
    replicate = functools.partial(replicates.estimator, draw=draw)
    expert = ("NumPy", experts.estimator, 2000)
    if sampler == "raw":
        expert = ("NumPy", experts.raw_estimator, 24)
    title, count = f"Estimator, {sampler} sampler", 5000 if sampler == "exact" else 24
    return against_loops(title, replicate, count, expert, (loops.estimator, 8))


def identification() -> Workload:
    """Table 3: both ranks, five separations and seven distances."""
    peers = ("NumPy", experts.table3, 300), (loops.table3, 4)
    study = sj.studies.identification
    return against_loops("Table 3", study, 500, *peers, grid=table3.GRID)


def clustering() -> Workload:
    """Table 4: four values of r, seven distances and both kinds of start."""
    peers = ("NumPy and scikit-learn", experts.table4, 10), (loops.table4, 3)
    return against_loops("Table 4", sj.studies.clustering, 96, *peers, grid=table4.GRID)


def in_pieces(name: str) -> Workload:
    """A sweep at the paper's size, beside the same sweep as one program."""
    fn, grid, count = replicates.SWEEPS[name]

    def sweep(cut: Callable[..., Any]) -> np.ndarray:
        with mock.patch.object(cutter, "cut", cut):
            result = sj.sweep(fn, KEY, num_replicates=count, grid=grid, progress=False)
        return np.stack(list(result.values.values()))

    ours, whole = (Contender(functools.partial(sweep, x), count) for x in (cutter.cut, graph.whole))
    return Workload(f"In pieces: {name}", ours, {"one program": whole}, same_means)
