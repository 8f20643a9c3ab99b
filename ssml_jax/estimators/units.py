"""Between the user's units, in NumPy float64, and the core's, which suit float32."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ssml_jax.matching.model import SubjectModel
from ssml_jax.metric.moments import Moments, affine_moments, merge_moments

_CHUNK_ENTRIES = 2**22


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """Let the core compute in float64 for a while. A TPU has no float64, so the CPU stands in."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.enable_x64(True))
        if jax.default_backend() == "tpu":
            stack.enter_context(jax.default_device(jax.local_devices(backend="cpu")[0]))
        yield


def chunks(rows: int, width: int) -> Iterator[slice]:
    """Slices of rows whose float64 copies stay small."""
    step = max(_CHUNK_ENTRIES // width, 1)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def bucket(size: int) -> int:
    """A size to pad to, at most a quarter more, so that similar tables share compilations."""
    step = 2 ** max(size.bit_length() - 3, 6)
    return -(-size // step) * step


def padded(x: np.ndarray, rows: int, value: float = 0) -> np.ndarray:
    """The array, with further rows of this value."""
    return np.pad(x, [(0, rows - len(x))] + [(0, 0)] * (x.ndim - 1), constant_values=value)


def by_rows(routine: Callable[[Any], Any], x: np.ndarray, width: int = 1) -> np.ndarray:
    """A routine that treats each row alone, in float64 and in chunks that share compilations.

    `width` is the size of its work on a row, if that is more than the row's own.
    """
    parts, out = list(chunks(len(x), max(x.shape[1], width))), None
    size = parts[0].stop if len(parts) > 1 else bucket(len(x))
    with in_float64():
        for part in parts:
            found = np.asarray(routine(jax.device_put(padded(x[part].astype(float), size))))
            out = np.empty((len(x), *found.shape[1:]), found.dtype) if out is None else out
            out[part] = found[: part.stop - part.start]
    return np.asarray(out)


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

    @classmethod
    def of_moments(cls, moments: Moments) -> "Scaling":
        """The scaling of the rows behind float64 moments."""
        scatter = np.diag(moments.between) + np.diag(moments.within)
        return cls(np.asarray(moments.mean), np.sqrt(scatter / moments.total_views))

    @property
    def varies(self) -> np.ndarray:
        """Which columns vary by more than rounding."""
        return self.spread > 2 * np.spacing(np.abs(self.mean))

    @property
    def unit(self) -> float:
        """The largest spread, or 1 if no column varies."""
        return float(self.spread[self.varies].max(initial=0)) or 1.0

    @property
    def gains(self) -> np.ndarray:
        """Multipliers that bring each column to unit spread. A constant gets 0."""
        return self.varies / np.where(self.varies, self.spread, 1)

    @property
    def units(self) -> np.ndarray:
        """The spreads over the largest, kept within the range of float32. A constant gets 0."""
        return self.varies * np.maximum(self.spread / self.unit, 1e-30)


def scaled(x: np.ndarray, origin: np.ndarray, gains: np.ndarray | float) -> np.ndarray:
    """(x - origin) gains, in JAX's default type."""
    out = np.empty(x.shape, jax.dtypes.canonicalize_dtype(float))
    for part in chunks(*x.shape):
        out[part] = (x[part] - origin) * gains
    return out


def moments_for_core(moments: Moments, scaling: Scaling) -> Moments:
    """Float64 moments in the user's units, as those of the standardised columns."""
    return affine_moments(
        affine_moments(moments, -scaling.mean, np.ones_like(scaling.mean)), 0.0, scaling.gains
    )


def moments_from_core(moments: Moments, scaling: Scaling) -> Moments:
    """The moments of the standardised columns, in float64 and the user's units."""
    exact = jax.tree.map(lambda x: np.asarray(x, float), moments)
    squares = {name: exact.unit**2 * getattr(exact, name) for name in ("between", "within")}
    exact = dataclasses.replace(exact, **squares, unit=1.0)
    return affine_moments(exact, scaling.mean, scaling.spread)


def merged(a: Moments, b: Moments) -> Moments:
    """`merge_moments`, for float64 moments."""
    first, second = Scaling.of_moments(a), Scaling.of_moments(b)
    common = Scaling(first.mean, first.spread + second.spread + np.abs(first.mean - second.mean))
    both = merge_moments(moments_for_core(a, common), moments_for_core(b, common))
    return moments_from_core(both, common)


def factor_from_core(factor: Any, scaling: Scaling) -> np.ndarray:
    """A factor for the standardised columns, in float64 and the user's units, with ||M||_F = 1."""
    factor = np.asarray(factor) * scaling.gains[:, None]
    factor /= max(factor.max(), -factor.min()) or 1
    factor /= np.linalg.norm(factor.T @ factor) ** 0.5 or 1
    return factor


def model_from_core(model: SubjectModel, scaling: Scaling) -> SubjectModel:
    """A model of the standardised columns, as NumPy arrays in the user's units."""
    model = jax.device_get(model)
    mean: Any = scaling.mean + model.mean * scaling.spread
    return dataclasses.replace(model, mean=mean, gains=model.gains * scaling.gains)
