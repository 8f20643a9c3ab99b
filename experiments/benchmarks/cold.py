"""What a person waits for in a new process with an empty cache, beside the last release."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.report import InputError

RELEASE = "81ea42d"
ROUNDS = {"cold_sweep": 3, "cold_metric": 3, "cold_relaxation": 3, "cold_paper": 1}
_ROOT = Path(__file__).parents[2]


def _seconds(name: str, tree: Path) -> dict[str, float]:
    """One run of a workload, with the code in this folder."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [str(Path(__file__).with_name("first_calls.py")), name.removeprefix("cold_")]
        if name == "cold_paper":
            command = ["-m", "experiments", "paper"]
        settings = {**os.environ, "PYTHONPATH": str(tree), "JAX_COMPILATION_CACHE_DIR": scratch}
        start = time.perf_counter()
        run = subprocess.run(
            [sys.executable, *command], cwd=scratch, env=settings, capture_output=True, text=True
        )
        elapsed = time.perf_counter() - start
    if run.returncode:
        raise RuntimeError(f"{name} failed in {tree}:\n{run.stderr}")
    return {"experiments paper": elapsed} if name == "cold_paper" else json.loads(run.stdout)


def measure(name: str) -> list[dict[str, Any]]:
    """A row for each step of a workload, with median times over rounds that alternate."""
    with tempfile.TemporaryDirectory() as folder:
        archive, release = Path(folder, "release.zip"), Path(folder, "release")
        if subprocess.run(["git", "archive", "-o", archive, RELEASE], cwd=_ROOT).returncode:
            raise InputError(f"{name} needs a clone whose history has the commit {RELEASE}")
        shutil.unpack_archive(archive, release)
        rounds = [[_seconds(name, x) for x in (_ROOT, release)] for _ in range(ROUNDS[name])]
    ours, theirs = (1000 * pd.DataFrame(side).median() for side in zip(*rounds, strict=True))
    return [
        {"work": k, "peer": RELEASE, "ours_ms": x, "peer_ms": theirs[k], "ratio": theirs[k] / x}
        for k, x in ours.items()
    ]
