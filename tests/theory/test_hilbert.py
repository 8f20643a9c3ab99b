import numpy as np
import pytest
import scipy.stats

from ssml_jax import theory
from tests.helpers import assert_mean


def test_the_quadratic_forms_moments_match_simulation():
    rng = np.random.default_rng(0)
    matrix, spectrum = rng.normal(size=(4, 4)), np.array([3.0, 1.0, 0.5])
    x = rng.normal(size=(100_000, 4, 3)) * np.sqrt(spectrum)
    q = np.einsum("ij,rip,rjp->r", matrix, x, x)
    mean = float(theory.quadratic_form_mean(matrix, spectrum))
    assert_mean(q, mean)
    assert_mean((q - mean) ** 2, float(theory.quadratic_form_variance(matrix, spectrum)))


@pytest.mark.parametrize(("constant", "valid"), [(1 / 8, True), (1 / 6, False)])
def test_the_constant_on_exact_chi_square_tails(constant, valid, x64):
    holds = []
    for df in (1, 10, 100, 1000):
        t, law = df * np.geomspace(0.01, 3, 50), scipy.stats.chi2(df)
        bound = theory.hanson_wright_bound(t, [[1.0]], np.ones(df), constant=constant)
        holds.append((law.sf(df + t) + law.cdf(df - t) <= bound).all())
    assert all(holds) == valid


@pytest.mark.parametrize(
    ("form", "factor", "v2", "b"),
    [
        ("two_sided", 2, 250, 12),
        ("upper", 2, 250, 12),
        ("off_diagonal", 1, 50, 4),
        ("trace", 2, 392, 14),
    ],
)
def test_each_form_in_closed_form(form, factor, v2, b):
    t = np.array([0.0, 5.0, 300.0])
    bound = theory.hanson_wright_bound(t, [[2, 2], [0, 2]], [4, 3], form=form, psi_norm=2.0)
    exponent = np.minimum(t**2 / (16 * v2), t / (4 * b))
    np.testing.assert_allclose(bound, factor * np.exp(-exponent / 8), rtol=1e-5)


def test_the_upper_form_needs_a_non_negative_diagonal():
    assert np.isnan(theory.hanson_wright_bound(1.0, [[-1.0]], [1.0], form="upper"))


def test_the_snr_and_the_recovery_conditions():
    means = [[0, 0], [2, 0], [0, 9]]
    assert theory.squared_snr(means, [[3, 1], [1, 3]], min_cluster_size=9) == pytest.approx(1)
    assert theory.squared_snr(means, np.ones(64), min_cluster_size=8) == pytest.approx(2)
    needed = theory.recovery_snr(num_samples=100, min_cluster_size=[5, 50])
    np.testing.assert_allclose(needed, [20, np.log(100)], rtol=1e-6)
    dim = 8 * 100 * np.log(100) / 2
    separation = theory.recovery_separation(num_samples=100, dim=dim, num_clusters=2, noise=4.0)
    assert separation**2 == pytest.approx(64 * np.log(100), rel=1e-5)
