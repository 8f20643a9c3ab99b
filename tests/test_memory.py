"""No routine on pairs of points holds an array of pairs x features, on any version of XLA."""

import jax
import pytest

import ssml_jax as sj
from tests.helpers import KEY, working_bytes

ROWS, FEATURES = 2000, 300
CASES = {
    "rbf_gram": lambda x, y: sj.rbf_gram(x, bandwidth=1.0),
    "energy_test": lambda x, y: sj.energy_test(KEY, x, y, exponent=1),
    "energy_gradient": jax.grad(lambda x, y: sj.energy_statistic(x, y, exponent=1)),
    "verification_scores": lambda x, y: sj.verification_scores(x, y, max_views=5),
    "kmeans": lambda x, y: sj.kmeans(KEY, x, num_clusters=100),
}


@pytest.mark.parametrize("name", CASES)
def test_working_memory_is_a_few_matrices(name):
    assert working_bytes(CASES[name], (ROWS, FEATURES), (ROWS,)) < 10 * 4 * ROWS**2
