import functools

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel

import ssml_jax as sj
from tests.helpers import KEY, blobs

X = blobs(0, 60, dim=5)[0]
features_of = functools.partial(
    sj.nystrom_features, KEY, kernel=functools.partial(sj.rbf_gram, bandwidth=2.0), num_landmarks=20
)


def test_the_inner_products_are_scikit_learns_for_the_same_landmarks():
    features = features_of(X)
    points, landmarks = np.asarray(features.points), np.asarray(features.landmarks)
    theirs = Nystroem(gamma=1 / 8, n_components=20).fit(landmarks).transform(X)
    np.testing.assert_allclose(points @ points.T, theirs @ theirs.T, atol=1e-4)
    np.testing.assert_allclose(
        rbf_kernel(X, landmarks, gamma=1 / 8) @ np.asarray(features.basis), points, atol=1e-4
    )


def test_a_bad_value_gives_nan():
    assert np.isnan(features_of(np.where(X > 4, np.nan, X)).points).all()
