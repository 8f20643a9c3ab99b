"""A user's own loss or estimate is treated as the library's are."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssml_jax as sj
from tests.helpers import KEY, make_views


def triplet(similar, dissimilar, margin):
    return jnp.maximum(similar - dissimilar + margin, 0).mean()


def test_a_copy_of_the_triplet_loss_gets_its_margin_and_its_fit():
    options = {"rank": 2, "weighting": "anisotropic"}
    own, ours = (sj.fit_metric(KEY, make_views(), loss=x, **options) for x in (triplet, "triplet"))
    assert own.margin == ours.margin and own.converged
    assert sj.metric_error(own.metric, ours.metric) < 1e-3
    np.testing.assert_allclose(own.losses, ours.losses, rtol=1e-3)


@pytest.mark.full
@pytest.mark.usefixtures("optimised")
def test_a_users_triplet_loss_improves_as_the_spectral_estimate_does():
    model = sj.factor_model(KEY, dim=10, eigenvalues=[4.0, 2.0, 1.0])
    options = {"rank": 3, "weighting": "anisotropic"}

    def replicate(key, m):
        data_key, fit_key = jax.random.split(key)
        views = sj.sample_views(data_key, model, num_samples=m, num_views=2)
        own = sj.fit_metric(fit_key, views, loss=triplet, **options).metric
        fits = {"own": own, "spectral": sj.spectral_metric(sj.view_moments(views), **options)}
        return {k: sj.metric_error(x, sj.as_metric(factor=model.loadings)) for k, x in fits.items()}

    result = sj.sweep(replicate, KEY, num_replicates=24, grid={"m": [500, 50_000]})
    frame = result.slope(along="m", expected=-0.5, tolerance=0.1)
    assert frame.verdict.tolist() == ["holds"] * 2


def test_as_metric_and_the_operator_norm_follow_their_definitions():
    factor, other = np.random.default_rng(0).normal(size=(2, 5, 2))
    a, b = (x @ x.T / np.linalg.norm(x @ x.T) for x in (factor, other))
    first, second = sj.as_metric(factor=1e3 * factor), sj.as_metric(matrix=7 * b, rank=2)
    np.testing.assert_allclose([first.matrix, second.matrix], [a, b], atol=1e-5)
    np.testing.assert_allclose(second.eigenvalues, np.linalg.eigvalsh(7 * b)[:2:-1], rtol=1e-4)
    error = sj.metric_error(first, second, norm="operator")
    assert error == pytest.approx(np.linalg.norm(a - b, 2), rel=1e-4)
    assert sj.as_metric(matrix=np.diag([2.0, -1.0, 0.0])).rank == 1
    with pytest.raises(ValueError, match="one of factor and matrix"):
        sj.as_metric(factor=factor, matrix=a)
