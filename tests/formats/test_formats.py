"""Files as each released format version wrote them. Never regenerate them: add new ones."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import ssml_jax as sj
from ssml_jax.estimators import SpectralMetric, load_matcher, load_metric

pytestmark = pytest.mark.quick
HERE = Path(__file__).parent
GRID = {"scale": [1.0, 2.5], "kind": ["up", "down"]}


def draw(key, scale, kind):
    x = scale * jax.random.uniform(key, (2,))
    return {"x": x if kind == "up" else -x, "large": x[0] > 1}


def table(start, stop):
    """Three rows for each of these subjects, with no random numbers."""
    rows = np.arange(3 * start, 3 * stop)[:, None]
    x = np.sin((rows // 3) ** 2 * [1.0, 2, 3]) + np.cos(rows**2 * [4.0, 5, 6]) / 2
    return pd.DataFrame(x, columns=["a", "b", "c"]), rows[:, 0] // 3


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_sweep_of_each_version_opens_and_extends(tmp_path, version):
    store, key = shutil.copytree(HERE / f"sweep-v{version}", tmp_path / "store"), jax.random.key(7)
    fresh = sj.sweep(draw, key, num_replicates=6, grid=GRID)
    loaded = sj.load_sweep(store)
    extended = sj.sweep(draw, key, num_replicates=6, grid=GRID, store=store, if_changed="replay")
    assert loaded.grid == GRID
    for name, values in fresh.values.items():
        np.testing.assert_allclose(loaded.values[name], values[:, :, :4], rtol=1e-6, strict=True)
        np.testing.assert_allclose(extended.values[name], values, rtol=1e-6)


def test_a_metric_of_version_1_opens():
    metric = load_metric(HERE / "metric-v1.npz")
    np.testing.assert_allclose(metric.matrix, [[0.36, 0.48], [0.48, 0.64]], rtol=1e-6)
    assert metric.eigenvalues.tolist() == [2]


def test_an_estimator_of_version_1_opens_and_goes_on():
    loaded = load_metric(HERE / "estimator-v1.npz")
    assert loaded.get_params()["n_components"] == 2
    assert list(loaded.feature_names_in_) == ["a", "b", "c"]
    assert (len(loaded.validation_), loaded.validation_.chosen.sum()) == (14, 1)
    fresh = SpectralMetric(2, shrinkage=loaded.shrinkage_, standardize=loaded.standardize_)
    x = table(30, 32)[0]
    np.testing.assert_allclose(
        loaded.transform(x), fresh.fit(*table(0, 16)).transform(x), atol=1e-4
    )
    loaded.partial_fit(*table(16, 20))
    np.testing.assert_allclose(
        loaded.transform(x), fresh.fit(*table(0, 20)).transform(x), atol=1e-4
    )


def test_a_study_of_release_712c394_opens_and_is_not_mixed_with_new_draws(tmp_path):
    def study(key, r):
        keys = jax.random.split(key, 3)
        model = sj.factor_model(keys[0], dim=5, eigenvalues=[4.0, 1.0], shift=[r, 0.0])
        moments = sj.sample_moments(keys[1], model, num_samples=50, num_views=3)
        x, y = sj.sample_labelled(keys[2], model, num_samples=20)
        return {"energy": sj.energy_statistic(sj.spectral_metric(moments, rank=2).transform(x), y)}

    store, key = shutil.copytree(HERE / "study-v1", tmp_path / "store"), jax.random.key(7)
    options = {"num_replicates": 6, "grid": {"r": [0.0, 0.5]}, "batch_size": 2}
    with pytest.raises(ValueError, match='if_changed="replay"'):
        sj.sweep(study, key, **options, store=store)
    with pytest.raises(ValueError, match="come out differently"):
        sj.sweep(study, key, **options, store=store, if_changed="replay")
    kept, released = (sj.load_sweep(x).values["energy"] for x in (store, HERE / "study-v1"))
    np.testing.assert_array_equal(kept, released)
    assert kept.shape == (2, 4) and np.isfinite(kept).all()


def test_an_estimator_of_version_2_and_a_matcher_of_version_1_open():
    x, stored = table(20, 24)[0], np.load(HERE / "answers-v2.npz")
    x.iloc[0, 1] = np.nan
    metric, matcher = load_metric(HERE / "estimator-v2.npz"), load_matcher(HERE / "matcher-v1.npz")
    np.testing.assert_allclose(metric.transform(x), stored["points"], atol=1e-6)
    np.testing.assert_allclose(matcher.similarity(x), stored["scores"], atol=1e-6)
    assert matcher.threshold(0.1) == stored["threshold"]
    assert matcher.predict(x).tolist() == stored["names"].tolist()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_matcher_of_each_version_keeps_its_rate_on_shifted_rows(version):
    matcher, (x, ids) = load_matcher(HERE / f"matcher-v{version}.npz"), table(20, 120)
    matcher.enroll(x[:2] + 0.3, ids[:2], reset=True)
    names = matcher.predict(x + 0.3, false_accept_rate=0.3, unknown=-1)
    assert (names[:2] == 20).all() and (names[3:] == 20).mean() < 0.3 + 3 * np.sqrt(0.21 / 99)
