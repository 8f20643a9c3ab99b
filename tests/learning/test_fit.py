import functools
import itertools

import jax
import numpy as np
import optax
import pytest
import scipy.optimize
import scipy.stats

import ssml_jax as sj
from ssml_jax.learning.batches import as_views
from tests.helpers import KEY, assert_mean, keys, make_views

VIEWS = make_views(m=4, n=2, d=2, rank=1).astype(float)
isotropic = functools.partial(sj.fit_metric, weighting="isotropic")


def all_distances(factor, negatives):
    """Every anchor's distance to each positive, and to each choice of negatives."""
    z, similar, dissimilar = VIEWS @ factor, [], []
    for i, j in np.ndindex(4, 2):
        for others in itertools.combinations(set(range(4)) - {i}, negatives):
            for chosen in itertools.product(range(2), repeat=negatives):
                similar.append(z[i, j] - z[i, 1 - j])
                dissimilar.append([z[i, j] - z[k] for k in zip(others, chosen, strict=True)])
    return tuple((jax.numpy.array(x) ** 2).sum(axis=-1) for x in (similar, dissimilar))


def definition(loss, factor, margin):
    pairs = zip(*map(np.asarray, all_distances(factor, 2 if loss == "n_pair" else 1)), strict=True)
    term = {
        "linear": lambda s, d: s - d[0],
        "contrastive": lambda s, d: s + max(0, margin - d[0]),
        "triplet": lambda s, d: max(0, s - d[0] + margin),
        "n_pair": lambda s, d: np.log(1 + sum(np.exp((s - d) / margin))),
    }[loss]
    return np.mean([term(s, d) for s, d in pairs])


@pytest.mark.quick
@pytest.mark.parametrize("loss", ["linear", "contrastive", "triplet", "n_pair"])
def test_values_and_gradients_match_the_definitions(loss, x64):
    def ours(factor):
        similar, dissimilar = all_distances(factor, 2 if loss == "n_pair" else 1)
        dissimilar = dissimilar if loss == "n_pair" else dissimilar[:, 0]
        options = {} if loss == "linear" else {"margin": 2.0}
        return getattr(sj, f"{loss}_loss")(similar, dissimilar, **options)

    factor = np.array([[0.7], [-0.4]])
    value, gradient = jax.value_and_grad(ours)(factor)
    numeric = scipy.optimize.approx_fprime(
        factor[:, 0], lambda f: definition(loss, f[:, None], 2.0)
    )
    assert value == pytest.approx(definition(loss, factor, 2.0))
    np.testing.assert_allclose(gradient[:, 0], numeric, atol=1e-5)


@pytest.mark.quick
@pytest.mark.parametrize("loss", ["contrastive", "triplet", "n_pair"])
def test_the_fit_minimises_the_named_loss_at_a_small_margin(loss):
    options = {"num_negatives": 2} if loss == "n_pair" else {}
    fit = isotropic(KEY, VIEWS, rank=1, loss=loss, margin=2.0, **options)
    value = definition(loss, np.asarray(fit.metric.factor), 2.0)
    angles = np.linspace(0, np.pi, 90)
    values = [definition(loss, np.array([[np.cos(t)], [np.sin(t)]]), 2.0) for t in angles]
    assert value < min(values) + 0.01 * np.ptp(values)
    assert_mean(fit.losses[-40:], value)


