import re

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform
from scipy.stats import levene, permutation_test, t, ttest_ind, ttest_rel
from sklearn.metrics import pairwise_distances

import ssml_jax as sj
from experiments.wang import arms
from ssml_jax.estimators import SpectralMetric, compare_groups
from ssml_jax.tasks.permanova.effect import student_quantile
from tests.helpers import assert_rate, keys

RNG = np.random.default_rng(0)
LABELS, SUBJECTS = np.repeat([0, 1, 2], [12, 18, 30]), np.arange(60) // 3
X = RNG.gamma(2, size=(60, 5)) + 0.5 * np.eye(3, 5)[LABELS]


@pytest.mark.parametrize("distance", ["euclidean", "braycurtis"])
def test_the_pseudo_f_and_r2_are_scikit_bios(distance):
    from skbio.stats.distance import DistanceMatrix, permanova

    jax.config.update("jax_enable_x64", False)  # Importing scikit-bio turns it on.
    matrix = squareform(pdist(X, distance))
    f = permanova(DistanceMatrix(matrix), LABELS, permutations=0)["test statistic"]
    named = compare_groups(X, LABELS, distance=distance)
    given = compare_groups(matrix, LABELS, distance="precomputed")
    for result in (named, given):
        assert (result.statistic, result.r2) == pytest.approx((f, 2 * f / (2 * f + 57)))
    assert named.pvalue == given.pvalue and named.interval == pytest.approx(given.interval)
    pair = permanova(DistanceMatrix(matrix[:30, :30]), LABELS[:30], permutations=0)
    assert named.pairwise.statistic[0] == pytest.approx(pair["test statistic"])
    ordered = named.pairwise.sort_values("pvalue")
    holm = np.minimum(np.maximum.accumulate(ordered.pvalue * [3, 2, 1]), 1)
    np.testing.assert_allclose(ordered.adjusted_pvalue, holm)


def test_covariates_agree_with_least_squares():
    age, site = RNG.normal(size=60) + LABELS, RNG.choice(["a", "b", "c"], 60)
    frame = pd.DataFrame({"age": 1e9 + age, "site": site})
    reduced = np.column_stack([age, pd.get_dummies(site)]).astype(float)
    designs = np.ones((60, 1)), reduced, np.hstack([reduced, np.eye(3)[LABELS]])
    total, before, after = (np.square(X - d @ np.linalg.lstsq(d, X)[0]).sum() for d in designs)
    result = compare_groups(X, LABELS, covariates=frame.assign(again=site), pairwise=False)
    assert result.r2 == pytest.approx((before - after) / total, rel=1e-5)
    assert result.statistic == pytest.approx((before - after) / 2 / (after / 54), rel=1e-5)


def test_small_designs_have_the_exact_p_value_and_say_how_they_permuted():
    a, b = X[:8, 0], X[:8, 0] + X[8:16, 1] - 1.2
    x, labels = np.concatenate([a, b])[:, None], np.arange(16) // 8
    for subjects, kind, word, t_test in [
        (None, "independent", "between", ttest_ind),
        (np.arange(16) % 8, "samples", "within", ttest_rel),
    ]:
        options = {"permutation_type": kind, "n_resamples": np.inf, "alternative": "greater"}
        exact = permutation_test((a, b), lambda a, b: abs(a.mean() - b.mean()), **options).pvalue
        result = compare_groups(x, labels, subjects, n_permutations=19_999)
        assert result.permuted == f"{word} subjects"
        assert abs(result.pvalue - exact) < 4 * np.sqrt(exact / 19_999)
        assert t_test(a, b).statistic ** 2 == pytest.approx(result.statistic)


@given(st.integers(0, 99), st.sampled_from([1e-9, 1.0, 1e9]))
def test_units_offsets_and_names_change_nothing(seed, scale):
    x = np.random.default_rng(seed).normal(size=(60, 5))
    a = compare_groups(x, LABELS, SUBJECTS, pairwise=False)
    b = compare_groups((x + 1e4) * scale, np.array(list("zyx"))[LABELS], -SUBJECTS, pairwise=False)
    assert (a.pvalue, a.r2, *a.interval) == pytest.approx((b.pvalue, b.r2, *b.interval))


def test_a_learnt_distance_is_the_euclidean_one_of_its_points():
    metric = SpectralMetric(2).fit(X + X[SUBJECTS], SUBJECTS)
    expected = compare_groups(metric.transform(X), LABELS).r2
    for distance in (metric, metric.metric_):
        assert compare_groups(X, LABELS, distance=distance).r2 == pytest.approx(expected)


