import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import sklearn
from packaging.version import Version
from scipy.spatial.distance import pdist
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import ssml_jax as sj
from ssml_jax.estimators import SpectralMetric
from tests.helpers import make_views

FIXED = {"n_components": 2, "shrinkage": 0.1, "standardize": True}


def assert_same_map(a, b, x, other=None, tol=1e-3):
    first, second = pdist(a.transform(x)), pdist(b.transform(x if other is None else other))
    np.testing.assert_allclose(first / first.mean(), second / second.mean(), atol=tol)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    check_estimator(SpectralMetric())


def test_the_defaults_find_the_factors_and_show_their_choice(study, fitted):
    x, ids = study
    held = ids.isin(ids.unique()[::2])
    z = SpectralMetric().fit(x[~held], groups=ids[~held]).transform(x[held])
    same = pdist(pd.factorize(ids[held])[0][:, None]) == 0
    assert roc_auc_score(same, -pdist(z)) > 0.9
    assert roc_auc_score(same, -pdist(x[held] / x.std())) < 0.75
    (chosen,) = fitted.validation_[fitted.validation_.chosen].itertuples()
    assert (chosen.standardize, chosen.shrinkage) == (fitted.standardize_, fitted.shrinkage_)
    assert chosen.n_components == fitted.n_components_ == 2


def test_the_score_is_the_auc(study, fitted):
    x, ids = study
    same = pdist(pd.factorize(ids)[0][:, None]) == 0
    expected = roc_auc_score(same, -pdist(fitted.transform(x)))
    assert fitted.score(x, groups=ids) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(ValueError, match="one with two rows"):
        fitted.score(x, groups=np.arange(len(x)))


@pytest.mark.parametrize("dim", [6, 300])
def test_fixed_settings_match_scipy(dim):
    views = make_views(m=20, n=3, d=dim).astype(float) * np.linspace(1, 30, dim)
    x, spread = views.reshape(60, dim), views.std(axis=(0, 1))
    means = (views / spread).mean(axis=1)
    noise = np.cov((views / spread - means[:, None]).reshape(60, dim).T) * 59 / 40
    shrunk = 0.9 * noise + 0.1 * np.trace(noise) / dim * np.eye(dim)
    values, vectors = scipy.linalg.eigh(np.cov(means.T) - noise / 3, shrunk)
    factor = (vectors * np.sqrt(np.abs(values / (1 + values))))[:, -2:] / spread[:, None]
    model = SpectralMetric(**FIXED).fit(x, np.repeat(np.arange(20), 3))
    expected = factor @ factor.T / np.linalg.norm(factor @ factor.T)
    np.testing.assert_allclose(model.get_mahalanobis_matrix(), expected, atol=1e-4)
    np.testing.assert_allclose(model.metric_.matrix, expected, atol=1e-4)
    np.testing.assert_allclose(model.eigenvalues_[:2], values[:-3:-1], rtol=1e-3)
    assert model.validation_ is None


@pytest.mark.parametrize("weighting", ["isotropic", "anisotropic"])
def test_the_papers_weightings_are_the_cores(weighting):
    views = make_views(d=6)
    model = SpectralMetric(2, weighting=weighting, standardize=False)
    model.fit(views.reshape(-1, 6), groups=np.repeat(np.arange(40), 3))
    core = sj.spectral_metric(sj.view_moments(views), rank=2, weighting=weighting)
    np.testing.assert_allclose(model.get_mahalanobis_matrix(), core.matrix, atol=1e-5)
    np.testing.assert_allclose(model.eigenvalues_[:2], core.eigenvalues, rtol=1e-4)


def test_wide_data_tune_themselves():
    views = make_views(m=40, n=3, d=2000, rank=3)
    ids = np.repeat(np.arange(20), 3)
    model = SpectralMetric().fit(views[:20].reshape(60, -1), groups=ids)
    assert model.n_components_ == 3
    assert model.score(views[20:].reshape(60, -1), groups=ids) > 0.99
    with pytest.raises(ValueError, match="more features than rows"):
        model.partial_fit(views[20:].reshape(60, -1), groups=ids + 20)


