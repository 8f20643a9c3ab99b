import jax.numpy as jnp
import numpy as np
import pytest

import ssml_jax as sj
from tests.helpers import KEY, assert_mean

GRID = np.array([1.0, 1.5, 2.5, 3.0])
MEANS = np.array([[0.0, 0, 0, 0], [1, 2, 3, 4]])
WAVES = np.cos(np.pi * np.outer([1, 2], GRID - 1) / 2)


@pytest.mark.parametrize(
    ("options", "covariance"),
    [
        ({"spectrum": [2.0, 0.5]}, WAVES.T @ np.diag([2, 0.5]) @ WAVES),
        ({"covariance": jnp.minimum}, np.minimum.outer(GRID, GRID)),
    ],
)
def test_curves_have_the_stated_moments(options, covariance):
    mixture = sj.curve_mixture(GRID, MEANS, scales=[1, 2], noise=0.3, **options)
    curves, labels = sj.sample_curves(KEY, mixture, cluster_sizes=[5000, 8000])
    assert np.bincount(labels).tolist() == [5000, 8000]
    for k, scale in enumerate([1, 2]):
        residuals = np.asarray(curves)[labels == k] - MEANS[k]
        assert_mean(residuals, 0)
        products = residuals[:, :, None] * residuals[:, None]
        assert_mean(products, scale**2 * covariance + 0.3 * np.eye(4))


def test_bad_input():
    with pytest.raises(ValueError, match="one of spectrum and covariance"):
        sj.curve_mixture(GRID, MEANS)
    mixture = sj.curve_mixture(GRID, MEANS, covariance=lambda s, t: jnp.abs(s - t))
    assert np.isnan(sj.sample_curves(KEY, mixture, cluster_sizes=(1, 1))[0]).all()
    with pytest.raises(ValueError, match="needs 2 sizes"):
        sj.sample_curves(KEY, mixture, cluster_sizes=(5,))
