"""Where a mean crosses a level, with an interval that allows for noise and for the grid's steps.

A *curve* is an array of (positions on the axis, replicates), whose columns share their keys. A
*step* is the stretch between two neighbouring positions.
"""

from typing import Any

import numpy as np
import scipy

from ssml_jax.montecarlo.results.estimates import student

_BEND = 3  # The most by which the slopes of three steps may differ, for a curve to count as smooth.


def is_geometric(x: np.ndarray) -> bool:
    """Whether rising positions are more evenly spaced in their logarithms."""

    def unevenness(u: np.ndarray) -> float:
        return np.diff(u).max() / np.diff(u).min()

    return len(x) > 2 and x[0] > 0 and unevenness(np.log(x)) < unevenness(x)


def crossing(x: np.ndarray, curve: np.ndarray, level: float, confidence: float) -> dict[str, Any]:
    """The columns of `SweepResult.crossing`."""
    means = curve.mean(axis=1)
    reached = means >= level if means[-1] >= means[0] else means <= level
    if len(steps := np.flatnonzero(np.diff(reached))) == 0:
        span = f"{means.min():.4g} and {means.max():.4g}"
        raise ValueError(f"never crosses {level:g}: it stays between {span}. Widen the grid.")
    if len(steps) > 1:
        raise ValueError(
            f"crosses {level:g} twice or more, after {x[steps].tolist()}. Narrow the grid, or run "
            "more replicates if noise is the cause."
        )
    log, step = is_geometric(x), steps[0]
    sign, multiple = np.sign(means[step + 1] - means[step]), student(confidence, curve.shape[1] - 1)
    line = _Line(np.log(x) if log else x, sign * (curve - level), sign * (means - level), multiple)
    value = float(np.interp(0, line.means[step : step + 2], line.x[step : step + 2]))
    noisy = line.not_rejected(value, step)
    low, high = line.allowing_for_steps(value, step, *noisy)
    by_grid = high - low > 2 * (noisy[1] - noisy[0]) or np.isinf(high - low)
    found = np.exp([value, low, high]) if log else [value, low, high]
    columns = dict(zip(("value", "low", "high"), found, strict=True))
    return columns | {"limited_by": "grid" if by_grid else "replicates"}


class _Line:
    """A curve that rises through 0, joined by straight lines. `multiple` is Student's quantile."""

    def __init__(
        self, x: np.ndarray, curve: np.ndarray, means: np.ndarray, multiple: float
    ) -> None:
        self.x, self.curve, self.means, self.multiple = x, curve, means, multiple
        self.slopes = np.diff(curve, axis=0) / np.diff(x)[:, None]

    def evidence(self, draws: np.ndarray) -> float:
        """A number that is positive if Student's test rejects a mean of zero."""
        return abs(draws.mean()) - self.multiple * draws.std(ddof=1) / np.sqrt(len(draws))

    def not_rejected(self, value: float, step: int) -> tuple[float, float]:
        """The ends of the positions at which the test does not reject 0 (Fieller, 1954)."""

        def evidence_at(position: float) -> float:
            weights = [np.interp(position, self.x, unit) for unit in np.eye(len(self.x))]
            return self.evidence(np.array(weights) @ self.curve)

        def end(outwards: np.ndarray, beyond: float) -> float:
            if evidence_at(value) >= 0:
                return value
            outer = next((position for position in outwards if evidence_at(position) > 0), None)
            if outer is None:
                return beyond
            return scipy.optimize.bisect(evidence_at, value, outer, xtol=1e-300)

        return end(self.x[step::-1], -np.inf), end(self.x[step + 1 :], np.inf)

    def allowing_for_steps(
        self, value: float, step: int, low: float, high: float
    ) -> tuple[float, float]:
        """Move the ends by the curve's bend, or to the edges of a step whose shape is not known."""
        roots = [value, *self._parabolas_roots(step)] if self._is_smooth(step) else [value]
        low, high = low + (min(roots) - value), high + (max(roots) - value)
        first, last = int((self.x <= low).sum()) - 1, int((self.x < high).sum()) - 1
        if 0 <= first < len(self.slopes) and not self._is_smooth(first):
            low = self.x[first]
        if 0 <= last < len(self.slopes) and not self._is_smooth(last):
            high = self.x[last + 1]
        return low, high

    def _is_smooth(self, step: int) -> bool:
        """Whether three steps round this one show a gentle bend. Fewer could hide an S."""
        if len(self.slopes) < 3:
            return False
        first = np.clip(step - 1, 0, len(self.slopes) - 3)
        near = self.slopes[first : first + 3]
        excess = near[near.mean(axis=1).argmax()] - _BEND * near[near.mean(axis=1).argmin()]
        return not (excess.mean() > 0 and self.evidence(excess) > 0)

    def _parabolas_roots(self, step: int) -> list[float]:
        """The crossings of the parabolas through the step and a neighbour, if they plainly bend."""
        x, (left, right) = self.x, self.x[step : step + 2]

        def parabola(u: float, bend: float) -> float:
            return np.interp(u, x, self.means) + bend * (u - left) * (u - right)

        firsts = {step - 1, step} & set(range(len(x) - 2))
        bends = [(self.slopes[i + 1] - self.slopes[i]) / (x[i + 2] - x[i]) for i in firsts]
        plain = [bend.mean() for bend in bends if self.evidence(bend) > 0]
        return [scipy.optimize.bisect(parabola, left, right, bend, xtol=1e-300) for bend in plain]
