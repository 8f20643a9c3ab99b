"""A planned size is an integer, and keeps its promise in simulation."""

import jax
import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax import theory
from tests.helpers import KEY, keys


def simulated_power(model, metric, size, level, count=2000):
    def rejects(key):
        x, y = sj.sample_labelled(key, model, num_samples=size)
        z = x if metric is None else metric.transform(x)
        return sj.energy_test(jax.random.fold_in(key, 1), z, y).pvalue <= level  # NaN is a failure.

    return float(jax.lax.map(rejects, keys(count), batch_size=20).mean())


@pytest.mark.usefixtures("optimised")
@pytest.mark.full
@pytest.mark.parametrize(
    ("eigenvalues", "shift", "learnt", "power", "level"),
    [
        ([4.0, 1.0], [0.9, 0], True, 0.8, 0.05),
        ([25.0, 1.0], [0.95, 0], True, 0.8, 0.05),
        ([4.0, 1.0], [0.7, 0], False, 0.8, 0.05),
        ([4.0, 1.0], [0.9, 0], True, 0.95, 0.01),
        ([4.0, 1.0], [0.6, 0], True, 0.9, 0.01),
        ([4.0, 1.0], [0, 0.5], False, 0.8, 0.05),
    ],
)
def test_the_planned_size_has_the_power(eigenvalues, shift, learnt, power, level):
    model = sj.factor_model(KEY, dim=20, eigenvalues=eigenvalues, shift=shift)
    metric = sj.target_metric(model) if learnt else None
    size = theory.samples_for_power(model, metric, power=power, level=level)
    least = power - 3 * np.sqrt(power * (1 - power) / 2000)
    assert simulated_power(model, metric, size, level) > least
    assert simulated_power(model, metric, size * 2 // 3, level) < least


def test_sizes_are_integers_outside_jit():
    model = sj.factor_model(KEY, dim=20, eigenvalues=[4.0, 1.0], shift=[0, 0.5])
    given = {"dim": 20, "noise": 1.0, "error": 0.05}
    sizes = [
        theory.samples_for_power(model, None),
        theory.samples_for_error([4.0, 1.0], num_views=3, **given),
        theory.views_for_error([4.0, 1.0], num_samples=200, **given),
        sj.repeats_needed(0.4, 0.8),
    ]
    assert [type(size) for size in sizes] == [int] * 4
    assert len(sj.sample_labelled(KEY, model, num_samples=sizes[0])[1]) == sizes[0]
    assert jax.jit(lambda x: theory.samples_for_power(x, None))(model) == sizes[0]


@pytest.mark.slow
@pytest.mark.parametrize("error", [0.01, 0.1, 0.3, 0.6])
@pytest.mark.parametrize("eigenvalues", [[4.0, 1.0], [0.3]])
def test_the_planned_subjects_reach_the_error(eigenvalues, error):
    model, views = sj.factor_model(KEY, dim=20, eigenvalues=eigenvalues), {"num_views": 2}
    size = theory.samples_for_error(eigenvalues, error=error, dim=20, noise=1.0, **views)

    def squared_error(key):
        moments = sj.sample_moments(key, model, num_samples=size, **views)
        metric = sj.spectral_metric(moments, rank=len(eigenvalues))
        return {"error": sj.metric_error(metric, sj.target_metric(model)) ** 2}

    result = sj.sweep(squared_error, KEY, num_replicates=1000)
    assert 0.7 * error < result.mean("error") < error + 3 * result.standard_error("error")
