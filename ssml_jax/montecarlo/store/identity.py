"""What a store records about a computation, to tell whether a later sweep is the same one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array

from ssml_jax._boundary.freshness import traced_afresh
from ssml_jax.montecarlo.cells import Cells
from ssml_jax.montecarlo.engine.pieces import digest
from ssml_jax.montecarlo.engine.tracing import Trace
from ssml_jax.montecarlo.grid import Grid, Point, keywords
from ssml_jax.montecarlo.names import Named
from ssml_jax.montecarlo.pure import Replicate
from ssml_jax.montecarlo.store.labels import label, plain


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
        self._known: dict[str, Any] = {_arguments(x): x for x in self.described}
        values = keywords(request.grid)[0]
        self._values = {k: {label(plain(x)): x for x in column} for k, column in values.items()}

    def is_same(self, stored: dict[str, Any]) -> bool | None:
        """Whether the function has the stored hashes, when it is called as it was then.

        It is None if a stored static value is not in the grid, and the store cannot rebuild it.
        A callback has no hash, so it is never known to be the same.
        """
        usual = str(jax.dtypes.canonicalize_dtype(float))
        names = {*stored["static"], *(name for name, _, _ in stored["traced"])}
        if names != set(self._values) or any(dtype != usual for *_, dtype in stored["traced"]):
            return False
        if (name := _arguments(stored)) not in self._known:
            self._known[name] = self._describe_as(stored)
        if (now := self._known[name]) is None:
            return False if stored["callbacks"] else None
        same = all(now.get(k) == stored[k] for k in ("code", "constants"))
        return same and not (stored["callbacks"] or now["callbacks"])

    def _describe_as(self, stored: dict[str, Any]) -> dict[str, Any] | None:
        static = {}
        for name, value in stored["static"].items():
            named = any(isinstance(x, Named) for x in self._values[name].values())
            if (named or isinstance(value, list | dict)) and label(value) not in self._values[name]:
                return None
            now = self._values[name].get(label(value), value)
            static[name] = value if isinstance(value, int | float) else now
        traced = {k: jax.ShapeDtypeStruct(shape, dtype) for k, shape, dtype in stored["traced"]}
        try:
            with traced_afresh():
                return describe(Trace(self._request.fn, self._request.key, static, traced))
        except (TypeError, ValueError, LookupError):  # It no longer takes these values.
            return {}


def _arguments(described: dict[str, Any]) -> str:
    return label([Point(described["static"]), described["traced"]])
