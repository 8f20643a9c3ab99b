import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ssml_jax as sj
from tests.helpers import assert_mean, assert_trees_close, make_views, working_bytes


@pytest.mark.quick
def test_r_hat_is_half_the_pairwise_difference_of_distances():
    views = make_views(m=6, n=3, d=3).astype(float)
    similar, dissimilar = [], []
    for (i, j), (k, p) in itertools.permutations(np.ndindex(6, 3), 2):
        gap = views[i, j] - views[k, p]
        (similar if i == k else dissimilar).append(np.outer(gap, gap))
    expected = (np.mean(dissimilar, axis=0) - np.mean(similar, axis=0)) / 2
    np.testing.assert_allclose(sj.signal_covariance(sj.view_moments(views)), expected, atol=1e-4)


@pytest.mark.quick
@given(st.integers(0, 1000))
def test_any_row_order_and_any_split_give_the_same_moments(seed):
    views, rng = make_views(seed), np.random.default_rng(seed)
    order = rng.permutation(120)
    x, groups = views.reshape(120, 5)[order], 2 * np.repeat(rng.permutation(40), 3)[order]
    cut = groups < rng.integers(0, 81)
    parts = [sj.group_moments(x, groups, num_groups=80, where=w) for w in (cut, ~cut)]
    assert_trees_close(sj.group_moments(x, groups, num_groups=80), sj.view_moments(views), 1e-3)
    assert_trees_close(sj.merge_moments(*parts), sj.view_moments(views), 1e-3)


def test_unequal_counts_are_unbiased():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(4), [3, 1, 4, 1])
    b = np.array([2.0, 1.0])
    x = rng.normal(size=(40_000, 4, 1))[:, groups] * b + rng.normal(size=(40_000, 9, 2)) * [1, 3]
    r_hat = jax.vmap(lambda x: sj.signal_covariance(sj.group_moments(x, groups, num_groups=4)))(x)
    assert_mean(r_hat, np.outer(b, b))


@pytest.mark.parametrize("groups", [[0, 1, 2, 3], [0, 0, 0, 0], [0, 0, 1, -1], [0, 0, 1, np.nan]])
def test_no_repeats_one_sample_or_a_bad_group_give_nan(groups):
    moments = sj.group_moments(make_views()[:4, 0], groups, num_groups=4)
    assert np.isnan(sj.signal_covariance(moments)).all()


def test_a_group_beyond_32_bits_does_not_wrap_round():
    groups = np.array([0, 0, 1, 2**32 + 1])
    assert np.isnan(sj.group_moments(make_views()[:4, 0], groups, num_groups=2).between).all()


@pytest.mark.parametrize(("shape", "message"), [((5, 1, 2), "2 views"), ((5, 2), r"\(5, 2\)")])
def test_wrong_shapes_are_named(shape, message):
    with pytest.raises(ValueError, match=message):
        sj.view_moments(np.zeros(shape))


def test_integers_are_converted_before_arithmetic():
    views = np.random.default_rng(0).integers(0, 256, (10, 3, 4), np.uint8)
    assert_trees_close(sj.view_moments(views), sj.view_moments(views.astype(np.float32)), 1e-6)


def test_shifted_views_move_left_right_up_and_down_with_wrap_around():
    image = np.zeros((1, 5, 6), np.uint8)
    image[0, 1, 2] = 1
    views = sj.shifted_views(image).reshape(5, 5, 6)
    assert np.argwhere(views)[:, 1:].tolist() == [[1, 2], [1, 0], [1, 4], [4, 2], [3, 2]]


def test_large_views_at_an_offset_match_float64_in_flat_memory():
    views = make_views(m=3001, n=3, d=515) + np.float32(1e4)
    means = views.astype(float).mean(axis=1)
    residuals = (views - means[:, None]).reshape(-1, 515)
    moments = sj.view_moments(views)
    np.testing.assert_allclose(moments.between / 9000, np.cov(means.T), atol=1e-3)
    np.testing.assert_allclose(moments.within / 6002, residuals.T @ residuals / 6002, atol=1e-4)
    np.testing.assert_allclose(moments.mean, means.mean(axis=0), rtol=2e-7)
    assert working_bytes(sj.view_moments, (100_000, 3, 515)) < 1e8
