import itertools
import os

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import ssml_jax as sj
from tests.helpers import KEY, assert_mean, assert_rate, blobs, keys

both = pytest.mark.parametrize("exponent", [1, 2])


def definition(z, y, exponent):
    d, a, b = cdist(z, z) ** exponent, y == 1, y == 0
    within = sum(d[g][:, g].sum() / (g.sum() * (g.sum() - 1)) for g in (a, b))
    return 2 * d[a][:, b].mean() - within


@pytest.mark.quick
@both
@pytest.mark.filterwarnings("ignore:The energy distance is not guaranteed")
def test_matches_dcor(exponent, x64):
    import dcor  # Its first import compiles for half a minute, so only this worker pays.

    z = blobs(0, 1301, dim=3, separation=1)[0].astype(float)
    y = np.arange(1301) % 3 == 0
    expected = dcor.energy_distance(z[y], z[~y], exponent=exponent, estimation_stat="u_statistic")
    assert sj.energy_statistic(z, y, exponent=exponent) == pytest.approx(expected, rel=1e-9)


@pytest.mark.quick
def test_known_values():
    pixels = np.array([[0, 0], [10, 0], [200, 0], [250, 0]], np.uint8)
    assert sj.energy_statistic(pixels, [0, 0, 1, 1], exponent=1) == pytest.approx(380)
    assert sj.energy_statistic([0, 2, 5, 6, 10], [0, 0, 1, 1, 1], exponent=1) == pytest.approx(
        20 / 3
    )


@pytest.mark.quick
@both
@given(seed=st.integers(0, 1000))
def test_order_offset_and_swapped_labels_change_nothing(exponent, seed):
    z, y = blobs(seed, 20, 2)
    z, order = np.round(z * 256) / 256, np.random.default_rng(seed).permutation(20)
    moved = sj.energy_statistic(z[order] + 1e4, 1 - y[order], exponent=exponent)
    assert moved == pytest.approx(definition(z, y, exponent), rel=1e-4)


@pytest.mark.quick
@both
def test_pvalue_matches_full_enumeration_with_many_ties(exponent):
    z = np.array([0, 0, 1, 0, 1, 1, 2, 1, 2])[:, None] * 0.1
    y = np.array([0, 0, 0, 0, 1, 1, 1, 1, 1])
    labellings = [np.isin(range(9), c).astype(int) for c in itertools.combinations(range(9), 5)]
    exact = np.mean(
        [definition(z, p, exponent) >= definition(z, y, exponent) - 1e-12 for p in labellings]
    )
    pvalue = sj.energy_test(KEY, z, y, exponent=exponent, num_permutations=19_999).pvalue
    assert abs(pvalue - exact) < 4 * np.sqrt(exact * (1 - exact) / 19_999)


