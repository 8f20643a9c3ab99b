import numpy as np
import pandas as pd
import pytest

from experiments import checks
from experiments.real import curves
from experiments.report import InputError


@pytest.mark.slow
def test_planted_classes_are_found_in_files(make_run, tmp_path):
    with pytest.raises(InputError, match="growth.csv"):
        curves.main(make_run(), tmp_path)
    grid, labels = np.linspace(1, 3, 12) ** 2, np.arange(16) % 2
    values = np.outer(labels, grid) + 0.05 * np.random.default_rng(0).normal(size=(16, 12))
    for name, column in curves.CLASSES.items():
        (tmp_path / name).mkdir()
        table = pd.DataFrame(values, index=pd.Index(labels, name=column), columns=grid)
        table.reset_index().to_csv(tmp_path / name / f"{name}.csv")
    assert checks.main(make_run(), ["curves"], tmp_path).as_expected.all()
    assert (pd.read_csv(tmp_path / "curves.csv").accuracy == 1).all()
