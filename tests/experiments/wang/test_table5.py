import functools
import gzip
import hashlib
import http.server
import threading

import numpy as np
import pytest
from sklearn.datasets import load_digits

import ssml_jax as sj
from experiments.report import InputError
from experiments.wang import idx, table5
from tests.helpers import make_views


def pack(array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return gzip.compress(header + array.astype(np.uint8).tobytes())


@pytest.fixture
def folder(tmp_path):
    digits, path = load_digits(), tmp_path / "digits"
    path.mkdir()
    images, labels = 15 * digits.images, digits.target
    for stem, x in zip(
        idx.FILES, [images[200:], labels[200:], images[:200], labels[:200]], strict=True
    ):
        (path / f"{stem}.gz").write_bytes(pack(x))
    return path


def source_of(folder, url=""):
    packed = [(folder / f"{stem}.gz").read_bytes() for stem in idx.FILES]
    sums = [
        [hashlib.md5(x).hexdigest() for x in xs] for xs in (packed, map(gzip.decompress, packed))
    ]
    return idx.Source(url, *map(tuple, sums))


@pytest.fixture
def served(folder, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield source_of(folder, f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()


def test_fetches_and_runs(served, make_run, monkeypatch, tmp_path):
    monkeypatch.setattr(idx, "SOURCES", {"digits": served})
    monkeypatch.setattr(idx.pooch, "os_cache", lambda name: tmp_path / "cache")
    for name, value in {"SIZES": [500], "UNLABELLED": 1000, "QUERIES": 200, "CHUNK": 500}.items():
        monkeypatch.setattr(table5, name, value)
    errors = table5.main(make_run(3)).set_index("metric")["mean"]
    assert set(errors.index) == set(table5.STYLES)
    assert errors["euclidean"] < 0.15


@pytest.mark.parametrize("damage", [lambda p: p.unlink(), lambda p: p.write_bytes(b"other")])
def test_a_failed_download_is_named_and_not_kept(served, folder, tmp_path, damage):
    damage(folder / f"{idx.FILES[1]}.gz")
    with pytest.raises(InputError, match=idx.FILES[1]):
        idx.fetch(served, tmp_path / "cache")
    assert [p.name for p in (tmp_path / "cache").iterdir()] == [f"{idx.FILES[0]}.gz"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda p: p.unlink(), "missing"),
        (lambda p: p.write_bytes(p.read_bytes()[:50]), "cut off"),
        (lambda p: p.write_bytes(gzip.compress(gzip.decompress(p.read_bytes())[:50])), "cut off"),
        (lambda p: p.write_bytes(pack(np.zeros((2, 2, 2)))), "not an IDX file of labels"),
        (lambda p: p.write_bytes(pack(np.zeros(200))), "not digits's data"),
    ],
)
def test_a_bad_file_is_named(folder, damage, message, monkeypatch):
    monkeypatch.setattr(idx, "SOURCES", {"digits": source_of(folder)})
    damage(folder / f"{idx.FILES[3]}.gz")
    with pytest.raises(InputError, match=f"{idx.FILES[3]}.*{message}"):
        idx.read(folder)


def test_the_sign_slip_adds_twice_the_outer_product_of_the_mean():
    moments = sj.view_moments(make_views() + 3)
    change = sj.signal_covariance(table5.with_sign_slip(moments)) - sj.signal_covariance(moments)
    np.testing.assert_allclose(change, 2 * np.outer(moments.mean, moments.mean), rtol=1e-4)
