"""Proofs hold for the user's float64 data: far rows, ties and offsets, against brute force.

SSML_JAX_CASES sets how many cases there are.
"""

import itertools
import os
import warnings

import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax.estimators import SDPKMeans
from tests.helpers import KEY

SIZE = 8
PARTITIONS = {
    k: np.array([(0, *rest) for rest in itertools.product(range(k), repeat=SIZE - 1)])
    for k in (2, 3)
}


def inertias(x, partitions):
    """From the differences of pairs, which cancel nothing."""
    squared = np.square(x[:, None] - x).sum(axis=-1)
    together = partitions[:, :, None] == partitions[:, None]
    return (together / together.sum(axis=2, keepdims=True) * squared).sum(axis=(1, 2)) / 2


def case(seed):
    rng = np.random.default_rng(seed)
    k = 2 + seed % 2
    x = rng.normal(size=(SIZE, 2)) + rng.choice([0, 3, 10]) * rng.integers(k, size=(SIZE, 1))
    x = np.round(x) if rng.random() < 0.4 else x
    far = rng.permutation(SIZE)[: rng.choice([0, 1, 1, 2, 4])]
    x[far] = x[far] * rng.integers(2) + 10 ** rng.uniform(0, 10) * rng.normal(size=2)
    return (x + rng.integers(2) * 10 ** rng.uniform(0, 10)) * 10 ** rng.uniform(-5, 5), k


def faults(x, k, labels, inertia, bound, optimal, tol):
    """The promises that an answer breaks."""
    best, own = inertias(x, PARTITIONS[k]).min(), inertias(x, np.asarray(labels)[None])[0]
    broken = {
        "bound": bound > best * (1 + 1e-12),
        "inertia": abs(inertia - own) > tol * own,
        "optimal": optimal and own > best * (1 + 1e-12),
    }
    return [name for name, fault in broken.items() if fault]


def test_the_check_rejects_wrong_answers():
    x = np.array([0, 1, 10, 11, 1e9, 1e9, 1e9, 1e9])[:, None]
    assert not faults(x, 3, [0, 0, 1, 1, 2, 2, 2, 2], 1, 1, True, 1e-9)
    assert faults(x, 3, [0, 0, 0, 0, 1, 1, 2, 2], 0, 1.001, True, 1e-9) == [
        "bound",
        "inertia",
        "optimal",
    ]


@pytest.mark.slow
def test_no_bound_is_above_the_optimum_and_no_proof_is_false():
    count, proved = int(os.environ.get("SSML_JAX_CASES", 200)), 0
    for seed in range(count):
        x, k = case(seed)
        with warnings.catch_warnings(action="ignore"):
            model = SDPKMeans(k).fit(x)
            solved = sj.sdp_kmeans(KEY, sj.linear_gram(x), num_clusters=k)
            labels = np.asarray(solved.labels)
            gap = sj.certified_gap(KEY, x, labels, num_clusters=k)
            optimal = bool(sj.certify(x, labels, num_clusters=k).optimal)
        answer = model.inertia_, model.lower_bound_, model.optimal_
        assert not faults(x, k, model.labels_, *answer, tol=1e-5), seed
        assert model.inertia_ <= inertias(x, PARTITIONS[k]).min() * 1.2, seed
        bound = max(float(solved.lower_bound), float(gap.lower_bound))
        inertia = float(solved.inertia) if solved.converged else np.nan
        assert not faults(x, k, labels, inertia, bound, optimal, tol=0.1), seed
        proved += model.optimal_
    assert proved > count / 4


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_estimators_cuts_hold_for_float64_data():
    for seed in range(200):
        x, k = case(seed)
        fit = SDPKMeans(k, cuts=True).fit(x)
        assert not faults(x, k, fit.labels_, fit.inertia_, fit.lower_bound_, fit.optimal_, 1e-6)
