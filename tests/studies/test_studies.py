import functools

import jax
import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax import studies, theory
from tests.helpers import KEY, assert_mean, assert_rate, assert_trees_close, keys

SMALL = studies.Design(dim=16, num_views=3, unlabelled_sizes=(40,))


@pytest.mark.slow
def test_raw_views_and_the_exact_sampler_give_the_same_power():
    def power(sampler, seed):
        design = studies.Design(16, 1.0, 3, (12,), sampler)
        fn = functools.partial(studies.identification, separation=1.5, rank=4, design=design)
        return sj.sweep(fn, jax.random.key(seed), num_replicates=2000).values

    exact, raw = power("exact", 0), power("raw", 1)
    for name in exact:
        assert_mean(exact[name] - raw[name], 0)
    model = SMALL.model(KEY, lam=4.0, rank=4)
    np.testing.assert_allclose(model.eigenvalues, [16, 12, 8, 4], rtol=1e-5)
    difference = 1.5 * np.array([0, 0, 1, 1]) / np.sqrt(2)
    expected = theory.identification_power(model, sj.target_metric(model), difference=difference)
    assert_rate(exact["isotropic_true"], float(expected))
    assert exact["isotropic_m12"].mean() < exact["isotropic_true"].mean()


@pytest.mark.full
@pytest.mark.usefixtures("optimised")
def test_two_sample_has_its_size_and_the_asymptotic_power():
    fn = functools.partial(studies.two_sample, design=SMALL)
    values = sj.sweep(fn, KEY, num_replicates=600, grid={"r": [0.0, 0.3]}).values
    for name in values:
        assert_rate(values[name][0], 0.05)
    model = SMALL.model(KEY, lam=1.0, rank=10, shift=0.3 * (np.arange(10) >= 4) / np.sqrt(6))
    assert_rate(values["euclidean"][1], float(theory.energy_power(model, None, num_samples=500)))


def test_an_unknown_sampler_is_refused():
    with pytest.raises(ValueError, match="sampler is 'fast'"):
        studies.Design(sampler="fast")
    with pytest.raises(ValueError, match="whole numbers"):
        studies.Design(unlabelled_sizes=(50.5,))


def test_a_traced_number_of_samples_gives_the_static_ones_errors():
    design = studies.Design(dim=12, unlabelled_sizes=(50,))
    study = functools.partial(studies.classification, r=0.9, num_queries=50, design=design)
    traced = jax.jit(lambda key, s: study(key, num_samples=s, max_samples=64))
    assert all(np.isnan(traced(KEY, s)["euclidean"]) for s in (0, 1, 65))
    assert_trees_close(traced(KEY, 64), study(KEY, num_samples=64))
    # Below the bound the draws differ, so only the laws agree. At the bound the errors are lower.
    padded, full = (jax.lax.map(lambda key, s=s: traced(key, s), keys(1000)) for s in (20, 64))
    static = jax.lax.map(lambda key: study(key, num_samples=20), keys(1000))
    for name, errors in static.items():
        se = np.std(padded[name] - errors) / 1000**0.5
        assert abs(np.mean(padded[name] - errors)) < 4 * se < np.mean(errors - full[name])
