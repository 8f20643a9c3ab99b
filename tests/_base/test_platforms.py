"""The forms that only an accelerator runs, run here on the CPU, and what is lowered for one."""

import re

import jax
import jax.export
import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax._base import draws
from ssml_jax._base.factorisations import by_cholesky, measured_eigenvalues, scaled_eigh
from ssml_jax._base.sorting import sorted_lengths, top_k_in_rounds
from tests.helpers import KEY, keys

X = np.random.default_rng(0).normal(size=(40, 6)).astype(np.float32)


@pytest.mark.parametrize("condition", [1, 1e3, 1e6, np.inf])
def test_cholesky_qr_gives_an_orthonormal_basis(condition):
    left, _, right = np.linalg.svd(X, full_matrices=False)
    columns = np.float32(left * condition ** -np.linspace(0, 1, 6) @ right)
    q = np.asarray(jax.jit(by_cholesky)(columns), float)
    np.testing.assert_allclose(q.T @ q, np.eye(6), atol=1e-5)
    np.testing.assert_allclose(q @ q.T @ columns, columns, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-20, 1, 1e18])
def test_a_tpus_eigenvalues_and_their_bounds(scale):
    matrix = np.float32(scale * X.T @ X)
    exact = np.linalg.eigvalsh(matrix.astype(float))
    np.testing.assert_allclose(jax.jit(scaled_eigh)(matrix)[0], exact, rtol=1e-5)
    bounds = jax.jit(measured_eigenvalues)(matrix)
    assert (exact <= bounds).all()
    np.testing.assert_allclose(bounds, exact, rtol=1e-4)


def test_sorting_matches_numpy():
    tied = np.abs(X.T).round(1)
    values, places = jax.jit(top_k_in_rounds, static_argnums=1)(tied, 35)
    np.testing.assert_array_equal(places, np.argsort(-tied, stable=True)[:, :35])
    np.testing.assert_array_equal(values, -np.sort(-tied)[:, :35])
    lengths = np.float32([np.inf, 0, *np.abs(X[0]), 1e-30])
    np.testing.assert_array_equal(sorted_lengths(lengths), np.sort(lengths))


@pytest.mark.parametrize("law", ["uniform", "normal"])
@pytest.mark.parametrize("partitionable", [True, False])
def test_draws_are_those_of_jax(law, partitionable):
    with jax.threefry_partitionable(partitionable):
        ours, theirs = (
            jax.vmap(lambda key, x=x: getattr(x, law)(key, (37, 29), np.float32))(keys(3))
            for x in (draws, jax.random)
        )
    np.testing.assert_allclose(ours, theirs, rtol=1e-6 if law == "normal" else 0)


def lowered_for_cuda(fn, *shape):
    export = jax.export.export(jax.jit(fn), platforms=["cuda"])
    return export(jax.ShapeDtypeStruct(shape, np.float32)).mlir_module()


def test_a_gpu_gets_its_fast_top_k_and_no_serial_search():
    y = np.arange(400) % 2
    text = lowered_for_cuda(
        lambda z: sj.knn_predict(z, y, z, num_neighbors=40, num_classes=2), 400, 3
    )
    assert max(map(int, re.findall(r"\bk = (\d+)", text))) == 16
    text = lowered_for_cuda(lambda z: sj.verification_scores(z, y).auc, 400, 3)
    # There are two passes over the pairs. Later versions of JAX also spell out a running sum.
    assert text.count("stablehlo.while") - text.count("private @chlo.scan.impl") == 2


def test_the_studies_have_no_loop_over_their_metrics():
    design = sj.studies.Design(dim=12, unlabelled_sizes=(50, 60))
    jaxpr = jax.make_jaxpr(lambda r: sj.studies.two_sample(KEY, r=r, design=design))(0.1)
    steps = jaxpr.eqns[-1].params["jaxpr"].eqns
    assert not {"scan", "while"} & {step.primitive.name for step in steps}
    assert sum(step.params.get("name") == "energy_test" for step in steps) == 7
