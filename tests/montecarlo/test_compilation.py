"""What an edit compiles again."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax.estimators import SDPKMeans
from ssml_jax.montecarlo.engine import compiling
from ssml_jax.montecarlo.engine.pieces import Recording
from tests.helpers import KEY, blobs
from tests.platforms import cutting


@pytest.fixture
def compiled(monkeypatch):
    """With the cutter on: for each piece that a sweep compiles, the names of its steps."""
    pieces, lower = [], compiling.lower

    def counted(piece, *arguments):
        pieces.append({e.params.get("name", e.primitive.name) for e in piece.jaxpr.eqns})
        return lower(piece, *arguments)

    monkeypatch.setattr(compiling, "lower", counted)
    with cutting(True):
        yield pieces


def study(level=0.05, views=3, line=False, count=6, shifts=(0.0, 0.4)):
    def replicate(key, r):
        keys = jax.random.split(key, 3)
        model = sj.factor_model(keys[0], dim=5, eigenvalues=[4.0, 1.0], shift=[r, 0.0])
        moments = sj.sample_moments(keys[1], model, num_samples=50, num_views=views)
        metric = sj.spectral_metric(moments, rank=2)
        found = {"excess": metric.eigenvalues[0] - level}
        return found | ({"last": jnp.log(metric.eigenvalues[1])} if line else {})

    return sj.sweep(replicate, KEY, num_replicates=count, grid={"r": shifts}).values["excess"]


@pytest.mark.parametrize(
    ("edit", "most"),
    [
        ({}, 0),
        ({"count": 50}, 0),
        ({"shifts": (0.1, 0.2, 0.3)}, 0),
        ({"views": 7}, 0),
        ({"level": 0.01}, 1),
        ({"line": True}, 1),
    ],
)
def test_an_edit_compiles_only_what_it_changed(compiled, edit, most):
    if {"count", "shifts"} & set(edit) and jax.default_backend() != "cpu":
        pytest.skip("An accelerator's batch has the shape of the sweep")
    study()
    compiled.clear()
    study(**edit)
    assert len(compiled) <= most
    assert not any({"sample_moments", "spectral_metric"} & names for names in compiled)


def test_only_one_folder_reads_jaxprs():
    package = Path(sj.__file__).parent
    # Neither of the two names that other folders take from `jax.extend` reads one.
    pattern = r"(?m)eqns|jax.extend(?!.\w+ import (threefry2x32_p|get_opaque_trace_state)$)"
    readers = [x for x in package.rglob("*.py") if re.search(pattern, x.read_text("utf-8"))]
    assert {x.parent.name for x in readers} == {"pieces"}


def test_a_changed_constant_is_used_though_nothing_is_compiled():
    np.testing.assert_allclose(study(level=1.05), study() - 1, atol=1e-5)
    assert (study(views=7) != study()).all()


def test_another_number_of_clusters_compiles_nothing(caplog):
    x = blobs(0, 24, dim=6)[0]
    SDPKMeans(2).fit(x)
    with jax.log_compiles():
        assert len(set(SDPKMeans(5).fit(x).labels_)) == 5
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(x)
        assert "Compiling" in caplog.text


def test_a_print_runs_once_a_replicate(capsys):
    def fn(key):
        x = jax.random.normal(key)
        jax.debug.print("drew {}", x)
        return {"x": x}

    sj.sweep(fn, KEY, num_replicates=5)
    jax.effects_barrier()
    assert capsys.readouterr().out.count("drew") == 5


def test_two_equal_calls_that_print_both_run(capsys):
    def traced_afresh():
        def long(x):
            for _ in range(60):
                x = jnp.sin(x)
            jax.debug.print("found {}", x)
            return x

        return jax.jit(long)

    def fn(key):
        x = jax.random.normal(key)
        return {"x": traced_afresh()(x) + traced_afresh()(x)}

    with cutting(True):
        sj.sweep(fn, KEY, num_replicates=3)
    jax.effects_barrier()
    assert capsys.readouterr().out.count("found") == 6


def test_functions_that_differ_only_off_the_cpu_have_different_fingerprints():
    def mark(elsewhere):
        def fn(key):
            x = jax.random.normal(key)
            return {"x": jax.lax.platform_dependent(x, cpu=jnp.sin, default=elsewhere)}

        return Recording(fn, KEY).fingerprint.code

    assert mark(jnp.sin) == mark(jnp.sin) != mark(jnp.cos)


def test_another_setting_of_the_generator_is_another_program():
    def fn(key, partitionable):
        with jax.threefry_partitionable(partitionable):
            return {"x": jax.random.normal(key, (3,))}

    grid = {"partitionable": [True, False]}
    values = sj.sweep(fn, KEY, num_replicates=1, grid=grid).values["x"][:, 0]
    expected = [sj.run_replicate(fn, KEY, 0, {"partitionable": x})["x"] for x in (True, False)]
    np.testing.assert_allclose(values, expected, rtol=1e-5)
