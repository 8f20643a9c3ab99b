import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, norm, rankdata
from sklearn.metrics import roc_auc_score

import ssml_jax as sj
from ssml_jax.matching.model import as_distances
from tests.helpers import KEY, assert_mean, keys, repeated_rows, two_covariances


def fitted(dim):
    x, ids = repeated_rows(0, subjects=8, dim=dim)
    x, ids = x[2:], ids[2:]
    model = sj.subject_model(x, ids, num_groups=8, shrinkage=0.3, signal_floor=0.2)
    return model, x.mean(axis=0), *two_covariances(x, ids, 0.3, 0.2)


def joint(signal, noise, rows):
    return np.kron(np.ones((rows, rows)), signal) + np.kron(np.eye(rows), noise)


@pytest.mark.parametrize("dim", [6, 260])
def test_scores_are_the_log_ratio_of_two_gaussian_densities(dim, x64):
    model, mean, signal, noise = fitted(dim)
    new = repeated_rows(1, dim=dim)[0][2:6]

    def density(rows):
        return multivariate_normal(cov=joint(signal, noise, len(rows))).logpdf(
            (rows - mean).ravel()
        )

    known = new[1:2], new[1:]
    expected = [density(np.vstack([new[:1], b])) - density(new[:1]) - density(b) for b in known]
    found = sj.match_scores(model, new[:1], [b.mean(axis=0) for b in known], counts=[1, 3])
    np.testing.assert_allclose(found[0], expected, rtol=1e-7)


@pytest.mark.parametrize("dim", [6, 260])
def test_gaps_take_their_conditional_mean(dim, x64):
    model, mean, signal, noise = fitted(dim)
    new = repeated_rows(1, dim=dim)[0][:2]
    new[0, 1::3] = new[1, :2] = np.nan

    def conditional(rows):
        flat, c = (rows - mean).ravel(), joint(signal, noise, len(rows))
        g = np.isnan(flat)
        flat[g] = c[g][:, ~g] @ np.linalg.solve(c[~g][:, ~g], flat[~g])
        return flat.reshape(rows.shape) + mean

    alone = np.vstack([conditional(new[:1]), conditional(new[1:])])
    np.testing.assert_allclose(sj.fill_gaps(model, new), alone, atol=1e-7)
    together = sj.fill_gaps(model, new, groups=[0, 0], num_groups=1)
    np.testing.assert_allclose(together, conditional(new), atol=1e-7)


def test_draws_have_the_conditional_variance_and_a_bad_row_spoils_no_other():
    model, _, signal, noise = fitted(6)
    row = np.float32([[np.nan, 1, 0, 2, 1, 0]])
    draws = jax.vmap(lambda key: sj.fill_gaps(model, row, key=key)[0, 0])(keys(4000))
    centre = float(sj.fill_gaps(model, row)[0, 0])
    assert_mean((draws - centre) ** 2, 1 / np.linalg.inv(signal + noise)[0, 0])
    with pytest.warns(UserWarning, match="inf"):
        both = sj.fill_gaps(model, np.vstack([row, np.where(row == 2, np.inf, row)]))
    assert both[0, 0] == pytest.approx(centre, rel=1e-4) and np.isnan(both[1, 0])


def test_completed_rows_give_the_covariances_when_cells_are_missing_at_random():
    x, ids = repeated_rows(0, subjects=3000, views=3)
    gaps = np.random.default_rng(0).random(x.shape) < np.where(x[:, :1] > 0, 0.4, 0.1)
    gaps[:, 0] = False
    done = sj.complete_rows(KEY, np.where(gaps, np.nan, x), ids, num_groups=3000)
    truth = np.stack(two_covariances(x, ids, 0, 0))

    def error(rows):
        found = np.stack(two_covariances(np.asarray(rows, float), ids, 0, 0))
        return np.abs(found - truth).max()

    # The full table's own standard error, for its largest variance.
    standard_error = np.sqrt(2 / 3000) * truth.max()
    assert error(done.rows) < 2 * standard_error < error(np.where(gaps, x.mean(axis=0), x)) / 4
    np.testing.assert_array_equal(np.asarray(done.rows)[~gaps], np.float32(x)[~gaps])


