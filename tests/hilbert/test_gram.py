import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
from sklearn.metrics import pairwise

import ssml_jax as sj
from tests.helpers import KEY, blobs

X, OTHER = blobs(0, 20, dim=4)[0], blobs(1, 7, dim=4)[0]


def distance(gram):
    return np.sqrt(gram[0, 0] + gram[1, 1] - 2 * gram[0, 1])


def test_kernels_match_scikit_learn():
    mean = X.mean(axis=0)
    pairs = [
        (sj.linear_gram(X, OTHER, center=False), pairwise.linear_kernel(X, OTHER)),
        (sj.linear_gram(X, OTHER), pairwise.linear_kernel(X - mean, OTHER - mean)),
        (sj.rbf_gram(X, OTHER, bandwidth=2.0), pairwise.rbf_kernel(X, OTHER, gamma=1 / 8)),
        (
            sj.polynomial_gram(X, degree=3, offset=2.0, scale=0.1),
            pairwise.polynomial_kernel(X, degree=3, coef0=2, gamma=0.1),
        ),
    ]
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


def test_an_offset_costs_only_the_inputs_rounding():
    moved = X + np.float32(1e4)
    np.testing.assert_allclose(sj.linear_gram(moved), sj.linear_gram(X), atol=0.02)
    np.testing.assert_allclose(*(sj.rbf_gram(x, bandwidth=1) for x in (moved, X)), atol=2e-3)
    assert (np.diag(sj.rbf_gram(moved, bandwidth=1e-3)) == 1).all()


@pytest.mark.parametrize("grid", [[0, 0.1, 0.2, 4], [0, 0.1, 0.2, 1, 2.5, 4], [4, 0.1, 0, 0.2]])
@pytest.mark.parametrize("gram", [sj.l2_gram, sj.sobolev_gram])
def test_the_distance_of_two_constants_is_free_of_the_grid(gram, grid):
    assert distance(gram(np.outer([0, 3], np.ones(len(grid))), grid)) == pytest.approx(6, rel=1e-4)


def test_l2_is_the_trapezoid_rule_in_any_order():
    rng = np.random.default_rng(0)
    grid, curves = rng.uniform(size=30), rng.normal(size=(5, 30))
    ordered = curves[:, np.argsort(grid)]
    expected = scipy.integrate.trapezoid(ordered[:, None] * ordered, np.sort(grid))
    np.testing.assert_allclose(sj.l2_gram(curves, grid, center=False), expected, atol=1e-6)


@pytest.mark.parametrize(("order", "num_basis"), [(0, None), (1, None), (2, 9), (1, 40)])
def test_sobolev_is_exact_for_polynomials_of_the_splines_degree(order, num_basis, x64):
    rng = np.random.default_rng(0)
    grid, weights = 1 + 2 * np.linspace(0, 1, 40) ** 2, rng.uniform(1, 2, order + 1)
    functions = [np.polynomial.Polynomial(rng.normal(size=order + 3)) for _ in range(3)]

    def product(f, g):
        return sum(w * (f.deriv(j) * g.deriv(j)).integ(lbnd=1)(3) for j, w in enumerate(weights))

    options = {"order": order, "num_basis": num_basis, "weights": weights, "center": False}
    gram = sj.sobolev_gram([f(grid) for f in functions], grid, **options)
    np.testing.assert_allclose(gram, [[product(f, g) for f in functions] for g in functions], 1e-7)


def test_sobolev_keeps_a_wave_and_smooths_noise():
    grid = np.linspace(0, 1, 201)
    wave, noise = np.sqrt(2) * np.sin(4 * np.pi * grid), np.random.default_rng(0).normal(size=201)
    norms = np.diag(sj.sobolev_gram([wave, noise], grid, center=False))
    assert norms[0] == pytest.approx(1 + (4 * np.pi) ** 2, rel=1e-3)
    assert norms[1] < 0.05 * np.mean(np.gradient(noise, grid) ** 2)


@pytest.mark.parametrize("points", [sj.l2_points, sj.sobolev_points])
def test_bad_curves(points):
    curves = np.ones((3, 5))
    assert np.isnan(points(curves, [0, 1, 1, 2, 3])).all()
    curves[1, 2] = np.nan
    assert np.isnan(points(curves, np.arange(5))).any(axis=1).tolist() == [False, True, False]
    with pytest.raises(ValueError, match=r"curves\[2\] has shape \(4,\).*\(5,\)"):
        points([[0] * 5, [1] * 5, [2] * 4], np.arange(5))
    with pytest.raises(ValueError, match=r"curves has shape \(3, 5\).*4"):
        points(curves, np.arange(4))


def test_an_overflowing_kernel_never_starts_the_solver():
    curves = 300 + np.random.default_rng(0).normal(size=(6, 2000)).astype(np.float32)
    result = sj.sdp_kmeans(KEY, sj.polynomial_gram(curves, degree=8), num_clusters=2)
    assert result.labels.tolist() == [-1] * 6
    assert np.isnan(result.lower_bound)
    assert np.isfinite(sj.polynomial_gram(curves, degree=8, scale=1 / 2e8)).all()
