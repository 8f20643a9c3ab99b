"""`converged` is never true wrongly, and no default answers another question."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ssml_jax as sj
from experiments.wang import hostile
from tests.helpers import KEY, keys

RNG = np.random.default_rng(0)
V = RNG.normal(size=(1000, 1, 3)) + 0.5 * RNG.normal(size=(1000, 2, 3))


def views_of(eigenvalues, dim=10, m=5000, n=4):
    model = sj.factor_model(KEY, dim=dim, eigenvalues=eigenvalues)
    return model, np.asarray(sj.sample_views(jax.random.key(1), model, num_samples=m, num_views=n))


@pytest.mark.parametrize(("top", "gain"), [(100, 1), (1000, 1), (4, 30), (1e4, 1e-3)])
def test_a_wide_spectrum_or_a_loud_column_hides_no_factor(top, gain):
    views = views_of([top, 1.0])[1] * np.float32([gain] + [1] * 9)
    spectral = sj.spectral_metric(sj.view_moments(views), rank=2)
    for key in keys(4):
        fit = sj.fit_metric(key, views, rank=2, weighting="isotropic")
        assert fit.converged and sj.metric_error(fit.metric, spectral) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("weighting", hostile.LOSSES)
@pytest.mark.usefixtures("optimised")
def test_hostile_fits_are_near_the_minimiser_if_they_say_so(weighting):
    found = hostile.fits(range(40), weighting)
    assert found.distance[found.converged].max() < 0.15
    assert found.converged.mean() > 0.95 - 2 * np.sqrt(0.05 * 0.95 / 40)


@pytest.mark.parametrize("rate", [1e-4, 0.1, 1.0])
def test_plain_descent_that_neglects_the_weak_factor_has_not_converged(rate):
    views = views_of([1000.0, 1.0])[1]
    fit = sj.fit_metric(KEY, views, rank=2, weighting="isotropic", optimizer=optax.sgd(rate))
    assert sj.metric_error(fit.metric, sj.spectral_metric(sj.view_moments(views), rank=2)) > 0.15
    assert not fit.converged


def test_a_direction_that_the_data_do_not_fix_has_not_converged():
    assert not sj.fit_metric(KEY, views_of([4.0])[1], rank=2, weighting="isotropic").converged


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(
    ("views", "converges"),
    [(V, True), (100 + 10 * V, False), (30 + V, False), (V * [1, 1e-3, 1e-3], False)],
)
def test_a_linear_encoder_has_converged_only_at_the_least_loss(views, converges):
    fit = sj.fit_encoder(KEY, views, lambda w, x: x @ w, jnp.eye(3, 2))
    a, b = views[:, 0], views[:, 1]
    rho = np.linalg.eigvals(np.linalg.solve(a.T @ a + b.T @ b, a.T @ b + b.T @ a)).real
    excess = fit.losses[-300:].mean() + np.square(np.sort(rho)[1:]).sum()
    assert (bool(fit.converged), bool(excess < 0.03)) == (converges, converges)


@pytest.mark.parametrize("offset", [100, -300])
def test_a_collapsed_encoder_has_not_converged(offset, standard_promotion):
    def network(p, x):
        return jax.nn.sigmoid(jax.nn.relu(x @ p[0]) @ p[1])

    start = [jax.random.normal(jax.random.key(i), s) for i, s in [(1, (3, 16)), (2, (16, 2))]]
    fit = sj.fit_encoder(KEY, offset + V, network, start, loss="triplet", num_steps=300)
    assert fit.losses[-1] == pytest.approx(1) and not fit.converged


@pytest.mark.parametrize("name", ["triplet", "n_pair"])
def test_the_librarys_loss_functions_mean_their_names(name):
    options, loss = {"rank": 2, "weighting": "anisotropic"}, getattr(sj, f"{name}_loss")
    named = sj.fit_metric(KEY, V, loss=name, margin=2.0, **options)
    for given in ({"loss": loss, "margin": 2.0}, {"loss": functools.partial(loss, margin=2.0)}):
        np.testing.assert_array_equal(
            sj.fit_metric(KEY, V, **given, **options).losses, named.losses
        )
    encoders = [
        sj.fit_encoder(KEY, V, lambda w, x: x @ w, jnp.eye(3, 2), loss=x, num_steps=5).losses
        for x in (loss, name)
    ]
    np.testing.assert_array_equal(*encoders)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weighting": None}, r'needs a weighting. "anisotropic" leads to BB'),
        (
            {"loss": lambda anchors, positives: anchors.sum(), "margin": 1.0},
            "margin is given, but the loss is a func",
        ),
        ({"loss": "spectral_contrastive", "margin": 1.0}, "margin is given"),
        ({"loss": functools.partial(sj.triplet_loss, margin=1), "margin": 2}, "has its own"),
        ({"loss": lambda similar, dissimilar: similar.sum(), "margin": 1.0}, "margin is given"),
        ({"num_negatives": 9}, "num_negatives is given, but the loss is 'triplet'"),
        ({"raw_sums": True}, "raw_sums is given"),
        ({"num_groups": 5}, "num_groups is given"),
    ],
)
def test_a_missing_or_an_ignored_argument_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sj.fit_metric(KEY, V, rank=2, **{"weighting": "anisotropic"} | options)


@pytest.mark.parametrize("offset", [3, 1e6])
def test_view_correlations_are_pearsons(offset):
    a, b = RNG.normal(size=(2, 2000, 1))
    for other in (b, a + b):
        expected = 2 * np.cov(a.T, other.T)[0, 1] / (a.var(ddof=1) + other.var(ddof=1))
        found = sj.view_correlations(a + offset, other + offset)
        assert found[0] == pytest.approx(expected, abs=2e-3)
