"""Centre and scale in NumPy float64, so that the core's float32 loses nothing to units."""

from collections.abc import Iterator
from dataclasses import dataclass

import jax
import numpy as np

_CHUNK_ENTRIES = 2**22


def chunks(rows: int, width: int) -> Iterator[slice]:
    """Slices of rows whose float64 copies stay small."""
    step = max(_CHUNK_ENTRIES // width, 1)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def bucket(size: int) -> int:
    """A size to pad to, at most a quarter more, so that similar tables share compilations."""
    step = 2 ** max(size.bit_length() - 3, 6)
    return -(-size // step) * step


@dataclass(frozen=True)
class Scaling:
    """Each column's mean and standard deviation."""

    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray) -> "Scaling":
        """The scaling of a matrix."""
        first, parts = x[0].astype(float), list(chunks(*x.shape))
        with np.errstate(over="ignore", invalid="ignore"):
            mean = first + sum((x[part] - first).sum(axis=0) for part in parts) / len(x)
            variance = sum(np.square(x[part] - mean).sum(axis=0) for part in parts) / len(x)
        if not (finite := np.isfinite(variance)).all():
            raise ValueError(f"X's column {finite.argmin()} is too large to square in float64")
        return cls(mean, np.sqrt(variance))

    @property
    def varies(self) -> np.ndarray:
        """Which columns vary by more than rounding."""
        return self.spread > 2 * np.spacing(np.abs(self.mean))

    @property
    def unit(self) -> float:
        """The largest spread, or 1 if no column varies."""
        return float(self.spread[self.varies].max(initial=0)) or 1.0

    def gains(self, standardize: bool) -> np.ndarray:
        """Multipliers that bring each column, or the widest, to unit spread. A constant gets 0."""
        return self.varies / np.where(self.varies & standardize, self.spread, self.unit)


def scaled(x: np.ndarray, origin: np.ndarray, gains: np.ndarray | float) -> np.ndarray:
    """(x - origin) gains, in JAX's default type."""
    out = np.empty(x.shape, jax.dtypes.canonicalize_dtype(float))
    for part in chunks(*x.shape):
        out[part] = (x[part] - origin) * gains
    return out


def padded(x: np.ndarray, *shape: int) -> np.ndarray:
    """`x` with zeros after it, up to this shape."""
    return np.pad(x, [(0, need - has) for need, has in zip(shape, x.shape, strict=True)])
