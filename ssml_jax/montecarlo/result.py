"""What a sweep returns."""

import html
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ssml_jax.montecarlo import summaries
from ssml_jax.montecarlo.grid import point_at

if TYPE_CHECKING:
    import pandas as pd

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
        """The mean over replicates, in float64. One NaN replicate makes it NaN.

        Args:
            output: The output's name.

        Returns:
            An array over the grid, and over the output's own axes.

        >>> def replicate(key, scale):
        ...     return {"x": scale * jax.random.normal(key)}
        >>> result = sweep(replicate, jax.random.key(0), num_replicates=400, grid={"scale": [1, 2]})
        >>> (abs(result.mean("x")) < 0.4).tolist()
        [True, True]
        """
        return self._draws(output).mean(axis=len(self.grid), dtype=np.float64)

    def standard_error(self, output: str) -> np.ndarray:
        """The Monte Carlo standard error of `mean`: sd / sqrt(replicates), or NaN for one.

        Args:
            output: The output's name.

        Returns:
            An array of the shape of `mean`.

        >>> def replicate(key, scale):
        ...     return {"x": scale * jax.random.normal(key)}
        >>> result = sweep(replicate, jax.random.key(0), num_replicates=400, grid={"scale": [1, 2]})
        >>> result.standard_error("x").round(2).tolist()
        [0.05, 0.1]
        """
        if self.num_replicates == 1:
            return np.full_like(self.mean(output), np.nan)
        spread = self._draws(output).std(axis=len(self.grid), ddof=1, dtype=np.float64)
        return spread / np.sqrt(self.num_replicates)

    def _draws(self, output: str) -> np.ndarray:
        if output not in self.values:
            raise KeyError(f"the sweep has no output {output!r}: it has {list(self.values)}")
        return self.values[output]

    def to_frame(self) -> "pd.DataFrame":
        """A tidy table, with a row for each grid point and output.

        The columns are the grid's axes, `output`, `mean`, `standard_error` and `num_replicates`.
        If an output is an array it has a row for each entry, whose flat position is in `index`.

        Returns:
            The table, as a pandas DataFrame.

        >>> def replicate(key, scale):
        ...     return {"x": scale * jax.random.normal(key)}
        >>> result = sweep(replicate, jax.random.key(0), num_replicates=400, grid={"scale": [1, 2]})
        >>> result.to_frame().shape
        (2, 5)
        """
        parts = [
            {
                "output": np.full(self.mean(name).shape, name, object),
                "mean": self.mean(name),
                "standard_error": self.standard_error(name),
                "num_replicates": np.full(self.mean(name).shape, self.num_replicates),
            }
            for name in self.values
        ]
        return self._frame(parts)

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
        return self._frame([columns], "replicate")

    def performance(
        self,
        estimate: str,
        *,
        truth: Truth,
        standard_error: str | None = None,
        level: float = 0.95,
        null: float = 0.0,
    ) -> "pd.DataFrame":
        """How well an estimator does at each grid point (Morris, White and Crowther, 2019).

        A replicate has failed if its estimate or standard error is not finite, or the latter is
        negative. Failed replicates are counted in `num_failed`, and left out of every measure.

        Args:
            estimate: The output that holds the estimates b.
            truth: What they estimate: a number, the name of an output or of a setting, a function
                of the settings as keywords, or an array of the shape of `mean(estimate)`.
            standard_error: The output that holds the estimates' standard errors s.
            level: Of the normal intervals b +- z s.
            null: `power` is the share of the intervals that leave out this value.

        Returns:
            A row for each point, with `num_replicates`, `num_failed`, `bias`, `empirical_se` (the
            deviation of b - truth) and `mse`. Given standard errors, also `model_se` (the root mean
            square of s), `coverage` and `power`. Each measure's Monte Carlo standard error is in a
            column of its name with `_mcse`.

        >>> result = SweepResult({"b": np.array([1.0, 3.0, np.nan])}, {})
        >>> result.performance("b", truth=1.5)[["num_failed", "bias"]].values.tolist()
        [[1.0, 0.5]]
        """
        arrays = self._estimates(estimate, truth, standard_error)
        return self._frame([summaries.performance(*arrays, level, null)])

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
        return self._frame([summaries.paired(self._last(a), self._last(b, like=a))])

    def _estimates(
        self, estimate: str, truth: Truth, standard_error: str | None
    ) -> tuple[np.ndarray, np.ndarray, Any]:
        """The arguments of `performance` as arrays of one shape, with the replicates last."""
        x, settings = self._last(estimate), self._settings()
        if isinstance(truth, str) and truth in self.values:
            target = self._last(truth, like=estimate)
        else:
            if isinstance(truth, str) or callable(truth):
                if isinstance(truth, str) and truth not in settings[0]:
                    raise KeyError(f"truth is {truth!r}, which is no output and no setting")
                found = np.array([truth(**s) if callable(truth) else s[truth] for s in settings])
                rest = found.shape[1:] or (1,) * (x.ndim - 1 - len(self.grid))
                truth = found.reshape(x.shape[: len(self.grid)] + rest)
            target = np.asarray(truth, float)[..., None]
            if target.ndim not in (1, x.ndim) or np.broadcast(target, x).shape != x.shape:
                raise ValueError(f"truth has shape {target.shape[:-1]}, but needs {x.shape[:-1]}")
        errors = None if standard_error is None else self._last(standard_error, like=estimate)
        return x, np.broadcast_to(target, x.shape), errors

    def _last(self, output: str, like: str | None = None) -> np.ndarray:
        """An output in float64, with the replicates on the last axis."""
        x = self._draws(output)
        if like and x.shape != self._draws(like).shape:
            raise ValueError(f"the outputs {output!r} and {like!r} have different shapes")
        return np.moveaxis(x, len(self.grid), -1).astype(float)

    def _settings(self) -> list[dict[str, Any]]:
        """The function's keywords at each grid point, in order."""
        return [point_at(self.grid, place) for place in np.ndindex(*map(len, self.grid.values()))]

    def _frame(self, parts: list[summaries.Columns], inner: str = "index") -> "pd.DataFrame":
        """Rows by grid point, then part, then the flat position `inner` past the grid's axes."""
        try:
            import pandas as pd
        except ModuleNotFoundError as error:
            raise ImportError("A table needs pandas: install ssml_jax's `full` extra") from error
        settings = pd.DataFrame(self._settings())
        shapes = [next(iter(x.values())).shape for x in parts]
        sizes = [math.prod(shape[len(self.grid) :]) for shape in shapes]
        columns = {
            name: np.hstack([x[name].reshape(len(settings), -1) for x in parts]).ravel()
            for name in parts[0]
        }
        if any(len(shape) > len(self.grid) for shape in shapes):
            places = np.tile(np.concatenate([np.arange(size) for size in sizes]), len(settings))
            named = inner == "index" and "output" in columns
            front = {"output": columns.pop("output")} if named else {}
            columns = {**front, inner: places, **columns}
        if taken := set(settings) & set(columns):
            raise ValueError(
                f"the grid's axes {sorted(taken)} have the names of the table's columns"
            )
        rows = settings.take(np.repeat(np.arange(len(settings)), sum(sizes)))
        return rows.reset_index(drop=True).assign(**columns)

    def __repr__(self) -> str:
        axes = " x ".join(f"{len(x)} of {name}" for name, x in self.grid.items()) or "one point"
        stop = {None: "", True: " (target_error met)", False: " (target_error not met)"}
        outputs = []
        for name, x in self.values.items():
            own = tuple(range(len(self.grid) + 1, x.ndim))
            failed = np.count_nonzero(~np.isfinite(x).all(axis=own))
            outputs.append(f"{name} ({failed} failed)" if failed else name)
        count = f"{self.num_replicates} replicates{stop[self.reached_target]}"
        return f"<SweepResult: {count} at {axes}; outputs {', '.join(outputs)}>"

    def _repr_html_(self) -> str | None:
        """In a notebook: the first and last rows of `to_frame`, under the short description."""
        try:
            table = self.to_frame().to_html(max_rows=20, index=False)
        except (ImportError, ValueError):
            return None
        return f"<p>{html.escape(repr(self)[1:-1])}</p>{table}"
