"""What a person waits for in a new process with an empty cache."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd

ROUNDS = {"cold_sweep": 3, "cold_metric": 3, "cold_relaxation": 3, "cold_paper": 1}
_ROOT = Path(__file__).parents[2]


def _seconds(name: str) -> dict[str, float]:
    """One run of a workload."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [str(Path(__file__).with_name("first_calls.py")), name.removeprefix("cold_")]
        if name == "cold_paper":
            command = ["-m", "experiments", "paper"]
        settings = {**os.environ, "PYTHONPATH": str(_ROOT), "JAX_COMPILATION_CACHE_DIR": scratch}
        start = time.perf_counter()
        run = subprocess.run(
            [sys.executable, *command], cwd=scratch, env=settings, capture_output=True, text=True
        )
        elapsed = time.perf_counter() - start
    if run.returncode:
        raise RuntimeError(f"{name} failed:\n{run.stderr}")
    return {"experiments paper": elapsed} if name == "cold_paper" else json.loads(run.stdout)


def measure(name: str) -> list[dict[str, Any]]:
    """A row for each step of a workload, with its median time over the rounds."""
    seconds = pd.DataFrame([_seconds(name) for _ in range(ROUNDS[name])]).median()
    return [{"work": work, "ours_ms": 1000 * x} for work, x in seconds.items()]