@pytest.mark.parametrize("freedom", [1, 2.5, 30, 5000])
def test_the_intervals_quantile_is_students(freedom):
    found = student_quantile(np.float32(0.95), jax.numpy.float32(freedom))
    assert found == pytest.approx(t.ppf(0.975, freedom), rel=1e-3)


def test_an_effect_is_taken_within_the_strata():
    site = np.arange(60) % 6 <= 2 * LABELS
    x, options = (
        np.random.default_rng(1).normal(size=(60, 5)) + 3 * site[:, None],
        {"pairwise": False},
    )
    a, b = (compare_groups(x, LABELS, **{k: site}, **options) for k in ("strata", "covariates"))
    assert (a.r2, a.statistic) == pytest.approx((b.r2, b.statistic))
    assert a.interval[0] == 0 and a.r2 < 0.03 < 0.1 < compare_groups(x, LABELS, **options).r2


def test_the_test_of_spreads_is_levenes_in_one_dimension_and_ignores_a_shift():
    x = np.random.default_rng(1).normal(size=(60, 1)) * np.array([1.0, 1.0, 1.7])[LABELS, None]
    expected = levene(*np.split(x[:, 0], [12, 30])).pvalue
    found = compare_groups(x, LABELS, n_permutations=9999, pairwise=False).spread_pvalue
    assert expected / 2 < found < 2 * expected
    moved = squareform(pdist(x + 9 * LABELS[:, None]))
    options = {"distance": "precomputed", "n_permutations": 9999, "pairwise": False}
    assert compare_groups(moved, LABELS, **options).spread_pvalue == pytest.approx(found, abs=1e-3)


@pytest.mark.parametrize("count", [11, 7])
def test_many_arms_that_are_far_apart_all_differ(count):
    labels = np.repeat(np.arange(count), 10)
    x = RNG.normal(size=(len(labels), 2)) + 20 * labels[:, None]
    level = 0.05 if count == 11 else 0.01
    assert (compare_groups(x, labels, level=level).pairwise.adjusted_pvalue <= level).all()


def test_distances_as_people_hold_them():
    noise, arm = np.random.default_rng(0).normal(size=(20, 30)), np.repeat(["a", "b"], 10)
    full, unit = squareform(pdist(noise)), noise / np.linalg.norm(noise, axis=1, keepdims=True)
    for matrix in (np.tril(full), np.triu(full), pairwise_distances(noise)):
        result = compare_groups(matrix, arm, distance="precomputed")
        assert result.r2 == pytest.approx(0.04057, abs=1e-5) and result.pvalue > 0.7
    cosine = compare_groups(1 - unit @ unit.T, arm, distance="precomputed")
    assert cosine.statistic == pytest.approx(0.69201, abs=1e-5)
    rng, chances = (
        np.random.default_rng(0),
        np.where((arm == "a")[:, None] == (np.arange(30) < 15), 0.7, 0.4),
    )
    counts = (rng.random((20, 30)) < chances) * np.ceil(rng.lognormal(2, 1.5, (20, 30)))
    for table in (counts, counts / counts.sum(axis=1, keepdims=True)):
        assert compare_groups(table, arm, distance="dice").statistic == pytest.approx(
            4.3753, abs=1e-4
        )
    yule = [compare_groups(x, arm, distance="yule").r2 for x in (counts, counts > 0)]
    assert yule[0] == yule[1]


def test_a_pure_function_refuses_look_alike_ids_and_an_arm_of_one():
    with pytest.raises(ValueError, match="differ only in case"):
        sj.verification_scores(X[:4], ["a", "A", "b", "b"])
    assert np.isnan(sj.permanova(keys(1)[0], X, np.arange(60) == 0, num_labels=2).pvalue)


