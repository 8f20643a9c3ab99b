import dataclasses
import itertools

import jax
import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine
from sklearn.preprocessing import scale

import ssml_jax as sj
from ssml_jax.hilbert import cuts
from tests.helpers import KEY, working_bytes

SIZE = 8
LABELLINGS = np.array(list(itertools.product(range(3), repeat=SIZE)))
MEMBERS = np.eye(3)[LABELLINGS]


def optimum(x, count):
    distances = np.square(x[:, None] - x).sum(axis=2)
    members = MEMBERS[LABELLINGS.max(axis=1) < count]
    sums = ((distances @ members) * members).sum(axis=1)
    return (sums / np.maximum(2 * members.sum(axis=1), 1)).sum(axis=1).min()


def hostile(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(3, size=(SIZE, 3)) if seed % 3 == 0 else rng.normal(size=(SIZE, 3))
    x = x.astype(float)
    x[0] *= 10.0 ** rng.integers(1, 7) if seed % 4 == 0 else 1
    x[1] = x[2] if seed % 5 == 0 else x[1]
    return x.astype(np.float32).astype(float), 2 + seed % 2


@pytest.mark.filterwarnings("ignore:x.*so far")
@pytest.mark.parametrize("cases", [30, pytest.param(1000, marks=pytest.mark.slow)])
def test_no_bound_is_above_the_optimum_or_below_the_plain_one(cases):
    raised = 0
    for seed in range(cases):
        x, count = hostile(seed)
        gram, best = sj.linear_gram(x), optimum(x, count)
        plain, tight = (sj.sdp_kmeans(KEY, gram, num_clusters=count, cuts=c) for c in (False, True))
        early = sj.sdp_kmeans(KEY, gram, num_clusters=count, cuts=True, max_iterations=seed % 150)
        assert max(tight.lower_bound, early.lower_bound) <= best
        assert tight.lower_bound >= plain.lower_bound - 1e-4 * best - tight.rounding
        raised += bool(tight.lower_bound > plain.lower_bound + 0.01 * best)
    assert raised > cases / 10


def test_every_cut_holds_for_every_partition_and_the_worst_is_found():
    z = np.random.default_rng(0).random((SIZE, SIZE), np.float32)
    z = jax.device_put((z + z.T) / 2)
    pool, worst = cuts.refilled(KEY, cuts.empty_pool(z), z, 0.0)
    partitions = np.einsum(
        "pik,pjk->pij", MEMBERS / np.maximum(MEMBERS.sum(1), 1)[:, None], MEMBERS
    )
    assert jax.vmap(pool.violations)(np.float32(partitions)).max() < 1e-6 < worst
    assert pool.violations(z).max() == pytest.approx(float(worst))
    triples = itertools.permutations(range(SIZE), 3)
    largest = max(z[i, j] + z[i, h] - z[i, i] - z[j, h] for i, j, h in triples)
    assert cuts.refilled(KEY, pool, z, 9.0)[1] == pytest.approx(largest)

    # The multipliers' sums are exact, so rounding lets no partition violate their combination.
    pool = dataclasses.replace(pool, multipliers=jax.random.uniform(KEY, pool.steps.shape))
    total = np.asarray(cuts.exact_combination(pool, np.float32(0.3), SIZE), float)
    assert (partitions * total).sum(axis=(1, 2)).max() <= 1e-15


def test_a_bad_matrix_gives_nan_and_a_large_one_is_refused():
    with pytest.warns(UserWarning, match="nan"):
        result = sj.sdp_kmeans(KEY, np.full((SIZE, SIZE), np.nan, "f4"), num_clusters=2, cuts=True)
    assert np.isnan(result.lower_bound) and (result.labels == -1).all() and not result.converged
    with pytest.raises(ValueError, match="at most 2000.*certified_gap"):
        sj.sdp_kmeans(KEY, np.eye(2001, dtype="f4"), num_clusters=2, cuts=True)


def test_the_search_takes_quadratic_memory():
    def search(z):
        return cuts.refilled(KEY, cuts.empty_pool(z), z, 0.0)

    assert working_bytes(search, (1500, 1500)) < 12 * 4 * 1500**2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("x", "best"), [(load_iris().data, 78.851441), (scale(load_wine().data), 1277.92849)]
)
def test_real_data_are_proved_within_a_twentieth_of_a_percent(x, best):
    result = sj.sdp_kmeans(KEY, sj.linear_gram(x), num_clusters=3, cuts=True)
    assert result.converged and result.gap < 5e-4
    assert best * (1 - 5e-4) < result.lower_bound < best
    stopped = sj.sdp_kmeans(KEY, sj.linear_gram(x), num_clusters=3, cuts=True, max_iterations=150)
    assert not stopped.converged and stopped.lower_bound < best
