"""The estimators hold no statistics, so a sweep of pure functions reproduces their defaults."""

import jax
import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax.estimators import SDPKMeans, SubjectMatcher
from ssml_jax.estimators.inputs import key_of
from ssml_jax.estimators.table import Table
from tests.helpers import KEY, blobs, inertia_of, repeated_rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("standard_promotion")]


@pytest.mark.full
@pytest.mark.parametrize("skewed", [False, True])
def test_the_matcher(skewed):
    x, ids = repeated_rows(0, subjects=84, views=4, noise=0.2)
    x = np.exp(x) if skewed else x
    train, known, new = x[:256], x[256:288:2], x[257::2]
    # The estimator sorts the rows by their values, and the folds follow from the order and the key.
    table = Table(train, ids[:256])
    rows, names = train[table._order], np.arange(16) // 2

    def replicate(key, shift):
        found = sj.select_subject_model(
            key_of(0), rows, table.subjects, num_groups=64, marginals="auto"
        )
        gallery = sj.enroll(found.model, found.prepare(known + shift), names, num_groups=8)
        limits = found.limits(gallery, 0.1, found.prepare(new + shift))
        labels = sj.recognise(found.model, gallery, found.prepare(new + shift), **limits)
        return {"labels": labels, "normal": found.normal, "shrinkage": found.shrinkage}

    values = sj.sweep(replicate, KEY, num_replicates=1, grid={"shift": [0.0, 1e3]}).values
    matcher = SubjectMatcher().fit(train, ids[:256]).enroll(known, names)
    assert values["normal"][0, 0] == (matcher.marginals_ == "normal") == skewed
    assert values["shrinkage"][0, 0] == np.float32(matcher.shrinkage_)
    expected = matcher.predict(new, false_accept_rate=0.1, unknown=-1).tolist()
    assert values["labels"][0, 0].tolist() == expected and 0 < expected.count(-1) < 40
    assert (values["labels"][1] == -1).all()
    with pytest.raises(ValueError, match="no false-accept rate can be promised"):
        matcher.enroll(known + 1e3, names, reset=True).predict(new, false_accept_rate=0.1)


@pytest.mark.parametrize("options", [{}, {"max_points": 30}])
def test_the_clusterer(options):
    tables = [blobs(0, 60, separation=separation)[0] for separation in (3, 20)]

    def replicate(key, x):
        found = sj.certified_kmeans(key_of(0), x, num_clusters=3, **options)
        return {name: getattr(found, name) for name in ("labels", "gap", "optimal", "coarse")}

    values = sj.sweep(replicate, KEY, num_replicates=1, grid={"x": tables}).values
    values = jax.tree.map(lambda x: x[:, 0], values)
    models = [SDPKMeans(3, **options).fit(x) for x in tables]
    assert values["optimal"].tolist() == [model.optimal_ for model in models] == [False, True]
    np.testing.assert_allclose(values["gap"], [model.gap_ for model in models], atol=2e-4)
    for labels, model in zip(values["labels"], models, strict=True):
        assert sj.misclustering_rate(labels, model.labels_, num_clusters=3) == 0
    assert not values["coarse"].any()


def test_a_far_row_is_flagged_and_then_mended_as_the_estimator_does():
    x = blobs(0, 60, separation=3)[0].astype(float)
    x[0] = 1e7
    assert sj.certified_kmeans(key_of(0), x, num_clusters=4).coarse
    assert sj.certified_kmeans(KEY, x, num_clusters=4, max_points=30).coarse
    with jax.enable_x64(True):
        found = sj.certified_kmeans(key_of(0), x, num_clusters=4, far_rows=True)
        assert not found.coarse and found.gap < 0.1
        assert found.inertia == pytest.approx(inertia_of(x, found.labels))
        assert found.gap == pytest.approx(SDPKMeans(4).fit(x).gap_, abs=2e-4)


def test_centroids_are_in_the_units_of_data_with_an_offset():
    found = sj.certified_kmeans(KEY, 1000 + np.array([0.0, 1, 9, 10]), num_clusters=2, max_points=1)
    assert sorted(found.run.centroids[:, 0].tolist()) == [1000.5, 1009.5]
