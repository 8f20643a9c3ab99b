"""Read a store's batch files, which needs no function. docs/formats.md describes them."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ssml_jax._boundary.archive import DamagedFileError, read_archive
from ssml_jax.montecarlo.cells import Cells, num_whole
from ssml_jax.montecarlo.grid import POINTS, Grid, Point, read_grid
from ssml_jax.montecarlo.results.result import SweepResult
from ssml_jax.montecarlo.store import labels

FORMAT, VERSION = "ssml_jax sweep", 3


@dataclass(frozen=True)
class Stored:
    """One batch file."""

    header: dict[str, Any]
    cells: np.ndarray
    outputs: dict[str, np.ndarray]

    def copy_into(self, target: Cells, grid: Grid) -> None:
        """Fill those of a sweep's cells that this batch holds."""
        columns = []
        for name, values in grid.items():
            places = {labels.label(value): i for i, value in enumerate(values)}
            moves = np.array([places.get(labels.label(v), -1) for v in self.header["grid"][name]])
            columns.append(moves[self.cells[:, list(self.header["grid"]).index(name)]])
        where = np.stack([*columns, self.cells[:, -1]])
        wanted = (where >= 0).all(axis=0) & (where[-1] < target.done.shape[-1])
        target.fill(tuple(where[:, wanted]), {k: x[wanted] for k, x in self.outputs.items()})


def batch_files(folder: Path) -> set[Path]:
    """Those that the folder holds now."""
    return set(folder.glob("batch-*.npz"))


def read_batches(paths: Iterable[Path], damaged: list[Path]) -> Iterator[Stored]:
    """The batches of these files. A file that cannot be read is added to `damaged`."""
    for path in sorted(paths):
        try:
            header, arrays = read_archive(path, FORMAT, VERSION)
        except DamagedFileError as error:
            warnings.warn(f"{error}. Its replicates count as not done.", stacklevel=2)
            damaged.append(path)
            continue
        if header.get("points"):
            header["grid"][POINTS] = list(map(Point, header["grid"][POINTS]))
        outputs = {name: arrays[f"output{i}"] for i, name in enumerate(header["outputs"])}
        yield Stored(header, arrays["cells"], outputs)


def stored_axes(batches: list[Stored]) -> Grid:
    """Every value that the batches have on each axis."""
    axes: dict[str, dict[str, Any]] = {}
    for batch in batches:
        for name, values in batch.header["grid"].items():
            axes.setdefault(name, {}).update({labels.label(v): v for v in values})
    return {name: list(values.values()) for name, values in axes.items()}


def load_sweep(
    store: str | os.PathLike[str],
    *,
    grid: Mapping[str, Iterable[Any]] | None = None,
    points: Iterable[Mapping[str, Any]] | None = None,
) -> SweepResult:
    """Read a store without its function, even while it is being written.

    The result has as many leading replicates as are done at every grid point. `grid` and `points`
    narrow the axes, which otherwise have every stored value.

    Args:
        store: The store's folder.
        grid: The values to keep on some of the axes.
        points: The points to keep, for a sweep over a list of them.

    >>> def replicate(key):
    ...     return {"x": jax.random.normal(key)}
    >>> result = sweep(replicate, jax.random.key(0), num_replicates=4, store="s")
    >>> load_sweep("s").num_replicates
    4
    """
    batches = list(read_batches(batch_files(Path(store)), []))
    if not batches:
        raise ValueError(f"{store} holds no batch of a sweep")
    axes = stored_axes(batches)
    narrowed = labels.plain_grid(read_grid(grid, (), points))
    if unknown := set(narrowed) - set(axes):
        raise ValueError(f"{store} has no axes {sorted(unknown)}: it has {list(axes)}")
    axes |= labels.as_stored(narrowed, axes)
    outputs = {
        name: np.zeros(x.shape[1:], np.result_type(*{b.outputs[name].dtype for b in batches}))
        for name, x in batches[0].outputs.items()
    }
    cells = Cells(axes, 1 + max(int(b.cells[:, -1].max()) for b in batches), outputs)
    for batch in batches:
        batch.copy_into(cells, axes)
    if (count := num_whole(cells.done)) == 0:
        place = np.argwhere(~cells.done[..., 0])[0]
        point = {name: axes[name][i] for name, i in zip(axes, place, strict=True)}
        raise ValueError(
            f"{store} lacks replicate 0 at {point}: narrow `grid`, or resume the sweep"
        )
    return SweepResult(cells.leading(count), axes)
