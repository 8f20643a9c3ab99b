import numpy as np
import pandas as pd
import pytest

from ssml_jax.estimators import SpectralMetric


@pytest.fixture(scope="session")
def study():
    """60 subjects with 1 to 7 rows, two factors, correlated noise and very uneven units."""
    rng = np.random.default_rng(0)
    ids = np.repeat(np.arange(60), np.arange(60) % 7 + 1)
    noise = 0.3 * rng.normal(size=(len(ids), 6)) + 3 * rng.normal(size=(len(ids), 1))
    x = (rng.normal(size=(60, 2)) @ rng.normal(size=(2, 6)))[ids] + noise
    frame = pd.DataFrame(x * [1e-3, 1, 1, 10, 1e3, 1], columns=list("abcdef"))
    return frame, pd.Series(ids).map("s{}".format)


@pytest.fixture(scope="session")
def fitted(study):
    return SpectralMetric().fit(study[0], groups=study[1])
