"""Read the real data sets. docs/experiments.md gives their sources and credits."""

from pathlib import Path
from typing import Any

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
