"""Check stored results by computing some of them again."""

import numpy as np

from ssml_jax.montecarlo.cells import Cells
from ssml_jax.montecarlo.identity import Request

_FEWEST, _MOST = 32, 256  # Replicates that are run again. Between these, an eighth of those stored.


def replay(request: Request, stored: Cells) -> tuple[int, float]:
    """How many stored cells were run again, and the least share of an output that agrees."""
    *spans, replicates = (np.unique(axis) for axis in np.nonzero(stored.done))
    count = 1 + int(replicates[: np.clip(len(replicates) // 8, _FEWEST, _MOST)][-1])
    axes = zip(request.grid.items(), spans, strict=True)
    again = request.replay({k: [v[i] for i in span] for (k, v), span in axes}, count)
    where, shares = np.ix_(*spans, np.arange(count)), []
    for name, values in stored.values.items():
        old, new = (x[stored.done[where]] * 1.0 for x in (values[where], again.values[name]))
        spread = np.std(finite) if len(finite := old[np.isfinite(old)]) else 0
        close = np.isclose(old, new, rtol=1e-4, atol=1e-3 * spread, equal_nan=True)
        shares.append(close.mean() if close.size else 1)
    return int(stored.done[where].sum()), float(min(shares))
