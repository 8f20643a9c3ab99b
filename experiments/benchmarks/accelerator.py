"""One command for the owner of a GPU: are the results right there, and how fast are they?"""

import functools
import importlib
import statistics
from typing import Any

import jax
import numpy as np
import pandas as pd

import ssml_jax as sj
from experiments.benchmarks.harness import Contender, same_means
from experiments.benchmarks.replicates import STUDIES
from experiments.report import InputError, Run

_ROUNDS = 3
_CHECKED = 32  # Replicates that the CPU also runs.
_CLOSE = 0.011  # Rounding may move a near tie, and with it a few points of the 500.


def ours(run: Run, name: str, count: int, device: Any) -> np.ndarray:
    """(outputs, grid values, replicates) from a sweep on this device."""
    axis, values, _ = STUDIES[name]
    options: dict[str, Any] = {"grid": {axis: values}, "devices": [device], "progress": False}
    result = sj.sweep(getattr(sj.studies, name), run.key, num_replicates=count, **options)
    return np.stack([result.values[output] for output in sorted(result.values)])


def theirs(run: Run, name: str, count: int, device: str) -> np.ndarray:
    """The same from PyTorch, in batches that suit the device."""
    torch = importlib.import_module("torch")
    study = getattr(importlib.import_module("experiments.benchmarks.torch_studies"), name)
    size = (100 if device == "cuda" else 2) if name == "classification" else 500
    size = size if device == "cuda" else min(size, 16)
    torch.manual_seed(run.seed)
    with torch.device(device), torch.inference_mode():
        parts = [study(min(size, count - i), STUDIES[name][1]) for i in range(0, count, size)]
    return torch.cat(parts, dim=-1).cpu().numpy()


def _race(run: Run, name: str, torch_device: str) -> dict[str, Any]:
    count, device = run.replicates or STUDIES[name][2], jax.devices()[0]
    sides = [
        Contender(functools.partial(ours, run, name, count, device)),
        Contender(functools.partial(theirs, run, name, count, torch_device)),
    ]
    (first, answer), (_, other) = (side.timed() for side in sides)
    on_cpu = ours(run, name, min(count, _CHECKED), jax.devices("cpu")[0])
    share = (np.abs(answer[..., :_CHECKED] - on_cpu) <= _CLOSE).mean()
    rounds = [[side.timed()[0] for side in sides] for _ in range(_ROUNDS)]
    warm, peer = map(statistics.median, zip(*rounds, strict=True))
    return {
        "study": name,
        "replicates": count,
        "share_as_on_cpu": share,
        "right": share >= 0.99 and same_means(answer, other),
        "first_s": first,
        "warm_s": warm,
        "torch_s": peer,
        "ratio": peer / warm,
    }


def main(run: Run) -> pd.DataFrame:
    """Check the four studies on JAX's default device, and time them beside batched PyTorch."""
    try:
        torch = importlib.import_module("torch")
    except ModuleNotFoundError as error:
        raise InputError('This needs PyTorch: run pip install ".[benchmark]" torch') from error
    device = jax.devices()[0]
    torch_device = "cuda" if device.platform == "gpu" and torch.cuda.is_available() else "cpu"
    setting = (
        f"jax {jax.__version__} on {device.device_kind}, "
        f"PyTorch {torch.__version__} on {torch_device}"
    )
    rows = []
    for name in STUDIES:
        rows.append(_race(run, name, torch_device))
        print(f"{name}: {rows[-1]['warm_s']:.3g} s, {rows[-1]['ratio']:.3g}x PyTorch", flush=True)
    frame = pd.DataFrame(rows)
    table = frame.to_string(index=False, float_format="{:.3g}".format)
    report = (
        f"{setting}\n\n{table}\n\nAll four take {frame.warm_s.sum():.1f} s warm.\n"
        "A study is right if 99% of its results are the CPU's, and its means are PyTorch's.\n"
    )
    print(report)
    (run.out / "accelerator.txt").write_text(report, encoding="utf-8")
    run.save("accelerator", frame.assign(setting=setting))
    return frame
