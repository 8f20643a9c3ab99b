"""What a sweep returns."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ssml_jax._boundary.checks import check_choice, check_unused
from ssml_jax.montecarlo.grid import describe_point, every_point
from ssml_jax.montecarlo.results import crossings, datasets, summaries, trends, typesetting
from ssml_jax.montecarlo.results.display import Display
from ssml_jax.montecarlo.results.estimates import relative_rounding, student
from ssml_jax.montecarlo.results.frames import grid_frame

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Truth = float | str | np.ndarray | Callable[..., Any]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class SweepResult:
    """Every replicate of a sweep. A replicate has *failed* in an output that is NaN or infinite.

    Attributes:
        values: For each output, a NumPy array with the grid's axes in order, then the replicates,
            then the output's own axes.
        grid: The values along each axis. A list of points is the axis "point".
        reached_target: Whether the sweep stopped because it met its `target_error`, or None if it
            had none. `num_replicates` says where it stopped.

    >>> def replicate(key, scale):
    ...     return {"x": scale * jax.random.normal(key)}
    >>> result = sweep(replicate, jax.random.key(0), num_replicates=400, grid={"scale": [1, 2]})
    >>> result.values["x"].shape
    (2, 400)
    """

    values: dict[str, np.ndarray]
    grid: dict[str, list[Any]] = field(metadata={"static": True})
    reached_target: bool | None = field(default=None, metadata={"static": True})

    @property
    def num_replicates(self) -> int:
        """The number of replicates at each grid point."""
        return next(iter(self.values.values())).shape[len(self.grid)]

    def mean(self, output: str) -> np.ndarray:
        """The mean over replicates, in 64 bits. One NaN replicate makes it NaN.

        Args:
            output: The output's name.

        Returns:
            An array over the grid, and over the output's own axes.

        >>> SweepResult({"x": np.array([[1.0, 3.0], [4.0, 8.0]])}, {"m": [5, 9]}).mean("x").tolist()
        [2.0, 6.0]
        """
        x = self._draws(output)
        return x.mean(axis=len(self.grid), dtype=complex if np.iscomplexobj(x) else float)

    def standard_error(self, output: str) -> np.ndarray:
        """The Monte Carlo standard error of `mean`: sd / sqrt(replicates), or NaN for one.

        Args:
            output: The output's name.

        Returns:
            An array of the shape of `mean`.

        >>> SweepResult({"x": np.array([[1.0, 3.0]])}, {"m": [5]}).standard_error("x").tolist()
        [1.0]
        """
        if self.num_replicates == 1:
            return np.full(self.mean(output).shape, np.nan)
        x = self._draws(output).astype(self.mean(output).dtype)
        spread = x.std(axis=len(self.grid), ddof=1)
        return spread / np.sqrt(self.num_replicates)

    def _draws(self, output: str) -> np.ndarray:
        if output not in (known := self._real | self.values):
            raise KeyError(f"the sweep has no output {output!r}: it has {list(self.values)}")
        return known[output]

    @property
    def _real(self) -> dict[str, np.ndarray]:
        """The outputs, with a complex one as two: "x.real" and "x.imag"."""
        found: dict[str, np.ndarray] = {}
        for name, x in self.values.items():
            parts = {f"{name}.real": x.real, f"{name}.imag": x.imag}
            found |= parts if np.iscomplexobj(x) else {name: x}
        return found

    def to_frame(self) -> "pd.DataFrame":
        """A tidy pandas table, with a row for each grid point and output.

        The columns are the grid's axes, `output`, `mean`, `standard_error`, `num_replicates` and
        `num_failed`. As in every table and picture, failed replicates are left out of the means,
        and a complex output x is two, `x.real` and `x.imag`. If an output is an array it has a row
        for each entry, whose flat position is in `index`.

        >>> SweepResult({"x": np.array([[1.0, 3.0], [4.0, 8.0]])}, {"m": [5, 9]}).to_frame().shape
        (2, 6)
        """
        parts = []
        for name in self._real:
            mean, error, failed = summaries.summarise(self._last(name))
            columns = {"output": np.full(mean.shape, name, object), "mean": mean}
            counts = {"num_replicates": np.full(mean.shape, self.num_replicates)}
            parts.append(columns | {"standard_error": error} | counts | {"num_failed": failed})
        return grid_frame(self.grid, parts)

    def to_xarray(self) -> "xr.Dataset":
        """A copy as an xarray Dataset, in which to select, derive, summarise, join and save.

        Returns:
            A Dataset. An output x has the grid's axes, "replicate", and then its own dimensions,
            "x_dim_0" and so on. A list of points is the dimension "point", with a coordinate for
            each of its settings. An output with the name of a setting gets the suffix "_output".

        >>> result = SweepResult({"error": np.array([[1.0, 2.0, 9.0]])}, {"m": [50]})
        >>> float(result.to_xarray().error.sel(m=50).median("replicate"))
        2.0
        """
        return datasets.to_dataset(self.values, self.grid, self.reached_target)

    @staticmethod
    def from_xarray(data: "xr.Dataset | xr.DataArray") -> "SweepResult":
        """The sweep that a data set holds, from `to_xarray` or from a study run elsewhere.

        The grid is the dimensions that have coordinates, other than "replicate". So an output's own
        dimension becomes an axis once you give it a coordinate. An output that lacks an axis is
        repeated along it. Replicates are paired across the grid by their positions.

        Args:
            data: A Dataset or a DataArray of numbers, each with the dimension "replicate".

        Returns:
            A result with a copy of the numbers, and an output for each variable.

        >>> data = SweepResult({"error": np.array([[4.0, 2.0], [4.0, 2.0]])}, {}).to_xarray()
        >>> data = data.rename(error_dim_0="step").assign_coords(step=[1, 4])
        >>> SweepResult.from_xarray(data).slope(along="step").slope.round(3).tolist()
        [-0.5]
        """
        return SweepResult(*datasets.from_dataset(data))

    def replicates(self) -> "pd.DataFrame":
        """A table with a row for each replicate at each grid point.

        Returns:
            The settings, the number of the `replicate`, and a column for each output. An output
            that is an array has a column for each entry, such as `x[0]`.

        >>> SweepResult({"x": np.array([[1, 2]])}, {"m": [50]}).replicates().values.tolist()
        [[50, 0, 1], [50, 1, 2]]
        """
        columns = {}
        for name, x in self.values.items():
            for entry in np.ndindex(x.shape[len(self.grid) + 1 :]):
                columns[f"{name}{list(entry) or ''}"] = x[(..., *entry)]
        return grid_frame(self.grid, [columns], "replicate")

    def performance(
        self,
        estimate: str,
        *,
        truth: Truth,
        standard_error: str | None = None,
        level: float = 0.95,
        null: float = 0.0,
        df: Truth | None = None,
        lower: str | None = None,
        upper: str | None = None,
    ) -> "pd.DataFrame":
        """How well an estimator does at each grid point (Morris, White and Crowther, 2019).

        A replicate has failed if its estimate or standard error is not finite, the latter is
        negative, or its interval is NaN or reversed. Failed replicates are counted in `num_failed`,
        and left out of every measure.

        Args:
            estimate: The output that holds the estimates b.
            truth: What they estimate: a number, the name of an output or of a setting, a function
                of the settings as keywords, or an array of the shape of `mean(estimate)`.
            standard_error: The output that holds the estimates' standard errors s.
            level: Of the intervals b +- z s, where z is a quantile of the normal law.
            null: `power` is the share of the intervals that leave out this value.
            df: Degrees of freedom, in any form that `truth` takes. z is then Student's quantile.
            lower: The output that holds the lower limits of intervals of your own.
            upper: The one that holds their upper limits. A limit may be infinite.

        Returns:
            A row for each point, with `num_replicates`, `num_failed`, `bias`, `empirical_se` (the
            deviation of b - truth) and `mse`. Standard errors add `model_se`, the root mean square
            of s. They or limits add `coverage` and `power`. Each measure's Monte Carlo standard
            error is in a column of its name with `_mcse`.

        >>> result = SweepResult({"b": np.array([1.0, 3.0, np.nan])}, {})
        >>> result.performance("b", truth=1.5)[["num_failed", "bias"]].values.tolist()
        [[1.0, 0.5]]
        """
        found = self._estimates(estimate, truth, standard_error, level, df, lower, upper)
        return grid_frame(self.grid, [summaries.performance(found, null)])

    def compare(self, a: str, b: str) -> "pd.DataFrame":
        """The mean of one output less another, paired by replicate.

        Args:
            a: An output.
            b: Another, of the same shape.

        Returns:
            A row for each point, with `difference`, its Monte Carlo standard error
            `difference_mcse`, `num_replicates`, and `num_failed`, the pairs that were left out
            because either output failed.

        >>> result = SweepResult({"a": np.array([2.0, 5.0]), "b": np.array([1.0, 4.0])}, {})
        >>> result.compare("a", "b")[["difference", "difference_mcse"]].values.tolist()
        [[1.0, 0.0]]
        """
        return grid_frame(self.grid, [summaries.paired(self._last(a), self._last(b, like=a))])

    def slope(
        self,
        output: str | Sequence[str] | None = None,
        *,
        along: str,
        expected: float | None = None,
        tolerance: float | None = None,
        confidence: float = 0.95,
    ) -> "pd.DataFrame":
        """The rate of a mean: the least-squares slope of its logarithm on that of an axis.

        Replicates share their keys across the grid, so an ordinary regression's interval is wrong.
        This one comes from leaving out one replicate at a time, at every position together.

        Args:
            output: An output whose means are positive, or a list. The default is all the outputs.
            along: An axis of positive numbers, or a keyword of the sweep's `points`.
            expected: The slope that a claim predicts.
            tolerance: How far from `expected` the claim lets it be.
            confidence: Of the interval from `low` to `high`.

        Returns:
            A row for each point of the other axes, with `slope`, `low`, `high`, `num_replicates`
            and `num_failed`, the replicates left out because they failed somewhere along the axis.
            With `expected`, `verdict` is that of a `Verdict`, which uses the 99.7% interval. It is
            "inconclusive" if a replicate failed, or if the slope fits but some stretch of the curve
            contradicts it. `reason` names that stretch, or says why a row is NaN. If every row
            would be NaN, it raises `ValueError`.

        >>> error = lambda key, m: {"error": abs(jax.random.normal(key, (m,)).mean())}
        >>> result = sweep(error, jax.random.key(0), num_replicates=2000, grid={"m": [4, 64]})
        >>> result.slope("error", along="m", expected=-0.5, tolerance=0.1).verdict.tolist()
        ['holds']
        """
        if (expected is None) != (tolerance is None):
            raise ValueError("a verdict needs both expected and tolerance, such as -0.5 and 0.1")
        claim: dict = {"confidence": confidence, "expected": expected, "tolerance": tolerance}
        blank: dict = dict.fromkeys(["slope", "low", "high"], np.nan)
        blank |= {} if expected is None else {"verdict": "inconclusive"}
        return self._trend(output, along, functools.partial(trends.slope, **claim), blank)

    def crossing(
        self,
        output: str | Sequence[str] | None = None,
        *,
        along: str,
        level: float,
        confidence: float = 0.95,
    ) -> "pd.DataFrame":
        """Where a mean crosses a level, such as the effect at which a power reaches 0.8.

        The means are joined by straight lines, along a logarithmic axis if that spaces the values
        more evenly. The interval respects the replicates' pairing. It is widened by the curve's
        bend where three steps of the grid show that to be gentle. Elsewhere the grid says nothing
        of the shape between two values, and the interval spans their whole step.

        Args:
            output: An output, or a list. The default is all the outputs.
            along: An axis of numbers, or a keyword of the sweep's `points`.
            level: The value that the mean crosses.
            confidence: Of the interval from `low` to `high`. An end beyond the grid is infinite,
                or 0 on a logarithmic axis.

        Returns:
            A row for each point of the other axes, with `value`, `low`, `high`, and the counts of
            replicates as in `slope`. `limited_by` says whether the "grid" or the "replicates" make
            most of the interval's width. A row that never crosses the level, or does so twice, is
            NaN and has a `reason`. If every row would be NaN, it raises `ValueError`.

        >>> result = SweepResult({"power": np.array([[0.2, 0.2], [1.0, 1.0]])}, {"r": [0, 4]})
        >>> result.crossing("power", along="r", level=0.8).value.round(3).tolist()
        [3.0]
        """
        measure = functools.partial(crossings.crossing, level=level, confidence=confidence)
        blank: dict = dict.fromkeys(["value", "low", "high"], np.nan)
        return self._trend(output, along, measure, blank | {"limited_by": ""})

    def table(
        self,
        output: str | Sequence[str] | None = None,
        *,
        format: str = "markdown",
        columns: str | None = None,
    ) -> str:
        """Means, with their Monte Carlo standard errors in brackets, as a table to publish.

        A mean is rounded to the first digit of its error, or to the second if the first is 1. A
        cell says how many replicates failed, and leaves them out. Names stay plain text.

        Args:
            output: A scalar output, or a list. The default is all of them.
            format: "markdown", or "latex", which needs no package.
            columns: The axis whose values get a column each. By default the outputs do, but one
                output over several axes has the last axis as its columns.

        Returns:
            The table's text.

        >>> print(SweepResult({"error": np.array([[0.31, 0.37]])}, {"m": [50]}).table(), end="")
        | m | error |
        | --- | ---: |
        | 50 | 0.34 (0.03) |
        """
        check_choice("format", format, typesetting.FORMATS)
        draws = {name: self._draws(name) for name in self._scalars(output)}
        return typesetting.table(self.grid, draws, columns, format)

    def _names(self, output: str | Sequence[str] | None) -> list[str]:
        return [output] if isinstance(output, str) else list(output or self._real)

    def _scalars(self, output: Any) -> list[str]:
        """The names that were asked for, which have to be scalar outputs, or all such outputs."""
        scalars = [name for name, x in self._real.items() if x.ndim == len(self.grid) + 1]
        names = self._names(output or scalars)
        if unknown := set(names) - set(scalars):
            raise ValueError(f"the sweep has no scalar outputs {sorted(unknown)}: it has {scalars}")
        return names

    def _trend(
        self, output: Any, along: str, measure: trends.Measure, blank: dict
    ) -> "pd.DataFrame":
        parts = []
        for name in self._names(output):
            others, found = trends.along_axis(self.grid, along, self._last(name), measure, blank)
            named = {"output": np.full(found["low"].shape, name, object)}
            parts.append(found if isinstance(output, str) else named | found)
        if all(np.isnan(x["low"]).all() for x in parts):
            at = f" at {describe_point(others, [0] * len(others))}" if others else ""
            name, reason = self._names(output)[0], parts[0]["reason"].flat[0]
            raise ValueError(f"The mean of {name!r} along {along!r}{at} {reason}")
        return grid_frame(others, parts)

    def _estimates(
        self,
        estimate: str,
        truth: Truth,
        standard_error: str | None,
        level: float,
        df: Truth | None,
        lower: str | None,
        upper: str | None,
    ) -> summaries.Estimates:
        """The arguments of `performance` as arrays of one shape, with the replicates last."""
        x, target = self._last(estimate), self._quantity("truth", truth, estimate)
        errors = None if standard_error is None else self._last(standard_error, like=estimate)
        outputs = (estimate, truth, lower, upper)
        arrays = [self._real[k] for k in outputs if isinstance(k, str) and k in self._real]
        arrays += [] if isinstance(truth, str) or callable(truth) else [np.asarray(truth)]
        precision = np.result_type(max([np.zeros(0), *arrays], key=relative_rounding))
        if (lower is None) != (upper is None):
            raise ValueError("an interval needs both lower and upper. One of them may be infinite.")
        if lower is not None and upper is not None:
            check_unused("the limits are given", df=df)
            limits = self._last(lower, like=estimate), self._last(upper, like=estimate)
            return summaries.Estimates(x, target, errors, limits, precision)
        if errors is None:
            check_unused("standard_error is not", df=df)
            return summaries.Estimates(x, target, None, None, precision)
        freedom = np.inf if df is None else self._quantity("df", df, estimate)
        with np.errstate(invalid="ignore"):
            reach = student(level, freedom) * errors
            return summaries.Estimates(x, target, errors, (x - reach, x + reach), precision)

    def _quantity(self, name: str, given: Any, like: str) -> np.ndarray:
        """A number, a name, a function of the settings or an array, in the shape of an output."""
        if isinstance(given, str) and given in self._real:
            return self._last(given, like)
        x, settings = self._last(like), every_point(self.grid)
        if isinstance(given, str) or callable(given):
            if isinstance(given, str) and given not in settings[0]:
                raise KeyError(f"{name} is {given!r}, which is no output and no setting")
            found = np.array([given(**s) if callable(given) else s[given] for s in settings])
            rest = found.shape[1:] or (1,) * (x.ndim - 1 - len(self.grid))
            given = found.reshape(x.shape[: len(self.grid)] + rest)
        array = np.asarray(given, float)[..., None]
        if array.ndim not in (1, x.ndim) or np.broadcast(array, x).shape != x.shape:
            raise ValueError(f"{name} has shape {array.shape[:-1]}, but needs {x.shape[:-1]}")
        return np.broadcast_to(array, x.shape)

    def _last(self, output: str, like: str | None = None) -> np.ndarray:
        """An output in float64, with the replicates on the last axis."""
        x = self._draws(output)
        if np.iscomplexobj(x):
            raise ValueError(f"{output!r} is complex: ask for '{output}.real' or '{output}.imag'")
        if like and x.shape != self._draws(like).shape:
            raise ValueError(f"the outputs {output!r} and {like!r} have different shapes")
        return np.moveaxis(x, len(self.grid), -1).astype(float)

    @property
    def _display(self) -> Display:
        axes = " x ".join(f"{len(x)} of {name}" for name, x in self.grid.items()) or "one point"
        stop = {None: "", True: " (target_error met)", False: " (target_error not met)"}
        count = f"{self.num_replicates} replicates{stop[self.reached_target]}"
        return Display(self._real, self.grid, f"SweepResult: {count} at {axes}")

    def __repr__(self) -> str:
        return self._display.text()

    def _repr_html_(self) -> str:
        return self._display.html()
