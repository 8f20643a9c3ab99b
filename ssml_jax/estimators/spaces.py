"""The inner products that `SDPKMeans` offers, fitted to a table."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from ssml_jax._boundary.arguments import reads_no_global
from ssml_jax._boundary.checks import check_choice
from ssml_jax._boundary.shifts import median_row
from ssml_jax.estimators.units import Scaling, chunks, in_float64, scaled
from ssml_jax.hilbert.curves import l2_points, sobolev_points
from ssml_jax.hilbert.gram import (
    implies_distances,
    is_symmetric,
    median_distance,
    polynomial_gram,
    rbf_gram,
)

_CURVES: dict[str, Callable[..., Array]] = {"l2": l2_points, "sobolev": sobolev_points}
_KERNELS = ("linear", *_CURVES, "rbf", "polynomial", "precomputed")


@dataclass(frozen=True)
class Space:
    """Rows become (x - origin) / length, and `kernel` gives their inner products.

    `blur` is what centring a precomputed matrix in float64 may do to an inertia of those rows.
    `weights` are those of the Sobolev product.
    """

    kernel: str | Callable[..., Array]
    origin: np.ndarray
    length: float
    degree: int
    grid: np.ndarray | None = None
    blur: float = 0.0
    weights: Any = None

    @property
    def explicit(self) -> bool:
        """Whether `points` are vectors of the space itself, so that no kernel is needed."""
        return self.kernel in ("linear", *_CURVES)

    @property
    def unit(self) -> float:
        """What turns an inertia of the scaled rows into one of the user's."""
        if self.kernel == "precomputed":
            return self.length
        return self.length**2 if self.explicit else 1.0

    def read(self, x: np.ndarray) -> tuple[Any, Any]:
        """The rows for the core, and their kernel, which is None if the space is explicit."""
        if self.kernel == "precomputed":  # Its points are row numbers, and it is centred first.
            x = x - (x.mean(axis=1, keepdims=True, dtype=float) - self.origin.mean())
        if self.grid is not None:  # float32 would round the steps of a long grid by too much.
            return jax.device_put(self._curve_points(x, self.origin)), None
        z = jax.device_put(scaled(x, self.origin, 1 / self.length))
        if self.kernel == "precomputed":
            return jax.device_put(np.arange(len(z), dtype=z.dtype)[:, None]), Partial(_entries, z)
        if callable(self.kernel):
            return z, self.kernel
        if self.kernel == "rbf":
            return z, Partial(rbf_gram, bandwidth=1.0)
        return z, Partial(_polynomial(self.degree)) if self.kernel == "polynomial" else None

    def point_lengths(self) -> np.ndarray:
        """For each grid point, the squared length of the scaled curve that is 1 there alone."""
        size = len(self.origin)
        spikes = (np.eye(part.stop - part.start, size, part.start) for part in chunks(size, size))
        points = (self._curve_points(x, np.zeros(size)) for x in spikes)
        return np.concatenate([np.square(z).sum(axis=1) for z in points])

    def _curve_points(self, x: np.ndarray, origin: np.ndarray) -> np.ndarray:
        options = {}
        if self.weights is not None:
            order = 1 if isinstance(self.weights, str) else len(self.weights) - 1
            options = {"weights": self.weights, "order": order}
        with in_float64():
            curves = jax.device_put(scaled(x, origin, 1 / self.length))
            return np.asarray(_CURVES[str(self.kernel)](curves, self.grid, **options))


@reads_no_global
def _entries(gram: Array, rows: Array, columns: Array) -> Array:
    """A precomputed matrix as a kernel, on points that are row numbers."""
    return gram[rows.astype(int), columns.astype(int).T]


@functools.cache
def _polynomial(degree: int) -> Callable[[Array, Array], Array]:
    """One function for each degree, so that a compilation is reused."""
    return reads_no_global(lambda a, b: polynomial_gram(a, b, degree=degree))


