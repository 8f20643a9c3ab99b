"""Wide data are clustered where the theory says that they can be."""

import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax.estimators import SDPKMeans
from tests.helpers import KEY, blobs


def mixture(size, dim, count, multiple):
    gap = sj.theory.recovery_separation(num_samples=size, dim=dim, num_clusters=count)
    return blobs(0, size, count, dim, multiple * float(gap))


@pytest.mark.full
@pytest.mark.parametrize(("size", "dim", "count"), [(400, 2000, 4), (150, 3000, 3)])
@pytest.mark.usefixtures("optimised")
def test_kmeans_recovers_what_random_starts_do_not(size, dim, count):
    x, truth = mixture(size, dim, count, 1.0)
    runs = [sj.kmeans(KEY, x + 50, num_clusters=count, init=i) for i in ("k-means++", "random")]
    errors = [sj.misclustering_rate(run.labels, truth, num_clusters=count) for run in runs]
    assert errors[0] <= 0.02 and errors[1] > 0.1
    path = sj.choose_num_clusters(KEY, x, max_clusters=count, num_starts=4)
    assert path.inertias[-1] == pytest.approx(float(runs[0].inertia), rel=1e-4)


@pytest.mark.full
def test_the_estimator_does_beyond_the_relaxations_size():
    x, truth = mixture(2100, 4000, 4, 0.8)
    assert sj.misclustering_rate(SDPKMeans(4).fit(x).labels_, truth, num_clusters=4) < 0.01


def test_distances_and_ignored_options_are_refused():
    x = blobs(0, 12)[0]
    with pytest.raises(ValueError, match="matrix of distances"):
        SDPKMeans(2).fit(np.linalg.norm(x[:, None] - x, axis=2))
    with pytest.raises(ValueError, match="bandwidth is given, but the kernel is 'linear'"):
        SDPKMeans(2, bandwidth=1.0).fit(x)
