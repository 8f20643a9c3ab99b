"""Trace a replicate function once for each combination of its static grid values."""

import hashlib
import itertools
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal

from ssml_jax.montecarlo.grid import Grid, as_column
from ssml_jax.montecarlo.pure import Replicate


class Program:
    """`fn` traced at fixed static values, with the arrays that it closes over as arguments.

    Tracing is done afresh for every sweep, so a changed global is never stale. Compilation is
    reused by `fingerprint`, a hash of the computation that is the same on every backend. It cannot
    see into a Python callback, which `calls_python` reports.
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

        closed = jax.make_jaxpr(flat)(key, *self.traced.values())
        self.constants = [c if isinstance(c, Array) else np.asarray(c) for c in closed.consts]
        jaxpr = closed.jaxpr
        inputs = (v for equation in jaxpr.eqns for v in equation.invars)
        self.uses_key = any(v is jaxpr.invars[0] for v in inputs)

        def call(constants: list[Array], key: Array, *point: Array) -> list[Array]:
            return jax.core.eval_jaxpr(jaxpr, constants, key, *point)

        self.call = call
        staged = jax.jit(call, keep_unused=True).trace(self.constants, key, *self.traced.values())
        text = staged.lower(lowering_platforms=("cpu",)).as_text()
        self.fingerprint = digest([text.encode(), *map(array_bytes, _inner_arrays(jaxpr))])
        self.calls_python = "python_cpu_callback" in text
        self.calls_lapack = "@lapack_" in text
        self.largest_bytes = max(
            math.prod(map(int, shape.split("x")[:-1])) * max(int(bits) // 8, 1)
            for shape, bits in set(re.findall(r"tensor<((?:\d+x)*)[a-z]+(\d+)>", text))
        )


def digest(parts: Iterable[bytes]) -> str:
    """One hash of a sequence."""
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def array_bytes(x: Any) -> bytes:
    """The content of an array or a key."""
    is_key = isinstance(x, Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(x) if is_key else x).tobytes()


def _inner_arrays(jaxpr: Any) -> Iterator[Any]:
    """The arrays held inside a computation, which JAX may leave out of its lowered text."""
    for equation in jaxpr.eqns:
        yield from (v.val for v in equation.invars if isinstance(v, Literal) and np.ndim(v.val))
        for value in equation.params.values():
            for inner in value if isinstance(value, tuple | list) else [value]:
                if hasattr(inner, "eqns"):
                    yield from getattr(inner, "consts", ())
                    yield from _inner_arrays(inner)


def _as_output(name: str, value: Any) -> Array:
    if not isinstance(value, Array | np.ndarray | np.generic | int | float | list | tuple):
        raise ValueError(
            f"fn's output {name!r} is {type(value).__name__}, but needs to be an array"
        )
    return jnp.asarray(value)


def trace_programs(
    fn: Replicate, key: Array, grid: Grid, static: Collection[str]
) -> tuple[dict[str, np.ndarray], dict[tuple[int, ...], Program]]:
    """The traced columns, and a program for each position on the other axes.

    An integer axis is traced if `fn` allows it. If `fn` needs it as a size, it becomes static.
    """
    found = {name: as_column(values) for name, values in grid.items() if name not in static}
    numeric = {name: column for name, column in found.items() if column is not None}
    whole = [name for name, column in numeric.items() if column.dtype.kind == "i"]
    choices = [c for n in range(len(whole) + 1) for c in itertools.combinations(whole, n)]

    def attempt(sizes: Collection[str]) -> tuple[dict[str, np.ndarray], dict[Any, Program]]:
        columns = {name: column for name, column in numeric.items() if name not in sizes}
        fixed = [name for name in grid if name not in columns]
        point = {name: column[0] for name, column in columns.items()}
        programs = {}
        for position in np.ndindex(*(len(grid[name]) for name in fixed)):
            values = {name: grid[name][i] for name, i in zip(fixed, position, strict=True)}
            programs[position] = Program(fn, key, values, point)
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
