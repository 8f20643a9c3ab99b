"""Whole sweeps, beside loops over replicates. Times are for one replicate."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.benchmarks import loops
from experiments.benchmarks.harness import Contender, Workload
from experiments.wang import table3, table4

KEY = jax.random.key(0)


def same_means(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether the means over the last axis agree within 4.5 standard errors, cell by cell."""
    counts = ours.shape[-1], theirs.shape[-1]
    ours, theirs = ours.reshape(-1, counts[0]), theirs.reshape(-1, counts[1])
    pooled = np.concatenate([ours, theirs], axis=-1).std(axis=-1, ddof=1)
    # A rare event in one of the peer's few replicates moves its mean by up to the whole range.
    room = 4.5 * pooled * np.sqrt(1 / counts[0] + 1 / counts[1]) + np.ptp(ours, -1) / counts[1]
    return bool((np.abs(ours.mean(axis=-1) - theirs.mean(axis=-1)) <= room).all())


def against_loops(
    title: str,
    fn: Callable[..., Any],
    count: int,
    peer: Any,
    peer_count: int,
    library: str = "NumPy",
    **options: Any,
) -> Workload:
    """A sweep of `count` replicates, beside `peer` in a loop and on threads."""

    def sweep(count: int) -> np.ndarray:
        result = sj.sweep(fn, KEY, num_replicates=count, progress=False, **options)
        return np.stack([result.values[name] for name in sorted(result.values)])

    peers = {
        f"{library}, {name}": Contender(functools.partial(run, peer, peer_count), peer_count)
        for name, run in {"loop": loops.loop, "threads": loops.threaded}.items()
    }
    ours, larger = (Contender(functools.partial(sweep, n), n) for n in (count, 10 * count))
    return Workload(title, ours, peers, same_means, larger)


def estimator(sampler: str) -> Workload:
    """Draw m = 5000, n = 10, d = 100, fit D**, and measure its error."""
    draw: Any = sj.sample_moments if sampler == "exact" else sj.sample_raw_moments

    def replicate(key: Array) -> dict[str, Array]:
        model_key, data_key = jax.random.split(key)
        model = sj.studies.Design().model(model_key, lam=2.0, rank=10)
        metric = sj.spectral_metric(draw(data_key, model, num_samples=5000, num_views=10), rank=10)
        return {"error": jnp.square(metric.matrix - sj.target_metric(model).matrix).sum()}

    count = 5000 if sampler == "exact" else 24
    return against_loops(f"Estimator, {sampler} sampler", replicate, count, loops.estimator, 16)


def identification() -> Workload:
    """Table 3: both ranks, five separations and seven distances."""
    study, grid = sj.studies.identification, table3.GRID
    return against_loops("Table 3", study, 500, loops.table3, 24, grid=grid, static=["rank"])


def clustering() -> Workload:
    """Table 4: four values of r, seven distances and both kinds of start."""
    study, peers = sj.studies.clustering, "NumPy and scikit-learn"
    return against_loops("Table 4", study, 100, loops.table4, 12, peers, grid=table4.GRID)
