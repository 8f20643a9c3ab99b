"""A sweep's outputs as they fill in. A cell is one replicate at one grid point."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ssml_jax.montecarlo.grid import Grid


class Cells:
    """`values` for each output, and which cells are `done`."""

    def __init__(self, grid: Grid, num_replicates: int, outputs: Mapping[str, Any]) -> None:
        shape = (*map(len, grid.values()), num_replicates)
        self.outputs = outputs
        self.values = {name: np.zeros(shape + x.shape, x.dtype) for name, x in outputs.items()}
        self.done = np.zeros(shape, bool)

    def leading(self, count: int) -> dict[str, np.ndarray]:
        """The values of the first `count` replicates."""
        kept = (slice(None),) * (self.done.ndim - 1) + (slice(count),)
        return {name: x[kept] for name, x in self.values.items()}

    def fill(self, where: tuple[Any, ...], outputs: Mapping[str, np.ndarray]) -> int:
        """Set the cells at this index that are not done yet, and return how many those are.

        The outputs are broadcast over the cells.
        """
        fresh = ~self.done[where]
        for name, values in self.values.items():
            old = values[where]
            old[fresh] = np.broadcast_to(outputs[name], old.shape)[fresh]
            values[where] = old
        self.done[where] = True
        return int(fresh.sum())


def num_whole(done: np.ndarray) -> int:
    """How many leading replicates are done at every point."""
    return int(np.append(done.all(axis=tuple(range(done.ndim - 1))), False).argmin())
