"""The forms that only an accelerator runs, run here on the CPU, and what is lowered for one."""

import re
from pathlib import Path

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax._kernels import draws, factorisations
from ssml_jax._kernels.factorisations import by_cholesky, eigh, measured_eigenvalues
from ssml_jax._kernels.sorting import in_order, order_statistic
from ssml_jax._kernels.subjects import group_sums
from ssml_jax._kernels.subspaces import iterated_eigenpairs
from tests.helpers import KEY, assert_trees_close, blobs, keys
from tests.platforms import counted_waits, cutting, forms_of, planned_for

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
    with forms_of("tpu"):
        np.testing.assert_allclose(jax.jit(eigh)(matrix)[0], exact, rtol=1e-5)
        bounds = jax.jit(measured_eigenvalues)(matrix)
    assert (exact <= bounds).all()
    np.testing.assert_allclose(bounds, exact, rtol=1e-4)


def test_no_nan_reaches_the_eigensolver(monkeypatch):
    solve, finite = jax.lax.linalg.eigh, []

    def watched(matrix, **options):
        jax.debug.callback(lambda x: finite.append(np.isfinite(x).all()), matrix)
        return solve(matrix, **options)

    monkeypatch.setattr(jax.lax.linalg, "eigh", watched)
    views = jnp.asarray(X).at[0, 0].set(np.nan).reshape(10, 4, 6)
    with forms_of("tpu"), counted_waits():
        metric = sj.spectral_metric(sj.view_moments(views), rank=2, weighting="whitened")
        model = sj.factor_model(KEY, dim=6, eigenvalues=[1.0], noise=views[0].T @ views[0])
    assert np.isnan(metric.factor).all() and np.isnan(model.noise_root).all()
    assert len(finite) >= 3 and all(finite)
    sources = [x.read_text("utf-8") for x in Path(sj.__file__).parent.rglob("*.py")]
    assert sum(len(re.findall(r"(?:jnp|lax)\.linalg\.eig", text)) for text in sources) == 1


def test_a_nan_among_many_lanes_fails_the_test_of_cholesky_qr():
    columns = np.tile(X, (200, 1, 1))
    columns[77, :, 1] = columns[77, :, 0]
    q = np.asarray(jax.jit(jax.vmap(by_cholesky))(columns), float)
    np.testing.assert_allclose(q.mT @ q, np.tile(np.eye(6), (200, 1, 1)), atol=1e-5)


@pytest.mark.parametrize("lam", [1.0, 2.0, 4.0])
def test_the_papers_spectra_need_no_householder_qr_on_a_gpu(lam, monkeypatch):
    def spectrum(key):
        model = sj.studies.Design().model(key, lam=lam, rank=10)
        moments = sj.sample_moments(key, model, num_samples=5000, num_views=10)
        matrix = sj.signal_covariance(moments)
        return matrix, iterated_eigenpairs(matrix, 10)

    monkeypatch.setattr(factorisations, "householder", lambda x: jnp.nan * x)
    with forms_of("cuda"), counted_waits():
        matrices, (values, _, proved) = jax.jit(jax.vmap(spectrum))(keys(64))
    assert proved.all()
    exact = np.linalg.eigvalsh(np.asarray(matrices, float))[:, :-11:-1]
    np.testing.assert_allclose(values, exact, atol=4e-6 * lam**2)


@pytest.mark.parametrize("limit", [1, 3, 11, 300])
@pytest.mark.parametrize("far", [0, 1e15])
def test_lloyds_counted_steps_end_where_single_steps_do(limit, far):
    x = blobs(0, 200, separation=1.0)[0]
    x[0] += far

    def run():
        return sj.kmeans(KEY, x, num_clusters=4, max_iterations=limit)

    with forms_of("cuda"):
        counted = run()
    assert_trees_close(counted, run(), 1e-5)


def test_a_gpus_neighbours_are_those_of_brute_force_on_ties():
    rng = np.random.default_rng(0)
    z, queries, y = rng.integers(4, size=(90, 3)), rng.integers(4, size=(37, 3)), np.arange(90) % 3
    nearest = np.argsort(np.square(queries[:, None] - z).sum(axis=2), stable=True)[:, :20]
    with forms_of("cuda"):
        labels = sj.knn_predict(z, y, queries, num_neighbors=20, num_classes=3)
    assert labels.tolist() == [np.bincount(votes).argmax() for votes in y[nearest]]


