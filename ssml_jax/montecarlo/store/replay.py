"""Check stored results by computing some of them again."""

import copy
from collections.abc import Callable

import numpy as np

from ssml_jax.montecarlo.cells import Cells

_FEWEST, _MOST = 32, 256  # An eighth of the stored replicates are run again, within these limits.


def agrees(stored: Cells, rerun: Callable[[Cells], None]) -> bool:
    """Whether the first stored replicates at each point come out the same again.

    Rounding may tip a few decisions, so 99% of each output has to, and 90% at each point.
    """
    count = np.clip(stored.done.sum(axis=-1, keepdims=True) // 8, _FEWEST, _MOST)
    chosen = stored.done & (stored.done.cumsum(axis=-1) <= count)
    again = copy.deepcopy(stored)
    again.done[...] = ~chosen
    rerun(again)
    for name, values in stored.values.items():
        # Rounding is judged against each entry's own spread, over the replicates at its point.
        mask = chosen.reshape(chosen.shape + (1,) * (values.ndim - chosen.ndim))
        old, new = values * 1.0, again.values[name] * 1.0
        finite = np.ma.array(old, mask=~(mask & np.isfinite(old)))
        spread = finite.std(axis=chosen.ndim - 1, keepdims=True).filled(0)
        close = np.isclose(old, new, rtol=1e-4, atol=1e-3 * spread, equal_nan=True)
        misses = (~close).sum(axis=tuple(range(chosen.ndim - 1, values.ndim)), where=mask)
        entries = chosen.sum(axis=-1) * (values.size // chosen.size)
        if misses.sum() > 0.01 * entries.sum() or (misses > 0.1 * entries).any():
            return False
    return True
