"""What XLA makes of a sweep for a T4. No GPU is needed, but its compiler is: see .ci/run."""

import pytest

from experiments.benchmarks import deviceless

pytest.importorskip("jax_cuda12_plugin")
pytestmark = [pytest.mark.full, pytest.mark.usefixtures("standard_promotion")]


@pytest.mark.parametrize(
    ("name", "cells", "megabytes", "sorts", "open_loops", "branches"),
    [
        ("estimator", 5000, 1500, 3, 3, 3),
        ("knn", 500, 2200, 5, 1, 0),
        ("readme", 400, 600, 2, 3, 3),
    ],
)
def test_a_sweep_compiles_to_one_call_of_the_planned_size(
    name, cells, megabytes, sorts, open_loops, branches
):
    found = deviceless.census(name, "t4")
    assert (found["cells_per_call"], found["calls"]) == (cells, 1)
    assert 0.5 < found["compiled_mb"] / found["planned_mb"] < 2
    assert found["compiled_mb"] < megabytes
    assert (found["sorts"], found["open_loops"]) == (sorts, open_loops)
    assert found["branches"] == branches