@both
def test_ties_and_the_smallest_pvalue(exponent):
    y = np.arange(10) // 5
    assert sj.energy_test(KEY, np.full((10, 2), 0.3), y, exponent=exponent).pvalue == 1
    z = np.float32([0.1, 0.2, 0.3, 9.1, 9.2, 9.3])
    pvalue = sj.energy_test(KEY, z, np.arange(6) // 3, exponent=exponent).pvalue
    assert abs(pvalue - 0.1) < 4 * np.sqrt(0.09 / 999)
    far = sj.energy_test(KEY, *blobs(0, 60, 2, separation=20), exponent=exponent)
    assert far.pvalue == pytest.approx(0.001)


@pytest.mark.skipif(
    "disable_new_fusion_emitters" in os.environ.get("XLA_FLAGS", ""),
    reason="XLA's older code generator takes minutes on it, so CI runs it with the usual one",
)
def test_permutations_in_several_chunks(optimised):
    z, y = blobs(0, 20_000, 2, separation=0)
    gap = z[y == 1].mean(axis=0) - z[y == 0].mean(axis=0)
    exact = np.exp(-5000 * gap @ np.linalg.solve(np.cov(z.T), gap) / 2)
    assert abs(sj.energy_test(KEY, z, y).pvalue - exact) < 4 * np.sqrt(0.25 / 999)


@pytest.mark.quick
@both
def test_size_under_the_null(exponent):
    def pvalue(key):
        data, test = jax.random.split(key)
        z, y = jax.random.normal(data, (15, 2)), np.arange(15) < 6
        return sj.energy_test(test, z, y, exponent=exponent, num_permutations=39).pvalue

    assert_rate(np.asarray(jax.vmap(pvalue)(keys(4000))) < 0.051, 0.05)


@both
@pytest.mark.parametrize(
    ("value", "y"),
    [
        (np.nan, [0, 0, 0, 1, 1, 1]),
        (np.inf, [0, 0, 0, 1, 1, 1]),
        (1.0, [0, 1, 1, 1, 1, 1]),
        (1.0, [0, 0, -1, 1, 1, 1]),
        (1.0, [0, 0, 0.5, 1, 1, 1]),
    ],
)
def test_bad_values_give_nan(exponent, value, y):
    z = np.array([value, 0, 2, 5, 6, 9])
    result = sj.energy_test(KEY, z, y, exponent=exponent)
    assert np.isnan(
        [result.statistic, result.pvalue, sj.energy_statistic(z, y, exponent=exponent)]
    ).all()


@both
def test_gradient_at_a_repeated_row_is_finite(exponent):
    z = np.float32([[0, 0], [0, 0], [1, 2], [3, 1]])
    gradient = jax.grad(lambda z: sj.energy_statistic(z, [0, 0, 1, 1], exponent=exponent))(z)
    assert np.isfinite(gradient).all()
    assert gradient.any()


@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
def test_permuting_whole_subjects_keeps_the_size_and_permuting_rows_does_not():
    groups = np.repeat(np.arange(20), [3, 9] * 10)

    def pvalues(key):
        effect_key, noise_key, label_key, test_key = jax.random.split(key, 4)
        z = jax.random.normal(effect_key, (20, 2))[groups]
        z += 0.3 * jax.random.normal(noise_key, z.shape)
        y = jax.random.permutation(label_key, np.arange(20) % 2)[groups]
        subjects = sj.energy_test(test_key, z, y, num_permutations=99, groups=groups, num_groups=25)
        return subjects.pvalue, sj.energy_test(test_key, z, y, num_permutations=99).pvalue

    subjects, rows = jax.lax.map(pvalues, keys(1500))
    assert_rate(subjects < 0.051, 0.05)
    assert (rows < 0.051).mean() > 0.4


def test_a_subject_with_both_labels_gives_nan():
    z, groups = np.arange(8.0), np.arange(8) // 2
    test = sj.energy_test(KEY, z, [0, 0, 0, 1, 1, 1, 1, 1], groups=groups, num_groups=4)
    assert np.isnan(test.pvalue)


def test_columns_as_pandas_holds_them():
    z, y = np.array([0.0, 2, 5, 6, 10]), np.array([0, 0, 1, 1, 1])
    mixed = sj.energy_statistic(z.astype(object), y.astype(object), exponent=1)
    assert mixed == pytest.approx(20 / 3)
    assert np.isnan(sj.energy_statistic(np.ma.masked_equal(z, 6), y))
    with pytest.raises(ValueError, match="y needs numbers.*'drug'.*factorize"):
        sj.energy_statistic(z, np.where(y, "placebo", "drug").astype(object))
    with pytest.raises(ValueError, match="z holds times"):
        sj.energy_statistic(z.astype("timedelta64[D]"), y)


def by_subject(z, groups, y, exponent):
    """E and its studentised form, from the mean distances between subjects."""
    shares = np.eye(groups.max() + 1)[groups] / np.bincount(groups)
    d = shares.T @ cdist(z, z) ** exponent @ shares
    own = d.diagonal()
    if exponent == 1:  # Only so much of a far row's length counts in the spread.
        lengths = np.linalg.norm(z - np.quantile(z[::2], 0.5, axis=0, method="lower"), axis=1)
        excess = np.add.outer(lengths, lengths) - 6 * np.exp(np.log(lengths).mean())
        own = (shares.T @ np.maximum(cdist(z, z), excess) @ shares).diagonal()
    d = d - np.add.outer(own, own) / 2
    np.fill_diagonal(d, 0)
    within = [(d[g][:, g].sum() / (g.sum() * (g.sum() - 1)), g.sum()) for g in (y, ~y)]
    energy = 2 * d[y][:, ~y].mean() - within[0][0] - within[1][0]
    return energy, energy / sum(mean / size for mean, size in within)


@pytest.mark.quick
@both
def test_subjects_are_the_units_of_the_statistic_and_of_the_pvalue(exponent):
    groups, y = np.repeat(np.arange(9), [1, 2, 1, 5, 4, 6, 3, 2, 4]), np.arange(9) < 3
    z = blobs(0, 28)[0] * np.where(y[groups], 2, 1)[:, None]
    labellings = [np.isin(range(9), c) for c in itertools.combinations(range(9), 3)]
    energy, score = by_subject(z, groups, y, exponent)
    exact = np.mean([by_subject(z, groups, p, exponent)[1] >= score for p in labellings])
    options = {"exponent": exponent, "num_permutations": 19_999, "num_groups": 12}
    test = sj.energy_test(KEY, z, y[groups], groups=groups, **options)
    assert test.statistic == pytest.approx(energy, rel=1e-4)
    assert abs(test.pvalue - exact) < 4 * np.sqrt(exact * (1 - exact) / 19_999)


@pytest.mark.usefixtures("optimised")
@pytest.mark.full
@both
@pytest.mark.parametrize(
    ("rows", "first_arm", "df"),
    [
        ([2] * 7 + [20] * 33, 10, 1000),
        ([12] * 10 + [3] * 30, 10, 1000),
        ([1] * 10 + [10] * 30, 10, 1000),
        ([1] * 10 + [10] * 30, 10, 3),
        ([2] * 7 + [20] * 33, 10, 1),
        ([1] * 5 + [8] * 20, 5, 3),
    ],
)
def test_the_level_holds_with_unequal_rows_and_heavy_tails(exponent, rows, first_arm, df):
    groups, rng = np.repeat(np.arange(len(rows)), rows), np.random.default_rng(1)
    z = rng.standard_t(df, (1000, len(rows), 10))[:, groups] + rng.standard_t(
        df, (1000, len(groups), 10)
    )
    options = {
        "groups": groups,
        "num_groups": len(rows),
        "exponent": exponent,
        "num_permutations": 99,
    }
    tests = jax.lax.map(
        lambda x: sj.energy_test(*x, groups < first_arm, **options), (keys(1000), z)
    )
    assert tests.rejects(0.05).mean() <= 0.05 + 3 * np.sqrt(0.05 * 0.95 / 1000)
    assert_mean(tests.statistic, 0)


@both
def test_one_huge_cell_gives_the_float64_answer(exponent):
    y = np.arange(40) // 20
    z = np.random.default_rng(0).normal(size=(40, 3)) + 1.5 * y[:, None]
    z[25, 1] = 99999999
    test = sj.energy_test(KEY, z, y, exponent=exponent)
    assert test.pvalue == pytest.approx(0.001)
    assert test.statistic == pytest.approx(definition(z, y, exponent), rel=1e-3)
    z[3, 1] = 99999999
    assert np.isnan(sj.energy_test(KEY, z, y, exponent=exponent).pvalue)


@pytest.mark.parametrize(("count", "level"), [(19, 0.05), (99, 0.01), (999, 0.001)])
def test_the_smallest_pvalue_meets_its_level_and_a_failed_test_is_no_acceptance(count, level):
    z, y = blobs(0, 60, 2, separation=20)
    test = sj.energy_test(KEY, z, y, num_permutations=count)
    assert float(test.pvalue) <= level
    assert test.rejects(level) == 1
    assert sj.EnergyTest(test.statistic, test.pvalue).rejects(0.99 * level) == 0
    with pytest.raises(ValueError, match="no p-value below"):
        test.rejects(0.99 * level)
    with pytest.warns(UserWarning, match="from 0 to 1"):
        assert np.isnan(sj.energy_test(KEY, z, np.arange(60) % 4, num_permutations=count).rejects())
