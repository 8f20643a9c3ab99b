import numpy as np
import pandas as pd
import pytest

from experiments.real import tables, verification
from experiments.report import InputError


@pytest.mark.full
def test_the_default_wins_under_correlated_noise_with_missing_cells(
    make_run, tmp_path, monkeypatch
):
    with pytest.raises(InputError, match="Data_Cortex_Nuclear.csv"):
        verification.main(make_run(), tmp_path)
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(40), 4)
    x = rng.normal(size=(40, 12))[ids] + 0.5 * rng.normal(size=(160, 12))
    x += 5 * rng.normal(size=(160, 1))
    x[3, 4] = np.nan
    (tmp_path / "mice_protein").mkdir()
    index = pd.Index([f"{i}_{j}" for j, i in enumerate(ids)], name="MouseID")
    pd.DataFrame(x, index).add_suffix("_N").to_csv(
        tmp_path / "mice_protein" / "Data_Cortex_Nuclear.csv"
    )
    monkeypatch.setattr(tables, "PROTEINS", 12)
    monkeypatch.setattr(verification, "TABLES", {"mice": tables.mice})
    auc = (
        verification.main(make_run(2), tmp_path).query("score == 'auc'").set_index("method")["mean"]
    )
    assert min(auc[verification.OURS], auc["SpectralMetric()"]) > 0.95 > 0.75 > auc["Euclidean"]
