"""What a sweep returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("output", "index", "mean", "standard_error", "num_replicates")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SweepResult:
    """Every replicate of a sweep.

    Attributes:
        values: For each output, a NumPy array with the grid's axes in order, then the replicates,
            then the output's own axes.
        grid: The values along each axis.
    """

    values: dict[str, np.ndarray]
    grid: dict[str, list[Any]] = field(metadata={"static": True})

    @property
    def num_replicates(self) -> int:
        """The number of replicates at each grid point."""
        return next(iter(self.values.values())).shape[len(self.grid)]

    def mean(self, output: str) -> np.ndarray:
        """The mean over replicates, in float64. One NaN replicate makes it NaN."""
        return self._draws(output).mean(axis=len(self.grid), dtype=np.float64)

    def standard_error(self, output: str) -> np.ndarray:
        """The Monte Carlo standard error of `mean`: sd / sqrt(replicates), or NaN for one."""
        if self.num_replicates == 1:
            return np.full_like(self.mean(output), np.nan)
        spread = self._draws(output).std(axis=len(self.grid), ddof=1, dtype=np.float64)
        return spread / np.sqrt(self.num_replicates)

    def _draws(self, output: str) -> np.ndarray:
        if output not in self.values:
            raise KeyError(f"the sweep has no output {output!r}: it has {list(self.values)}")
        return self.values[output]

    def to_frame(self) -> "pd.DataFrame":
        """A tidy table, with a row for each grid point and output.

        The columns are the grid's axes, `output`, `mean`, `standard_error` and `num_replicates`.
        If an output is an array it has a row for each entry, whose flat position is in `index`.
        """
        try:
            import pandas as pd
        except ModuleNotFoundError as error:
            raise ImportError("to_frame needs pandas: install ssml_jax's `full` extra") from error
        if taken := set(self.grid) & set(_COLUMNS):
            raise ValueError(
                f"the grid's axes {sorted(taken)} have the names of to_frame's columns"
            )
        summaries = {name: (self.mean(name), self.standard_error(name)) for name in self.values}
        rows = []
        for position in np.ndindex(*map(len, self.grid.values())):
            point = [axis[i] for axis, i in zip(self.grid.values(), position, strict=True)]
            for name, (means, errors) in summaries.items():
                entries = zip(means[position].ravel(), errors[position].ravel(), strict=True)
                rows += [[*point, name, i, *e, self.num_replicates] for i, e in enumerate(entries)]
        frame = pd.DataFrame(rows, columns=[*self.grid, *_COLUMNS])
        scalars = all(x.ndim == len(self.grid) + 1 for x in self.values.values())
        return frame.drop(columns="index") if scalars else frame
