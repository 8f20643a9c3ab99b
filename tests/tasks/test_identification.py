import jax
import numpy as np
import pytest

import ssml_jax as sj
from tests.helpers import assert_rate, keys


@pytest.mark.parametrize(
    ("count", "expected"), [(18, np.inf), (19, 19**2), (99, 95**2), (100, 96**2)]
)
def test_threshold_is_the_stated_order_statistic(count, expected):
    a = np.random.default_rng(0).permutation(count)[:, None] + 1
    assert sj.identification_threshold(a, 0 * a) == expected


def test_a_fresh_null_pair_is_rejected_at_the_level():
    def verdict(key):
        a, b = jax.random.laplace(key, (2, 20, 3))
        return sj.identify(
            a[0], b[0], threshold=sj.identification_threshold(a[1:], b[1:], level=0.1)
        )

    assert_rate(np.asarray(jax.vmap(verdict)(keys(10_000))), 0.1)


def test_bad_values():
    assert np.isnan(sj.identification_threshold([[np.nan], [1]], [[0], [0]]))
    assert sj.identify([[np.nan], [3]], [0], threshold=1).tolist() == [-1, 1]
    assert sj.identify([1], [0], threshold=np.nan) == -1
