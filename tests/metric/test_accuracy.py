"""The float32 metric and its gradient, beside float64 NumPy, for graded and for tied spectra."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import ssml_jax as sj
from ssml_jax.metric.moments import balanced_moments
from tests.helpers import KEY, make_views

DIM, RANK = 100, 3
RNG = np.random.default_rng(0)
AXES = np.linalg.qr(RNG.normal(size=(DIM, DIM)))[0]
WEIGHTS, CHANGE = (x + x.T for x in RNG.normal(size=(2, DIM, DIM)))


def signal(top):
    return AXES * np.r_[top, np.linspace(0.1, -0.1, DIM - RANK)] @ AXES.T


def ours(r, noise, weighting, rank=RANK):
    moments = balanced_moments(101, 2, jnp.zeros(DIM), 100 * (2 * r + noise), 101 * noise)
    options = {"shrinkage": 0.0} if weighting == "whitened" else {}
    return sj.spectral_metric(moments, rank=rank, weighting=weighting, **options).matrix


def exact(r, noise, weighting, rank=RANK):
    values, vectors = scipy.linalg.eigh(r, noise if weighting == "whitened" else None)
    weights = {
        "isotropic": 1 + 0 * values,
        "anisotropic": values,
        "whitened": values / (1 + values),
    }
    matrix = (vectors * weights[weighting])[:, -rank:] @ vectors[:, -rank:].T
    return matrix / np.linalg.norm(matrix)


@pytest.mark.parametrize(("column", "variance"), [(7, 1e5), (99, 1e3), (50, 3e5)])
def test_a_huge_column_costs_the_others_no_digits(column, variance):
    r, noise = signal([4, 2, 1]), np.zeros((DIM, DIM))
    r[column, column] += variance
    found = ours(np.float32(r), np.float32(noise), "isotropic")
    assert np.linalg.norm(found - exact(r, noise, "isotropic")) < 1e-5


@pytest.mark.parametrize("weighting", ["isotropic", "whitened"])
def test_a_huge_column_at_a_high_rank_spoils_no_metric_or_gradient(weighting):
    r = AXES * np.r_[np.linspace(4, 2, 20), np.linspace(0.1, -0.1, DIM - 20)] @ AXES.T
    r[7, 7] += 1e6
    ends = [exact(r + t * CHANGE, np.eye(DIM), weighting, 21) for t in (0, 1e-4, -1e-4)]
    fit = functools.partial(ours, noise=jnp.eye(DIM), weighting=weighting, rank=21)
    found, slope = jax.jvp(fit, (jnp.float32(r),), (jnp.float32(CHANGE),))
    assert np.linalg.norm(found - ends[0]) < 1e-4
    expected = (ends[1] - ends[2]) / 2e-4
    assert np.linalg.norm(slope - expected) < 1e-3 * np.linalg.norm(expected)
    values = sj.as_metric(matrix=np.float32(r), rank=21).eigenvalues
    np.testing.assert_allclose(values, np.linalg.eigvalsh(r)[:-22:-1], rtol=1e-4)


@pytest.mark.parametrize("weighting", ["isotropic", "anisotropic", "whitened"])
@pytest.mark.parametrize("gap", [0, 1e-6, 1e-3])
def test_the_gradient_is_right_when_the_top_values_tie(gap, weighting):
    r, noise = signal([2 + gap, 2, 2 - gap]), np.eye(DIM)
    ends = [exact(r + t * CHANGE, noise + t * WEIGHTS, weighting) for t in (1e-6, -1e-6)]
    a, b = jax.grad(lambda *x: (ours(*x, weighting) * np.float32(WEIGHTS)).sum(), (0, 1))(
        jnp.float32(r), jnp.float32(noise)
    )
    slope = (np.asarray(a) * CHANGE + np.asarray(b) * WEIGHTS).sum()
    assert slope == pytest.approx(((ends[0] - ends[1]) * WEIGHTS).sum() / 2e-6, rel=2e-3)


def test_a_shrinkage_that_would_be_ignored_is_refused():
    views, options = make_views(), {"rank": 2, "weighting": "isotropic", "shrinkage": 0.5}
    x, groups = views.reshape(120, 5), np.arange(120) // 3
    for call in (
        lambda: sj.spectral_metric(sj.view_moments(views), **options),
        lambda: sj.wide_spectral_metric(x, groups, num_groups=40, **options),
        lambda: sj.select_metric(KEY, x, groups, num_groups=40, **options),
    ):
        with pytest.raises(
            ValueError, match="shrinkage is given, but the weighting is 'isotropic'"
        ):
            call()
