"""What is done to rows before a linear model sees them: normal scores, and filling gaps."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from ssml_jax.estimators.table import Table
from ssml_jax.estimators.units import bucket, by_rows, chunks, in_float64, padded
from ssml_jax.matching.gaps import fill_gaps
from ssml_jax.matching.marginals import Marginals, normal_marginals
from ssml_jax.matching.model import SubjectModel

# The most knots in all the columns together, unless that leaves a column under 32.
_KNOT_ENTRIES = 2**22


@dataclass(frozen=True)
class Preparation:
    """The map to normal scores and the model that fills gaps, each None if it is not wanted."""

    marginals: Marginals | None = None
    gaps: SubjectModel | None = None

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """New rows, as the linear model takes them."""
        x = self._scores(x)
        if not (incomplete := np.isnan(x).any(axis=1)).any():
            return x
        if self.gaps is None:
            raise ValueError('X has gaps, but the fit was made without missing="use": fit again')
        x = x.astype(float)
        x[incomplete] = by_rows(functools.partial(fill_gaps, self.gaps), x[incomplete])
        return _solved(x)

    def complete(
        self, key: jax.Array, x: np.ndarray, subjects: np.ndarray, field: str
    ) -> tuple["Preparation", np.ndarray]:
        """With a model for gaps from these rows, and this field of their `Completion`."""
        x = self._scores(x)
        gaps = np.isnan(x)
        table = Table(np.where(gaps, np.nanmean(x, axis=0, dtype=float), x), subjects)
        rows, model = table.complete(key, gaps, field)
        return replace(self, gaps=model), _solved(rows)

    def _scores(self, x: np.ndarray) -> np.ndarray:
        return x if self.marginals is None else by_rows(self.marginals.transform, x)


def prepare(
    key: jax.Array, x: np.ndarray, subjects: np.ndarray, normal: bool, missing: str, field: str
) -> tuple[Preparation, np.ndarray]:
    """Fit a preparation, and apply it to the training rows. `field` is a `Completion`'s."""
    preparation = Preparation(_marginals(x) if normal else None)
    if missing == "use":
        return preparation.complete(jax.random.fold_in(key, 1), x, subjects, field)
    return preparation, preparation(x)


def _marginals(x: np.ndarray) -> Marginals:
    """In float64, since a long tail would leave float32 no digits for the ranks of the rest."""
    count, parts = int(np.clip(_KNOT_ENTRIES // x.shape[1], 32, 1024)), []
    with in_float64():
        for part in chunks(x.shape[1], len(x)):
            columns: Any = jax.device_put(padded(x[:, part].astype(float), bucket(len(x)), np.nan))
            parts.append(jax.device_get(normal_marginals(columns, num_knots=count)))
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def _solved(x: np.ndarray) -> np.ndarray:
    if (failed := np.isnan(x).any(axis=1)).any():
        raise ValueError(
            f"The gaps of X's row {failed.argmax()}, counting from 0, could not be filled. Look "
            "for huge cells, or fill the gaps in another way."
        )
    return x
