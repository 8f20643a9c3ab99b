"""A sweep of small triplet fits, beside the same steps in a PyTorch loop."""

import importlib
import math

import jax
import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.benchmarks.harness import Workload
from experiments.benchmarks.sweeps import against_loops

SAMPLES, VIEWS, DIM, RANK, BATCH, STEPS, MARGIN = 300, 4, 20, 4, 256, 400, 30.0
EIGENVALUES = [4.0, 3.0, 2.0, 1.0]


def replicate(key: Array) -> dict[str, Array]:
    """The distance to M* of one fit, on its own data."""
    keys = jax.random.split(key, 3)
    model = sj.factor_model(keys[0], dim=DIM, eigenvalues=EIGENVALUES)
    views = sj.sample_views(keys[1], model, num_samples=SAMPLES, num_views=VIEWS)
    fit = sj.fit_metric(
        keys[2], views, rank=RANK, weighting="anisotropic", margin=MARGIN, batch_size=BATCH
    )
    return {"error": sj.metric_error(fit.metric, sj.target_metric(model, weighting="anisotropic"))}


def with_torch(rng: np.random.Generator) -> np.ndarray:
    """The same fit. Its minibatches are drawn ahead of the loop, and Adam is fused."""
    torch = importlib.import_module("torch")
    torch.set_num_threads(1)
    torch.manual_seed(rng.integers(2**31))
    b = torch.eye(DIM, RANK) * torch.tensor(EIGENVALUES).sqrt()
    rows = (torch.randn(SAMPLES, 1, RANK) @ b.T + torch.randn(SAMPLES, VIEWS, DIM)).flatten(0, 1)
    shape = STEPS, BATCH // 2
    first, view = torch.randint(SAMPLES, shape), torch.randint(VIEWS, (2, *shape))
    subjects = torch.stack([first, (first + torch.randint(1, SAMPLES, shape)) % SAMPLES])
    views = torch.stack([view, (view + torch.randint(1, VIEWS, (2, *shape))) % VIEWS])
    picks = (subjects * VIEWS + views).permute(2, 0, 1, 3).contiguous()

    weights = (torch.randn(DIM, RANK) / math.sqrt(DIM * math.sqrt(RANK))).requires_grad_()
    rate = 0.1 / math.sqrt(DIM)
    adam = torch.optim.Adam([weights], rate, fused=True)
    for step, pick in enumerate(picks):
        size = (weights.T @ weights).norm().sqrt()
        anchors, positives = rows[pick] @ (weights * (torch.sin(math.pi / 2 * size) / size))
        gaps = ((anchors - positives).square() - (anchors - positives.flip(0)).square()).sum(-1)
        adam.zero_grad()
        (gaps + MARGIN).relu().mean().backward()
        adam.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * step / STEPS)) / 2
        adam.step()
    fitted, target = (weights @ weights.T).detach(), b @ b.T
    return (fitted / fitted.norm() - target / target.norm()).norm().numpy()


def triplet() -> Workload:
    """64 fits of 400 steps."""
    return against_loops(
        "64 triplet fits", replicate, 64, ("PyTorch", with_torch, 16), (with_torch, 4)
    )