def test_identical_rows_give_a_p_value_of_one():
    assert compare_groups(np.ones((60, 5)), LABELS).pvalue == 1
    assert compare_groups(X[SUBJECTS], np.arange(60) % 3, SUBJECTS).pvalue == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["a"] * 60}, "1 arm"),
        ({"labels": [None, *LABELS[1:]]}, "labels has no id at row 0"),
        ({"strata": LABELS}, "confounded with the strata"),
        ({"covariates": LABELS.astype(str)}, "confounded with the covariates"),
        ({"covariates": np.where(X[:, 0] > 3, np.nan, 1)}, "covariate 0 is missing"),
        ({"subjects": SUBJECTS, "strata": np.arange(60) % 2}, "Subject .*0.* is in several strata"),
        ({"X": X - 1, "distance": "bray-curtis"}, "takes nothing negative"),
        ({"X": X @ X.T, "distance": "precomputed"}, "distance to itself"),
        ({"X": np.where(X > 6, np.nan, X)}, "NaN at row.*SpectralMetric"),
        ({"labels": pd.Series(LABELS), "subjects": pd.Series(SUBJECTS)[::-1]}, "different indexes"),
        ({"level": 0.95}, "such as 0.05"),
        ({"X": squareform(pdist(X))}, 'pass distance="precomputed"'),
        ({"X": np.tril(squareform(pdist(X)))}, 'pass distance="precomputed"'),
        ({"X": pairwise_distances(X), "distance": "braycurtis"}, 'pass distance="precomputed"'),
        ({"X": np.corrcoef(X)}, "matrix of similarities"),
        ({"labels": ["one", *LABELS[1:]]}, "'one' has one subject"),
        ({"labels": SUBJECTS > 0, "subjects": SUBJECTS}, "has one subject"),
        ({"labels": X[:, 0].round(1)}, "looks continuous"),
        ({"labels": np.repeat(np.arange(20, 30), [2] * 6 + [12] * 4)}, "looks continuous"),
        ({"labels": ["Placebo"] + ["placebo"] * 29 + ["drug"] * 30}, "'Placebo' and 'placebo'"),
        ({"subjects": ["S\xa00", *(f"S {i}" for i in SUBJECTS[1:])]}, r"'S\\xa00' and 'S 0'"),
        ({"strata": ["a\u200b", "a", "b"] * 20}, "strata has both"),
    ],
)
def test_what_cannot_be_tested_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        compare_groups(**{"X": X, "labels": LABELS} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subjects": np.arange(60) // 10, "labels": np.arange(60) // 30}, "below about 0.1"),
        ({"covariates": LABELS == 0}, "only 1 of the 2 independent"),
        ({"subjects": np.arange(60) // 4, "within": True}, "only 1 of the 15 subjects"),
        ({"X": np.where(X[3, 1] == X, 12345, X)}, "12345 at row 3, column 1"),
    ],
)
def test_a_weak_design_gives_a_warning(options, message):
    with pytest.warns(UserWarning) as caught:
        compare_groups(**{"X": X, "labels": LABELS, "pairwise": False} | options)
    assert any(re.search(message, str(warning.message)) for warning in caught)


@pytest.mark.full
@pytest.mark.parametrize("name", arms.DESIGNS)
@pytest.mark.usefixtures("optimised")
def test_the_level_is_kept_and_an_effect_is_found(name):
    run = jax.jit(jax.vmap(lambda key, x: arms.replicate(key, name, x)["permanova"], (0, None)))
    batches = keys(1000).reshape(20, 50)
    assert_rate(np.concatenate([run(batch, 0.0) for batch in batches]), 0.05, standard_errors=3)
    assert run(batches[0], 1.5).mean() > 0.3


@pytest.mark.full
@pytest.mark.parametrize("name", arms.SPREADS)
@pytest.mark.usefixtures("optimised")
def test_a_small_wide_or_skewed_arm_keeps_the_level(name):
    found = jax.lax.map(lambda key: arms.uneven(key, name, 0.0), keys(1000), batch_size=50)
    most = 0.05 + 3 * np.sqrt(0.05 * 0.95 / 1000)
    assert found["permanova"].mean() < most
    if (design := arms.SPREADS[name])[0] == 2:
        assert np.isnan(found["spreads"]).all()
    else:
        assert (found["spreads"].mean() < most) == (design[-1] == 1)


@pytest.mark.full
@pytest.mark.usefixtures("optimised")
def test_the_interval_covers_and_permuting_rows_would_not_keep_the_level():
    def run(key):
        a, b = jax.random.split(key)
        noise = jax.random.normal(a, (20, 5))[SUBJECTS] + jax.random.normal(b, (60, 5))
        shifted = noise + np.float32(2 * np.eye(3, 5)[LABELS])
        test = sj.permanova(key, shifted, LABELS, num_labels=3, groups=SUBJECTS, num_groups=20)
        return test.interval, sj.permanova(key, noise, LABELS, num_labels=3).pvalue

    intervals, wrong = jax.device_get(jax.lax.map(run, keys(400)))
    explained = (2 * np.eye(3)[LABELS]).var(axis=0).sum()
    for truth, least, most in [(explained / (explained + 10), 0.95 - 0.033, 1), (0.6, 0, 0.2)]:
        assert least <= ((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])).mean() <= most
    assert (wrong <= 0.05).mean() > 0.2
