"""Take an offset from data before it costs any precision."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_SAMPLE = 101


def is_cast(x: Any) -> bool:
    """Whether `x` is a NumPy array that may lose digits on its way into JAX's default float."""
    if not isinstance(x, np.ndarray) or x.ndim == 0 or x.size == 0 or x.dtype.kind not in "iuf":
        return False
    wide = x.dtype.itemsize >= (8 if x.dtype.kind == "f" else 4)
    return wide and jax.dtypes.canonicalize_dtype(float) == np.float32


def some_rows(x: np.ndarray) -> np.ndarray:
    """About a hundred evenly spaced rows, as a matrix. A vector is one column."""
    rows = x[:: 1 + len(x) // (_SAMPLE + 1)]
    return rows.reshape(-1, x.shape[-1] if x.ndim > 1 else 1)


def median_row(x: np.ndarray) -> np.ndarray:
    """In float64, each column's lower median over `some_rows`, which a far row does not move."""
    rows = some_rows(x)
    return np.partition(rows, (len(rows) - 1) // 2, axis=0)[(len(rows) - 1) // 2].astype(float)


@dataclasses.dataclass(frozen=True)
class Shift:
    """Declares that a routine's answer is the same if these arguments all move together.

    Attributes:
        names: The arguments. The first one sets the origin.
        restore: The path to a field of the result that moves with them, if the result has it.
        when: Whether it holds for a call with these arguments.
    """

    names: tuple[str, ...]
    restore: str | None = None
    when: Callable[[dict[str, Any]], bool] = lambda given: True

    def apply(self, given: dict[str, Any]) -> np.ndarray | None:
        """Move the columns that lie far from zero, in float64. Returns the origin, if any did."""
        arrays = {name: given[name] for name in self.names if given.get(name) is not None}
        first: Any = given.get(self.names[0])
        on_host = all(isinstance(x, np.ndarray) for x in arrays.values())
        if not (on_host and is_cast(first) and self.when(given)):
            return None
        origin = median_row(first)
        with np.errstate(invalid="ignore"):
            far = np.abs(origin) > 4 * median_row(np.abs(some_rows(first) - origin))
        fits = len(origin) == 1 or all(x.shape[-1:] == origin.shape for x in arrays.values())
        origin = np.where(far & np.isfinite(origin), origin, 0)
        if not (fits and origin.any()):
            return None
        given |= {name: x - origin for name, x in arrays.items()}
        return origin

    def undo(self, result: Any, origin: np.ndarray | None) -> Any:
        """The result for the arguments as they were given."""
        if origin is None or not self.restore:
            return result
        return _moved(result, self.restore, origin)


def _moved(result: Any, path: str, origin: np.ndarray) -> Any:
    name, _, rest = path.partition(".")
    if (field := getattr(result, name, None)) is None:
        return result
    if rest:
        return dataclasses.replace(result, **{name: _moved(field, rest, origin)})
    moved = field + np.broadcast_to(origin, field.shape).astype(field.dtype)
    return dataclasses.replace(result, **{name: moved})
