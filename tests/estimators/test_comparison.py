import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform
from scipy.stats import permutation_test, t, ttest_ind

import ssml_jax as sj
from experiments.wang import arms
from ssml_jax.estimators import SpectralMetric, compare_groups
from ssml_jax.tasks.effect import student_quantile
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
    for subjects, kind, word in [
        (None, "independent", "between"),
        (np.arange(16) % 8, "samples", "within"),
    ]:
        options = {"permutation_type": kind, "n_resamples": np.inf, "alternative": "greater"}
        exact = permutation_test((a, b), lambda a, b: abs(a.mean() - b.mean()), **options).pvalue
        result = compare_groups(x, labels, subjects, n_permutations=19_999)
        assert result.permuted == f"{word} subjects"
        assert abs(result.pvalue - exact) < 4 * np.sqrt(exact / 19_999)
    assert ttest_ind(a, b).statistic ** 2 == pytest.approx(result.statistic)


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
        ({"subjects": np.arange(60) // 4}, "only 1 of the 15 subjects"),
        ({"X": np.where(X[3, 1] == X, 99999, X)}, "99999 at row 3, column 1"),
        ({"X": squareform(pdist(X))}, "looks like a matrix of distances"),
    ],
)
def test_a_weak_design_gives_a_warning(options, message):
    with pytest.warns(UserWarning) as caught:
        compare_groups(**{"X": X, "labels": LABELS, "pairwise": False} | options)
    assert any(message in str(warning.message) for warning in caught)


@pytest.mark.slow
@pytest.mark.parametrize("name", arms.DESIGNS)
def test_the_level_is_kept_and_an_effect_is_found(name):
    run = jax.jit(jax.vmap(lambda key, x: arms.replicate(key, name, x)["permanova"], (0, None)))
    batches = keys(1000).reshape(20, 50)
    assert_rate(np.concatenate([run(batch, 0.0) for batch in batches]), 0.05, standard_errors=3)
    assert run(batches[0], 1.5).mean() > 0.3


@pytest.mark.slow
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
