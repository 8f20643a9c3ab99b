import numpy as np
import pandas as pd
import pytest

from experiments.real import tables
from experiments.report import InputError

VALUES = np.arange(48).reshape(3, 16) / 8
TABLE = pd.DataFrame(VALUES, columns=tables.VOICE).assign(**{"subject#": [1, 1, 2], "age": 70})


def read(folder, text):
    (folder / "parkinsons_telemonitoring").mkdir(exist_ok=True)
    (folder / "parkinsons_telemonitoring" / "parkinsons_updrs.data").write_text(text)
    return tables.telemonitoring(folder)


@pytest.mark.parametrize(
    "text",
    [
        TABLE.iloc[:, ::-1].to_csv(index=False, sep="\t"),
        TABLE.to_csv(index=False, lineterminator="\n").replace("\n", ",\n"),
        TABLE.rename(columns=lambda name: f" {name.upper()} ").to_csv() + "\n,,\n",
    ],
    ids=["reordered", "trailing separator", "padded"],
)
def test_columns_are_taken_by_name(tmp_path, text):
    x, ids = read(tmp_path, text)
    np.testing.assert_array_equal(x, VALUES)
    assert ids.tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.drop(columns="HNR"), "lacks the columns .'hnr'"),
        (TABLE.assign(hnr=1), "'hnr' twice"),
        (TABLE.assign(DFA=["1", "0,5", "2"]), "'0,5' at line 3, column 'dfa'"),
        (TABLE.assign(**{"subject#": [1, 1, None]}), "line 4, column 'subject#'"),
    ],
)
def test_a_fault_is_named(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, table.to_csv(index=False))
