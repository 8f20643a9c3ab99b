import pytest

from experiments.report import Run


@pytest.fixture
def make_run(tmp_path, standard_promotion):
    return lambda replicates=None: Run(0, replicates, tmp_path)