def test_pairs_are_uniform_over_distinct_samples_and_views():
    rows = np.asarray(as_views(np.zeros((5, 3, 1)), None, None).draw(KEY, 3, 20_000))
    subsets, counts = np.unique(np.sort(rows[0] // 3, axis=0), axis=1, return_counts=True)
    assert list(map(tuple, subsets.T)) == list(itertools.combinations(range(5), 3))
    assert scipy.stats.chisquare(counts).pvalue > 1e-3
    assert (rows[0] // 3 == rows[1] // 3).all()
    views, counts = np.unique(rows.reshape(2, -1) % 3, axis=1, return_counts=True)
    assert list(map(tuple, views.T)) == list(itertools.permutations(range(3), 2))
    assert scipy.stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "weighting"),
    [("triplet", "anisotropic"), ("n_pair", "anisotropic"), ("contrastive", "isotropic")],
)
def test_defaults_match_the_spectral_error_at_any_scale_and_offset(loss, weighting):
    model = sj.factor_model(KEY, dim=12, eigenvalues=[4.0, 2.0, 1.0])
    views = np.asarray(sj.sample_views(KEY, model, num_samples=500, num_views=5))
    target, options = (
        sj.target_metric(model, weighting=weighting),
        {"rank": 3, "weighting": weighting},
    )
    spectral = np.linalg.norm(
        sj.spectral_metric(sj.view_moments(views), **options).matrix - target.matrix
    )
    for moved in (views + 1e4, views * 1e-6, views * 1e6):
        fit = sj.fit_metric(KEY, moved, loss=loss, **options)
        assert np.linalg.norm(fit.metric.matrix - target.matrix) < 1.25 * spectral
        assert fit.converged


def test_raw_sums_give_principal_components():
    views = make_views(m=500) * np.float32([1, 1, 1, 1, 3])
    total = np.cov(views.reshape(-1, 5).T)
    fit = sj.fit_metric(
        KEY, views, rank=5, loss="contrastive", weighting="anisotropic", raw_sums=True
    )
    assert np.linalg.norm(fit.metric.matrix - total / np.linalg.norm(total)) < 0.02


def test_any_optimiser_plugs_in_and_a_stalled_one_is_reported():
    views = make_views(m=200)
    spectral = sj.spectral_metric(sj.view_moments(views), rank=2).matrix
    fit = isotropic(
        KEY, views, rank=2, loss="linear", optimizer=optax.lbfgs(), num_steps=60, batch_size=20_000
    )
    assert np.linalg.norm(fit.metric.matrix - spectral) < 0.05
    stalled = isotropic(KEY, views, rank=2, optimizer=optax.sgd(0.0), num_steps=20)
    assert np.linalg.norm(stalled.metric.matrix - spectral) > 0.3
    assert not stalled.converged


def test_bad_input():
    with pytest.raises(ValueError, match="3 samples.*n_pair loss needs at least 4"):
        isotropic(KEY, make_views(m=3), rank=1, loss="n_pair")
    with pytest.raises(ValueError, match="1 views.*triplet loss"):
        isotropic(KEY, make_views(n=1), rank=1)
    views = np.ones((5, 2, 2))
    assert isotropic(KEY, views, rank=1).metric.rank == 0
    views[0, 0, 0] = np.nan
    assert np.isnan(isotropic(KEY, views, rank=1).metric.matrix).all()


@pytest.mark.full
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("loss", ["contrastive", "triplet", "n_pair"])
def test_every_key_finds_the_same_minimum_inside_the_ball(loss):
    model = sj.factor_model(KEY, dim=20, eigenvalues=[4.0, 2.0, 1.0])
    views = sj.sample_views(KEY, model, num_samples=1000, num_views=5)
    options = {"rank": 3, "loss": loss, "weighting": "anisotropic", "margin": 1.0}
    fits = jax.lax.map(lambda key: sj.fit_metric(key, views, **options), keys(16))
    late = np.asarray(fits.losses[:, -40:])
    errors = late.std(axis=1, ddof=1) / np.sqrt(40)
    assert (np.abs(late.mean(axis=1) - late.mean()) < 4 * errors).all()
    # At so small a margin the default minibatches leave an error near the tolerance.
    close, other = (
        sj.fit_metric(key, views, batch_size=8192, **options) for key in (KEY, keys(1)[0])
    )
    assert other.converged and sj.metric_error(other.metric, close.metric) < 0.15
    distances = jax.vmap(sj.metric_error, (0, None))(fits.metric, close.metric)
    assert close.converged and (distances[fits.converged] < 0.15).all()
    assert 0.5 < np.median(fits.residual / distances) < 2
