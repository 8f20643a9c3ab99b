"""Performance measures with their Monte Carlo errors (Morris, White and Crowther, 2019, Table 6).

The last axis of each array is the replicates. A failed one is counted, and then left out.
"""

import statistics

import numpy as np

Columns = dict[str, np.ndarray]


def critical_value(level: float) -> float:
    """The z of a two-sided normal interval with this coverage."""
    if not 0 < level < 1:
        raise ValueError(f"level is {level}, but needs to be between 0 and 1, such as 0.95")
    return statistics.NormalDist().inv_cdf((1 + level) / 2)


def succeeded(estimates: np.ndarray, truth: np.ndarray, errors: np.ndarray | None) -> np.ndarray:
    """Which replicates have a finite estimate, truth and standard error, the last not negative."""
    good = np.isfinite(estimates) & np.isfinite(truth)
    return good if errors is None else good & np.isfinite(errors) & (errors >= 0)


def mean_and_spread(x: np.ndarray, good: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of the good replicates, or NaN if they are too few."""
    count = good.sum(axis=-1)
    with np.errstate(all="ignore"):
        mean = x.sum(axis=-1, where=good, dtype=float) / count
        squares = np.square(x - mean[..., None]).sum(axis=-1, where=good)
        return mean, np.sqrt(squares / np.where(count > 1, count - 1, np.nan))


def _counts(good: np.ndarray) -> Columns:
    total = np.full(good.shape[:-1], good.shape[-1])
    return {"num_replicates": total, "num_failed": total - good.sum(axis=-1)}


def performance(
    estimates: np.ndarray, truth: np.ndarray, errors: np.ndarray | None, level: float, null: float
) -> Columns:
    """The columns of `SweepResult.performance`."""
    good, z = succeeded(estimates, truth, errors), critical_value(level)
    count, columns = good.sum(axis=-1), _counts(good)

    def add(name: str, value: np.ndarray, spread: np.ndarray) -> None:
        columns.update({name: value, f"{name}_mcse": spread / np.sqrt(count)})

    with np.errstate(all="ignore"):
        misses = estimates - truth
        bias, spread = mean_and_spread(misses, good)
        add("bias", bias, spread)
        add("empirical_se", spread, spread * np.sqrt(count / (2 * (count - 1))))
        add("mse", *mean_and_spread(np.square(misses), good))
        if errors is not None:
            variance, spread = mean_and_spread(np.square(errors), good)
            typical = np.sqrt(variance)
            add("model_se", typical, spread / (2 * np.where(typical, typical, 1)))
            events = {
                "coverage": abs(misses) <= z * errors,
                "power": abs(estimates - null) > z * errors,
            }
            for name, event in events.items():
                share = (event & good).sum(axis=-1) / count
                add(name, share, np.sqrt(share * (1 - share)))
    return columns


def paired(a: np.ndarray, b: np.ndarray) -> Columns:
    """The columns of `SweepResult.compare`."""
    good = succeeded(a, b, None)
    with np.errstate(all="ignore"):
        mean, spread = mean_and_spread(a - b, good)
        error = spread / np.sqrt(good.sum(axis=-1))
    return {**_counts(good), "difference": mean, "difference_mcse": error}
