"""Performance measures with their Monte Carlo errors (Morris, White and Crowther, 2019, Table 6).

The last axis of each array is the replicates. A failed one is counted, and then left out.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssml_jax.montecarlo.results.frames import Columns


@dataclass(frozen=True)
class Estimates:
    """Arrays of one shape: the `values`, their `truth`, and any standard `errors` and `limits`.

    `precision` is the coarsest floating type from which any of them came.
    """

    values: np.ndarray
    truth: np.ndarray
    errors: np.ndarray | None
    limits: tuple[np.ndarray, np.ndarray] | None
    precision: Any

    def holds(self, value: Any) -> np.ndarray:
        """Which intervals hold a value, at the precision to which they are known."""
        with np.errstate(over="ignore"):
            lower, upper, x = (np.asarray(x, self.precision) for x in (*(self.limits or ()), value))
        return (lower <= x) & (x <= upper)

    @property
    def succeeded(self) -> np.ndarray:
        """Which replicates are finite, with no negative error and no limits in the wrong order."""
        good = np.isfinite(self.values) & np.isfinite(self.truth)
        if self.errors is not None:
            good &= np.isfinite(self.errors) & (self.errors >= 0)
        return good if self.limits is None else good & (self.limits[0] <= self.limits[1])


def mean_and_spread(x: np.ndarray, good: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of the good replicates, or NaN if they are too few."""
    count = good.sum(axis=-1)
    with np.errstate(all="ignore"):
        mean = x.sum(axis=-1, where=good, dtype=float) / count
        mean += (x - mean[..., None]).sum(axis=-1, where=good) / count  # A constant is then exact.
        squares = np.square(x - mean[..., None]).sum(axis=-1, where=good)
        return mean, np.sqrt(squares / np.where(count > 1, count - 1, np.nan))


def summarise(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What every table and picture shows: the mean, its standard error, and how many failed."""
    good = np.isfinite(x)
    mean, spread = mean_and_spread(x, good)
    return mean, spread / np.sqrt(np.maximum(good.sum(axis=-1), 1)), (~good).sum(axis=-1)


def _counts(good: np.ndarray) -> Columns:
    total = np.full(good.shape[:-1], good.shape[-1])
    return {"num_replicates": total, "num_failed": total - good.sum(axis=-1)}


def performance(estimates: Estimates, null: float) -> Columns:
    """The columns of `SweepResult.performance`."""
    good, truth, errors = estimates.succeeded, estimates.truth, estimates.errors
    count, columns = good.sum(axis=-1), _counts(good)

    def add(name: str, value: np.ndarray, spread: np.ndarray) -> None:
        columns.update({name: value, f"{name}_mcse": spread / np.sqrt(count)})

    with np.errstate(all="ignore"):
        misses = estimates.values - truth
        bias, spread = mean_and_spread(misses, good)
        add("bias", bias, spread)
        add("empirical_se", spread, spread * np.sqrt(count / (2 * (count - 1))))
        add("mse", *mean_and_spread(np.square(misses), good))
        if errors is not None:
            variance, spread = mean_and_spread(np.square(errors), good)
            typical = np.sqrt(variance)
            add("model_se", typical, spread / (2 * np.where(typical, typical, 1)))
        if estimates.limits is not None:
            events = {"coverage": estimates.holds(truth), "power": ~estimates.holds(null)}
            for name, event in events.items():
                share = (event & good).sum(axis=-1) / count
                add(name, share, np.sqrt(share * (1 - share)))
    return columns


def paired(a: np.ndarray, b: np.ndarray) -> Columns:
    """The columns of `SweepResult.compare`."""
    good = np.isfinite(a) & np.isfinite(b)
    with np.errstate(all="ignore"):
        mean, spread = mean_and_spread(a - b, good)
        error = spread / np.sqrt(good.sum(axis=-1))
    return {**_counts(good), "difference": mean, "difference_mcse": error}
