import errno
import os

import numpy as np
import pandas as pd
import pytest

import ssml_jax as sj
from ssml_jax.estimators import SpectralMetric, load_metric, save_metric, saving
from tests.helpers import make_views


@pytest.fixture
def metric():
    return sj.spectral_metric(sj.view_moments(make_views()), rank=2)


def test_an_estimator_comes_back_whole_and_can_go_on(study, fitted, tmp_path):
    save_metric(tmp_path / "m.npz", fitted)
    loaded = load_metric(str(tmp_path / "m.npz"))
    assert vars(loaded).keys() == vars(fitted).keys()
    assert loaded.get_params() == fitted.get_params()
    pd.testing.assert_frame_equal(loaded.validation_, fitted.validation_)
    x, ids = study
    np.testing.assert_array_equal(loaded.transform(x), fitted.transform(x))
    more = [m.partial_fit(2 * x, ids + "b") for m in (loaded, SpectralMetric().fit(x, ids))]
    np.testing.assert_array_equal(more[0].components_, more[1].components_)
    with np.load(tmp_path / "m.npz", allow_pickle=False) as plain:
        np.testing.assert_array_equal(plain["factor"].T, fitted.components_)


def test_any_damage_is_refused_or_harmless(metric, tmp_path):
    path = tmp_path / "m.npz"
    save_metric(path, metric)
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole)):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x11]) + whole[at + 1 :]):
            path.write_bytes(content)
            try:
                np.testing.assert_array_equal(load_metric(path).matrix, metric.matrix)
            except ValueError as error:
                assert "m.npz is damaged" in str(error)
                refused += 1
    assert refused > 1.5 * len(whole)


def test_newer_and_foreign_files_are_refused(metric, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saving, "_VERSION", 3)
        save_metric(tmp_path / "new.npz", metric)
    with pytest.raises(ValueError, match="version 3.*up to 2"):
        load_metric(tmp_path / "new.npz")
    np.savez(tmp_path / "other.npz", header=np.array([{}]))
    with pytest.raises(ValueError, match="no ssml_jax metric file"):
        load_metric(tmp_path / "other.npz")


def test_a_full_disk_leaves_the_old_file(metric, fitted, tmp_path, monkeypatch):
    save_metric(tmp_path / "m.npz", metric)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space left.*m.npz"):
        save_metric(tmp_path / "m.npz", fitted)
    assert os.listdir(tmp_path) == ["m.npz"]
    np.testing.assert_array_equal(load_metric(tmp_path / "m.npz").factor, metric.factor)
