"""Sweeps of small triplet fits, beside the same steps in a PyTorch loop."""

import functools
import importlib
import math
from typing import Any

import jax
import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.benchmarks.harness import Workload
from experiments.benchmarks.sweeps import against_loops

SAMPLES, VIEWS, DIM, RANK, BATCH, STEPS, MARGIN = 300, 4, 20, 4, 256, 400, 30.0
EIGENVALUES = [4.0, 3.0, 2.0, 1.0]


def replicate(key: Array, fresh: bool) -> dict[str, Array]:
    """The distance to M* of one fit, on its own sample or on fresh data."""
    keys = jax.random.split(key, 3)
    model = sj.factor_model(keys[0], dim=DIM, eigenvalues=EIGENVALUES)

    def draw(key: Array, count: int, num_views: int = 2) -> Array:
        return sj.sample_views(key, model, num_samples=count, num_views=num_views)

    views = draw if fresh else draw(keys[1], SAMPLES, VIEWS)
    fit = sj.fit_metric(
        keys[2], views, rank=RANK, weighting="anisotropic", margin=MARGIN, batch_size=BATCH
    )
    return {"error": sj.metric_error(fit.metric, sj.target_metric(model, weighting="anisotropic"))}


def _sampled_batches(torch: Any, b: Any) -> Any:
    rows = (torch.randn(SAMPLES, 1, RANK) @ b.T + torch.randn(SAMPLES, VIEWS, DIM)).flatten(0, 1)
    shape = STEPS, BATCH // 2
    first, view = torch.randint(SAMPLES, shape), torch.randint(VIEWS, (2, *shape))
    subjects = torch.stack([first, (first + torch.randint(1, SAMPLES, shape)) % SAMPLES])
    views = torch.stack([view, (view + torch.randint(1, VIEWS, (2, *shape))) % VIEWS])
    return (rows[pick] for pick in (subjects * VIEWS + views).permute(2, 0, 1, 3).contiguous())


def _fresh_batches(torch: Any, b: Any) -> Any:
    for _ in range(STEPS // 20):  # Twenty steps' views stay in the cache.
        signal = torch.randn(20, 1, 2, BATCH // 2, RANK) @ b.T
        yield from torch.randn(20, 2, 2, BATCH // 2, DIM).add_(signal)


def with_torch(rng: np.random.Generator, fresh: bool) -> np.ndarray:
    """The same fit. Its random numbers are drawn for many steps at once, and Adam is fused."""
    torch = importlib.import_module("torch")
    torch.set_num_threads(1)
    torch.manual_seed(rng.integers(2**31))
    b = torch.eye(DIM, RANK) * torch.tensor(EIGENVALUES).sqrt()
    weights = (torch.randn(DIM, RANK) / math.sqrt(DIM * math.sqrt(RANK))).requires_grad_()
    rate = 0.1 / math.sqrt(DIM)
    adam = torch.optim.Adam([weights], rate, fused=True)
    for step, batch in enumerate((_fresh_batches if fresh else _sampled_batches)(torch, b)):
        size = (weights.T @ weights).norm().sqrt()
        anchors, positives = batch @ (weights * (torch.sin(math.pi / 2 * size) / size))
        gaps = ((anchors - positives).square() - (anchors - positives.flip(0)).square()).sum(-1)
        adam.zero_grad()
        (gaps + MARGIN).relu().mean().backward()
        adam.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * step / STEPS)) / 2
        adam.step()
    fitted, target = (weights @ weights.T).detach(), b @ b.T
    return (fitted / fitted.norm() - target / target.norm()).norm().numpy()


def triplet(fresh: bool) -> Workload:
    """64 fits of 400 steps."""
    ours = functools.partial(replicate, fresh=fresh)
    peer = functools.partial(with_torch, fresh=fresh)
    title = "64 triplet fits" + " on fresh data" * fresh
    return against_loops(title, ours, 64, ("PyTorch", peer, 16), (peer, 4))