@pytest.mark.parametrize(
    "rename",
    [
        lambda codes: -7 * codes,
        lambda codes: 2**60 + codes,
        lambda codes: [(c % 3, f"p{c // 3}") for c in codes],
        lambda codes: pd.Categorical(codes, categories=range(100, -1, -1)),
        lambda codes: (np.datetime64("2020-01-01") + codes)[:, None],
        lambda codes: [str(c // 2) if c % 2 else int(c // 2) for c in codes],
    ],
)
def test_any_ids_and_row_order_give_the_same_fit(study, fitted, rename):
    x, ids = study
    order = np.random.default_rng(1).permutation(len(x))
    model = SpectralMetric().fit(x.iloc[order], groups=rename(pd.factorize(ids)[0][order]))
    np.testing.assert_allclose(model.validation_.auc, fitted.validation_.auc, atol=1e-4)
    assert_same_map(model, fitted, x)


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1e30, 0), (1, 1e9)])
def test_scale_and_offset_change_nothing(study, fitted, scale, offset):
    x, ids = study
    moved = x * scale + offset
    assert_same_map(fitted, SpectralMetric().fit(moved, groups=ids), x, moved)


def test_indexes_are_aligned_or_refused(study, fitted):
    x, ids = study
    named, named_ids = (part.rename(index="row{}".format) for part in study)
    assert_same_map(fitted, SpectralMetric().fit(named, groups=named_ids[::-1]), x)
    for table, groups in [
        (named, ids),
        (x[::-1].reset_index(drop=True), ids[::-1]),
        (x[::-1], ids[::-1].reset_index(drop=True)),
    ]:
        with pytest.raises(ValueError, match="different indexes"):
            SpectralMetric().fit(table, groups=groups)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_trait_of_the_subject_is_pointed_out(study, method):
    x, ids = study
    with pytest.warns(UserWarning, match=r"1 column\(s\) never vary.*\['age'\]"):
        table = x.assign(age=20 + ids.str[1:].astype(int) * 7 % 45, constant=1)
        getattr(SpectralMetric(**FIXED), method)(table, groups=ids)


def test_swapped_columns_are_refused(study, fitted):
    x, ids = study
    with pytest.raises(ValueError, match="same order"):
        fitted.transform(x.iloc[:, ::-1])
    numbered = x.set_axis(range(6), axis=1)
    with pytest.raises(ValueError, match="column 0 is 5, but was 0"):
        SpectralMetric(**FIXED).fit(numbered, ids).transform(numbered.iloc[:, ::-1])


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, "", " "])
def test_a_missing_id_is_refused(study, missing):
    ids = study[1].tolist()
    ids[5] = missing
    with pytest.raises(ValueError, match="no id at row 5"):
        SpectralMetric().fit(study[0], groups=ids)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.assign(c=x.c.mask(x.index == 4)), "NaN at row 4, column 'c'.*missing=.use"),
        (lambda x: x.assign(c=x.c.mask(x.index == 4, np.inf)), "infinity at row 4"),
        (lambda x: x.astype("Float64").mask(x == x.c[4]), "NaN at row 4, column 'c'"),
        (lambda x: np.ma.masked_equal(x.to_numpy(), x.c[4]), "NaN at row 4, column 2"),
        (lambda x: x.assign(c=x.c.astype(str).mask(x.index == 4, "<LOD")), "'<LOD' at row 4"),
        (lambda x: x.assign(c=pd.Timestamp("2020")), "'c' holds times"),
        (lambda x: x[:-1], "234 ids, but X has 233 rows"),
    ],
)
def test_bad_tables_are_refused_by_place_and_the_old_fit_is_kept(study, fitted, change, message):
    model = pickle.loads(pickle.dumps(fitted))
    with pytest.raises(ValueError, match=message):
        model.fit(change(study[0]), groups=study[1])
    np.testing.assert_array_equal(model.transform(study[0]), fitted.transform(study[0]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 7}, "7, but can be at most the number of features, 6"),
        ({"n_components": "many"}, "'many'"),
        ({"shrinkage": 2}, "shrinkage is 2"),
        ({"weighting": "lda"}, "weighting is 'lda'"),
    ],
)
def test_bad_parameters_are_named(study, options, message):
    with pytest.raises(ValueError, match=message):
        SpectralMetric(**options).fit(*study)