def fit_space(
    x: np.ndarray, kernel: Any, bandwidth: Any, degree: int, grid: Any, weights: Any
) -> Space:
    """The space that `SDPKMeans`' parameters describe, for this table."""
    weights = _read_weights(weights, kernel)
    if callable(kernel):
        return Space(kernel, np.zeros(x.shape[1]), 1.0, degree)
    check_choice("kernel", kernel, _KERNELS)
    if bandwidth is not None and not (np.isreal(bandwidth) and 0 < bandwidth < np.inf):
        raise ValueError(f"bandwidth is {bandwidth!r}, but needs to be positive")
    if (grid is None) == (kernel in _CURVES):
        raise ValueError(
            f"kernel is {kernel!r} and grid is {'None' if grid is None else 'given'}, but 'l2' and "
            "'sobolev' need the columns' positions as grid, and no other kernel takes them"
        )
    # Taking a median row and dividing by a power of two round least, whatever one far row holds.
    scaling, origin = Scaling.of(x), median_row(x)
    length = float(2 ** np.round(np.log2(scaling.unit)))
    if kernel == "precomputed":
        _check_gram(x)
        blur = 8 * np.finfo(float).eps * len(x) * max(float(x.max()), -float(x.min())) / length
        return Space(kernel, scaling.mean, length, degree, blur=float(blur))
    if kernel == "polynomial":
        length = np.sqrt((scaling.mean**2 + scaling.spread**2).sum())
        return Space(kernel, np.zeros(x.shape[1]), float(bandwidth or length or 1), degree)
    if kernel == "rbf":
        return Space(kernel, origin, float(bandwidth or _bandwidth(x, origin, length)), degree)
    grid = None if grid is None else read_grid(grid, x.shape[1])
    return Space(kernel, origin, length, degree, grid, weights=weights)


def _read_weights(weights: Any, kernel: Any) -> Any:
    if weights is not None and kernel != "sobolev":
        raise ValueError(f"derivative_weights needs the kernel 'sobolev', but that is {kernel!r}")
    if weights is None or isinstance(weights, str):
        check_choice("derivative_weights", weights, (None, "auto"))
        return weights
    values = np.asarray(weights, float)
    if values.ndim != 1 or not (values.any() and ((values >= 0) & (values < np.inf)).all()):
        raise ValueError(
            f"derivative_weights is {weights!r}, but needs a weight of 0 or more for the values "
            "and for each derivative, as in [1, 10]"
        )
    return values


def _bandwidth(x: np.ndarray, origin: np.ndarray, length: float) -> float:
    sample = x[np.random.default_rng(0).permutation(len(x))[:1000]]
    return length * float(median_distance(jax.device_put(scaled(sample, origin, 1 / length))))


def _check_gram(x: Any) -> None:
    if x.shape[0] != x.shape[1]:
        raise ValueError(f"X has shape {x.shape}, but a precomputed Gram matrix is square")
    if not is_symmetric(x):
        row, column = np.unravel_index(np.abs(x - x.T).argmax(), x.shape)
        raise ValueError(f"X is not symmetric at row {row}, column {column}, as a Gram matrix is")
    if not implies_distances(x):
        raise ValueError(
            "X is no Gram matrix: some x_ii + x_jj - 2 x_ij is negative. If it holds Euclidean "
            "distances D, pass -D**2 / 2."
        )


def read_grid(grid: Any, columns: int) -> np.ndarray:
    """The columns' positions, from the first."""
    if pd.Index(np.ravel(grid).tolist()).dtype.kind in "mM" or np.asarray(grid).dtype.kind in "mM":
        raise ValueError("grid holds times, but needs numbers: convert them to days or seconds")
    grid = np.asarray(grid, float)
    if grid.shape != (columns,) or not np.isfinite(grid).all():
        raise ValueError(f"grid has shape {grid.shape}, but needs {columns} finite positions")
    values, counts = np.unique(grid, return_counts=True)
    if counts.max() > 1:
        raise ValueError(f"grid repeats {values[counts.argmax()]}: average those columns")
    return grid - values[0]


def check_grid_order(columns: list[str] | None, grid: Any) -> None:
    """Raise if the columns are named for the grid's positions, but are in another order."""
    if columns is None or grid is None or columns == [str(i) for i in range(len(columns))]:
        return
    named, given = (pd.to_numeric(np.ravel(x), errors="coerce") for x in (columns, grid))
    if np.array_equal(np.sort(named), np.sort(given)) and not np.array_equal(named, given):
        raise ValueError(
            "X's columns are named for the grid's positions, but are in another order. Pass "
            "grid=X.columns.astype(float), or X.to_numpy() to go by position."
        )
