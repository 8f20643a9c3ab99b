"""How many replicates a stated Monte Carlo error needs."""

import math
from collections.abc import Mapping

import numpy as np

from ssml_jax.montecarlo.summaries import mean_and_spread

FIRST = 100  # Replicates before the first look. Fewer would estimate the error too poorly.


def check_targets(targets: Mapping[str, float], outputs: Mapping[str, object]) -> None:
    """Raise unless each target is a positive error for one of the outputs."""
    if not isinstance(targets, Mapping) or not targets:
        raise ValueError(f"target_error is {targets!r}, but needs a dict such as {{'power': 0.01}}")
    for name, target in targets.items():
        if name not in outputs:
            raise ValueError(f"target_error names {name!r}, but fn returns {list(outputs)}")
        if not target > 0:
            raise ValueError(f"target_error[{name!r}] is {target}, but needs to be positive")


def excess(values: Mapping[str, np.ndarray], targets: Mapping[str, float], axis: int) -> float:
    """The largest standard error of a mean over its target, among the replicates that succeeded.

    A rare event may not have occurred yet, so an error of exactly zero counts as that of one event.
    """
    largest = 0.0
    for name, target in targets.items():
        x = np.moveaxis(values[name], axis, -1).astype(float)
        good = np.isfinite(x)
        count, spread = np.maximum(good.sum(axis=-1), 1), mean_and_spread(x, good)[1]
        errors = np.where(spread == 0, 1 / count, spread / np.sqrt(count))
        largest = max(largest, np.where(count < 10, np.inf, errors).max() / target)
    return largest


def next_count(count: int, ratio: float) -> int:
    """The replicates at the next look: a little more than the error so far asks for."""
    return math.ceil(count * min(1.1 * ratio**2, 4))
