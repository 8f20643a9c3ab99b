"""How many replicates a stated Monte Carlo error needs."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ssml_jax.montecarlo.grid import describe_point
from ssml_jax.montecarlo.results.result import SweepResult
from ssml_jax.montecarlo.results.summaries import summarise

FIRST = 100  # Replicates before the first look. Fewer would estimate the error too poorly.
BATCH = 512  # The most replicates in an accelerator's call, since the last look is not known.
_EVENTS = 25


def check_targets(targets: Mapping[str, float], outputs: Mapping[str, Any]) -> None:
    """Raise unless each target is a positive error for one of the outputs."""
    if not isinstance(targets, Mapping) or not targets:
        raise ValueError(f"target_error is {targets!r}, but needs a dict such as {{'power': 0.01}}")
    for name, target in targets.items():
        if name not in outputs:
            raise ValueError(f"target_error names {name!r}, but fn returns {list(outputs)}")
        if np.issubdtype(outputs[name].dtype, np.complexfloating):
            raise ValueError(f"target_error names {name!r}, which is complex: return its two parts")
        if not target > 0:
            raise ValueError(f"target_error[{name!r}] is {target}, but needs to be positive")


def shortfall(result: SweepResult, targets: Mapping[str, float]) -> tuple[float, str]:
    """How many times as many replicates the targets seem to need, and where they need the most.

    A standard error counts only if it rests on enough events. Failed replicates are left out.
    """
    found = []
    for name, target in targets.items():
        x = np.moveaxis(result.values[name], len(result.grid), -1).astype(float)
        with np.errstate(all="ignore"):
            errors = summarise(x)[1]
            events = effective_events(np.ma.masked_invalid(x))
            ratios = np.fmax(np.square(errors / target), _EVENTS / events)
        worst = np.unravel_index(ratios.argmax(), ratios.shape)
        if events[worst] < _EVENTS:
            cause = (
                f"rests on about {events[worst]:.0f} replicates that differ from the usual value, "
                f"and needs {_EVENTS} to be trusted"
            )
        else:
            cause = f"is still {errors[worst] / target:.3g} times its target_error"
        point = describe_point(result.grid, worst[: len(result.grid)])
        found.append((float(ratios[worst]), f"the standard error of {name!r} at {point} {cause}"))
    return max(found)


def effective_events(x: np.ma.MaskedArray) -> np.ndarray:
    """How many replicates carry the spread: (sum d)^2 / sum d^2, for distances d from the median.

    For a rare event of any size, that is how often it occurred. For normal values it is 2n / pi.
    """
    d = np.abs(x - np.ma.median(x, axis=-1, keepdims=True)).filled(0)
    return np.nan_to_num(np.square(d.sum(axis=-1)) / np.square(d).sum(axis=-1))


def next_count(count: int, ratio: float) -> int:
    """The replicates at the next look: a little more than the `shortfall` asks for."""
    return math.ceil(count * min(1.1 * ratio, 4))
