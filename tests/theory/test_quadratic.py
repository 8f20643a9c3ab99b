import numpy as np
import pytest
from scipy import integrate, stats

from ssml_jax.theory import chi_square_tail


@pytest.mark.parametrize("df", [1, 2, 10, 300])
@pytest.mark.parametrize("noncentrality", [0.0, 3.0, 500.0])
def test_equal_weights_match_scipy_far_into_the_tail(df, noncentrality, x64):
    law = stats.ncx2(df, noncentrality) if noncentrality else stats.chi2(df)
    for tail in [0.9999, 0.9, 0.5, 0.4, 0.05, 1e-12]:
        ours = chi_square_tail(3 * law.isf(tail), np.full(df, 3.0), np.sqrt(noncentrality / df))
        assert ours == pytest.approx(tail, rel=1e-7)


def test_unequal_weights_match_a_convolution_in_float32():
    def integrand(g):
        return stats.norm.pdf(g) * stats.ncx2.sf((7 - 0.1 * (g + 2) ** 2) / 2, 1, 1)

    expected = integrate.quad(integrand, -9, 9)[0]
    assert chi_square_tail(7, [2, 0.1, 0], [1, 2, 5]) == pytest.approx(expected, abs=1e-5)


def test_edges():
    assert chi_square_tail(0, [1.0]) == 1
    assert chi_square_tail(np.inf, [1.0]) == 0
    assert chi_square_tail(1, [0.0]) == 0
    assert np.isnan(chi_square_tail(1, [-1.0]))
