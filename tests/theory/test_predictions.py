import itertools

import numpy as np
import pytest
from scipy import stats

import ssml_jax as sj
from ssml_jax import theory
from tests.helpers import KEY, assert_mean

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
    x, y = map(np.asarray, sj.sample_labelled(KEY, model, num_samples=200_000))
    axes = np.linalg.svd(model.loadings, full_matrices=False)[0]
    for metric, z in {None: x, "target": x @ axes}.items():
        spectrum = np.linalg.eigvalsh(np.cov(z[y == 1].T))
        signal = theory.kmeans_required_signal(
            model, metric and sj.target_metric(model), num_samples=10
        )
        # A variance from 100,000 points has a relative standard error of sqrt(2 / 100,000).
        assert signal == pytest.approx(spectrum[-1] + spectrum.sum() / 10, rel=4 * 0.0045)
    assert theory.knn_rate(num_samples=400, dim=2, condition=2) == pytest.approx(0.1)


@pytest.mark.parametrize("weighting", ["isotropic", "anisotropic"])
def test_the_estimation_error_is_that_of_a_numpy_simulation(weighting):
    rng, spectrum, m, n = np.random.default_rng(0), np.array([3.0, 1, 0, 0, 0, 0]), 4000, 3
    between = stats.wishart(m - 1, np.diag(spectrum + 1 / n) / (m - 1)).rvs(2000, rng)
    within = stats.wishart(m * (n - 1), np.eye(6) / (m * (n - 1) * n)).rvs(2000, rng)
    values, vectors = np.linalg.eigh(np.concatenate([between - within, [np.diag(spectrum)]]))
    weights = values[:, None, -2:] ** (weighting == "anisotropic")
    matrices = vectors[..., -2:] * weights @ vectors[..., -2:].mT
    matrices /= np.linalg.norm(matrices, axis=(1, 2), keepdims=True)
    sizes = {"dim": 6, "noise": 1.0, "num_samples": m, "num_views": n, "weighting": weighting}
    predicted = theory.estimation_error(spectrum[:2], **sizes)
    assert_mean(np.square(matrices[:-1] - matrices[-1]).sum(axis=(1, 2)), float(predicted))
    assert np.isnan(theory.estimation_error(spectrum[:2], **{**sizes, "num_views": 1}))


@pytest.mark.parametrize("weighting", ["isotropic", "anisotropic"])
def test_the_rates_follow_the_exact_error_and_ignore_the_units(weighting):
    ratios = []
    for d, lam, m, n in itertools.product([20, 2000], [0.01, 100.0], [1e10, 1e13], [2, 50]):
        sizes = {"dim": d, "num_samples": m, "num_views": n, "weighting": weighting}
        error = theory.estimation_error([lam] * 4, noise=1.0, **sizes)
        lower = theory.minimax_rate([7 * lam] * 4, noise=7.0, **sizes)
        operator = theory.upper_rate([7 * lam] * 4, noise=7.0, **sizes, norm="operator")
        ratios.append([error / lower, error / 8 / (operator**2 / np.log(d + m))])
    # The errors span eleven orders of magnitude.
    assert np.min(ratios) > 1 / 20 and np.max(ratios) < 5


def test_the_rates_have_the_constants_of_the_first_order_error():
    """With equal eigenvalues and small errors, perturbation theory gives 2 (d - K)(u + u^2) / m."""
    rng, (d, m, n) = np.random.default_rng(0), (40, 100_000, 50)
    spectrum, sizes = (
        np.diag([0.01] * 2 + [0] * (d - 2)),
        {"dim": d, "num_samples": m, "num_views": n},
    )
    between = stats.wishart(m - 1, (spectrum + np.eye(d) / n) / (m - 1)).rvs(400, rng)
    within = stats.wishart(m * (n - 1), np.eye(d) / (m * (n - 1) * n)).rvs(400, rng)
    errors = 2 - np.square(np.linalg.eigh(between - within)[1][:, :2, -2:]).sum(axis=(1, 2))
    lower, upper = (
        float(f([0.01] * 2, noise=1.0, **sizes)) for f in (theory.minimax_rate, theory.upper_rate)
    )
    # The within scatter adds 1 / (n - 1) to the term in u^2, which is two thirds of the whole.
    assert_mean(errors, 2 * (d - 2) / d * lower * (1 + 2 / 3 / (n - 1)))
    assert upper / lower == pytest.approx(11.513, rel=1e-4)  # log(d + m)


def test_planners_give_the_least_sufficient_counts_with_subjects_to_spare():
    fixed = {"dim": 100, "noise": 1.0, "weighting": "anisotropic"}

    def error(m, n):
        return theory.estimation_error(PAPER, num_samples=(m - 1) / 1.05, num_views=n, **fixed)

    m = theory.samples_for_error(PAPER, error=0.01, num_views=5, **fixed)
    assert error(m, 5) <= 0.01 < error(m - 1, 5)
    n = theory.views_for_error(PAPER, error=0.01, num_samples=2000, **fixed)
    assert error(2000, n) <= 0.01 < error(2000, n - 1)
    assert theory.views_for_error(PAPER, error=0.001, num_samples=2000, **fixed) == np.inf