@pytest.mark.parametrize("standardize", [True, False])
def test_dependent_and_constant_columns_get_no_weight(study, standardize):
    x, ids = study
    table = np.stack([x.b, x.c, x.b + x.c, x.b, np.full(len(x), 0.1), x.f], axis=1)
    model = SpectralMetric(standardize=standardize).fit(table, groups=ids)
    null = np.array([[1, 1, -1, 0, 0, 0], [1, 0, 0, -1, 0, 0], [0, 0, 0, 0, 1, 0]])
    np.testing.assert_allclose(null @ model.components_.T, 0, atol=1e-3)


def test_few_subjects_get_the_stated_defaults():
    x = make_views(m=4, n=2, d=30, rank=10).reshape(8, 30)
    model = SpectralMetric().fit(x, groups=[0, 0, 1, 1, 2, 2, 3, 3])
    assert (model.validation_, model.shrinkage_, model.standardize_) == (None, 0.2, False)
    assert model.rank_ == 3
    np.testing.assert_allclose(model.components_ @ scipy.linalg.null_space(x - x[0]), 0, atol=1e-4)
    assert SpectralMetric(10).fit(x, [0, 0, 1, 1, 2, 2, 3, 3]).transform(x).shape == (8, 10)
    with pytest.raises(ValueError, match="one with two rows"):
        SpectralMetric().fit(x, groups=np.arange(8))
    with pytest.warns(UserWarning, match="metric is zero"):
        assert not model.fit(np.tile(x[:2], (4, 1)), [0, 0, 1, 1, 2, 2, 3, 3]).transform(x).any()


@pytest.mark.parametrize("chunks", [3, 60])
def test_partial_fit_equals_one_fit(study, chunks):
    x, ids = study[0] + 1e6, study[1]
    model = SpectralMetric(**FIXED)
    for part in np.array_split(ids.unique(), chunks):
        model.partial_fit(x[ids.isin(part)], groups=ids[ids.isin(part)])
    whole = SpectralMetric(**FIXED).fit(x, groups=ids)
    np.testing.assert_allclose(model.transform(x), whole.transform(x), rtol=1e-3, atol=1e-6)


def test_partial_fit_refuses_a_split_subject_and_waits_for_two(study):
    x, ids = study
    model = SpectralMetric().partial_fit(x[1:3], groups=ids[1:3])
    with pytest.raises(NotFittedError, match="two subjects"):
        model.transform(x)
    model.partial_fit(x[3:100], groups=ids[3:100])
    with pytest.raises(ValueError, match=f"subject {ids[100]} was in the previous call"):
        model.partial_fit(x[100:], groups=ids[100:])


@pytest.mark.slow
def test_a_stream_keeps_its_first_choice_and_flat_memory():
    model, peaks = SpectralMetric(), []
    for start, stop in [(0, 2), (2, 5), (5, 35)]:
        tracemalloc.start() if start else None
        for seed in range(start, stop):
            x = make_views(seed, m=500, n=4, d=6).reshape(-1, 6)
            model.partial_fit(x, groups=np.arange(2000) // 4 + 500 * seed)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
    assert model.shrinkage_ == model.validation_.query("chosen").shrinkage.item()


@pytest.mark.parametrize("routing", [True, False])
def test_grid_search_over_subjects(study, routing):
    x, ids = study
    pipeline = make_pipeline(SimpleImputer(), SpectralMetric(**FIXED))
    grid = {"spectralmetric__shrinkage": [1.0, 0.003]}
    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(pipeline, grid, cv=GroupKFold(3), error_score="raise")
        routes_to_score = routing and Version(sklearn.__version__) >= Version("1.8")
        search.fit(x, None if routes_to_score else ids, groups=ids)
    assert search.best_params_ == {"spectralmetric__shrinkage": 0.003}


def test_names_and_frames(study, fitted):
    x, ids = study
    z = clone(fitted).set_output(transform="pandas").fit_transform(x[::-1], groups=ids[::-1])
    assert list(z.columns) == ["spectralmetric0", "spectralmetric1"]
    assert z.index.equals(x.index[::-1])
    assert list(fitted.feature_names_in_) == list("abcdef")
