import jax
import numpy as np
import pytest
import scipy.linalg

import ssml_jax as sj
from tests.helpers import KEY, assert_rate, keys, make_views


def rows_of(views):
    return views.reshape(-1, views.shape[-1]), np.repeat(np.arange(len(views)), views.shape[1])


@pytest.mark.parametrize("weighting", ["isotropic", "anisotropic", "whitened"])
def test_the_wide_path_gives_the_same_metric(weighting):
    x, groups = rows_of(make_views(m=6, n=3, d=40))
    options = {
        "rank": 25,
        "weighting": weighting,
        "shrinkage": 0.3 if weighting == "whitened" else None,
    }
    wide = sj.wide_spectral_metric(x, groups, num_groups=6, **options)
    narrow = sj.spectral_metric(sj.group_moments(x, groups, num_groups=6), **options)
    assert wide.factor.shape == (40, 25)
    assert wide.rank == narrow.rank
    np.testing.assert_allclose(wide.matrix, narrow.matrix, atol=1e-4)


def test_the_wide_path_forms_no_square_matrix():
    x, groups = jax.ShapeDtypeStruct((20, 7777), np.float32), np.arange(20) // 2
    for fit in (
        lambda x: sj.wide_spectral_metric(x, groups, num_groups=10, rank=3, weighting="whitened"),
        lambda x: sj.choose_rank(KEY, x, groups, num_groups=10),
    ):
        assert "7777x7777" not in jax.jit(fit).lower(x).as_text()


def test_the_eigenvalues_are_scipys_in_any_units():
    x, groups = rows_of(make_views())
    moments = jax.tree.map(np.float64, sj.group_moments(x, groups, num_groups=40))
    expected = scipy.linalg.eigvalsh(moments.between, moments.between + moments.within)[::-1]
    choice = sj.choose_rank(KEY, x * np.float32([1e-4, 1, 1, 10, 1e4]), groups, num_groups=40)
    np.testing.assert_allclose(choice.eigenvalues, expected, atol=1e-4)
    assert choice.rank == 2


@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
@pytest.mark.parametrize("counts", [[4] * 40, [1, 2, 3, 10] * 10])
def test_pure_noise_has_a_factor_one_time_in_twenty_when_its_level_varies(counts):
    groups = np.repeat(np.arange(40), counts)
    levels = np.exp(np.random.default_rng(0).normal(size=(40, 1)) / 2)[groups].astype(np.float32)

    def found(key):
        x = levels * jax.random.normal(jax.random.fold_in(key, 1), (len(groups), 4))
        return [
            sj.choose_rank(key, x, groups, num_groups=40, shrinkage=g).rank > 0 for g in (0, None)
        ]

    one, both = jax.lax.map(found, keys(1500))
    assert_rate(one, 1 / 40)
    assert one.mean() <= both.mean() < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 1500)


@pytest.mark.slow
@pytest.mark.parametrize("quiet", [False, True])
def test_one_more_subject_is_no_cliff(quiet):
    noise = np.geomspace(0.1, 10, 50, dtype=np.float32) ** (0.5 * quiet)
    loading = noise * np.eye(50, dtype=np.float32)[0] * (4 if quiet else 1.5) ** 0.5

    def found(key, m):
        x = noise[None] * jax.random.normal(jax.random.fold_in(key, 1), (202, 50))
        x += jax.random.normal(jax.random.fold_in(key, 2), (101, 1)).repeat(2, 0) * loading[None]
        groups = np.arange(202) // 2
        return sj.choose_rank(key, x, groups, num_groups=101, where=groups < m).rank > 0

    powers = jax.jit(lambda m: jax.lax.map(lambda key: found(key, m), keys(40)).mean())
    before, after = powers(100), powers(101)
    assert min(before, after) > 0.5 and abs(after - before) < 3 * np.sqrt(2 * 0.25 / 40)


def test_planted_ranks_are_found_in_wide_data_and_bad_values_are_flagged():
    x, groups = rows_of(make_views(m=30, n=4, d=200, rank=3))
    assert sj.choose_rank(KEY, x, groups, num_groups=30).rank == 3
    assert sj.choose_rank(KEY, x, groups - 1, num_groups=30).rank == -1
    x[3, 3] = np.nan
    assert sj.choose_rank(KEY, x, groups, num_groups=30).rank == -1
    assert sj.wide_spectral_metric(x, groups, num_groups=30, rank=3).rank == -1


@pytest.mark.usefixtures("optimised")
@pytest.mark.full
@pytest.mark.parametrize(
    ("counts", "dim", "df", "loudest"),
    [
        ([4] * 10, 60, 1000, 10),
        ([4] * 30, 8, 1000, 10),
        ([1, 2, 3, 10] * 8, 8, 1, 1),
        ([1, 2, 3, 10] * 3, 60, 1, 1),
        ([2] * 7 + [8] * 10, 10, 3, 1),
        ([3] * 3, 200, 1000, 1),
    ],
)
def test_the_level_holds_with_a_noisy_subject_and_heavy_tails(counts, dim, df, loudest):
    groups = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(1).standard_t(df, (1000, len(groups), dim))
    x = 3 + noise * np.where(groups == 0, loudest, 1)[:, None]
    ranks = jax.lax.map(
        lambda a: sj.choose_rank(*a, groups, num_groups=len(counts)).rank, (keys(1000), x)
    )
    assert ranks.min() == 0
    assert (ranks > 0).mean() <= 0.05 + 3 * np.sqrt(0.05 * 0.95 / 1000)
