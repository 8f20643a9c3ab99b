"""Trace a replicate function once for each combination of its static grid values."""

import functools
import itertools
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._base.fingerprint import Fingerprint, fingerprint
from ssml_jax.montecarlo.grid import Grid, as_column, check_distinct, has_long_integers, keywords
from ssml_jax.montecarlo.overflow import overflows
from ssml_jax.montecarlo.pieces import Cut
from ssml_jax.montecarlo.pure import Replicate

# The traced columns, and each program with the positions that it serves along each axis.
Traces = tuple[dict[str, np.ndarray], list[tuple["Program", list[np.ndarray]]]]


class Program:
    """`fn` traced at fixed static values.

    Tracing is done afresh for every sweep, so a changed global is never stale.
    """

    def __init__(
        self, fn: Replicate, key: Array, static: dict[str, Any], traced: Mapping[str, Any]
    ) -> None:
        self.static = static
        self.traced = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in traced.items()}
        self.outputs: dict[str, jax.ShapeDtypeStruct] = {}

        def flat(key: Array, *point: Array) -> list[Array]:
            out = fn(key, **static, **dict(zip(traced, point, strict=True)))
            if not isinstance(out, Mapping) or not out or not all(type(k) is str for k in out):
                raise ValueError(
                    f"fn returned {type(out).__name__}, but needs to return a dict of arrays with "
                    "at least one name"
                )
            arrays = {name: _as_output(name, value) for name, value in out.items()}
            self.outputs = {k: jax.ShapeDtypeStruct(x.shape, x.dtype) for k, x in arrays.items()}
            return list(arrays.values())

        self.closed = jax.make_jaxpr(flat)(key, *self.traced.values())
        inputs = (v for equation in self.closed.eqns for v in equation.invars)
        self.uses_key = any(v is self.closed.jaxpr.invars[0] for v in inputs)

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        """What it computes, with the arrays that it closes over."""
        return fingerprint(self.closed)

    @functools.cached_property
    def cut(self) -> Cut:
        """Its pieces."""
        return Cut(self.closed)


def _as_output(name: str, value: Any) -> Array:
    if not isinstance(value, Array | np.ndarray | np.generic | int | float | list | tuple):
        raise ValueError(
            f"fn's output {name!r} is {type(value).__name__}, but needs to be an array"
        )
    if any(isinstance(x, Array) for x in jax.tree.leaves(value)) or not has_long_integers([value]):
        return jnp.asarray(value)
    floats = np.asarray(value, float).astype(jax.dtypes.canonicalize_dtype(float))
    if floats.tolist() != np.asarray(value).tolist():
        raise ValueError(
            f"fn's output {name!r} is {value}, which JAX can hold exactly neither as an integer "
            "nor as a float. Return it as a float, or set JAX_ENABLE_X64=1."
        )
    return jnp.asarray(floats)


def trace_programs(fn: Replicate, key: Array, grid: Grid, static: Collection[str]) -> Traces:
    """The traced columns, and a program for each combination of the other keywords' values.

    An integer keyword is traced if `fn` allows it. If `fn` needs it as a size, it becomes static.
    So does one that is too long for JAX's integers, unless `fn` can only take it as a float.
    """
    values, axes = keywords(grid)
    long = [name for name, x in values.items() if name not in static and has_long_integers(x)]
    try:
        columns, programs = _trace(fn, key, grid, [*static, *long])
    except (ArithmeticError, AttributeError, TypeError, ValueError):
        if not long:
            raise
        columns, programs = _trace(fn, key, grid, static)
    for name, column in columns.items():
        check_distinct(name, values[name], column)
    whole = [name for name, x in columns.items() if x.dtype.kind == "i" and x.ndim == 1]
    for program, spans in programs if whole else ():
        mesh = np.ix_(*spans)
        known = {name: columns[name].astype(float)[mesh[axes[name]]] for name in whole}
        if overflows(program.closed.jaxpr, [None, *map(known.get, columns)]):
            warnings.warn(
                f"Arithmetic on the integer axes {whole} overflows and wraps around. Give their "
                "values as floats, or name them in `static`.",
                stacklevel=3,
            )
            break
    return columns, programs


def _alike(length: int, columns: list[list[Any]]) -> list[np.ndarray]:
    """The positions along an axis, in sets at which these static keywords have the same values."""
    sets: dict[Any, list[int]] = {}
    for index in range(length):
        cells = [column[index] for column in columns]
        mark = tuple((type(x), x) if isinstance(x, int | float | str) else id(x) for x in cells)
        sets.setdefault(mark, []).append(index)
    return list(map(np.array, sets.values()))


def _trace(fn: Replicate, key: Array, grid: Grid, static: Collection[str]) -> Traces:
    values, axes = keywords(grid)
    found = {name: as_column(x) for name, x in values.items() if name not in static}
    numeric = {name: column for name, column in found.items() if column is not None}
    whole = [name for name, column in numeric.items() if column.dtype.kind == "i"]
    choices = [c for n in range(len(whole) + 1) for c in itertools.combinations(whole, n)]

    def attempt(sizes: Collection[str]) -> Traces:
        columns = {name: column for name, column in numeric.items() if name not in sizes}
        fixed = [name for name in values if name not in columns]
        point = {name: column[0] for name, column in columns.items()}
        sets = [
            _alike(len(entries), [values[name] for name in fixed if axes[name] == axis])
            for axis, entries in enumerate(grid.values())
        ]
        programs = []
        for spans in itertools.product(*sets):
            chosen = {name: values[name][spans[axes[name]][0]] for name in fixed}
            programs.append((Program(fn, key, chosen, point), list(spans)))
        return columns, programs

    for sizes in choices[:-1]:
        try:
            return attempt(sizes)
        except (TypeError, ValueError, IndexError):
            continue
    try:
        return attempt(choices[-1])
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        traced = [name for name in numeric if name not in whole]
        error.add_note(
            f"sweep traces fn's key and the axes {traced}. Use jax.numpy and jnp.where on them, or "
            "name an axis in `static` to get Python values."
        )
        raise


def common_outputs(programs: Collection[Program]) -> dict[str, jax.ShapeDtypeStruct]:
    """The outputs' shapes and types, which must not depend on the static values."""
    first, *others = programs
    shapes = {name: x.shape for name, x in first.outputs.items()}
    for other in others:
        if (differing := {name: x.shape for name, x in other.outputs.items()}) != shapes:
            raise ValueError(
                f"fn returns {shapes} at {first.static} but {differing} at {other.static}: its "
                "outputs need the same names and shapes at every grid point"
            )
    return {
        name: jax.ShapeDtypeStruct(
            shape, np.result_type(*(p.outputs[name].dtype for p in programs))
        )
        for name, shape in shapes.items()
    }
