"""What a store records about a computation, to tell whether a later sweep is the same one."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from ssml_jax._boundary.freshness import traced_afresh
from ssml_jax._pieces import digest
from ssml_jax.montecarlo.cells import Cells
from ssml_jax.montecarlo.grid import Grid, Point, keywords
from ssml_jax.montecarlo.pure import Replicate
from ssml_jax.montecarlo.tracing import Trace


@dataclass(frozen=True)
class Request:
    """The sweep that wants a store.

    `rerun(cells)` computes those that are not done, locally. It is None if that is not allowed.
    """

    fn: Replicate
    key: Array
    grid: Grid
    traces: list[Trace]
    rerun: Callable[[Cells], None] | None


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


def describe_key(key: Array) -> list[Any]:
    """The key's kind and its bits."""
    return [str(key.dtype), np.asarray(jax.random.key_data(key)).tolist()]


def describe(trace: Trace) -> dict[str, Any]:
    """A trace's arguments, and hashes of its code and of its floating constants."""
    mark = trace.recording.fingerprint
    return {
        "static": {name: plain(value) for name, value in trace.static.items()},
        "traced": [[name, list(x.shape), str(x.dtype)] for name, x in trace.traced.items()],
        "code": digest(text.encode() for text in [mark.code, *trace.signature]),
        "constants": mark.constants,
        "callbacks": mark.opaque,
    }


class Comparison:
    """Holds the traces that a store describes against the request's function."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.described = [describe(trace) for trace in request.traces]
        self._known: dict[str, Any] = {label(Point(x["static"])): x for x in self.described}
        values = keywords(request.grid)[0]
        self._values = {k: {label(plain(x)): x for x in column} for k, column in values.items()}

    def is_same(self, stored: dict[str, Any]) -> bool | None:
        """Whether the function has the stored hashes at the stored static values.

        It is None if one of those values is not in the grid, and cannot be rebuilt from the store.
        A callback has no hash, so it is never known to be the same.
        """
        now = self.described[0]
        if sorted(stored["traced"]) != sorted(now["traced"]) or stored["callbacks"]:
            return False
        if set(stored["static"]) != set(now["static"]):
            return False
        if (name := label(Point(stored["static"]))) not in self._known:
            self._known[name] = self._describe_at(stored["static"])
        now = self._known[name]
        return now if now is None else all(now.get(k) == stored[k] for k in ("code", "constants"))

    def _describe_at(self, stored: dict[str, Any]) -> dict[str, Any] | None:
        static = {}
        for name, value in stored.items():
            if isinstance(value, list | dict) and label(value) not in self._values[name]:
                return None
            static[name] = self._values[name].get(label(value), value)
        request = self._request
        try:
            with traced_afresh():
                return describe(Trace(request.fn, request.key, static, request.traces[0].traced))
        except (TypeError, ValueError, LookupError):  # It no longer takes these values.
            return {}
