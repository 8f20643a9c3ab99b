import numpy as np
import pytest
from scipy import stats

import ssml_jax as sj
from ssml_jax import theory
from tests.helpers import KEY

PAPER = 4 * np.arange(10, 0, -1) / 10


def make(shift=None):
    return sj.factor_model(KEY, dim=30, eigenvalues=[4.0, 1.0], noise=2.0, shift=shift)


@pytest.mark.parametrize("df", [2, 30])
def test_identification_power_and_radius_match_scipy(df):
    metric = sj.target_metric(make()) if df == 2 else None
    power = theory.identification_power(make(), metric, difference=[1.0, 3.0], level=0.1)
    assert power == pytest.approx(stats.ncx2.sf(stats.chi2.isf(0.1, df), df, 13 / 4), abs=1e-4)
    radius = float(theory.detection_radius(make(), metric, power=0.8))
    assert stats.ncx2.sf(stats.chi2.isf(0.05, df), df, radius**2 / 4) == pytest.approx(
        0.8, abs=1e-4
    )


def test_energy_power_is_the_z_tests_for_one_factor():
    model = sj.factor_model(KEY, dim=5, eigenvalues=[4.0], shift=[0.2])
    metric = sj.target_metric(model)

    def z_test(s):
        return stats.ncx2.sf(stats.chi2.isf(0.05, 1), 1, s * 0.16 / (4 * 0.96 + 1))

    assert theory.energy_power(model, metric, num_samples=100) == pytest.approx(
        z_test(100), abs=1e-4
    )
    needed = theory.samples_for_power(model, metric, power=0.9)
    assert z_test(0.95 * needed) < 0.9 <= z_test(needed)
    assert theory.samples_for_power(make([0.0, 0.0]), None) == np.inf


def test_errors_and_rates_in_closed_form():
    model = make([0.0, 0.8])
    exact = stats.norm.cdf(-0.8 / np.sqrt(0.36 + 2))
    assert theory.bayes_error(model) == pytest.approx(exact, rel=1e-4)
    for metric in (None, sj.target_metric(model, weighting="anisotropic")):
        assert theory.centroid_error(model, metric) == pytest.approx(exact, rel=1e-4)
        rate = theory.kmeans_rate(model, metric, num_samples=1e8)
        assert rate == pytest.approx(np.exp(-(1.6**2) / (8 * 2.36)), rel=1e-4)
    signals = [
        theory.kmeans_required_signal(model, m, num_samples=10)
        for m in (None, sj.target_metric(model))
    ]
    np.testing.assert_allclose(signals, [6 + 64.36 / 10, 6 + 8.36 / 10], rtol=1e-4)
    assert theory.knn_rate(num_samples=400, dim=2, condition=2) == pytest.approx(0.1)


def test_estimation_error_and_rates():
    sizes = {"dim": 100, "noise": 1.0, "num_samples": 5000, "num_views": 10}
    assert theory.estimation_error(PAPER, **sizes) == pytest.approx(0.003024, abs=1e-6)
    sizes["weighting"] = "anisotropic"
    assert theory.estimation_error(PAPER, **sizes) == pytest.approx(0.003211, abs=1e-6)
    assert theory.minimax_rate(PAPER, **sizes) == pytest.approx((10 + 25 + 6.25) / 5000)
    operator = (1 + 10**0.5 * 0.75) * np.sqrt(np.log(5100) / 5000)
    assert theory.upper_rate(PAPER, **sizes, norm="operator") == pytest.approx(operator)
    assert np.isnan(theory.estimation_error(PAPER, **{**sizes, "num_views": 1}))


def test_planners_give_the_least_sufficient_counts():
    fixed = {"dim": 100, "noise": 1.0, "weighting": "anisotropic"}

    def error(m, n):
        return theory.estimation_error(PAPER, num_samples=m, num_views=n, **fixed)

    m = theory.samples_for_error(PAPER, error=0.01, num_views=5, **fixed)
    assert error(m, 5) <= 0.01 < error(m - 1, 5)
    n = theory.views_for_error(PAPER, error=0.01, num_samples=2000, **fixed)
    assert error(2000, n) <= 0.01 < error(2000, n - 1)
    assert theory.views_for_error(PAPER, error=0.001, num_samples=2000, **fixed) == np.inf
