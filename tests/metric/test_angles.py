import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

import ssml_jax as sj


def angles(a, b):
    return sj.principal_angles(*(sj.Metric(np.float32(x), np.float32(x[0])) for x in (a, b)))


@given(st.integers(0, 999), st.floats(-4, 1))
def test_the_angles_are_scipys_whatever_the_weights_and_the_order(seed, power):
    rng = np.random.default_rng(seed)
    wide = np.linalg.qr(rng.normal(size=(9, 4)))[0]
    narrow = wide[:, :3] + 10**power * rng.normal(size=(9, 3))
    expected, weights = scipy.linalg.subspace_angles(narrow, wide), 10 ** rng.uniform(-9, 9, 3)
    for found in (angles(narrow * weights, wide), angles(wide, narrow)):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=2e-6)


def test_a_lost_direction_is_a_right_angle_and_nan_stays_nan():
    both, one = np.eye(4, 2), np.eye(4, 2) * [1, 0]
    for pair, expected in [((both, one), 90), ((one, both), 90), ((one, one), 0)]:
        np.testing.assert_allclose(np.degrees(angles(*pair)), [expected, 0], atol=1e-4)
    assert np.isnan(angles(both, np.nan * one)).all()
    with pytest.raises(ValueError, match="need to be Metrics"):
        sj.principal_angles(both, one)
