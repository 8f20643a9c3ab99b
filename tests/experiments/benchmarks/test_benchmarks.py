import numpy as np
import pandas as pd
import pytest

from experiments.benchmarks import accelerator, harness
from experiments.report import Run


def test_a_peer_with_another_answer_is_refused(monkeypatch):
    monkeypatch.setattr(harness, "_SECONDS", 0.0)
    draws = np.random.default_rng(0).normal(size=(2, 3, 400))
    assert harness.same_means(draws[0], draws[1])
    peers = {"shifted": harness.Contender(lambda: draws[1] + 0.5)}
    work = harness.Workload("A job", harness.Contender(lambda: draws[0]), peers, harness.same_means)
    with pytest.raises(RuntimeError, match="shifted gives another answer"):
        harness.measure(lambda: work)


@pytest.mark.full
def test_the_accelerator_command_agrees_with_pytorch_on_the_cpu(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    small = {k: (axis, values[-3::2], 24) for k, (axis, values, _) in accelerator.STUDIES.items()}
    monkeypatch.setattr(accelerator, "STUDIES", small)
    monkeypatch.setattr(accelerator, "_ROUNDS", 1)
    accelerator.main(Run(out=tmp_path))
    assert pd.read_csv(tmp_path / "accelerator.csv").right.tolist() == [True] * 4
    assert "PyTorch" in (tmp_path / "accelerator.txt").read_text()
