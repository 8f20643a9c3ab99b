import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from experiments.real import strangers
from ssml_jax import plot
from ssml_jax.estimators import (
    SpectralMetric,
    SubjectMatcher,
    load_matcher,
    load_metric,
    save_matcher,
    save_metric,
)
from tests.helpers import assert_mean, repeated_rows, two_covariances

X, IDS = repeated_rows(0, noise=0.3)
NEW = repeated_rows(1, noise=0.3)[0]


def with_gaps(x, seed=0):
    return np.where(np.random.default_rng(seed).random(x.shape) < 0.2, np.nan, x)


@pytest.fixture
def matcher():
    return SubjectMatcher().fit(X, groups=IDS)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator", [SubjectMatcher(), SpectralMetric(missing="use", marginals="normal")], ids=repr
)
def test_scikit_learns_checks(estimator):
    check_estimator(estimator)


def test_similarity_is_a_likelihood_ratio_in_the_users_units():
    units = np.geomspace(1e-3, 1e3, 6)
    matcher = SubjectMatcher(shrinkage=0.1, signal_floor=0.5, standardize=True, marginals=None)
    found = matcher.fit(X * units + 1e6, IDS).similarity(NEW[:1] * units + 1e6, NEW * units + 1e6)
    signal, noise = two_covariances(X / X.std(axis=0), IDS, 0.1, 0.5)
    z, total = (NEW - X.mean(axis=0)) / X.std(axis=0), signal + noise
    pairs = np.hstack([z[[0] * len(z)], z])
    one, two = (
        multivariate_normal(cov=np.block([[total, b], [b, total]])).logpdf(pairs)
        for b in (signal, 0 * signal)
    )
    np.testing.assert_allclose(found[0], one - two, rtol=1e-3, atol=1e-3)


def test_enrolling_naming_and_none_of_these(matcher):
    assert (matcher.predict(X) == IDS).mean() > 0.8
    names, known = np.array([f"p{i}" for i in IDS]), (np.arange(96) % 4 < 3) & (IDS < 4)
    matcher.enroll(NEW[known][:5], names[known][:5]).enroll(NEW[known][5:], names[known][5:])
    assert matcher.subjects_.tolist() == ["p0", "p1", "p2", "p3"]
    in_steps = matcher.predict(NEW, threshold=1.0)
    matcher.enroll(NEW[known], names[known], reset=True)
    np.testing.assert_array_equal(matcher.predict(NEW, threshold=1.0), in_steps)
    assert matcher.predict(NEW[3:16:4]).tolist() == ["p0", "p1", "p2", "p3"]
    answers = matcher.predict(NEW[16:], false_accept_rate=0.05, unknown="nobody")
    assert (answers == "nobody").mean() > 0.8
    with pytest.raises(ValueError, match="too small to calibrate"):
        matcher.threshold(1e-9)
    with pytest.raises(ValueError, match="276 pairs of 24 subjects"):
        matcher.threshold(0.001)
    with pytest.raises(ValueError, match="names has no id at row 1"):
        matcher.enroll(NEW[:2], ["a", None])


def test_the_score_the_picture_and_a_threshold_from_given_subjects(matcher):
    scores, pairs = matcher.similarity(NEW), np.triu_indices(96, 1)
    same = (IDS[:, None] == IDS)[pairs]
    assert matcher.score(NEW, IDS) == pytest.approx(roc_auc_score(same, scores[pairs]), abs=1e-5)
    accepted = scores[pairs][~same] > matcher.threshold(0.05, NEW, IDS)
    assert accepted.sum() + 1 == int(0.05 * (len(accepted) + 1))
    assert (np.diff(plot.detection_errors(matcher).lines[0].get_ydata()) >= 0).all()


@pytest.mark.slow
@pytest.mark.parametrize(("dim", "gaps"), [(6, False), (6, True), (600, False)])
@pytest.mark.usefixtures("optimised")
def test_the_threshold_holds_its_rate_on_new_subjects(dim, gaps):
    rates, wrong = [], []
    for seed in range(12):
        x, new = (repeated_rows(2 * seed + i, dim=dim, noise=1 + dim / 200)[0] for i in (0, 1))
        x, new = (with_gaps(x, seed), with_gaps(new, seed + 50)) if gaps else (x, new)
        matcher = SubjectMatcher(missing="use" if gaps else "raise").fit(x, IDS)
        different = matcher.similarity(new)[IDS[:, None] < IDS]
        rates.append((different > matcher.threshold(0.05)).mean())
        wrong.append((different > matcher.threshold(0.2)).mean())
    limit = 0.05 + 3 * np.std(rates, ddof=1) / np.sqrt(12)
    assert 0.01 < np.mean(rates) < limit < np.mean(wrong)


