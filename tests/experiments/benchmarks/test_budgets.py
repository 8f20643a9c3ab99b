"""A first call waits for the compiler, so each of four has a budget of fusions."""

import shutil
from pathlib import Path

import jax
import pytest

import ssml_jax as sj
from experiments.benchmarks import cold

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(jax.__version__ != "0.11.1", reason="The counts are those of Colab's JAX"),
]
BUDGETS = {"cold_losses": 600, "cold_metric": 400, "cold_relaxation": 560, "cold_sweep": 290}


@pytest.fixture(autouse=True)
def usual_compiler(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)


@pytest.mark.parametrize("name", BUDGETS)
def test_a_first_call_is_within_its_budget(name):
    first, *later = (step["fusions"] for step in cold.run_once(name))
    assert BUDGETS[name] / 2 < first <= BUDGETS[name]
    assert all(count <= 40 for count in later)


@pytest.mark.full
def test_a_fast_path_that_is_compiled_twice_breaks_the_budget(tmp_path):
    package = shutil.copytree(Path(sj.__file__).parent, tmp_path / "ssml_jax")
    source, call = package / "_kernels" / "eigen.py", "iterated_eigenpairs(matrix, count)\n"
    twice = f"{call}    proved &= iterated_eigenpairs(matrix + 1, count)[2]\n"
    source.write_text(source.read_text("utf-8").replace(call, twice), "utf-8")
    assert cold.run_once("cold_sweep", tmp_path)[0]["fusions"] > BUDGETS["cold_sweep"]
