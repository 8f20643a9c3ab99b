"""The experiment on embeddings, with a stand-in for the network and small images."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage
from sklearn.datasets import load_digits

from experiments import embeddings
from experiments.embeddings import features, methods
from experiments.report import InputError
from experiments.wang import idx


@pytest.mark.usefixtures("optimised")
@pytest.mark.full
def test_every_method_is_far_better_than_chance(make_run, monkeypatch):
    digits, weights = load_digits(), np.random.default_rng(0).normal(size=(64, 40))
    images, labels = digits.images, digits.target
    data = idx.Images("digits", images[:1200], labels[:1200], images[1200:], labels[1200:])
    monkeypatch.setattr(idx, "datasets", lambda _: {"digits": data})
    monkeypatch.setattr(features, "resnet", lambda: lambda x: x.reshape(-1, 64) @ weights)
    monkeypatch.setattr(embeddings, "UNLABELLED", 300)
    monkeypatch.setattr(embeddings, "SIZES", [100, 400])
    monkeypatch.setattr(methods, "RANKS", (8, 32))
    run = make_run(2)
    errors = embeddings.main(run).pivot(index="method", columns="labels", values="mean")
    assert len(errors) == 8 and (errors[400] < errors[100]).all() and errors[100].max() < 0.5
    assert (run.out / "embeddings.png").exists()


def test_the_labels_pick_the_map_that_keeps_the_classes():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    x = np.c_[y + rng.normal(size=200) / 10, 100 * rng.normal(size=200)]
    maps, data = [lambda x: x[:, 1:], lambda x: x[:, :1]], (x[:100], y[:100], x[100:], y[100:])
    assert methods.neighbours_error(maps, *data) == 0
    assert methods.neighbours_error(maps[:1], *data) > 0.3


def test_a_view_moves_the_centre_by_about_a_tenth_at_most():
    images = np.pad(np.ones((50, 6, 6)), [(0, 0), (12, 12), (12, 12)])
    views = features.augmented(np.random.default_rng(0), images)
    moves = np.array([ndimage.center_of_mass(view) for view in views]) - 14.5
    assert np.abs(moves).max() < 5 and (moves.std(axis=0) > 1).all()


def test_missing_weights_say_what_to_download(monkeypatch):
    def unreachable(*_):
        raise FileNotFoundError

    for name in ("huggingface_hub", "timm", "torch"):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(hf_hub_download=unreachable))
    with pytest.raises(InputError, match="hf download timm/resnet18.a1_in1k"):
        features.resnet()
