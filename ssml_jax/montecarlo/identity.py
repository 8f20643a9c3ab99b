"""What a store records about a computation, to tell whether a later sweep is the same one."""

import functools
import importlib.metadata
import json
import platform
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from ssml_jax.montecarlo.grid import Grid
from ssml_jax.montecarlo.program import Program, array_bytes, digest
from ssml_jax.montecarlo.pure import Replicate


def plain(value: Any) -> Any:
    """A grid value as JSON can hold it. Any other object becomes its `repr`, with no address."""
    if isinstance(value, np.ndarray | np.generic | Array):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return {"repr": re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))}


def label(value: Any) -> str:
    """The text by which a `plain` value is matched: the same for 1 and 1.0."""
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


def describe(program: Program) -> dict[str, Any]:
    """A program's arguments, and hashes of its code, its arrays and what they could depend on."""
    return {
        "static": {name: plain(value) for name, value in program.static.items()},
        "traced": [[name, list(x.shape), str(x.dtype)] for name, x in program.traced.items()],
        "code": digest(text.encode() for text in [program.fingerprint, *program.outputs]),
        "constants": digest(map(array_bytes, program.constants)),
        "callbacks": program.calls_python,
        "software": _software(),
        "hardware": digest([platform.node().encode(), jax.devices()[0].device_kind.encode()]),
    }


def compare(
    stored: dict[str, Any], current: list[dict[str, Any]], fn: Replicate, key: Array, grid: Grid
) -> str:
    """Whether `fn` is the "same" as a stored program, "different", or "doubtful".

    It is doubtful if other software could explain other code, or other hardware other arrays, or
    if it calls back into Python. It is "absent" if the stored program had a static value that
    cannot be rebuilt.
    """
    arguments = stored["static"], stored["traced"]
    now = next((x for x in current if (x["static"], x["traced"]) == arguments), None)
    if now is None:
        static = {}
        for name, value in stored["static"].items():
            alike = [v for v in grid[name] if label(plain(v)) == label(value)]
            if isinstance(value, list | dict) and not alike:
                return "absent"
            static[name] = alike[0] if isinstance(value, list | dict) else value
        traced = {name: np.zeros(shape, dtype) for name, shape, dtype in stored["traced"]}
        try:
            now = describe(Program(fn, key, static, traced))
        except (TypeError, ValueError, LookupError):
            return "different"
    changed = {name for name in now if now[name] != stored[name]}
    if not changed & {"code", "constants"}:
        return "doubtful" if now["callbacks"] else "same"
    explained = "software" in changed or ("code" not in changed and "hardware" in changed)
    return "doubtful" if explained else "different"
