import numpy as np
import pytest

from experiments.verdicts import Verdict, log_slope


def test_an_erratum_passes_only_when_violated_and_nan_never_passes():
    assert Verdict("", (1.5, 0.1), "<=", 1, erratum=True).expected
    assert not Verdict("", (1.3, 0.1), "<=", 1, erratum=True).expected
    assert not Verdict("", (0.5, 0.1), ">=", 1).expected
    assert not any(Verdict("", (np.nan, 0.1), "=", 1, erratum=e).expected for e in (True, False))


def test_a_slopes_standard_error_is_its_spread():
    x, rng = [1, 4, 16], np.random.default_rng(0)
    draws = rng.gamma(5, size=(2000, 3, 100)) / np.sqrt(x)[:, None]
    slopes, errors = np.transpose([log_slope(x, d) for d in draws])
    assert abs(slopes.mean() + 0.5) < 4 * slopes.std() / np.sqrt(2000)
    assert errors.mean() == pytest.approx(slopes.std(), rel=4 / np.sqrt(4000))
