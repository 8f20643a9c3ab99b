import numpy as np
from scipy.stats import f_oneway

import ssml_jax as sj
from tests.helpers import repeated_rows


def test_reliability_is_the_intraclass_correlation_in_any_units():
    x, ids = repeated_rows(0)
    f = f_oneway(*x.reshape(24, 4, 6)).statistic
    table = np.column_stack([x * np.geomspace(1e-6, 1e6, 6), np.ones(96)])
    found = sj.reliability(table, ids, num_groups=24)
    np.testing.assert_allclose(found.columns, [*((f - 1) / (f + 3)), np.nan], atol=1e-5)
    np.testing.assert_allclose(found.overall, np.mean((f - 1) / (f + 3)), atol=1e-5)


def test_the_repeats_are_the_fewest_that_reach_the_target():
    single = np.array([0.03, 0.2, 0.5, 0.8, 0.95])
    n = np.asarray(sj.repeats_needed(single, 0.8))
    assert n.tolist() == [130, 16, 4, 1, 1]
    assert (n * single / (1 + (n - 1) * single) >= 0.8 - 1e-9).all()
    np.testing.assert_array_equal(sj.repeats_needed([-0.1, np.nan], 0.8), [np.inf, np.nan])