def test_offsets_give_the_auc_and_top1_of_the_scores():
    model, (x, ids) = fitted(6)[0], repeated_rows(1)
    scores, same = np.array(sj.match_scores(model, x, x)), ids[:, None] == ids
    z, offsets = as_distances(model, model.whiten(x))
    found, pairs = sj.verification_scores(z, ids, offsets=offsets), np.triu_indices(len(x), 1)
    assert found.auc == pytest.approx(roc_auc_score(same[pairs], scores[pairs]), abs=1e-5)
    np.fill_diagonal(scores, -np.inf)
    assert found.top1 == pytest.approx((ids[scores.argmax(axis=1)] == ids).mean())


def test_a_name_is_the_likeliest_and_is_kept_by_the_mean_score():
    model, (x, ids) = fitted(6)[0], repeated_rows(1)
    known, names = x[1:14], ids[1:14]
    gallery, counts = sj.enroll(model, known, names, num_groups=6), np.bincount(names)
    means = [known[names == i].mean(axis=0) for i in range(4)]
    best = np.asarray(sj.match_scores(model, x, means, counts=counts)).argmax(axis=1)
    singles = np.asarray(sj.match_scores(model, x, known))
    mean_scores = np.mean(singles, axis=1, where=best[:, None] == names)
    expected = np.where(mean_scores > (threshold := float(mean_scores.mean())), best, -1)
    assert 10 < (expected < 0).sum() < 86
    np.testing.assert_array_equal(sj.recognise(model, gallery, x, threshold=threshold), expected)


def test_thresholds_are_order_statistics():
    scores = np.append(np.arange(1.0, 200), [np.nan] * 3)
    found = [float(sj.false_accept_threshold(scores, rate)) for rate in (0.01, 0.005, 0.004, 1.0)]
    np.testing.assert_array_equal(found, [198, 199, np.inf, np.nan])


@given(st.integers(0, 99))
def test_normal_scores_follow_the_ranks_with_ties_and_gaps(seed):
    x = np.random.default_rng(seed).integers(9, size=(30, 2)).astype(float)
    x[seed % 30, 0] = np.nan
    expected = norm.ppf((rankdata(x, axis=0, nan_policy="omit") - 0.5) / [29, 30])
    for table in (x, np.exp(x)):
        np.testing.assert_allclose(sj.normal_marginals(table).transform(table), expected, atol=1e-5)
    ends = sj.normal_marginals(x).transform([[-1e9, 1e9]])[0]
    np.testing.assert_allclose(ends, [np.nanmin(expected[:, 0]), expected[:, 1].max()], atol=1e-5)


def test_a_column_that_is_nearly_constant_in_each_subject_spoils_no_score():
    rng, ids = np.random.default_rng(0), np.arange(600) // 3
    x = rng.normal(size=(200, 40))[ids] + rng.normal(size=(600, 40))
    x[:, 7] += 3e3 * rng.normal(size=200)[ids]
    x = np.float32(x)
    model = sj.subject_model(x, ids, num_groups=200, shrinkage=0.3, signal_floor=0.2)
    signal, noise = two_covariances(np.float64(x), ids, 0.3, 0.2)
    a, b = (x[i:60:3] - x.mean(axis=0, dtype=float) for i in (0, 1))
    one, two = (multivariate_normal(cov=joint(signal, noise, n)).logpdf for n in (1, 2))
    found = np.diag(sj.match_scores(model, x[0:60:3], x[1:60:3]))
    np.testing.assert_allclose(found, two(np.hstack([a, b])) - one(a) - one(b), atol=0.05)
