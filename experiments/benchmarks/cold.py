"""What a person waits for in a new process with an empty cache."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd

ROUNDS = {
    "cold_losses": 3,
    "cold_sweep": 5,
    "cold_metric": 5,
    "cold_relaxation": 5,
    "cold_paper": 1,
}
_ROOT = Path(__file__).parents[2]


def run_once(name: str, root: Path = _ROOT) -> list[dict[str, Any]]:
    """Each step's `work`, `seconds` and `fusions`, with the library in this checkout."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [str(Path(__file__).with_name("first_calls.py")), name.removeprefix("cold_")]
        if name == "cold_paper":
            command = ["-m", "experiments", "paper"]
        settings = {**os.environ, "PYTHONPATH": str(root), "JAX_COMPILATION_CACHE_DIR": scratch}
        start = time.perf_counter()
        run = subprocess.run(
            [sys.executable, *command], cwd=scratch, env=settings, capture_output=True, text=True
        )
        elapsed = time.perf_counter() - start
    if run.returncode:
        raise RuntimeError(f"{name} failed:\n{run.stderr}")
    if name == "cold_paper":
        return [{"work": "experiments paper", "seconds": elapsed, "fusions": math.nan}]
    return json.loads(run.stdout)


def measure(name: str, against: Path | None) -> list[dict[str, Any]]:
    """A row for each step, with its median time over rounds that alternate with the other's."""
    roots = [_ROOT] if against is None else [_ROOT, against.resolve()]
    rounds = [[pd.DataFrame(run_once(name, root)) for root in roots] for _ in range(ROUNDS[name])]
    ours, *others = (
        pd.concat(x).groupby("work", sort=False).median() for x in zip(*rounds, strict=True)
    )
    rows = pd.DataFrame({"ours_ms": 1000 * ours.seconds, "fusions": ours.fusions})
    for other in others:
        rows = rows.assign(
            peer="the other version",
            peer_ms=1000 * other.seconds,
            ratio=other.seconds / ours.seconds,
        )
    return rows.reset_index().to_dict("records")