@pytest.mark.slow
def test_table_4_seldom_waits_for_the_host():
    grid = {"r": [0.4, 0.6, 0.8, 1.0]}
    with forms_of("cuda"), counted_waits() as waits:
        run = jax.jit(
            lambda: sj.pure_sweep(sj.studies.clustering, KEY, num_replicates=4, grid=grid)
        )
        jax.block_until_ready(run())
    assert 4 * 5 < len(waits) < 85


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sorting_matches_numpy(platform, dtype):
    values = dtype([np.inf, 0, *X[0], *X[0, :2], 1e-30, -1e-30, -np.inf])
    with jax.enable_x64(dtype == np.float64), forms_of(platform):
        np.testing.assert_array_equal(in_order(values), np.sort(values))
        picked = jax.vmap(order_statistic, (None, 0))(values, np.arange(len(values) + 1))
    np.testing.assert_array_equal(picked, [*np.sort(values), np.inf])


def test_draws_are_the_same_on_every_platform():
    def both():
        laws = draws.uniform, draws.normal
        return [
            jax.vmap(lambda key, law=law: law(key, (37, 29), np.float32))(keys(3)) for law in laws
        ]

    with forms_of("cuda"):
        on_gpu = both()
    assert_trees_close(on_gpu, both(), 1e-6)


def lowered_for_cuda(fn, *shape):
    export = jax.export.export(jax.jit(fn), platforms=["cuda"])
    return export(jax.ShapeDtypeStruct(shape, np.float32)).mlir_module()


def test_a_gpu_gets_a_top_k_that_works_at_any_size_and_no_serial_search():
    y = np.arange(400) % 2
    text = lowered_for_cuda(
        lambda z: sj.knn_predict(z, y, z, num_neighbors=40, num_classes=2), 400, 3
    )
    # The unstable one fails on a GPU once a batch needs over 32 MB of scratch.
    assert "top_k" in text and "is_stable = false" not in text
    text = lowered_for_cuda(lambda z: sj.verification_scores(z, y).auc, 400, 3)
    # Each of two passes loops over tiles and shifts. Later JAX also spells out a running sum.
    assert text.count("stablehlo.while") - text.count("private @chlo.scan.impl") == 4


def test_a_gpu_decomposes_a_small_matrix_without_jacobis_method():
    text = lowered_for_cuda(lambda x: sj.spectral_metric(sj.view_moments(x), rank=2), 9, 2, 8)
    assert set(re.findall(r"algorithm = (\d+) : ui8", text)) == {"1"}  # 0 lets it choose.


@pytest.mark.parametrize("rows", [1, 2, 33, 40])
@pytest.mark.parametrize("groups", [1, 7])
def test_a_gpu_sums_each_group_in_a_fixed_order(rows, groups):
    ids = np.random.default_rng(0).integers(-1, groups + 1, rows).astype(np.int32)
    x = np.where(ids[:, None] == 2, np.nan, X[:rows])
    with forms_of("cuda"):
        sums = group_sums(x, ids, groups)
    np.testing.assert_allclose(sums, [x[ids == i].sum(axis=0) for i in range(groups)], atol=1e-5)
    text = lowered_for_cuda(lambda x: sj.reliability(x, np.arange(9) % 3, num_groups=3), 9, 2)
    scattered = re.findall(r'(?s)"stablehlo.scatter".*?\}\) : \(tensor<[\dx]*(\w+)>', text)
    assert set(scattered) == {"i32"}


def test_an_accelerator_returns_a_constant_from_one_replicate():
    with planned_for("cuda"), cutting(False):
        result = sj.sweep(lambda key: (jax.random.normal(key), 2.5), KEY, num_replicates=1)
    assert list(result.values.values())[1].tolist() == [2.5]


def test_figure_2_tests_under_its_six_metrics_at_once():
    design = sj.studies.Design(dim=12, unlabelled_sizes=(50, 60))
    jaxpr = jax.make_jaxpr(lambda r: sj.studies.two_sample(KEY, r=r, design=design))(0.1)
    steps = jaxpr.eqns[-1].params["jaxpr"].eqns
    assert not {"scan", "while"} & {step.primitive.name for step in steps}
    assert sum(step.params.get("name") == "energy_test" for step in steps) == 2  # And Euclid's.
