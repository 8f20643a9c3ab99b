"""Read the real data sets. docs/experiments.md gives their sources and credits.

Columns are found by name, whatever their order, case and padding.
"""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.report import InputError

VOICE = (
    "Jitter(%)", "Jitter(Abs)", "Jitter:RAP", "Jitter:PPQ5", "Jitter:DDP", "Shimmer", "Shimmer(dB)",
    "Shimmer:APQ3", "Shimmer:APQ5", "Shimmer:APQ11", "Shimmer:DDA", "NHR", "HNR", "RPDE", "DFA",
    "PPE",
)  # fmt: skip
PROTEINS = 77


class Sheet:
    """The text of a table with a header line. Its index holds the numbers of the file's lines."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            options = {"header": None, "dtype": str, "skip_blank_lines": False, "engine": "python"}
            cells = pd.read_csv(path, sep=None, **options)
        except (OSError, ValueError, EOFError, csv.Error) as error:
            raise InputError(f"Cannot read {path}: {error}") from error
        cells = cells.fillna("").map(str.strip).set_axis(cells.index + 1)
        cells = cells[(cells != "").any(axis=1)]
        if len(cells) < 2:
            raise InputError(f"{path} needs a header line and rows")
        self._cells = cells[1:].set_axis(cells.iloc[0].str.lower().to_list(), axis=1)

    def matching(self, pattern: str) -> list[str]:
        """The names, in lower case, that a regular expression matches in full."""
        if not (names := [name for name in self._cells if re.fullmatch(pattern, name)]):
            raise InputError(f"{self.path} has no column like {pattern!r}: {self._header()}")
        return names

    def text(self, name: str) -> pd.Series:
        """A column with no empty cell."""
        column = self._columns([name]).iloc[:, 0]
        self.refuse(column, column == "", "a value")
        return column

    def numbers(self, names: Iterable[str], gaps: bool = False) -> pd.DataFrame:
        """Columns of finite numbers. With `gaps`, an empty cell is NaN."""
        cells = self._columns(names)
        values = cells.apply(pd.to_numeric, errors="coerce").astype(float)
        bad = ~np.isfinite(values) & ((cells != "") | (not gaps))
        for name in cells.columns[bad.any()]:
            self.refuse(cells[name], bad[name], "a number with a decimal point")
        if empty := values.columns[values.isna().all()].tolist():
            raise InputError(f"{self.path} has no value in the columns {empty}")
        return values

    def filled(self) -> list[str]:
        """The names, in lower case, of the columns that hold anything or have a name."""
        return self._cells.columns[(self._cells != "").any() | (self._cells.columns != "")].tolist()

    def refuse(self, column: pd.Series, bad: pd.Series, needed: str) -> None:
        """Raise at the first bad cell of a column, if there is one."""
        if bad.any():
            line = bad.idxmax()
            raise InputError(
                f"{self.path} has {column[line]!r} at line {line}, column {column.name!r}, but "
                f"needs {needed}"
            )

    def _columns(self, names: Iterable[str]) -> pd.DataFrame:
        wanted, counts = [name.lower() for name in names], self._cells.columns.value_counts()
        if missing := [name for name in wanted if name not in counts]:
            raise InputError(f"{self.path} lacks the columns {missing}: {self._header()}")
        if repeated := [name for name in wanted if counts[name] > 1]:
            raise InputError(f"{self.path} has the column {repeated[0]!r} twice")
        return self._cells[wanted]

    def _header(self) -> str:
        return f"its header starts with {[name[:40] for name in self._cells.columns[:3]]}"


def mice(folder: Path) -> tuple[pd.DataFrame, pd.Series]:
    """77 protein levels, with missing cells, and each row's mouse."""
    sheet = Sheet(folder / "mice_protein" / "Data_Cortex_Nuclear.csv")
    ids, proteins = sheet.text("MouseID"), sheet.matching(".+_n")
    sheet.refuse(ids, ~ids.str.fullmatch(r".+_\d+"), "a mouse and a measurement, such as 309_1")
    if len(proteins) != PROTEINS:
        raise InputError(
            f"{sheet.path} has {len(proteins)} columns named *_N, but needs {PROTEINS}"
        )
    return sheet.numbers(proteins, gaps=True), ids.str.split("_").str[0].str.lower()


def telemonitoring(folder: Path) -> tuple[pd.DataFrame, pd.Series]:
    """16 voice features in very different units, and each recording's patient."""
    sheet = Sheet(folder / "parkinsons_telemonitoring" / "parkinsons_updrs.data")
    return sheet.numbers(VOICE, gaps=True), sheet.numbers(["subject#"]).iloc[:, 0]


def microbiome(folder: Path) -> tuple[pd.DataFrame, pd.Series]:
    """Centred log-ratios of 2425 counts, and each visit's infant."""
    visits = Sheet(folder / "ecam_microbiome" / "meta_table.csv")
    sheet = Sheet(folder / "ecam_microbiome" / "count_table.csv.gz")
    known, samples = visits.text("sample"), sheet.text("sample")
    visits.refuse(known, known.duplicated(), "each sample once")
    sheet.refuse(samples, ~samples.isin(known), f"a sample of {visits.path.name}")
    counts = sheet.numbers(sheet.matching("otu.+"))
    for name in counts.columns[(counts < 0).any()]:
        sheet.refuse(counts[name], counts[name] < 0, "a count")
    logs = np.log(counts + 0.5)
    infants = visits.numbers(["studyid"]).iloc[:, 0].set_axis(known)
    return logs.sub(logs.mean(axis=1), axis=0), samples.map(infants)


def curves(path: Path, label: str) -> tuple[np.ndarray, np.ndarray, pd.Series]:
    """The curves, their grid and their classes. A column whose name is a number is a grid point."""
    sheet = Sheet(path)
    labels, names = sheet.text(label).str.lower(), [x for x in sheet.filled() if x != label]
    grid = pd.to_numeric(pd.Series(names, names), errors="coerce")
    if len(others := grid.index[~np.isfinite(grid)].tolist()) > 1:
        raise InputError(
            f"{path} has the columns {others}, but only one id may stand beside the grid"
        )
    grid = grid.drop(others).sort_values()
    return sheet.numbers(grid.index).to_numpy(), grid.to_numpy(float), labels
