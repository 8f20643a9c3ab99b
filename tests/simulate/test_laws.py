import jax
import numpy as np
import pytest
import scipy.stats

import ssml_jax as sj
from ssml_jax import laws
from tests.helpers import KEY, assert_mean

SIGMA = np.diag([1.0, 0.5, 2.0])


def make(**options):
    return sj.factor_model(KEY, dim=3, eigenvalues=[4.0, 1.0], noise=np.diag(SIGMA), **options)


@pytest.mark.parametrize(
    ("law", "exact"),
    [
        (laws.uniform, scipy.stats.uniform(-(3**0.5), 12**0.5)),
        (laws.exponential, scipy.stats.expon(-1)),
        (laws.laplace, scipy.stats.laplace(scale=0.5**0.5)),
        (laws.student_t(3), scipy.stats.t(3, scale=3**-0.5)),
    ],
)
def test_each_law_is_scipys(law, exact):
    draws = np.asarray(law(KEY, (200, 100))).ravel()
    assert scipy.stats.kstest(draws, exact.cdf).pvalue > 1e-3
    assert scipy.stats.kstest(draws, "norm").pvalue < 1e-3


def test_the_laws_reach_the_noise_and_the_factors_of_points_and_curves():
    def ones(key, shape):
        return np.ones(shape)

    model, t = make(), np.linspace(0, 1, 4)
    options = {"noise_law": laws.rademacher, "factor_law": ones}
    views = sj.sample_views(KEY, model, num_samples=50, num_views=2, **options)
    noise = (views - np.sum(model.loadings, axis=1)[None, None]) / np.float32(
        [[SIGMA.diagonal() ** 0.5]]
    )
    np.testing.assert_allclose(np.abs(noise), 1, atol=1e-5)
    assert_mean(noise.ravel(), 0)
    mixture = sj.curve_mixture(t, [0 * t], spectrum=[1.0, 2.0], noise=4.0)
    curves = sj.sample_curves(KEY, mixture, cluster_sizes=[5], **options)[0]
    np.testing.assert_allclose(np.abs(curves - mixture.root.sum(0, keepdims=True)), 2, atol=1e-5)


@pytest.mark.parametrize("c", [0.3, -0.4])
def test_correlated_views_in_equal_and_unequal_numbers(c):
    model, options = make(), {"view_correlation": c, "noise_law": laws.exponential}
    signal = np.asarray(model.loadings @ model.loadings.T)
    views = sj.sample_views(KEY, model, num_samples=20_000, num_views=3, **options)
    x, groups = sj.sample_subjects(KEY, model, view_counts=[2, 1, 3] * 20_000, **options)
    assert groups[:7].tolist() == [0, 0, 1, 2, 2, 2, 3]
    x = np.asarray(x).reshape(-1, 6, 3)
    for pairs in (np.asarray(views), x[:, :2], x[:, 3:]):
        assert_mean(pairs[:, 0, :, None] * pairs[:, 1, None], signal + c * SIGMA)
        assert_mean(pairs[:, 0, :, None] * pairs[:, 0, None], signal + SIGMA)
    assert_mean(x[:, 1, :, None] * x[:, 2, None], 0)


def test_no_correlation_and_the_normal_law_are_the_defaults():
    sizes = {"num_samples": 5000, "num_views": 3}
    usual = sj.sample_views(KEY, make(), **sizes)
    np.testing.assert_allclose(
        sj.sample_views(KEY, make(), **sizes, view_correlation=0.0), usual, atol=1e-6
    )
    options = {"noise_law": jax.random.normal, "factor_law": jax.random.normal}
    named = sj.sample_views(KEY, make(), **sizes, **options)
    for part in (lambda x: x[:, 0, 0], lambda x: (x[:, 0] - x[:, 1]).sum(axis=1)):
        assert scipy.stats.ks_2samp(part(named), part(usual)).pvalue > 0.001


def test_classes_have_their_sizes_and_means():
    means, sizes = np.array([[3.0, 0], [0, 0], [-1, 2]]), [3000, 500, 1500]
    x, y = map(np.asarray, sj.sample_classes(KEY, make(), class_sizes=sizes, class_means=means))
    assert np.bincount(y).tolist() == sizes
    for label, mean in enumerate(means):
        assert_mean(x[y == label], np.asarray(make().loadings) @ mean)


def test_bad_models_are_named():
    sizes = {"num_samples": 4, "num_views": 3}
    for beyond in [{"noise_law": laws.laplace}, {"view_correlation": 0.3}, {"num_views": [2, 3]}]:
        with pytest.raises(ValueError, match="exact only for Gaussian"):
            sj.sample_moments(KEY, make(), **sizes | beyond)
    with pytest.raises(ValueError, match="noise_law is 't'"):
        sj.sample_views(KEY, make(), **sizes, noise_law="t")
    with pytest.raises(ValueError, match="result of factor_law has shape"):
        sj.sample_views(KEY, make(), **sizes, factor_law=lambda key, shape: 1.0)
    with pytest.raises(ValueError, match="positive integers"):
        sj.sample_subjects(KEY, make(), view_counts=[2, 0])
    for bad in [{"view_correlation": -0.6}, {"noise_law": laws.student_t(2)}]:
        assert np.isnan(sj.sample_views(KEY, make(), **sizes, **bad)).all()
