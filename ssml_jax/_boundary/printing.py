"""Results that print in a few lines: their scalars, and the shapes of their arrays."""

import contextlib
import contextvars
import dataclasses
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")

_WIDTH = 96
_FEW = 4  # The entries of a vector, or of a dict, that are written out.
_IN_FULL = contextvars.ContextVar("in_full", default=False)


def printed_briefly(cls: type[T]) -> type[T]:
    """Give a dataclass a short `repr`."""
    full = cls.__repr__

    def brief(self: Any) -> str:
        if _IN_FULL.get():
            return full(self)
        lines = [f"{cls.__name__}("]
        for number, part in enumerate(_fields(self)):
            if number and len(lines[-1]) + len(part) > _WIDTH:
                lines.append("   ")
            lines[-1] += f"{' ' * (number > 0)}{part},"
        return "\n".join(lines)[:-1] + ")"

    cls.__repr__, cls._is_brief = brief, True  # type: ignore[attr-defined, assignment]
    return cls


@contextlib.contextmanager
def in_full() -> Iterator[None]:
    """Inside it, these classes print every array. A store knows a grid's values by that text."""
    token = _IN_FULL.set(True)
    try:
        yield
    finally:
        _IN_FULL.reset(token)


def is_brief(value: Any) -> bool:
    """Whether a value's `repr` may leave out what tells it from another."""
    return hasattr(value, "_is_brief")


def _fields(result: Any) -> list[str]:
    shown = (x.name for x in dataclasses.fields(result) if x.repr and not x.name.startswith("_"))
    return [f"{name}={_described(getattr(result, name))}" for name in shown]


def _described(value: Any) -> str:
    if hasattr(value, "shape"):
        return _array(value)
    if isinstance(value, float):
        return f"{value:.6g}"
    if is_brief(value):
        text = f"{type(value).__name__}({', '.join(_fields(value))})"
    elif isinstance(value, Mapping) and len(value) <= _FEW:
        text = f"{{{', '.join(f'{k!r}: {_described(x)}' for k, x in value.items())}}}"
    elif isinstance(value, list | tuple) and len(value) <= _FEW:
        text = f"({', '.join(map(_described, value))})"
    else:
        text = "" if _num_arrays(value) else reprlib.repr(value)
    if not text or len(text) > _WIDTH - 16:
        return f"<{type(value).__name__} of {_num_arrays(value)} arrays>"
    return text


def _num_arrays(value: Any) -> int:
    return sum(hasattr(x, "shape") for x in jax.tree.leaves(value))


def _array(x: Any) -> str:
    known = isinstance(x, np.ndarray | np.generic | jax.Array) and not isinstance(
        x, jax.core.Tracer
    )
    if known and x.ndim <= 1 and x.size <= _FEW and str(x.dtype)[:3] != "key":
        entries = ", ".join(map(_described, np.ravel(x).tolist()))
        return f"[{entries}]" if x.ndim else entries
    return f"{getattr(x, 'dtype', type(x).__name__)}{list(x.shape)}"
