import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier
from typer.testing import CliRunner

import ssml_jax as sj
from experiments.__main__ import app
from experiments.benchmarks import experts
from experiments.wang import comparison, figure2, figure3, table3, table4
from tests.helpers import KEY


@pytest.mark.slow
def test_table3_is_the_exact_power_beside_every_published_cell(make_run):
    frame = table3.main(make_run(200))
    assert frame.published.notna().sum() == 70
    known = frame.dropna()
    errors = np.sqrt(known.exact * (1 - known.exact) / 200)
    assert len(known) == 30
    assert ((known["mean"] - known.exact).abs() <= 4 * errors + 1 / 200).all()
    assert (known.exact - known.published).abs().max() < 0.07
    # A published row shares one cut-off, which moves its cells by up to that much.
    assert ((frame["mean"] - frame.published).abs() < 0.07 + 3 * frame.standard_error).all()


@pytest.mark.slow
@pytest.mark.usefixtures("optimised", "standard_promotion")
def test_table3_loses_as_much_to_estimation_as_in_numpy():
    """Within a replicate an estimate and its target seldom disagree, so this is a sharp test."""
    values = sj.sweep(sj.studies.identification, KEY, num_replicates=600, grid=table3.GRID).values
    ours, rng = np.stack([values[k] for k in sorted(values)]), np.random.default_rng(0)
    theirs = np.stack([experts.table3(rng) for _ in range(600)], axis=-1)
    ours, theirs = ((x[[0, 1, 4, 5]] - x[[2, 2, 6, 6]]).mean(axis=2) for x in (ours, theirs))
    errors = np.sqrt((ours.var(axis=-1) + theirs.var(axis=-1)) / 600)
    assert (np.abs(ours.mean(axis=-1) - theirs.mean(axis=-1)) <= 4 * errors).all()


@pytest.mark.slow
def test_table4_is_the_published_one(make_run):
    frame = table4.main(make_run(40))
    assert len(frame) == 56
    assert ((frame["mean"] - frame.published).abs() < 0.04 + 3 * frame.standard_error).all()


@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
def test_figure2_follows_the_asymptotic_power(make_run):
    frame = figure2.main(make_run(60))
    known = frame.dropna()
    errors = np.sqrt(known.asymptotic * (1 - known.asymptotic) / 60)
    assert len(known) == 63
    assert ((known["mean"] - known.asymptotic).abs() <= 4 * errors + 1 / 60).all()
    # Theorem 7: with enough subjects an estimate does as well as its target.
    power = frame[frame.setting == "r"].groupby("metric")["mean"].mean()
    for name in ("anisotropic", "isotropic"):
        assert abs(power[f"{name}_m5000"] - power[f"{name}_true"]) < 4 * np.sqrt(0.25 / 60 / 11)


def figure3_by_scikit_learn(seed):
    """One replicate at r = 0.9 and s = 2000, in NumPy."""
    rng, b = np.random.default_rng(seed), experts.lengths(2.0, 10)
    alpha, y = 0.9 / 5**0.5 * (np.arange(10) >= 5), rng.integers(2, size=2500)
    factors = rng.multivariate_normal(0 * b, np.eye(10) - np.outer(alpha, alpha), 2500)
    x = rng.normal(size=(2500, 100))
    x[:, :10] += (factors + np.outer(2 * y - 1, alpha)) * b
    names = sorted(comparison.STYLES)
    points = {k: f(x) for k, f in zip(names, experts.seven_views(rng, b), strict=True)}
    errors = {}
    for name, z in (points | {"euclidean_matched": x}).items():
        model = KNeighborsClassifier(4 if name == "euclidean" else 36).fit(z[:2000], y[:2000])
        errors[name] = 1 - model.score(z[2000:], y[2000:])
    return errors


@pytest.mark.slow
def test_figure3_falls_with_r_and_stays_above_the_bayes_error(make_run, monkeypatch):
    monkeypatch.setattr(figure3, "SIZES", [500])
    frame = figure3.main(make_run(8))
    assert (frame["mean"] > frame.bayes - 4 * frame.standard_error).all()
    errors = frame.query("setting == 'r' and metric == 'isotropic_m5000'")["mean"].to_numpy()
    assert (np.diff(errors[::3]) < 0).all()
    ours = frame.query("setting == 'r'").set_index("metric")
    ours = ours[np.isclose(ours.x, 0.9)]
    theirs = pd.DataFrame([figure3_by_scikit_learn(seed) for seed in range(8)])
    assert set(theirs) == set(ours.index)
    assert (
        (ours["mean"] - theirs.mean()).abs() < 4 * np.hypot(ours.standard_error, theirs.sem())
    ).all()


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
