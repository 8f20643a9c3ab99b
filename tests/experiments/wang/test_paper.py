import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from experiments.__main__ import app
from experiments.wang import figure2, figure3, table3, table4


@pytest.mark.slow
def test_table3_is_the_exact_power_beside_every_published_cell(make_run):
    frame = table3.main(make_run(200))
    assert frame.published.notna().sum() == 70
    known = frame.dropna()
    errors = np.sqrt(known.exact * (1 - known.exact) / 200)
    assert len(known) == 30
    assert ((known["mean"] - known.exact).abs() <= 4 * errors + 1 / 200).all()
    assert (known.exact - known.published).abs().max() < 0.07


@pytest.mark.slow
def test_table4_is_the_published_one(make_run):
    frame = table4.main(make_run(40))
    assert len(frame) == 56
    assert ((frame["mean"] - frame.published).abs() < 0.04 + 3 * frame.standard_error).all()


@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
def test_figure2_follows_the_asymptotic_power(make_run):
    known = figure2.main(make_run(60)).dropna()
    errors = np.sqrt(known.asymptotic * (1 - known.asymptotic) / 60)
    assert len(known) == 63
    assert ((known["mean"] - known.asymptotic).abs() <= 4 * errors + 1 / 60).all()


@pytest.mark.slow
def test_figure3_falls_with_r_and_stays_above_the_bayes_error(make_run, monkeypatch):
    monkeypatch.setattr(figure3, "SIZES", [500])
    frame = figure3.main(make_run(8))
    assert (frame["mean"] > frame.bayes - 4 * frame.standard_error).all()
    errors = frame.query("setting == 'r' and metric == 'isotropic_m5000'")["mean"].to_numpy()
    assert (np.diff(errors[::3]) < 0).all()


@pytest.mark.parametrize(
    ("name", "smaller", "larger"),
    [("figure1", "anisotropic", "euclidean"), ("figure4", "original", "left")],
)
def test_commands_write_a_table_and_a_picture(name, smaller, larger, tmp_path, standard_promotion):
    options = ["--seed", "1", "--replicates", "20", "--out", str(tmp_path)]
    assert CliRunner().invoke(app, [name, *options], catch_exceptions=False).exit_code == 0
    means = pd.read_csv(tmp_path / f"{name}.csv", index_col="output")["mean"]
    assert means[smaller] < means[larger]
    assert (tmp_path / f"{name}.png").stat().st_size > 5000
