import functools
import re

import numpy as np
import pandas as pd
import pytest

from ssml_jax.estimators import SpectralMetric
from tests.helpers import make_views

GROUPS = np.arange(160) // 4
TABLE = pd.DataFrame(make_views(m=40, n=4).reshape(160, 5).astype(float)).add_prefix("assay")
RNG = np.random.default_rng(0)


def fit(table, y=None, groups=GROUPS):
    return SpectralMetric(2, shrinkage=0.2, standardize=True).fit(table, y, groups=groups)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (np.arange(160), "count rows.*'extra'"),
        (1.7e9 + RNG.exponential(60, 160).cumsum(), "count rows or time.*'extra'"),
        (RNG.integers(60, 70, 40)[GROUPS] + 1e-7 * RNG.normal(size=160), "never vary.*'extra'"),
        (np.where(np.arange(160) == 17, 99999, RNG.normal(size=160)), "row 17, column 'extra'"),
        (np.where(np.arange(160) == 17, 1e5, RNG.normal(size=160)), "so far from the rest"),
    ],
)
def test_a_suspect_column_or_row_is_named_in_any_order(column, message):
    for rows in (np.arange(160), np.random.default_rng(0).permutation(160)):
        doubt = functools.partial(pytest.warns, UserWarning)
        certain = functools.partial(pytest.raises, ValueError)
        with (doubt if re.match("never|so far", message) else certain)(match=message):
            fit(TABLE.assign(extra=column).iloc[rows], groups=GROUPS[rows])


@pytest.mark.filterwarnings("error")
def test_reliable_skewed_and_sparse_columns_pass():
    reliable = 10 * RNG.normal(size=40)[GROUPS] + RNG.normal(size=160)
    sparse = (RNG.random(160) < 0.1) * RNG.integers(1000, size=160)
    once = np.where(GROUPS == 3, 5 + np.arange(160) % 4 / 10, 0)
    for column in (reliable, RNG.lognormal(size=160), sparse, once):
        assert fit(TABLE.assign(extra=column), GROUPS, None).rank_ == 2


def test_classes_that_stand_in_for_subjects_are_pointed_out():
    with pytest.warns(UserWarning, match="y was taken for the subjects.*groups="):
        fit(TABLE, GROUPS % 2, None)


def test_times_and_pandas_na_in_an_array_are_refused():
    spans = np.arange(320).reshape(160, 2).astype("timedelta64[s]")
    spans[3, 1] = np.timedelta64("NaT", "s")
    with pytest.raises(ValueError, match="holds times"):
        fit(spans)
    cells = TABLE.to_numpy(object).copy()
    cells[3, 1] = pd.NA
    for table in (cells, pd.DataFrame(cells)):
        with pytest.raises(ValueError, match="NaN at row 3, column 1"):
            fit(table)
