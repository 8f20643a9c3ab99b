"""Results print in a few lines, and a sweep shows its means."""

import dataclasses
import html

import jax
import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax import estimators
from tests.helpers import KEY, make_views

PUBLIC = [getattr(module, name) for module in (sj, estimators) for name in module.__all__]
RESULTS = [
    x for x in PUBLIC if dataclasses.is_dataclass(x) and x not in (sj.SweepResult, sj.SweepPlan)
]


@pytest.mark.parametrize("cls", RESULTS, ids=lambda x: x.__name__)
def test_every_result_prints_shapes_and_not_arrays(cls):
    text = repr(cls(*(np.ones((30, 7), np.float32) for _ in dataclasses.fields(cls))))
    assert "float32[30, 7]" in text and "1." not in text and len(text.splitlines()) <= 6


def test_a_fit_prints_its_scalars_and_a_traced_one_prints_too():
    metric = sj.Metric(np.ones((6, 2), np.float32), np.float32([0.5, 0.25]))
    steps, history = np.zeros(400, np.float32), {"u": np.zeros((400, 3)), "keys": KEY}
    fit = sj.MetricFit(
        metric, steps, None, np.int32(400), 1 / 3, np.True_, 1.0, None, history, None
    )
    assert " ".join(repr(fit).split()) == (
        "MetricFit(metric=Metric(factor=float32[6, 2], eigenvalues=[0.5, 0.25]), "
        "losses=float32[400], margin=None, num_iterations=400, residual=0.333333, converged=True, "
        "norm=1, errors=None, history={'u': float64[400, 3], 'keys': key<fry>[]})"
    )
    texts = []
    jax.eval_shape(lambda x: texts.append(repr(sj.view_moments(x))), make_views())
    assert "float32[5, 5]" in texts[0]


def test_models_on_a_grid_are_told_apart_in_a_store_and_in_a_table(tmp_path):
    models = [sj.factor_model(KEY, dim=5, eigenvalues=np.full(5, x)) for x in (1.0, 2.0)]

    def fn(key, model):
        return sj.sample_views(key, model, num_samples=1, num_views=1).sum()

    result = sj.sweep(fn, KEY, num_replicates=2, grid={"model": models}, store=tmp_path)
    assert result.to_frame().model.tolist() == ["model 0", "model 1"]
    assert "Array([[" in sj.load_sweep(tmp_path).grid["model"][0]["repr"]  # As releases wrote it.


@pytest.mark.quick
def test_a_sweep_prints_its_means_and_errors():
    values = {"error": np.array([[0.31, 0.37], [1.0, np.nan]]), "path": np.ones((2, 2, 9))}
    assert repr(sj.SweepResult(values, {"m": [50, 200]})).splitlines() == [
        "SweepResult: 2 replicates at 2 of m",
        "  m         error",
        " 50   0.34 (0.03)",
        "200  1 (1 failed)",
        "Means, with their standard errors in brackets.",
        "Arrays: path[9]",
    ]


def test_a_large_sweep_is_cut_to_a_screen_and_its_names_stay_text():
    name, rng = "<b>$x$ & y", np.random.default_rng(0)
    values = {f"{name}{i}": rng.normal(size=(50, 2, 4, *[3] * (i % 2))) for i in range(60)}
    result = sj.SweepResult(values, {name: list(range(50)), "law": [name, "long\n" * 40]})
    lines, page = repr(result).splitlines(), result._repr_html_()
    assert len(lines) <= 26 and max(map(len, lines)) <= 100 and "Not shown" in repr(result)
    assert lines[-4].split()[0] == "49"
    assert "<b>" not in page and f"<td>{html.escape(name)}</td>" in page