@pytest.mark.slow
def test_it_beats_the_euclidean_distance_with_few_subjects_and_thousands_of_columns():
    (x, ids), (new, _) = (repeated_rows(s, 20, dim=2000, rank=40, noise=12) for s in (0, 1))
    same = (ids[:, None] == ids)[pairs := np.triu_indices(80, 1)]
    euclidean = roc_auc_score(same, -np.square(new[:, None] - new).sum(axis=2)[pairs])
    assert SubjectMatcher().fit(x, ids).score(new, ids) > euclidean + 0.1


def test_the_fit_with_gaps_is_the_same_in_any_row_order():
    x, order = with_gaps(X), np.random.default_rng(0).permutation(96)
    a, b = (SpectralMetric(missing="use").fit(x[o], IDS[o] * 7) for o in (order, order[::-1]))
    np.testing.assert_allclose(a.transform(x), b.transform(x), atol=1e-3)
    np.testing.assert_allclose(a.transform(x[:1]), a.transform(x)[:1], atol=1e-8)
    plain, ready = (SpectralMetric(missing=m).fit(X, IDS) for m in ("raise", "use"))
    np.testing.assert_array_equal(plain.components_, ready.components_)
    assert np.isfinite(ready.transform(x)).all()


@pytest.mark.slow
def test_using_the_observed_cells_beats_mean_imputation():
    gains = []
    for seed in range(6):
        x, new = (with_gaps(repeated_rows(seed + i, dim=12)[0], seed + i) for i in (0, 10))
        imputed = make_pipeline(SimpleImputer(), SpectralMetric()).fit(x, IDS).score(new, IDS)
        gains.append(SpectralMetric(missing="use").fit(x, IDS).score(new, IDS) - imputed)
    assert np.mean(gains) > 3 * np.std(gains, ddof=1) / np.sqrt(6)


@pytest.mark.parametrize("kind", [SpectralMetric, SubjectMatcher])
def test_empty_rows_and_columns_and_infinities_are_named(kind):
    frame = pd.DataFrame(X, columns=list("abcdef")).rename(index="r{}".format)
    for table, message in [
        (frame.assign(c=np.nan), "column 'c' has no observed cell"),
        (frame.mask(frame == frame.loc["r5"]), "row 'r5' has no observed cell"),
        (frame.replace({X[0, 0]: np.nan, X[2, 1]: np.inf}), "infinity at row r2, column 'b'"),
    ]:
        with pytest.raises(ValueError, match=message):
            kind(missing="use").fit(table, IDS)
    with pytest.raises(ValueError, match='missing="use"'):
        kind().fit(with_gaps(X), IDS)


def test_normal_scores_ignore_an_increasing_map_and_are_saved(tmp_path):
    x = with_gaps(X)
    a, b = (
        SpectralMetric(marginals="normal", missing="use").fit(t, IDS) for t in (x, np.exp(9 * x))
    )
    np.testing.assert_allclose(a.transform(x), b.transform(np.exp(9 * x)), atol=1e-4)
    save_metric(tmp_path / "m.npz", a)
    loaded = load_metric(tmp_path / "m.npz")
    np.testing.assert_array_equal(loaded.transform(with_gaps(NEW)), a.transform(with_gaps(NEW)))
    pd.testing.assert_series_equal(loaded.importances(), a.importances())


@pytest.mark.parametrize("names", [["a", "b"], [2**60, 2**60 + 1], [("x", 1), ("x", 2)], [1, "1"]])
def test_a_matcher_comes_back_whole(matcher, tmp_path, names):
    save_matcher(tmp_path / "m.npz", matcher.enroll(NEW[[0, 4]], names))
    loaded = load_matcher(tmp_path / "m.npz")
    assert vars(loaded).keys() == vars(matcher).keys()
    assert loaded.predict(NEW[[1, 5]]).tolist() == names
    assert loaded.threshold(0.05) == matcher.threshold(0.05)
    np.testing.assert_array_equal(loaded.similarity(NEW), matcher.similarity(NEW))
    pd.testing.assert_frame_equal(loaded.validation_, matcher.validation_)
    with pytest.raises(ValueError, match="has the format 'ssml_jax matcher'"):
        load_metric(tmp_path / "m.npz")


