import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import roc_auc_score, roc_curve

import ssml_jax as sj
from ssml_jax.metric.validation import leading_scores
from tests.helpers import make_views


def by_definition(z, groups):
    distances, same = pdist(z, "sqeuclidean"), pdist(groups[:, None]) == 0
    false_accepts, hits, _ = roc_curve(same, -distances, drop_intermediate=False)
    square, own = squareform(distances), squareform(same)
    nearest_own = np.where(own, square, np.inf).min(axis=1)
    nearest_other = np.where(squareform(~same), square, np.inf).min(axis=1)
    return (
        roc_auc_score(same, -distances),
        np.interp(1, false_accepts + hits, false_accepts),
        (nearest_own < nearest_other)[own.any(axis=1)].mean(),
    )


@pytest.mark.parametrize("size", [30, 31])
@given(st.integers(0, 999), st.booleans())
def test_matches_scikit_learn_with_ties_and_masked_rows(size, seed, coarse):
    rng = np.random.default_rng(seed)
    groups, where = rng.integers(0, 12, size), rng.random(size) < 0.8
    z = rng.normal(size=(12, 2))[groups] + rng.normal(size=(size, 2))
    z = np.round(z if coarse else 200 * z)
    z[~where] = np.nan
    scores = sj.verification_scores(z, 1000 * groups, max_views=9, where=where)
    expected = by_definition(z[where], groups[where])
    np.testing.assert_allclose(list(vars(scores).values()), expected, atol=1e-5)


def test_the_extremes():
    groups = [0, 0, 1, 1]
    assert list(vars(sj.verification_scores([0, 1, 5, 6], groups)).values()) == [1, 0, 1]
    assert list(vars(sj.verification_scores([3, 3, 3, 3], groups)).values()) == [0.5, 0.5, 0]


@pytest.mark.parametrize(
    ("z", "groups"),
    [
        ([0, 1, 2, 3], [0, 1, 2, 3]),
        ([0, 1, 2, 3], [0, 0, 0, 0]),
        ([0, 1, 2, 3], [0, 0, 0, 1]),
        ([0, 1, 2, 3], [0, 0, -1, -1]),
        ([0, 1, 2, np.nan], [0, 0, 1, 1]),
    ],
)
def test_undefined_scores_are_nan(z, groups):
    assert np.isnan(list(vars(sj.verification_scores(z, groups, max_views=2)).values())).all()


def test_too_many_rows_are_refused():
    with pytest.raises(ValueError, match="65001.*65000"):
        sj.verification_scores(np.zeros(65_001), np.zeros(65_001))


@pytest.mark.parametrize("size", [8, 31])
def test_the_aucs_of_leading_columns_match_scikit_learn(size):
    rng = np.random.default_rng(size)
    z, subjects = (
        rng.integers(3, size=(size, 4)).astype(np.float32),
        rng.permutation(size) // 5 - (size > 8),
    )
    subjects = np.sort(subjects)
    aucs = jax.jit(
        lambda z: leading_scores(z, jnp.array(subjects), jnp.int32([3, 1, 3, 4]), [0, 1, 2])
    )(z)
    expected = [by_definition(z[subjects >= 0, :k], subjects[subjects >= 0]) for k in (3, 1, 3, 4)]
    np.testing.assert_allclose(aucs, expected, atol=1e-6)


@pytest.mark.parametrize("kind", [float, str, lambda i: f"mouse {i}", lambda i: i * 10**10])
def test_ids_of_any_size_and_type(kind):
    x, groups = make_views().reshape(-1, 5), np.arange(120) // 3
    ids = np.array([kind(20260001 + int(i)) for i in groups])
    assert sj.verification_scores(x, ids) == sj.verification_scores(x, groups)


def test_ids_that_float32_has_merged_are_refused():
    ids = np.float32(20260001 + np.arange(6) // 2)
    with pytest.raises(ValueError, match="round to one"):
        sj.verification_scores(np.arange(6), ids)
    assert np.isnan(jax.jit(sj.verification_scores)(np.arange(6), ids).auc)


@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
def test_many_rows_need_no_max_views():
    groups = np.arange(11_586) // 3
    assert sj.verification_scores(groups + np.arange(11_586) % 3 / 10, groups).auc == 1
