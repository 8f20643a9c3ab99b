"""Read the real data sets. docs/experiments.md gives their sources and credits."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.report import InputError


def read(path: Path, *columns: str, **options: Any) -> pd.DataFrame:
    """A CSV file that has these columns."""
    try:
        frame = pd.read_csv(path, **options)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    if missing := [name for name in columns if name not in frame]:
        raise InputError(f"{path} lacks the columns {missing}")
    return frame


def mice(folder: Path) -> tuple[pd.DataFrame, pd.Series]:
    """77 protein levels, with missing cells, and each row's mouse."""
    frame = read(folder / "mice_protein" / "Data_Cortex_Nuclear.csv", "MouseID")
    return frame.iloc[:, 1:78], frame.MouseID.str.split("_").str[0]


def telemonitoring(folder: Path) -> tuple[pd.DataFrame, pd.Series]:
    """16 voice features in very different units, and each recording's patient."""
    path = folder / "parkinsons_telemonitoring" / "parkinsons_updrs.data"
    frame = read(path, "subject#", sep=None, engine="python")
    return frame.iloc[:, -16:], frame["subject#"]


def microbiome(folder: Path) -> tuple[pd.DataFrame, pd.Series]:
    """Centred log-ratios of 2425 counts, and each visit's infant."""
    folder = folder / "ecam_microbiome"
    visits = read(folder / "meta_table.csv", "sample", "studyid", dtype={"sample": str})
    counts = read(folder / "count_table.csv.gz", "sample", dtype={"sample": str})
    logs = np.log(counts.set_index("sample") + 0.5)
    return logs.sub(logs.mean(axis=1), axis=0), visits.set_index("sample").studyid.reindex(
        logs.index
    )