def test_top1_scoring_picks_by_the_top1_rate():
    metric = SpectralMetric(scoring="top1", shrinkage=0.1).fit(X, IDS)
    table = metric.validation_
    assert table.top1[table.chosen].item() >= table.top1.max() - 0.02 > table.top1.min()
    distances = np.square((z := metric.transform(NEW))[:, None] - z).sum(axis=2) + 1e9 * np.eye(96)
    assert metric.score(NEW, IDS) == pytest.approx((IDS[distances.argmin(axis=1)] == IDS).mean())


def test_importances_are_what_shuffling_a_column_does_in_any_units():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    a, b = (SpectralMetric(standardize=True).fit(frame * u, IDS) for u in (1, 10.0 ** np.arange(6)))
    pd.testing.assert_series_equal(a.importances(), b.importances(), atol=1e-4)
    moves = {
        name: np.mean(
            [
                np.square(a.transform(frame.assign(**{name: np.roll(x, k)})) - a.transform(frame))
                for k in range(96)
            ]
        )
        for name, x in frame.items()
    }
    np.testing.assert_allclose(a.feature_importances_, pd.Series(moves) / sum(moves.values()))


def test_the_reliability_of_each_direction_is_the_models():
    metric, found = SpectralMetric(2).fit(X, IDS), []
    for seed in range(10, 50):
        found.append(metric.reliability(*repeated_rows(seed, 96, noise=0.3)).reliability[:2])
    signal, total = (
        metric.transform(repeated_rows(0, 10**5, 1, noise=s)[0]).var(0) for s in (0, 0.3)
    )
    assert_mean(found, signal / total)


@pytest.mark.parametrize(
    ("rows", "cause"), [(NEW + 15, "shifted beyond"), (NEW / 3, "far more alike")]
)
def test_a_rate_is_refused_for_rows_unlike_those_of_the_fit(matcher, rows, cause):
    for seed in range(2, 12):
        matcher.enroll(repeated_rows(seed, noise=0.3)[0], IDS, reset=True)
        matcher.predict(NEW, false_accept_rate=0.1)
    matcher.enroll(rows[:60], IDS[:60], reset=True)
    with pytest.raises(ValueError, match=cause):
        matcher.predict(rows, false_accept_rate=0.1)
    with pytest.raises(ValueError, match="needs a false_accept_rate"):
        matcher.predict(NEW, unknown="nobody")


@pytest.mark.full
@pytest.mark.usefixtures("optimised")
def test_the_rate_holds_on_a_shifted_a_halved_or_a_gappy_batch():
    frame = pd.DataFrame(
        [x for i in range(12) for x in strangers.trial(i, [None, "normal"][i % 2])]
    )
    rates = frame.groupby(["batch", "enrolled"]).strangers.agg(["mean", "sem"])
    assert (rates["mean"] <= strangers.RATE + 3 * rates["sem"]).all()
    usual = frame[frame.batch == "Like the training rows"]
    assert usual.refused.sum() <= 1 and usual.known.mean() > 0.8


def test_a_threshold_from_many_rows_takes_little_memory(matcher):
    x, ids = repeated_rows(5, 6000, noise=0.3)
    tracemalloc.start()
    threshold = matcher.threshold(0.01, x, ids)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e8  # All pairs would take 5e9.
    scores = matcher.similarity(x[:12000:8], x[12000::8])
    assert (scores > threshold).mean() == pytest.approx(0.01, rel=0.1)


def test_names_that_differ_only_in_spelling_are_refused(matcher):
    with pytest.raises(ValueError, match="both 'Ada' and 'ada'"):
        matcher.enroll(NEW[:1], ["Ada"]).enroll(NEW[1:2], ["ada"])
    assert matcher.subjects_.tolist() == ["Ada"]


@pytest.mark.parametrize("row", [0, 3, 50])
def test_a_far_cell_is_named_among_gaps(row):
    x = with_gaps(X)
    x[row, 2] = 99999
    with pytest.raises(ValueError, match=f"99999 at row {row}, column 2"):
        SpectralMetric(missing="use").fit(x, IDS)
    x[row, 2] = 12345
    with pytest.warns(UserWarning, match=f"12345 at row {row}, column 2"):
        SpectralMetric(missing="use").fit(x, IDS)
