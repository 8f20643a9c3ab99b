import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import ssml_jax as sj
from tests.helpers import make_views

WEIGHTINGS = ["isotropic", "anisotropic", "whitened"]


def fit(views, rank=2, **options):
    return sj.spectral_metric(sj.view_moments(views), rank=rank, **options)


@pytest.mark.quick
@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_matches_scipy(weighting, x64):
    views = make_views().astype(float) * [1, 2, 3, 1, 0.5]
    means = views.mean(axis=1)
    noise = np.cov((views - means[:, None]).reshape(-1, 5).T, ddof=40)
    shrunk = 0.8 * noise + 0.2 * np.trace(noise) / 5 * np.eye(5)
    against = shrunk if weighting == "whitened" else None
    values, u = scipy.linalg.eigh(np.cov(means.T) - noise / 3, against, subset_by_index=[3, 4])
    weights = {"isotropic": 1, "anisotropic": values, "whitened": values / (1 + values)}[weighting]
    expected = u * weights @ u.T
    metric = fit(views, weighting=weighting, shrinkage=0.2 if weighting == "whitened" else None)
    assert metric.factor.dtype == np.float64
    np.testing.assert_allclose(metric.matrix, expected / np.linalg.norm(expected), atol=1e-12)
    gap = views[0, 0] - views[1, 0]
    assert metric.distance(views[0, 0], views[1, 0]) == pytest.approx(gap @ metric.matrix @ gap)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@given(seed=st.integers(0, 1000))
def test_rotations_carry_over(weighting, seed):
    views, q = make_views(seed), scipy.stats.ortho_group.rvs(5, random_state=seed)
    expected = q.T @ np.asarray(fit(views, weighting=weighting).matrix) @ q
    np.testing.assert_allclose(fit(views @ q, weighting=weighting).matrix, expected, atol=1e-3)


@pytest.mark.quick
@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize(("scale", "offset"), [(1, 1e4), (1e-6, 0), (1e6, 0)])
def test_offset_and_scale_change_nothing(weighting, scale, offset):
    views = np.round(make_views() * 256) / 256  # Exact in float32 at the offset too.
    moved = fit(np.float32(scale) * views + np.float32(offset), weighting=weighting)
    np.testing.assert_allclose(moved.matrix, fit(views, weighting=weighting).matrix, atol=1e-5)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("shrinkage", [0.0, 0.03])
def test_null_directions_get_no_weight(weighting, shrinkage):
    a, b = np.moveaxis(make_views(d=2), -1, 0)
    views = np.stack([a, b, a + b, a, np.full_like(a, 7.3)], axis=-1)
    metric = fit(
        views, rank=5, weighting=weighting, shrinkage=shrinkage if weighting == "whitened" else None
    )
    assert metric.rank == 2
    null = np.array([[1, 1, -1, 0, 0], [1, 0, 0, -1, 0], [0, 0, 0, 0, 1]])
    np.testing.assert_allclose(metric.transform(null), 0, atol=1e-3)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_four_subjects_with_thirty_features(weighting):
    views = make_views(m=4, n=2, d=30, rank=3)
    metric = fit(views, rank=30, weighting=weighting)
    null = scipy.linalg.null_space((views - views[0, 0]).reshape(8, 30).astype(float))
    assert 1 <= metric.rank <= 3
    assert np.linalg.norm(metric.matrix) == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(metric.transform(null.T), 0, atol=1e-3)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("scale", [0, 1])
def test_no_positive_eigenvalue_gives_the_zero_metric(weighting, scale):
    half = scale * make_views(n=1)
    metric = fit(np.concatenate([half, -half], axis=1), weighting=weighting)
    assert metric.rank == 0
    assert not metric.matrix.any()


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_gives_nan(weighting, bad):
    views = make_views()
    views[3, 1, 2] = bad
    metric = fit(views, weighting=weighting)
    assert np.isnan(metric.matrix).all()
    assert metric.rank == -1


def test_bad_static_arguments_are_named():
    with pytest.raises(ValueError, match="rank is 6.*5"):
        fit(make_views(), rank=6)
    with pytest.raises(ValueError, match="weighting is 'iso'"):
        fit(make_views(), weighting="iso")
    with pytest.raises(ValueError, match=r"x has shape \(4,\).*5"):
        fit(make_views()).transform(np.ones(4))


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_gradient_matches_differences_when_unused_eigenvalues_repeat(weighting, x64):
    views = np.pad(make_views(d=3).astype(float), [(0, 0), (0, 0), (0, 3)])
    step = np.random.default_rng(0).normal(size=views.shape) * (views != 0)

    def value(views):
        return fit(views, weighting=weighting).distance(jnp.arange(6.0), jnp.zeros(6))

    gradient = jax.grad(value)(views)
    expected = (value(views + 1e-6 * step) - value(views - 1e-6 * step)) / 2e-6
    assert (gradient * step).sum() == pytest.approx(float(expected), rel=1e-5)


def test_gradient_of_a_distance_at_a_repeated_row_is_zero():
    assert not jax.grad(fit(make_views()).distance)(jnp.ones(5), jnp.ones(5)).any()
