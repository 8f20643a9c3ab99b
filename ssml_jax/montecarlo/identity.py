"""What a store records about a computation, to tell whether a later sweep is the same one."""

import functools
import importlib.metadata
import json
import platform
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from jax import Array

from ssml_jax._base.fingerprint import digest
from ssml_jax.montecarlo.grid import Grid, Point, keywords
from ssml_jax.montecarlo.program import Program
from ssml_jax.montecarlo.pure import Replicate
from ssml_jax.montecarlo.result import SweepResult

_SKETCH = 4096  # The most numbers that a store keeps for one constant.
_ROUNDING = 2e-5

# "rounded" differs by no more than other hardware explains, and "unknown" cannot be compared.
Verdict = Literal["same", "rounded", "unknown", "different", "absent"]


@dataclass(frozen=True)
class Request:
    """The sweep that wants a store. `replay(grid, count)` runs part of it again, locally."""

    fn: Replicate
    key: Array
    grid: Grid
    programs: list[Program]
    device: Any
    replay: Callable[[Grid, int], SweepResult]


def plain(value: Any) -> Any:
    """A grid value as JSON can hold it. Any other object becomes its `repr`, with no address."""
    if isinstance(value, Point):
        return Point({name: plain(entry) for name, entry in value.items()})
    if isinstance(value, np.ndarray | np.generic | Array):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return {"repr": re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))}


def label(value: Any) -> str:
    """The text by which a `plain` value is matched: the same for 1 and 1.0."""
    if isinstance(value, Point):
        return label([[name, value[name]] for name in sorted(value)])
    if isinstance(value, list):
        return f"[{','.join(map(label, value))}]"
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def plain_grid(grid: Grid) -> Grid:
    """The grid as `plain` values, which have to tell its values apart."""
    axes = {name: [plain(value) for value in values] for name, values in grid.items()}
    for name, values in axes.items():
        if len(set(map(label, values))) < len(values):
            raise ValueError(
                f"grid[{name!r}] has two values that look alike, but a store needs to tell them "
                f"apart: {values}"
            )
    return axes


@functools.cache
def _software() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    versions = [importlib.metadata.version(name).encode() for name in ("jax", "jaxlib", "optax")]
    return digest([*versions, *(path.read_bytes() for path in sources)])


def describe_key(key: Array) -> list[Any]:
    """The key's kind and its bits."""
    return [str(key.dtype), np.asarray(jax.random.key_data(key)).tolist()]


def _arguments(program: Program) -> dict[str, Any]:
    return {
        "static": {name: plain(value) for name, value in program.static.items()},
        "traced": [[name, list(x.shape), str(x.dtype)] for name, x in program.traced.items()],
    }


def describe(program: Program, device: Any) -> dict[str, Any]:
    """A program's arguments, and hashes of its code, its constants and its surroundings."""
    mark = program.fingerprint
    return {
        **_arguments(program),
        "code": digest(text.encode() for text in [mark.code, *program.outputs]),
        "constants": mark.constants,
        "callbacks": mark.opaque,
        "software": _software(),
        "host": digest([platform.node().encode()]),
        "device": device.device_kind,
    }


def sketch(program: Program) -> np.ndarray:
    """(2, entries) numbers that stand for the floating constants, and what rounding may do to each.

    A small constant is kept whole. A large one is cut into blocks, each summed with fixed weights.
    """
    parts = [np.zeros((2, 0))]
    for constant in program.fingerprint.floats:
        x: np.ndarray = constant.ravel()
        x = np.concatenate([x.real, x.imag]) if x.dtype.kind == "c" else x
        x = np.nan_to_num(x.astype(float), nan=1.2345e100, posinf=2e100, neginf=-3e100)
        ordinary = np.abs(x[(x != 0) & (np.abs(x) < 1e100)])
        # An entry that is small through cancellation has the error of a typical one.
        typical = np.quantile(ordinary, 0.5, method="lower") if len(ordinary) else 0
        room = np.where(np.abs(x) < 1e100, np.abs(x) + typical, 0)
        size = max(-(-len(x) // _SKETCH), 1)
        x, room = (np.pad(v, (0, -len(x) % size)).reshape(-1, size) for v in (x, room))
        weights = np.cos(np.arange(size) ** 2) / 2 + np.where(np.arange(size) % 2, -1.5, 1.5)
        parts.append(
            np.stack([(x * weights).sum(axis=1), 2 * _ROUNDING * np.linalg.norm(room, axis=1)])
        )
    return np.concatenate(parts, axis=1)


def compare(stored: dict[str, Any], stored_sketch: np.ndarray | None, request: Request) -> Verdict:
    """How the request's function stands to a stored program, which has no sketch in version 1.

    It is "absent" if the stored program had a static value that cannot be rebuilt.
    """
    arguments = {name: stored[name] for name in ("static", "traced")}
    program = next((x for x in request.programs if _arguments(x) == arguments), None)
    if program is None:
        static = {}
        for name, value in stored["static"].items():
            alike = [
                v
                for v in keywords(request.grid)[0].get(name, ())
                if label(plain(v)) == label(value)
            ]
            if isinstance(value, list | dict) and not alike:
                return "absent"
            static[name] = alike[0] if isinstance(value, list | dict) else value
        traced = {name: np.zeros(shape, dtype) for name, shape, dtype in stored["traced"]}
        try:
            program = Program(request.fn, request.key, static, traced)
        except (TypeError, ValueError, LookupError):
            return "different" if stored_sketch is not None else "unknown"
    if stored_sketch is None:
        return "unknown"
    changed = {k for k, x in describe(program, request.device).items() if x != stored[k]}
    if "code" in changed:
        return "unknown" if "software" in changed else "different"
    if "constants" in changed:
        values, room = sketch(program)
        near = (
            values.shape == stored_sketch.shape and (np.abs(values - stored_sketch) <= room).all()
        )
        if not (near and changed & {"host", "device", "software"}):
            return "different"
    if stored["callbacks"]:
        return "unknown"
    # The function is the same, but it may now be given 1.0 where it was given 1.
    retyped = not any(_kinds(_arguments(x)) == _kinds(stored) for x in request.programs)
    return "rounded" if retyped or changed & {"constants", "device"} else "same"


def _kinds(arguments: dict[str, Any]) -> dict[str, Any]:
    """How each axis reaches the function."""
    static = {name: type(value) for name, value in arguments["static"].items()}
    return static | {name: dtype for name, _, dtype in arguments["traced"]}
