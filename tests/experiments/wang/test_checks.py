import dataclasses

import pytest
from typer.testing import CliRunner

import ssml_jax as sj
from experiments.__main__ import app
from experiments.wang import losses
from experiments.wang.checks import estimation
from ssml_jax import theory
from tests.helpers import KEY


@pytest.fixture
def small_grid(monkeypatch):
    grid = {"dim": [20], "noise": [4.0], "num_views": [2], "num_samples": [100_000]}
    monkeypatch.setattr(estimation, "GRID", grid)


@pytest.mark.full
def test_an_estimator_without_the_within_sample_correction_fails(make_run, monkeypatch, small_grid):
    def uncorrected(routine):
        return lambda x, **options: routine(dataclasses.replace(x, within=0 * x.within), **options)

    for name in ("signal_covariance", "spectral_metric"):
        monkeypatch.setattr(sj, name, uncorrected(getattr(sj, name)))
    assert estimation.r_hat(make_run())[0].verdict == "fails"
    assert estimation.theorem6(make_run())[0].verdict == "fails"


def test_a_wrong_constant_fails_the_command(tmp_path, monkeypatch, small_grid, standard_promotion):
    right = theory.estimation_error
    monkeypatch.setattr(theory, "estimation_error", lambda *a, **k: 1.2 * right(*a, **k))
    result = CliRunner().invoke(app, ["theory", "--check", "theorem6", "--out", str(tmp_path)])
    assert result.exit_code == 1
    assert result.output.count("UNEXPECTED: fails") == 2


@pytest.mark.slow
def test_losses_reach_the_target_only_at_large_margins(standard_promotion, monkeypatch):
    monkeypatch.setattr(losses, "FIXED_SIZE", 1000)
    grid = {"noise": [1], "margin": [1.0, 1000.0]}
    result = sj.sweep(losses.against_margin, KEY, num_replicates=1, grid=grid)
    for loss in losses.COLOURS:
        small, large = result.mean(loss)[0] / result.mean("spectral")[0]
        assert small > 3
        assert large < 1.25
