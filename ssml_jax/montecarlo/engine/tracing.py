"""Trace a replicate function once for each combination of its static grid values."""

import functools
import re
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from ssml_jax._boundary.freshness import traced_afresh
from ssml_jax.montecarlo.engine.pieces import Recording
from ssml_jax.montecarlo.grid import Grid, keywords, traced_columns
from ssml_jax.montecarlo.names import without_names
from ssml_jax.montecarlo.outputs import named_outputs
from ssml_jax.montecarlo.pure import Replicate


class Trace:
    """`fn` at fixed static values, as a function of the key and the traced keywords.

    Attributes:
        outputs: The shape and type of each output.
        exact: The outputs that are integers too long for JAX. The recording returns the others.
    """

    def __init__(
        self, fn: Replicate, key: Array, static: dict[str, Any], traced: Mapping[str, Any]
    ) -> None:
        self.static = static
        self.traced = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in traced.items()}

        def flat(key: Array, *point: Array) -> list[Array]:
            found = named_outputs(
                fn(key, **without_names(static), **dict(zip(traced, point, strict=True)))
            )
            self.outputs = {k: jax.ShapeDtypeStruct(x.shape, x.dtype) for k, x in found.items()}
            self.exact = {k: x for k, x in found.items() if isinstance(x, np.ndarray)}
            return [x for x in found.values() if isinstance(x, Array)]

        try:
            self.recording = Recording(flat, key, *self.traced.values())
        except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
            error.add_note(
                f"sweep traces fn's key and the axes {list(traced)}. Use jax.numpy and jnp.where "
                "on them, give sizes as integers, or name an axis in `static` to get Python values."
            )
            raise
        except (TypeError, ValueError) as error:
            if not (traced and re.search("concrete values|needs a Python value", str(error))):
                raise
            raise ValueError(
                f"The axes {list(traced)} hold floats, so they are traced and cannot be sizes. "
                "Give sizes as integers, as in np.logspace(2, 4, 5).round().astype(int), or name "
                f"an axis in `static` for Python values. The cause: {str(error).splitlines()[0]}"
            ) from error
        except OverflowError as error:
            error.add_note(f"This was at {static}. Pass a long integer n to JAX as float(n).")
            raise

    @functools.cached_property
    def signature(self) -> list[str]:
        """What the recording leaves out: the outputs' names, and the exact ones' values."""
        return [*self.outputs, *(f"{name}={x.tolist()}" for name, x in self.exact.items())]

    @property
    def form(self) -> Hashable:
        """A key that is equal for two traces that differ only in their constants."""
        return self.recording.form, *self.signature


class Traces:
    """Every trace of a sweep. They are made afresh, so a changed global is never stale.

    Attributes:
        columns: The values of each traced keyword.
        axes: The number of each keyword's axis.
        sets: For each axis, its positions in sets at which the static keywords are the same.
        table: An array with the `Trace` for each combination of those sets.
    """

    def __init__(self, fn: Replicate, key: Array, grid: Grid, static: Collection[str]) -> None:
        values, self.axes = keywords(grid)
        self.columns = traced_columns(values, static)
        fixed = {name: x for name, x in values.items() if name not in self.columns}
        self.sets = [
            _alike(len(entries), [x for name, x in fixed.items() if self.axes[name] == axis])
            for axis, entries in enumerate(grid.values())
        ]
        self.table = np.empty(tuple(map(len, self.sets)), object)
        point = {name: column[0] for name, column in self.columns.items()}
        with traced_afresh():
            for place in np.ndindex(self.table.shape):
                first = [sets[i][0] for sets, i in zip(self.sets, place, strict=True)]
                chosen = {name: x[first[self.axes[name]]] for name, x in fixed.items()}
                self.table[place] = Trace(fn, key, chosen, point)
        self.outputs = _common_outputs(list(self.table.flat))


def _alike(length: int, columns: list[list[Any]]) -> list[np.ndarray]:
    """The positions along an axis, in sets at which these static keywords have the same values."""
    sets: dict[Any, list[int]] = {}
    for index in range(length):
        cells = [column[index] for column in columns]
        mark = tuple((type(x), x) if isinstance(x, int | float | str) else id(x) for x in cells)
        sets.setdefault(mark, []).append(index)
    return list(map(np.array, sets.values()))


def _common_outputs(traces: list[Trace]) -> dict[str, jax.ShapeDtypeStruct]:
    """The outputs' shapes and types. The shapes must not depend on the static values."""
    first, *others = traces
    shapes = {name: x.shape for name, x in first.outputs.items()}
    for other in others:
        if (differing := {name: x.shape for name, x in other.outputs.items()}) != shapes:
            raise ValueError(
                f"fn returns {shapes} at {first.static} but {differing} at {other.static}: its "
                "outputs need the same names and shapes at every grid point"
            )
    return {
        name: jax.ShapeDtypeStruct(shape, np.result_type(*{x.outputs[name].dtype for x in traces}))
        for name, shape in shapes.items()
    }
