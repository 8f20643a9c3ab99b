"""Join the traces that differ only in numbers, so that `vmap` can run them side by side.

An integer axis is traced once for each value. If that changes no shape and no branch, as with the m
of `sample_moments`, the numbers that differ become inputs of one program. The axis then compiles
once, and work that does not depend on it is done once.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ssml_jax._boundary.arguments import same_constant
from ssml_jax.montecarlo.engine.pieces import KEY, Graph, Piece, Sources
from ssml_jax.montecarlo.engine.plan import is_better_whole
from ssml_jax.montecarlo.engine.tracing import Trace, Traces

Block = Sequence[np.ndarray]  # Some positions along each axis of the grid.


@dataclass(frozen=True)
class Column:
    """An input's `values`, with an axis for each of the grid's along which it changes.

    `places` leads from the positions on those axes of the grid to the places in `values`.
    """

    values: np.ndarray
    places: dict[int, np.ndarray]

    @property
    def sources(self) -> Sources:
        """The axes along which it changes."""
        return frozenset(self.places)

    def at(self, block: Block) -> np.ndarray:
        """The values at these positions."""
        return self.values[np.ix_(*(x[block[axis]] for axis, x in self.places.items()))]


@dataclass(frozen=True, eq=False)
class Program:
    """The replicate at the grid points in `spans`. Its `graph` takes the key and the `columns`.

    The `pieces` say which work depends on which axes, even if the graph runs them as one.
    """

    trace: Trace
    graph: Graph
    pieces: list[Piece]
    columns: list[Column]
    spans: Block


def programs_of(traces: Traces, on_cpu: int = 0) -> list[Program]:
    """Programs that cover the grid, each for a block of it in which the traces have one form.

    `on_cpu` is the number of replicates, if they are for a CPU.
    """
    table, numbers = traces.table, dict[Any, int]()
    forms = np.zeros(table.shape, int)
    for place in np.ndindex(table.shape) if table.size > 1 else ():
        forms[place] = numbers.setdefault(table[place].form, len(numbers))
    groups = [_equal_slices(forms, axis) for axis in range(table.ndim)]
    return [_joined(traces, chosen, on_cpu) for chosen in itertools.product(*groups)]


def _equal_slices(array: np.ndarray, axis: int) -> list[list[int]]:
    groups: dict[bytes, list[int]] = {}
    for index in range(array.shape[axis]):
        groups.setdefault(array.take(index, axis).tobytes(), []).append(index)
    return list(groups.values())


def _joined(traces: Traces, chosen: Sequence[list[int]], on_cpu: int) -> Program:
    """The program for these sets of positions on each axis."""
    members = [traces.table[place] for place in itertools.product(*chosen)]
    spans, owners = [], []
    for sets, numbers in zip(traces.sets, chosen, strict=True):
        owner = np.full(sum(map(len, sets)), -1)
        for place, number in enumerate(numbers):
            owner[sets[number]] = place
        spans.append(np.flatnonzero(owner >= 0))
        owners.append(owner)

    varying = {}
    for number, values in enumerate(zip(*(x.recording.constants for x in members), strict=True)):
        if not all(same_constant(values[0], other) for other in values[1:]):
            stacked = np.stack(values).reshape(*map(len, chosen), *np.shape(values[0]))
            varying[number] = _column(stacked, owners)
    traced = [Column(x, {traces.axes[k]: np.arange(len(x))}) for k, x in traces.columns.items()]
    of_inputs = [frozenset([KEY]), *(x.sources for x in traced)]
    sources = of_inputs, {k: x.sources for k, x in varying.items()}
    graph = cut = members[0].recording.graph(*sources)
    if is_better_whole(graph, on_cpu * math.prod(map(len, spans))):
        graph = members[0].recording.graph(*sources, cut=False)
    return Program(members[0], graph, cut.pieces, [*traced, *varying.values()], spans)


def _column(stacked: np.ndarray, owners: list[np.ndarray]) -> Column:
    """A constant's values in the traces, without the axes along which they are all the same."""
    axes = [axis for axis in range(len(owners)) if len(_equal_slices(stacked, axis)) > 1]
    kept = tuple(slice(None) if axis in axes else 0 for axis in range(len(owners)))
    return Column(stacked[kept], {axis: owners[axis] for axis in axes})
