import itertools

import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.stats

import ssml_jax as sj
from ssml_jax import theory
from ssml_jax.theory.quadratic import expected_shortfall
from tests.helpers import KEY, assert_mean

LINK = np.diag([0.8, 0.8], k=2)
NOISES = {"isotropic": np.eye(4), "correlated": np.eye(4) + LINK + LINK.T}
LOSSES = ["contrastive", "triplet", "n_pair", "spectral_contrastive"]
FACTOR = np.float32([[0.5, 0.1], [-0.2, 0.4], [0.1, -0.3], [0, 0.2]])


def model(noise="isotropic", **options):
    options |= {"eigenvalues": [4.0, 1.0], "noise": NOISES[noise], "directions": np.eye(4, 2)}
    return sj.factor_model(KEY, dim=4, **options)


def metric(factor):
    return sj.Metric(np.float32(factor), np.ones(np.shape(factor)[1], np.float32))


@pytest.mark.parametrize("level", [1e-3, 0.5, 3.0, 40.0, 1e4])
def test_the_shortfall_matches_closed_forms(level):
    shortfall = jax.jit(expected_shortfall)
    below = level * scipy.stats.chi2.cdf(level, 4) - 4 * scipy.stats.chi2.cdf(level, 6)
    assert shortfall(level, np.float32([1, 1, 1, 1])) == pytest.approx(below - level, rel=1e-5)
    # Two exponentials, of means 6 and 2, differ by an asymmetric Laplace variable.
    below = level - 4 + 4.5 * np.exp(-level / 6)
    assert shortfall(level, np.float32([3, 3, -1, -1])) == pytest.approx(below - level, rel=1e-5)
    assert shortfall(level, np.zeros(4, np.float32)) == pytest.approx(0, abs=1e-6 * level)


def with_margin(loss, margin):
    return {"loss": loss} | (
        {} if loss in ("linear", "spectral_contrastive") else {"margin": margin}
    )


def batch_loss(loss, z, margin):
    """The library's loss on the (subjects, 2, K) embeddings of one batch."""
    similar = np.square(z[:, 0] - z[:, 1]).sum(axis=1)
    if loss == "spectral_contrastive":
        return sj.spectral_contrastive_loss(z[:, 0], z[:, 1])
    if loss == "n_pair":
        dissimilar = np.square(z[:50, :1] - z[None, 50:, 1]).sum(axis=2)
        return sj.n_pair_loss(similar[:50], dissimilar, margin=margin) - np.log(len(z) - 50)
    dissimilar = np.square(z[:, 0] - np.roll(z[:, 1], 1, axis=0)).sum(axis=1)
    options = {} if loss == "linear" else {"margin": margin}
    return getattr(sj, f"{loss}_loss")(similar, dissimilar, **options)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("loss", [*LOSSES, "linear"])
def test_the_exact_loss_is_the_mean_of_the_librarys(loss, noise):
    views = sj.sample_views(KEY, model(noise), num_samples=200_000, num_views=2)
    batches = (np.asarray(views) @ FACTOR).reshape(100, -1, 2, 2)
    for margin in (1.0, 5.0):
        draws = [batch_loss(loss, z, margin) for z in batches]
        options = with_margin(loss, margin)
        assert_mean(draws, theory.population_loss(model(noise), metric(FACTOR), **options), 3)
        with pytest.raises(AssertionError):
            wrong = theory.population_loss(model(noise), metric(FACTOR), **options, norm=3.0)
            assert_mean(draws, wrong, 3)


@pytest.mark.parametrize(
    ("loss", "diagonal"), [("n_pair", [0.2266, 0.1545]), ("spectral_contrastive", [0.16, 0.25])]
)
def test_closed_forms(loss, diagonal):
    best = theory.loss_minimiser(model(), **with_margin(loss, 1.0), weighting="unconstrained")
    matrix = best.matrix * np.linalg.norm(best.eigenvalues)
    np.testing.assert_allclose(matrix, np.diag([*diagonal, 0, 0]), atol=1e-4)


