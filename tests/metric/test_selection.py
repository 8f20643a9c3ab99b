import functools

import jax
import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.distance import pdist
from sklearn.metrics import roc_auc_score

import ssml_jax as sj
from ssml_jax._boundary.ids import as_subjects
from ssml_jax.estimators import SpectralMetric
from ssml_jax.metric.tuning import draw_folds, draw_scored
from tests.helpers import KEY, make_views

SUBJECTS, FOLDS = np.arange(72) // 3, np.arange(24) % 4
SCORED = np.stack([np.flatnonzero(FOLDS[SUBJECTS] == fold) for fold in range(4)])
X = make_views(m=24, d=4).reshape(72, 4) * np.float32([1, 2, 30, 1])
select = functools.partial(sj.select_metric, KEY, num_groups=24, folds=FOLDS)


def whitened(x, shrinkage, rank):
    """The whitened factor for subjects of three rows, from its definition."""
    views = x.astype(float).reshape(-1, 3, x.shape[1])
    means = views.mean(axis=1)
    noise = np.cov((views - means[:, None]).reshape(x.shape).T, ddof=len(views))
    shrunk = (1 - shrinkage) * noise + shrinkage * np.diag(noise).mean() * np.eye(len(noise))
    values, vectors = scipy.linalg.eigh(np.cov(means.T) - noise / 3, shrunk)
    return (vectors * np.sqrt(values.clip(0) / (1 + values)))[:, -rank:]


def test_every_score_and_the_metric_match_their_definitions():
    result = jax.device_get(select(X, SUBJECTS))
    for standardize, shrinkage, rank, auc, error in zip(
        *jax.tree.leaves(result.scores)[:5], strict=True
    ):
        x, aucs = X / X.std(axis=0) if standardize else X, []
        for rows in SCORED:
            z = x[rows] @ whitened(np.delete(x, rows, axis=0), shrinkage, rank)
            aucs.append(roc_auc_score(pdist(SUBJECTS[rows, None]) == 0, -pdist(z)))
        np.testing.assert_allclose(
            [auc, error], [np.mean(aucs), np.std(aucs, ddof=1) / 2], atol=3e-4
        )
    assert result.scores.auc[result.scores.chosen].item() > result.scores.auc.max() - 0.01
    units = X.std(axis=0) if result.standardize else np.ones(4)
    factor = whitened(X / units, result.shrinkage, result.rank) / units[:, None]
    expected = factor @ factor.T / np.linalg.norm(factor @ factor.T)
    np.testing.assert_allclose(result.metric.matrix, expected, atol=1e-4)


def test_bad_values_and_a_fold_with_no_pairs_give_nan():
    assert select(np.where(X > 50, np.nan, X), SUBJECTS).rank == -1
    assert select(X, SUBJECTS - 1).rank == -1
    assert np.isnan(select(X, SUBJECTS, folds=FOLDS // 2).metric.factor).all()


def test_too_few_repeated_subjects_get_the_stated_settings():
    result = select(X, np.minimum(SUBJECTS, 10))
    assert (result.standardize, result.shrinkage) == (True, np.float32(0.2))
    assert np.isnan(result.scores.auc).all() and not result.scores.chosen.any()
    assert np.isfinite(result.metric.factor).all()


def test_drawn_folds_are_even_and_score_only_their_own_rows():
    ids = np.repeat(np.arange(30), [1, 2, 50] * 10)
    used = np.arange(len(ids)) % 53 != 52

    @jax.jit
    def draw(key):
        subjects = as_subjects(ids, 32, len(ids), used)
        folds = draw_folds(key, subjects)
        return folds, draw_scored(key, subjects, folds)

    folds, scored = jax.device_get(draw(KEY))
    assert np.bincount(folds + 1).tolist() == [12, 5, 5, 5, 5]
    assert (folds[:30:3] == -1).all()
    for fold, rows in enumerate(scored):
        rows = rows[rows >= 0]
        assert used[rows].all() and len(set(rows)) == len(rows)
        counts = np.minimum(np.bincount(ids[used]), 32) * (folds[:30] == fold)
        np.testing.assert_array_equal(np.bincount(ids[rows], minlength=30), counts)


def test_a_wide_table_forms_no_square_matrix():
    fit = jax.jit(lambda x: sj.select_metric(KEY, x, SUBJECTS, num_groups=24))
    assert "7777x7777" not in fit.lower(jax.ShapeDtypeStruct((72, 7777), np.float32)).as_text()


@pytest.mark.usefixtures("optimised")
@pytest.mark.full
def test_a_sweep_studies_what_the_estimator_fits():
    noise = (0.9 ** np.abs(np.subtract.outer(range(20), range(20)))).astype(np.float32)
    model = sj.factor_model(KEY, dim=20, eigenvalues=[1.0, 0.5, 0.25], noise=noise)
    subjects = np.arange(480) // 4

    def replicate(key):
        data_key, fit_key = jax.random.split(key)
        train, test = sj.sample_views(data_key, model, num_samples=240, num_views=4).reshape(
            2, 480, 20
        )
        z = sj.select_metric(fit_key, train, subjects, num_groups=120).metric.transform(test)
        return {"auc": sj.verification_scores(z, subjects).auc, "train": train, "test": test}

    values = sj.sweep(replicate, KEY, num_replicates=20).values
    tables = zip(values["train"], values["test"], strict=True)
    aucs = [SpectralMetric().fit(train, subjects).score(test, subjects) for train, test in tables]
    assert abs(values["auc"].mean() - np.mean(aucs)) < 0.005


@pytest.mark.slow
def test_one_fit_for_plenty_of_subjects_scores_as_four_do_and_few_repeats_get_four():
    model = sj.factor_model(KEY, dim=6, eigenvalues=[4.0, 1.0])
    x = sj.sample_views(KEY, model, num_samples=2600, num_views=2).reshape(5200, 6)
    rows, options = np.arange(5200), {"num_groups": 2600, "standardize": False, "shrinkage": 0.2}
    select = functools.partial(sj.select_metric, KEY, x, rows // 2, **options)
    once, four = select(where=rows >= 0), select(folds=np.arange(2600) % 4)
    assert once.rank == four.rank == 2
    errors = np.hypot(once.scores.standard_error, four.scores.standard_error)
    assert (np.abs(once.scores.auc - four.scores.auc) < 4 * errors).all()
    # All these 40 repeated subjects are scored, so one fit would have no pairs to learn from.
    assert select(where=(rows < 80) | (rows % 2 == 0)).scores.auc.max() > 0.7
