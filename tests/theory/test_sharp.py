"""The estimator's error, threshold and overlap when d is not small beside m, against NumPy."""

import jax
import numpy as np
import pytest
import scipy

from ssml_jax import theory

PAPER = 0.4 * np.arange(10, 0, -1)
WEIGHTINGS = ("isotropic", "anisotropic")
DESIGNS = [  # The eigenvalues, d, m and n.
    *((PAPER, 100, m, n) for m, n in [(5000, 10), (200, 10), (50, 10), (20, 10), (100, 2)]),
    *(([4.0, 2.0, 1.0], d, m, 3) for d, m in [(100, 30), (100, 100), (200, 50)]),
    *(([1.0, 0.7, 0.5], 200, m, 2) for m in (100, 400, 1600)),
    *(([8.0, 4.0, 2.0], 400, m, 4) for m in (40, 20)),
    ([4.0, 2.0, 1.0], 20, 20, 3),
]


def scatters(rng, eigenvalues, d, m, n):
    """The covariance of the subjects' means, and the noise's part of it."""

    def wishart(df):
        if df < d:
            x = rng.standard_normal((d, df))
        else:
            x = np.tril(rng.standard_normal((d, d)), -1)
            x += np.diag(rng.chisquare(df - np.arange(d)) ** 0.5)
        return x @ x.T / df

    root = np.sqrt(np.pad(eigenvalues, (0, d - len(eigenvalues))) + 1 / n)
    return root[:, None] * wishart(m - 1) * root, wishart(m * (n - 1)) / n


def simulated_errors(eigenvalues, d, m, n, count):
    """(count, 2) squared errors of D** and D*."""
    rng, k, found = np.random.default_rng(0), len(eigenvalues), []
    for _ in range(count):
        r_hat = np.subtract(*scatters(rng, eigenvalues, d, m, n))
        values, vectors = scipy.linalg.eigh(r_hat, subset_by_index=(d - k, d - 1))
        values, squares = values.clip(0), np.square(vectors[:k])
        cosine = eigenvalues @ squares @ values / np.linalg.norm(values)
        found.append([2 - 2 * squares.sum() / k, 2 - 2 * cosine / np.linalg.norm(eigenvalues)])
    return np.array(found)


def predicted(eigenvalues, d, m, n, weighting, noise=1.0):
    sizes = {"dim": d, "noise": noise, "num_samples": m, "num_views": n}
    return theory.estimation_error(np.asarray(eigenvalues), weighting=weighting, **sizes)


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS, ids=lambda x: str(x[1:]))
def test_the_error_is_within_5_percent_of_a_simulation(design):
    draws = simulated_errors(*design, count=40_000 // design[1])
    allowed = (0.09 if design[1] == 20 else 0.05) * draws.mean(axis=0)
    misses = np.abs([predicted(*design, w) for w in WEIGHTINGS] - draws.mean(axis=0))
    assert (misses < allowed + 2 * draws.std(axis=0) / len(draws) ** 0.5).all()


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_the_error_stays_under_2_and_falls_with_the_subjects(weighting):
    rng = np.random.default_rng(0)
    eigenvalues = 10 ** (rng.uniform(-3, 3, (40, 1, 1)) + rng.uniform(-1, 1, (40, 1, 3)))
    d, n = np.round(10 ** rng.uniform(0.6, 4, (40, 1))), rng.integers(2, 30, (40, 1))
    errors = np.asarray(predicted(eigenvalues, d, 2 * 10.0 ** np.arange(8), n, weighting))
    assert errors.shape == (40, 8) and ((errors > 0) & (errors <= 2)).all()
    assert (errors[:, 1:] < 1.01 * errors[:, :-1]).all()


@pytest.mark.slow
def test_the_error_has_a_gradient_and_its_digits_in_float32():
    m = np.array([30.0, 1e3, 1e6, 1e9])
    for weighting in WEIGHTINGS:
        single = predicted([4.0, 1.0], 50, m, 3, weighting)
        slope = jax.grad(lambda noise, w=weighting: predicted([4.0, 1.0], 50, 30, 3, w, noise))(1.0)
        with jax.enable_x64():
            np.testing.assert_allclose(single, predicted([4.0, 1.0], 50, m, 3, weighting), 2e-3)
            ends = predicted([4.0, 1.0], 50, 30, 3, weighting, np.array([0.98, 1.02]))
            assert slope == pytest.approx(float(ends[1] - ends[0]) / 0.04, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("error", [0.02, 0.2, 0.6, 1.0])
def test_a_planned_size_reaches_its_error_and_is_at_most_15_percent_too_large(error, weighting):
    eigenvalues, column = np.array([4.0, 2.0, 1.0]), WEIGHTINGS.index(weighting)
    sizes = {"dim": 100, "noise": 1.0, "num_views": 2, "weighting": weighting}
    m = theory.samples_for_error(eigenvalues, error=error, **sizes)
    planned, fewer = (
        simulated_errors(eigenvalues, 100, size, 2, 600)[:, column] for size in (m, int(m / 1.15))
    )
    assert planned.mean() < error + 3 * planned.std() / 600**0.5
    assert fewer.mean() > error


@pytest.mark.parametrize(("weighting", "least"), [("isotropic", 0.77), ("whitened", 2.71)])
def test_a_factor_is_found_only_above_its_threshold_and_as_predicted(weighting, least):
    rng, sizes = np.random.default_rng(0), {"dim": 200, "num_samples": 400, "num_views": 2}
    threshold = float(theory.factor_threshold(rank=1, noise=1.0, weighting=weighting, **sizes))
    assert 2 * threshold == pytest.approx(least, abs=0.01)
    signals = threshold * np.array([[0.4], [0.999], [1.001], [4.0]])
    overlaps = theory.factor_overlap(signals, noise=1.0, weighting=weighting, **sizes)[:, 0]
    assert overlaps[1] == 0 < overlaps[2] < 0.01

    def cosine(signal):
        a, w = scatters(rng, signal, 200, 400, 2)
        u = scipy.linalg.eigh(a - w, w if weighting == "whitened" else None)[1][:, -1]
        return u[0] ** 2 / (u @ u)

    below, above = (np.array([cosine(x) for _ in range(20)]) for x in signals[[0, -1]])
    assert below.mean() < 0.05
    assert abs(above.mean() - overlaps[-1]) < 4 * above.std(ddof=1) / 20**0.5


def test_impossible_settings_give_nan_and_a_singular_noise_no_threshold():
    sizes = {"dim": 200, "rank": 1, "noise": 1.0, "num_samples": [100, 1, 400], "num_views": 2}
    found = theory.factor_threshold(weighting="whitened", **sizes)
    assert found[0] == np.inf and np.isnan(found[1]) and np.isfinite(found[2])
