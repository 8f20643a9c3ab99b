"""Print the seconds and the fusions of first calls, as JSON. `cold.py` runs it in a new process.

A fusion is a group of operations that XLA compiles into one kernel. Imports and JAX's start are not
timed.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.backend import get_backend

import ssml_jax as sj
from ssml_jax.estimators import SDPKMeans, SpectralMetric

Steps = Iterator[tuple[str, Callable[[], Any]]]


def study(
    level: float = 0.05, line: bool = False, count: int = 200, shifts: tuple = (0.0, 0.4)
) -> None:
    """The README's second example, as a new function each time, like a cell that is rerun."""

    def replicate(key: jax.Array, r: Any) -> dict[str, jax.Array]:
        keys = jax.random.split(key, 4)
        model = sj.factor_model(keys[0], dim=100, eigenvalues=[2.0, 1.0], shift=[0, r])
        moments = sj.sample_moments(keys[1], model, num_samples=5000, num_views=10)
        x, y = sj.sample_labelled(keys[2], model, num_samples=100)
        metric = sj.spectral_metric(moments, rank=2)
        points = {"Euclidean": x, "learnt": metric.transform(x)}
        found = {k: sj.energy_test(keys[3], z, y).pvalue <= level for k, z in points.items()}
        return found | ({"gap": metric.eigenvalues[0] - metric.eigenvalues[1]} if line else {})

    sj.sweep(replicate, jax.random.key(0), num_replicates=count, grid={"r": shifts}, progress=False)


def losses() -> Steps:
    """Three losses at three sizes."""
    options: dict[str, Any] = {"grid": {"num_samples": [250, 1000, 4000]}, "progress": False}
    study, key = sj.studies.loss_convergence, jax.random.key(0)
    yield "The README's first example", lambda: sj.sweep(study, key, num_replicates=20, **options)


def sweep() -> Steps:
    """A first sweep, and four edits in turn."""
    yield "A first sweep like the README's second example", study
    yield "The same with another constant", lambda: study(0.01)
    yield "With one more line", lambda: study(0.01, True)
    yield "With 100 replicates", lambda: study(0.01, True, 100)
    yield "With a third grid value", lambda: study(0.01, True, 100, (0.0, 0.2, 0.4))


def metric() -> Steps:
    """60 subjects of four rows, with five factors."""
    rng, subjects = np.random.default_rng(0), np.arange(240) // 4
    signal = rng.normal(size=(60, 5))[subjects] @ rng.normal(size=(5, 44))
    x = signal + 2 * rng.normal(size=(240, 44))
    yield "First SpectralMetric, 240 x 44", lambda: SpectralMetric().fit(x, groups=subjects)


def relaxation() -> Steps:
    """Three clusters."""
    x = np.random.default_rng(0).normal(size=(215, 100)) + 6 * np.eye(100)[np.arange(215) % 3]
    yield "First SDPKMeans, 215 x 100", lambda: SDPKMeans(2).fit(x)
    yield "The same with K = 4", lambda: SDPKMeans(4).fit(x)


def fusions() -> int:
    """The fusions in all the compiled programs that are kept."""
    modules = (x for program in get_backend().live_executables() for x in program.hlo_modules())
    return sum(module.to_string().count(" fusion(") for module in modules)


def timed(steps: Steps) -> Iterator[dict[str, Any]]:
    """Run each step."""
    jax.numpy.zeros(1).block_until_ready()
    for work, call in steps:
        before, start = fusions(), time.perf_counter()
        call()
        yield {"work": work, "seconds": time.perf_counter() - start, "fusions": fusions() - before}


if __name__ == "__main__":
    print(json.dumps(list(timed(globals()[sys.argv[1]]()))))
