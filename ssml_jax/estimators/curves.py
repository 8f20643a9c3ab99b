"""Complete a table of curves that have gaps."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from ssml_jax.estimators.spaces import Space, read_grid
from ssml_jax.estimators.units import by_rows, in_float64
from ssml_jax.hilbert.curve_gaps import FEWEST_POINTS, CurveModel, curve_model, with_missing_noise


@dataclass(frozen=True)
class CurveFiller:
    """A `CurveModel` in float64, for the rows of a table."""

    model: CurveModel

    @classmethod
    def of(cls, x: np.ndarray, grid: Any) -> "CurveFiller":
        """Fit to curves on this grid."""
        with in_float64():
            curves = jax.device_put(x.astype(float))
            return cls(jax.device_get(curve_model(curves, read_grid(grid, x.shape[1]))))

    def __call__(self, x: np.ndarray, source: Any) -> np.ndarray:
        """The completed curves of `x`, which was read from `source`."""
        counts = (~np.isnan(x)).sum(axis=1)
        if counts.min() < FEWEST_POINTS:
            names = source.index if isinstance(source, pd.DataFrame) else range(len(x))
            row = names[counts.argmin()]
            raise ValueError(
                f"The curve in row {row} of X has {counts.min()} point, but needs at least "
                f"{FEWEST_POINTS}: leave it out"
            )
        complete = counts.min() == x.shape[1]
        return x if complete else by_rows(self.model.complete, x, self.model.root.size)

    def correction(self, gaps: np.ndarray, space: Space) -> Callable[[Array], Array] | None:
        """What corrects the diagonal of the completed curves' Gram matrix in this space."""
        if not gaps.any():
            return None
        variances = space.point_lengths() * self.model.noise
        return functools.partial(with_missing_noise, gaps=gaps, variances=variances)
