import jax
import numpy as np
import pytest
import scipy.stats

import ssml_jax as sj
from ssml_jax._kernels.variates import chi_square, fair_binomial
from tests.helpers import KEY, assert_mean, assert_rate, keys

NOISES = {
    "scalar": (0.5, 0.5 * np.eye(3)),
    "diagonal": ([1.0, 0.0, 2.0], np.diag([1.0, 0.0, 2.0])),
    "singular": ([[1.0, 1, 0], [1, 1, 0], [0, 0, 2]],) * 2,
}


def make(noise=1.0, shift=None):
    return sj.factor_model(KEY, dim=3, eigenvalues=[4.0, 1.0], noise=noise, shift=shift)


def test_loadings_and_targets():
    b = np.asarray(make().loadings)
    np.testing.assert_allclose(b.T @ b, np.diag([4, 1]), atol=1e-5)
    anisotropic = sj.target_metric(make(), weighting="anisotropic").matrix
    np.testing.assert_allclose(anisotropic, b @ b.T / np.sqrt(17), atol=1e-6)
    projection = b @ np.linalg.pinv(b)
    np.testing.assert_allclose(sj.target_metric(make()).matrix, projection / 2**0.5, atol=1e-6)


@pytest.mark.parametrize("name", NOISES)
def test_views_and_classes_have_the_stated_moments(name):
    noise, sigma = NOISES[name]
    model = make(noise, [0.6, 0.8])
    b = np.asarray(model.loadings)
    views = np.asarray(sj.sample_views(KEY, model, num_samples=40_000, num_views=2))
    assert_mean(views[:, 0, :, None] * views[:, 1, None], b @ b.T)
    assert_mean(views[:, 0, :, None] * views[:, 0, None], b @ b.T + sigma)
    x, y = map(np.asarray, sj.sample_labelled(KEY, model, num_samples=40_000))
    assert_mean(x * (2 * y[:, None] - 1), b @ [0.6, 0.8])
    assert_mean(y, 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("m", "n", "name", "shift"),
    [(2, 2, "scalar", None), (4, 3, "singular", [0.6, 0.8]), (50, 2, "diagonal", [0.9, 0.0])],
)
def test_exact_sampler_has_the_law_of_raw_views(m, n, name, shift):
    model, sizes = make(NOISES[name][0], shift), {"num_samples": m, "num_views": n}
    u, v = np.array([1.0, 0.5, -1]), np.array([0.3, 1, 1])

    def summaries(moments):
        r_hat = np.asarray(jax.vmap(sj.signal_covariance)(moments))
        between, within, mean = map(np.asarray, (moments.between, moments.within, moments.mean))
        top = np.linalg.eigvalsh(r_hat)[:, -1]
        return [
            r_hat @ u @ v,
            top,
            between @ u @ u,
            within @ v @ v,
            mean @ u,
            (mean @ u) ** 2 * top,
        ]

    exact = jax.vmap(lambda k: sj.sample_moments(k, model, **sizes))(keys(20_000))
    raw = jax.vmap(lambda k: sj.view_moments(sj.sample_views(k, model, **sizes)))(keys(20_000, 1))
    for a, b in zip(summaries(exact), summaries(raw), strict=True):
        assert scipy.stats.ks_2samp(a, b).pvalue > 1e-3


@pytest.mark.slow
def test_exact_sampler_keeps_its_spread_at_huge_m():
    model = sj.factor_model(KEY, dim=1, eigenvalues=[1.0], noise=0.0, shift=[1.0])
    draw = jax.vmap(lambda k: sj.sample_moments(k, model, num_samples=10**8, num_views=2).mean[0])
    assert_mean(1e8 * np.asarray(draw(keys(40_000))) ** 2, 1.0)


@pytest.mark.parametrize("df", [1, 2, 7, 5e4, 1e9])
def test_chi_square_draws(df):
    draws = chi_square(KEY, np.full(50_000, df, np.float32))
    assert scipy.stats.kstest(np.asarray(draws, float), scipy.stats.chi2(df).cdf).pvalue > 1e-3


@pytest.mark.slow
def test_chunked_raw_moments_count_every_sample_once():
    model = sj.factor_model(KEY, dim=30, eigenvalues=[4.0])
    draws = jax.lax.map(
        lambda k: sj.sample_raw_moments(k, model, num_samples=1001, num_views=10), keys(60)
    )
    assert set(draws.total_views.tolist()) == {10_010}
    traces = np.trace(draws.within, axis1=1, axis2=2)
    assert scipy.stats.kstest(traces, scipy.stats.chi2(30 * 9009).cdf).pvalue > 1e-3
    assert_mean(np.trace(jax.vmap(sj.signal_covariance)(draws), axis1=1, axis2=2), 4.0)


@pytest.mark.parametrize(
    "options", [{"noise": -1.0}, {"shift": [1.0, 0.5]}, {"noise": np.diag([1.0, 1, -1])}]
)
def test_an_impossible_model_gives_nan(options):
    assert np.isnan(sj.sample_views(KEY, make(**options), num_samples=2, num_views=2)).all()


@pytest.mark.parametrize(("m", "n"), [(1, 3), (2.5, 3), (5, 0), (np.nan, 2)])
def test_impossible_counts_give_nan(m, n):
    assert np.isnan(sj.sample_moments(KEY, make(), num_samples=m, num_views=n).between).all()


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match=r"noise has shape \(2,\).*3"):
        make([1.0, 2.0])
    with pytest.raises(ValueError, match="eigenvalues is 2.*dim, 1"):
        sj.factor_model(KEY, dim=1, eigenvalues=[2.0, 1.0])


@pytest.mark.parametrize("count", [2, 5, 50, 99_999, 10**6])
def test_binomial_draws(count):
    draws = np.asarray(
        jax.vmap(fair_binomial, (0, None))(jax.random.normal(KEY, (20_000,)), np.float32(count))
    )
    for value in scipy.stats.binom.ppf([0.01, 0.3, 0.5, 0.7], count, 0.5):
        assert_rate(draws <= value, scipy.stats.binom.cdf(value, count, 0.5))


def test_the_gradient_through_a_covariance_with_equal_eigenvalues():
    def total(s):
        noise = s * jax.numpy.eye(3)
        return sj.factor_model(KEY, dim=3, eigenvalues=[1.0], noise=noise).noise_covariance.sum()

    assert jax.grad(total)(2.0) == pytest.approx(3, rel=1e-5)
