"""What an edit compiles again, and the batches that an accelerator would get."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax.estimators import SDPKMeans
from ssml_jax.montecarlo import executable, plan, program
from tests.helpers import KEY, blobs

GPU = types.SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 2**34})


@pytest.fixture
def compiled(monkeypatch):
    """For each piece that a sweep compiles, the names of its steps."""
    pieces, lower = [], executable.Executable._lower

    def counted(self, piece, width):
        pieces.append({e.params.get("name", e.primitive.name) for e in piece.jaxpr.eqns})
        return lower(self, piece, width)

    monkeypatch.setattr(executable.Executable, "_lower", counted)
    return pieces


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
    study()
    compiled.clear()
    study(**edit)
    assert len(compiled) <= most
    assert not any({"sample_moments", "spectral_metric"} & names for names in compiled)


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


def gpu_batch(fn):
    return plan.plan(program.Program(fn, KEY, {}, {}).cut, (), GPU, None).replicates


def test_a_gpus_batch_counts_each_replicates_arrays_and_not_shared_data():
    data = jnp.zeros((6000, 784))
    assert gpu_batch(lambda key: {"x": jax.random.choice(key, data).sum()}) == 1024

    def large(dtype):
        return lambda key: {"x": jnp.full(2**22, jax.random.normal(key), dtype).cumsum()[-1]}

    assert gpu_batch(large(np.float32)) == 2 * gpu_batch(large(np.complex64)) < 64


def test_a_print_runs_once_a_replicate(capsys):
    def fn(key):
        x = jax.random.normal(key)
        jax.debug.print("drew {}", x)
        return {"x": x}

    sj.sweep(fn, KEY, num_replicates=4, batch_size=1)
    jax.effects_barrier()
    assert capsys.readouterr().out.count("drew") == 4


def test_functions_that_differ_only_off_the_cpu_have_different_fingerprints():
    def mark(elsewhere):
        def fn(key):
            x = jax.random.normal(key)
            return {"x": jax.lax.platform_dependent(x, cpu=jnp.sin, default=elsewhere)}

        return program.Program(fn, KEY, {}, {}).fingerprint.code

    assert mark(jnp.sin) == mark(jnp.sin) != mark(jnp.cos)


def test_another_setting_of_the_generator_is_another_program():
    def fn(key, partitionable):
        with jax.threefry_partitionable(partitionable):
            return {"x": jax.random.normal(key, (3,))}

    grid = {"partitionable": [True, False]}
    values = sj.sweep(fn, KEY, num_replicates=1, grid=grid).values["x"][:, 0]
    expected = [sj.run_replicate(fn, KEY, 0, {"partitionable": x})["x"] for x in (True, False)]
    np.testing.assert_allclose(values, expected, rtol=1e-5)
