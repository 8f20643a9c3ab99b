"""The studies are what a user would write with the public functions."""

import ast
import functools
import importlib
from pathlib import Path

import jax
import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax import studies
from tests.helpers import KEY

ROOT = Path(__file__).parents[2]
DESIGN = studies.Design(dim=12, num_views=3, unlabelled_sizes=(40, 200))
PARTS = "", ".estimators", ".laws", ".plot", ".studies", ".theory", ".verdicts"
BOUNDARY = {f"ssml_jax._boundary.{name}" for name in ("arguments", "casts", "checks", "jit")}
COUNT, SIZE = 6, 40


def private_imports(source):
    public = {name for x in PARTS for name in importlib.import_module(f"ssml_jax{x}").__all__}
    public |= {part[1:] for part in PARTS} | {"Transform"}  # That is only an annotation.
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [x.name for x in node.names if x.name.startswith("ssml_jax.")]
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("ssml_jax"):
            found += [
                x.name for x in node.names if x.name not in public and node.module not in BOUNDARY
            ]
    return found


def test_the_studies_and_the_papers_experiments_import_public_names_alone():
    paths = [*ROOT.glob("ssml_jax/studies/*.py"), *ROOT.glob("experiments/wang/**/*.py")]
    assert len(paths) > 30
    assert not {x.name: names for x in paths if (names := private_imports(x.read_text()))}
    assert private_imports("from ssml_jax.tasks.kmeans import kmeans, best_run") == ["best_run"]


def model_and_maps(key, lam, rank, shift=None):
    eigenvalues = lam**2 * np.arange(rank, 0, -1) / rank
    make = functools.partial(
        sj.factor_model, key, dim=12, eigenvalues=eigenvalues, directions=np.eye(12, rank)
    )
    maps = {"euclidean": lambda x: x}
    for weighting in ("anisotropic", "isotropic"):
        maps[f"{weighting}_true"] = sj.target_metric(make(), weighting=weighting).transform
        for own, m in zip(jax.random.split(key), (40, 200), strict=True):
            moments = sj.sample_moments(own, make(), num_samples=m, num_views=3)
            maps[f"{weighting}_m{m}"] = sj.spectral_metric(
                moments, rank=rank, weighting=weighting
            ).transform
    return make(shift=shift), maps


def shift(r, start, stop):
    return r * np.isin(np.arange(10), range(start, stop)) / (stop - start) ** 0.5


def identification(key, separation):
    _, fit_key, noise_key = jax.random.split(key, 3)
    model, maps = model_and_maps(fit_key, 4.0, 10)
    repeats = sj.factor_model(key, dim=12, eigenvalues=[0.0], noise=2.0)
    noise = sj.sample_labelled(noise_key, repeats, num_samples=500)[0]
    pair, found = noise[0] + model.loadings @ shift(separation, 5, 10), {}
    for name, f in maps.items():
        threshold = sj.identification_threshold(f(noise[1:]), f(0 * noise[1:]))
        found[name] = sj.identify(f(pair), f(0 * pair), threshold=threshold)
    return found


def two_sample(key, r):
    _, fit_key, data_key, test_key = jax.random.split(key, 4)
    model, maps = model_and_maps(fit_key, 1.0, 10, shift(r, 4, 10))
    x, y = sj.sample_labelled(data_key, model, num_samples=SIZE)
    return {
        k: sj.energy_test(test_key, f(x), y, num_permutations=199).rejects(0.05)
        for k, f in maps.items()
    }


def clustering(key, r):
    _, fit_key, data_key, start_key = jax.random.split(key, 4)
    model, maps = model_and_maps(fit_key, 2.0, 10, shift(r, 0, 4))
    (x, y), found = sj.sample_labelled(data_key, model, num_samples=SIZE), {}
    for name, f in maps.items():
        found[f"random_start/{name}"] = sj.kmeans(start_key, f(x), num_clusters=2, init="random")
        found[f"perfect_start/{name}"] = sj.lloyd(f(x), f(np.outer([-1, 1], model.class_mean)))
    return {k: sj.misclustering_rate(run.labels, y, num_clusters=2) for k, run in found.items()}


def classification(key, r):
    _, fit_key, data_key, query_key = jax.random.split(key, 4)
    model, maps = model_and_maps(fit_key, 2.0, 10, shift(r, 5, 10))
    x, y = sj.sample_labelled(data_key, model, num_samples=SIZE + 60)
    (queries, truth), found = sj.sample_labelled(query_key, model, num_samples=50), {}
    for name, f in (maps | {"euclidean_matched": maps["euclidean"]}).items():
        k = 2 * int(np.ceil(90 ** (6 / (6 + (12 if name == "euclidean" else 10)))))
        labels = sj.knn_predict(f(x[:90]), y[:90], f(queries), num_neighbors=k, num_classes=2)
        found[name] = (labels != truth).mean()
    return found


@pytest.mark.slow
@pytest.mark.usefixtures("standard_promotion")
@pytest.mark.parametrize(
    ("loop", "grid", "options"),
    [
        (identification, {"separation": [1.0, 2.5]}, {}),
        (two_sample, {"r": [0.6, 0.9]}, {"num_samples": SIZE}),
        (clustering, {"r": [0.6, 0.9]}, {"num_samples": SIZE}),
        (
            classification,
            {"r": [0.6, 0.9]},
            {"num_samples": 90, "max_samples": SIZE + 60, "num_queries": 50},
        ),
    ],
)
def test_a_study_equals_a_plain_loop_of_public_calls(loop, grid, options):
    study = functools.partial(getattr(studies, loop.__name__), design=DESIGN, **options)
    swept, (values,) = sj.sweep(study, KEY, num_replicates=COUNT, grid=grid).values, grid.values()
    assert np.ptp(list(swept.values())) > 0
    for i, j in np.ndindex(len(values), COUNT):
        expected = loop(jax.random.fold_in(KEY, j), values[i])
        assert {k: x[i, j] for k, x in swept.items()} == pytest.approx(
            jax.tree.map(float, expected)
        )