@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
@pytest.mark.parametrize("weighting", ["anisotropic", "unconstrained"])
@pytest.mark.parametrize("loss", LOSSES)
def test_scipy_finds_the_same_minimum_over_matrices_of_full_rank(loss, weighting, x64):
    for noise, margin in itertools.product(NOISES, [0.3, 5.0]):
        truth, options = model(noise), with_margin(loss, margin)

        def value(x, truth=truth, options=options):
            factor = x.reshape(4, 4)
            return float(theory.population_loss(truth, sj.Metric(factor, factor[0]), **options))

        ball = {
            "type": "ineq",
            "fun": lambda x: 1 - np.linalg.norm(x.reshape(4, 4) @ x.reshape(4, 4).T),
        }
        start = np.random.default_rng(0).normal(size=16) / 5
        found = scipy.optimize.minimize(
            value,
            start,
            method="SLSQP",
            constraints=[ball] * (weighting == "anisotropic"),
            tol=1e-11,
        )
        best = theory.loss_minimiser(truth, weighting=weighting, **options)
        norm, factor = np.linalg.norm(best.eigenvalues), found.x.reshape(4, 4)
        assert theory.population_loss(truth, best, norm=norm, **options) <= found.fun + 1e-7
        assert np.linalg.norm(best.matrix - factor @ factor.T / norm) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES[:3])
def test_the_minimiser_is_found_at_any_scale_and_tends_to_the_papers_target(loss):
    target = sj.target_metric(model("correlated"), weighting="anisotropic")
    errors = [
        sj.metric_error(theory.loss_minimiser(model("correlated"), loss=loss, margin=x), target)
        for x in (1e-6, 1e-3, 10.0, 1e5)
    ]
    assert errors[0] == pytest.approx(float(errors[1]), abs=1e-3)
    assert errors[1] > errors[2] > 0.1 > 2e-3 > errors[3]


@pytest.mark.usefixtures("optimised")
@pytest.mark.full
@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("loss", LOSSES)
def test_the_fit_reaches_the_exact_minimiser_and_not_the_papers_target(loss, noise):
    truth = model(noise)
    views = sj.sample_views(KEY, truth, num_samples=20_000, num_views=2)
    negatives = {"num_negatives": 127} if loss == "n_pair" else {}
    for margin in (0.3, 1.0, 10.0):
        options = with_margin(loss, margin) | {"weighting": "anisotropic"}
        best = theory.loss_minimiser(truth, **options)
        fits = [
            sj.fit_metric(KEY, x, rank=2, batch_size=size, **negatives, **options)
            for x, size in [(views, 1024), (views[:200], 200 if "spectral" in loss else 1024)]
        ]
        errors = [sj.metric_error(fit.metric, best) for fit in fits]
        assert errors[0] < min(0.08, errors[1])
        assert fits[0].norm == pytest.approx(np.linalg.norm(best.eigenvalues), rel=0.1)
        assert fits[0].converged
        if margin == 1:
            target = sj.target_metric(truth, weighting="anisotropic")
            assert sj.metric_error(best, target) > 0.08 < sj.metric_error(fits[0].metric, target)


def test_the_encoders_spectrum_lists_products_of_powers():
    truth = model("correlated")
    signal = np.asarray(truth.loadings @ truth.loadings.T)
    rho = scipy.linalg.eigvalsh(signal, signal + NOISES["correlated"])[2:]
    products = sorted((rho ** np.array(j)).prod() for j in np.ndindex(12, 12))[::-1]
    np.testing.assert_allclose(theory.encoder_spectrum(truth, count=12), products[:12], rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "info_nce"}, "no exact answer"),
        ({"loss": lambda a, p: 0.0}, "no exact answer"),
        ({"loss": "triplet", "weighting": "isotropic"}, "not convex"),
        ({"loss": "linear", "weighting": "unconstrained"}, "no minimum"),
        ({"loss": "triplet"}, "needs the margin.*BB' / "),
        ({"loss": "spectral_contrastive", "margin": 2.0}, "margin is given.*ignored"),
    ],
)
def test_what_has_no_exact_answer_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        theory.loss_minimiser(model(), **options)


def test_a_mixture_is_refused_and_a_singular_model_gives_nan():
    with pytest.raises(ValueError, match="shift=None"):
        theory.loss_minimiser(model(shift=[0.5, 0]), loss="triplet")
    flat = sj.factor_model(KEY, dim=4, eigenvalues=[4.0, 1.0], noise=np.zeros((4, 4)))
    for truth, margin in [(flat, 1.0), (model(), -1.0)]:
        best = theory.loss_minimiser(truth, loss="n_pair", margin=margin, weighting="unconstrained")
        assert np.isnan(best.matrix).all()
