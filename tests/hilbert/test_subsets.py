"""Balanced subsets narrow the gap, and the bound stays a proof."""

import functools
import itertools

import jax
import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax._kernels.balanced_subsets import balanced_subsets
from tests.helpers import KEY, blobs, inertia_of, keys


@pytest.mark.parametrize(("size", "most", "share"), [(1003, 100, 0.1), (4001, 60, 0.1)])
def test_subsets_are_disjoint_and_give_away_less_than_random_ones(size, most, share):
    x, labels = blobs(0, size, dim=4)
    residuals = x - np.stack([x[labels == k].mean(axis=0) for k in range(3)])[labels]
    deal = jax.jit(balanced_subsets, static_argnums=3)
    subsets = np.asarray(deal(KEY, residuals, labels, most))
    assert (
        subsets.shape[1] <= most and size - len(subsets) < len(np.unique(subsets)) == subsets.size
    )

    def given_away(subsets):
        return inertia_of(x, labels) - sum(inertia_of(x[rows], labels[rows]) for rows in subsets)

    shuffled = np.random.default_rng(0).permutation(subsets.ravel()).reshape(subsets.shape)
    assert 0 < given_away(subsets) < share * given_away(shuffled)
    assert len(np.unique(deal(KEY, residuals * np.nan, labels, most))) == subsets.size


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("kernel", [None, lambda a, b: a @ b.T], ids=["points", "kernel"])
def test_four_gaussians_six_apart_have_a_gap_under_a_fifth_of_a_percent(kernel):
    x = blobs(0, 4000, clusters=4, dim=16, separation=6)[0]
    labels = sj.kmeans(KEY, x, num_clusters=4).labels
    gap = sj.certified_gap(KEY, x, labels, num_clusters=4, kernel=kernel).gap
    assert 0 < gap < 0.002


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [None, lambda a, b: a @ b.T], ids=["points", "kernel"])
def test_no_bound_is_above_the_optimum_in_1000_small_cases(kernel):
    rng = np.random.default_rng(0)
    sides = rng.integers(2, size=(1000, 11, 1))
    x = rng.normal(size=(1000, 11, 2)) + sides * rng.choice([0, 3, 10, 100], (1000, 1, 1))
    # Ties, and copies whose subsets lose nothing.
    x[::4], x[1::8, 6:] = x[::4].round(), x[1::8, :5]
    x = x.astype(np.float32).astype(float)
    masks = np.array([(0, *rest) for rest in itertools.product((0, 1), repeat=10)][1:])
    explained = sum(np.square(m @ x).sum(axis=2) / m.sum(axis=1) for m in (masks, 1 - masks))
    best = np.square(x).sum(axis=(1, 2)) - explained.max(axis=1)
    labels = np.where(np.arange(1000)[:, None] % 3, masks[explained.argmax(axis=1)], sides[..., 0])

    bound = functools.partial(sj.certified_gap, num_clusters=2, group_size=6, kernel=kernel)
    bounds = jax.lax.map(lambda given: bound(*given).lower_bound, (keys(1000), x, labels))
    assert (bounds <= best).all() and (bounds > 0.8 * best).sum() > 50


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_the_solver_goes_on_while_the_bound_narrows_the_gap():
    x, _ = blobs(0, 1200, dim=10, separation=6.0)
    labels = sj.kmeans(KEY, x, num_clusters=3).labels
    usual, early = (
        sj.certified_gap(KEY, x, labels, num_clusters=3, **options).gap
        for options in ({}, {"max_iterations": 50})
    )
    assert 0 <= usual < 0.001 < early
