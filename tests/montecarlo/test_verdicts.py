import numpy as np
import pytest

from experiments.report import control
from ssml_jax.verdicts import Verdict, exact, log_slope, mean


@pytest.mark.parametrize("relation", ["=", "<=", ">="])
def test_noise_can_only_make_a_verdict_inconclusive(relation):
    noise = np.random.default_rng(0).normal(size=100)
    noise -= noise.mean()
    for value in (-1, 0, 1):
        found = [
            Verdict("", mean(value + x * noise), relation, 0, 0.5).verdict for x in (0.1, 1, 99)
        ]
        met = {"=": value == 0, "<=": value <= 0, ">=": value >= 0}[relation]
        assert found == ["holds" if met else "fails"] * 2 + ["inconclusive"]


def test_equal_outcomes_and_few_replicates_are_no_certainty():
    assert Verdict("", mean([1, 1]), ">=", 0).verdict == "inconclusive"
    for draws in (np.ones, np.zeros):
        found = [Verdict("", mean(draws(n)), "=", draws(1)[0], 0.1).verdict for n in (20, 200)]
        assert found == ["inconclusive", "holds"]


def test_a_control_has_to_fail_a_list_has_to_hold_in_each_and_nan_never_passes():
    assert control("", exact(2), "<=", 1).expected
    assert control("", exact(0), "<=", 1).contradicts
    assert Verdict("", [exact(0), exact(2), exact(1)], "<=", 1).worst == exact(2)
    assert all(kind("", exact(np.nan), "=", 1).contradicts for kind in (Verdict, control))


def test_a_slopes_standard_error_is_its_spread():
    x, rng = [1, 4, 16], np.random.default_rng(0)
    draws = rng.gamma(5, size=(2000, 3, 100)) / np.sqrt(x)[:, None]
    slopes, errors = np.transpose([log_slope(x, d)[:2] for d in draws])
    assert abs(slopes.mean() + 0.5) < 4 * slopes.std() / np.sqrt(2000)
    assert errors.mean() == pytest.approx(slopes.std(), rel=4 / np.sqrt(4000))
