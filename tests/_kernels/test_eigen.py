import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

from ssml_jax._kernels.eigen import top_eigenpairs
from ssml_jax._kernels.subspaces import iterated_eigenpairs, start_rows

SIZE, COUNT = 64, 4
BULK = np.linspace(0.1, -0.1, SIZE - COUNT)
SPECTRA = {
    "apart": [4, 3, 2, 1, *BULK],
    "clustered": [1 + 3e-6, 1 + 2e-6, 1 + 1e-6, 1, *BULK],
    "repeated": [2, 2, 2, 2, *BULK],
    "repeated across the cut": [3, 2, 1, 1, 1, 1, *BULK[2:]],
    "no gap": np.linspace(1, 0.9, SIZE),
    "negative bulk": [4, 3, 2, 1, *(-50 + 100 * BULK)],
    "all negative": -np.arange(1.0, SIZE + 1),
    "low rank": [2, 1, *np.zeros(SIZE - 2)],
    "steep": [1e4, 10, 2, 1, *BULK],
}
top = jax.jit(lambda matrix: top_eigenpairs(matrix, COUNT))
proved = jax.jit(lambda matrix: iterated_eigenpairs(matrix, COUNT)[2])


def planted(spectrum, basis=None):
    if basis is None:
        basis = np.linalg.qr(np.random.default_rng(1).normal(size=(SIZE, SIZE)))[0]
    return np.float32(basis * np.array(spectrum) @ basis.T)


def assert_top(matrix, values, vectors):
    matrix, vectors = np.asarray(matrix, float), np.asarray(vectors, float)
    exact, norm = np.linalg.eigvalsh(matrix)[::-1][:COUNT], np.linalg.norm(matrix, 2)
    np.testing.assert_allclose(values, exact, atol=4e-6 * norm, rtol=0)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(COUNT), atol=1e-5)
    assert np.linalg.norm(matrix @ vectors - vectors * exact, axis=0).max() <= 4e-6 * norm


@pytest.mark.parametrize("scale", [1e-10, 1, 1e9])
@pytest.mark.parametrize("name", SPECTRA)
def test_agrees_with_float64(name, scale):
    matrix = planted(scale * np.array(SPECTRA[name]))
    assert_top(matrix, *top(matrix))


def test_the_iteration_proves_easy_spectra_and_no_hard_one():
    assert all(proved(planted(SPECTRA[name])) for name in ("apart", "clustered", "repeated"))
    assert not any(proved(planted(SPECTRA[name])) for name in ("no gap", "negative bulk"))


@pytest.mark.parametrize("lead", [1.001, 5])
def test_top_directions_that_are_orthogonal_to_the_start(lead):
    basis = np.linalg.qr(start_rows(SIZE, COUNT).T, mode="complete")[0]
    matrix = planted([1, 1, 1, 1, *BULK[:-2], lead, lead], basis)
    assert_top(matrix, *top(matrix))


def test_one_nan_makes_every_axis_nan():
    matrix = planted(SPECTRA["apart"])
    matrix[40, 50] = matrix[50, 40] = np.nan
    assert np.isnan(top(matrix)[1]).all()


def test_lanes_that_need_the_fallback_beside_lanes_that_do_not():
    matrices = np.stack([planted(spectrum) for spectrum in SPECTRA.values()])
    for lane in zip(matrices, *jax.vmap(top)(matrices), strict=True):
        assert_top(*lane)


def test_the_gradient_of_the_top_sum_is_the_projector():
    matrix = planted(SPECTRA["apart"])
    vectors = np.linalg.eigh(matrix.astype(float))[1][:, -COUNT:]
    gradient = jax.grad(lambda x: top(x)[0].sum())(jnp.asarray(matrix))
    np.testing.assert_allclose(gradient, vectors @ vectors.T, atol=1e-5)


@pytest.mark.parametrize("constants", [0, 5])
@pytest.mark.parametrize("spreads", [[1e3], [1e6] * 3, [1e8, 1e4], np.logspace(6, 0, 9)])
def test_large_columns_leave_the_small_eigenpairs_exact(spreads, constants):
    rows = np.random.default_rng(0).normal(size=(40 - constants, 120))
    rows[: len(spreads)] *= np.array(spreads)[:, None]
    matrix = np.float32(np.pad(rows @ rows.T, (0, constants)))
    # Jacobi's singular values are accurate however the columns are scaled.
    roots, _, exact, *_ = scipy.linalg.lapack.dgejsv(rows.T, joba=2)
    values, vectors = jax.jit(top_eigenpairs, static_argnums=(1, 2))(matrix, 21, 0.0)
    np.testing.assert_allclose(values, roots[:21] ** 2, rtol=1e-3)
    top, found = np.pad(exact[:, :21], [(0, constants), (0, 0)]), np.asarray(vectors)
    assert np.linalg.norm(found @ found.T - top @ top.T) < 0.01
