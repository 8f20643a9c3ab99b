"""Say at which grid points every replicate of a sweep has failed, and why."""

import contextlib
import io
import traceback
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from ssml_jax.montecarlo.grid import describe_point, point_at
from ssml_jax.montecarlo.pure import Replicate, run_replicate
from ssml_jax.montecarlo.results.result import SweepResult

_LISTED = 5
_LIBRARIES = Path(jax.__file__).parent, Path(__file__).parents[1]


def failure_report(
    fn: Replicate, key: Array, result: SweepResult, columns: dict[str, np.ndarray]
) -> str | None:
    """A message, if some output is NaN or infinite in every replicate at some point."""
    failed: dict[tuple[int, ...], list[str]] = {}
    for name, x in result.values.items():
        cell_axes = tuple(range(len(result.grid), x.ndim))
        for place in np.argwhere(~np.isfinite(x).any(axis=cell_axes)) if x.size else ():
            failed.setdefault(tuple(place), []).append(name)
    if not failed:
        return None
    places = sorted(failed)
    listed = [f"{describe_point(result.grid, x)} in {failed[x]}" for x in places[:_LISTED]]
    if len(places) > _LISTED:
        listed.append(f"{len(places) - _LISTED} more points")
    point = point_at(result.grid, places[0])
    point |= {name: np.asarray(point[name], column.dtype) for name, column in columns.items()}
    infinite = np.isinf(result.values[failed[places[0]][0]][places[0]][0]).any()
    cause = _cause(fn, key, point, bool(infinite)) or "It shows no cause: try run_replicate."
    return (
        f"Every replicate is NaN or infinite at {'; '.join(listed)}. Replicate 0 was run again "
        f"alone{' at the first of these' * (len(places) > 1)}. {cause}"
    )


def _cause(fn: Replicate, key: Array, point: dict[str, Any], infinite: bool) -> str | None:
    """The first complaint about a value when one replicate runs with no `jit`, and its line."""
    try:
        with (
            warnings.catch_warnings(action="error", category=UserWarning),
            contextlib.redirect_stdout(io.StringIO()),  # JAX prints each NaN that it traces.
            (jax.debug_infs if infinite else jax.debug_nans)(True),
        ):
            run_replicate(fn, key, 0, point)
    except (FloatingPointError, UserWarning, ValueError) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [x for x in frames if not any(map(Path(x.filename).is_relative_to, _LIBRARIES))]
        line = f" at `{own[-1].line}`" if own and own[-1].line else ""
        return f"It stopped{line}: {str(error).splitlines()[0]}"
    except Exception:  # The results must not be lost because fn runs only under `jit`.
        return None
    return None
