"""A sweep's outputs and grid as an xarray Dataset, and back."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from ssml_jax.montecarlo.grid import POINTS, Grid, Point, keywords, plain_scalar
from ssml_jax.montecarlo.results.frames import optional

if TYPE_CHECKING:
    import xarray as xr

REPLICATES = "replicate"
_RENAMED = "_output"  # Ends the name of an output that has the name of a coordinate.

Values = dict[str, np.ndarray]


def to_dataset(values: Values, grid: Grid, reached_target: bool | None) -> "xr.Dataset":
    """The Dataset of `SweepResult.to_xarray`. It shares no array with the result."""
    settings, axes = keywords(grid)
    listed = [name for name, x in grid.items() if isinstance(x[0], Point)]
    if taken := {REPLICATES, *listed} & set(settings):
        raise ValueError(f"the sweep sets {sorted(taken)}, but xarray needs that name for an axis")
    xr = optional("xarray")
    coords: dict[str, Any] = {k: (list(grid)[axes[k]], _labels(x)) for k, x in settings.items()}
    coords |= {name: np.arange(len(grid[name])) for name in listed}
    coords[REPLICATES] = np.arange(next(iter(values.values())).shape[len(grid)])
    variables = {}
    for output, x in values.items():
        name = output + _RENAMED * (output in coords)
        if name != output and name in values:
            raise ValueError(
                f"the output {output!r} has the name of an axis, and {name!r} is taken"
            )
        own = [f"{name}_dim_{axis}" for axis in range(x.ndim - len(grid) - 1)]
        attrs = {} if name == output else {"output": output}
        variables[name] = (*grid, REPLICATES, *own), np.array(x), attrs
    stop = {"reached_target": int(bool(reached_target)), "stopped_at": len(coords[REPLICATES])}
    return xr.Dataset(variables, coords, {} if reached_target is None else stop)


def _labels(values: list[Any]) -> Any:
    """An array of numbers or of text if that changes no value, and otherwise one of the objects."""
    kinds = set(map(type, values))
    if kinds <= {int, float} or kinds in ({bool}, {str}):
        labels = np.array(values)
        if all(a == b or b != b for a, b in zip(labels.tolist(), values, strict=True)):
            return labels
    # Given a bare array of text and None, pandas 3 would turn None into NaN.
    return optional("pandas").Index(np.fromiter(values, object, len(values)), dtype=object)


def from_dataset(data: Any) -> tuple[Values, Grid, bool | None]:
    """The fields of the `SweepResult` for a Dataset or a DataArray."""
    xr = optional("xarray")
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name="value" if data.name is None else data.name)
    if not isinstance(data, xr.Dataset):
        raise ValueError(f"data is a {type(data).__name__}, but needs to be an xarray Dataset")
    _check(data)
    dims = dict.fromkeys(dim for x in data.data_vars.values() for dim in x.dims)
    grid = {dim: x for dim in dims if dim != REPLICATES and (x := _axis(data, dim))}
    sizes, values = {dim: data.sizes[dim] for dim in [*grid, REPLICATES]}, {}
    for name, x in data.data_vars.items():
        output = x.attrs["output"] if name == f"{x.attrs.get('output')}{_RENAMED}" else str(name)
        own = {dim: size for dim, size in x.sizes.items() if dim not in sizes}
        values[output] = np.array(x.variable.set_dims(sizes | own).values)
    whole = data.attrs.get("stopped_at") == sizes[REPLICATES]  # A part may not meet the target.
    reached = bool(data.attrs["reached_target"]) if whole else None
    return values, {str(k): x for k, x in grid.items()}, reached


def _check(data: "xr.Dataset") -> None:
    if not data.data_vars:
        raise ValueError("data has no variables, but a sweep needs at least one output")
    for name, x in data.data_vars.items():
        if REPLICATES not in x.dims:
            raise ValueError(
                f"data[{name!r}] has the dimensions {x.dims}, but needs one named {REPLICATES!r}. "
                "Rename the one that has the replicates, or drop this variable. To keep a summary "
                f'as one replicate, write it as data.median("{REPLICATES}", keepdims=True).'
            )
        if x.dtype.kind == "m" or not (x.dtype == bool or jnp.issubdtype(x.dtype, jnp.number)):
            raise ValueError(f"data[{name!r}] holds {x.dtype}, but an output needs numbers")
    if empty := [
        x for x, n in data.sizes.items() if not n and (x in data.coords or x == REPLICATES)
    ]:
        raise ValueError(f"data has no values along {empty}, but a sweep needs at least one")


def _axis(data: "xr.Dataset", dim: Any) -> list[Any]:
    """A dimension's values, or none without a coordinate. The points' are their settings."""

    def listed(name: Any) -> list[Any]:
        labels = data[name].values
        return list(data[name].to_index() if labels.dtype.kind in "mM" else map(_plain, labels))

    names = [name for name, x in data.coords.items() if x.dims == (dim,) and name != dim]
    if dim == POINTS and names:
        rows = zip(*map(listed, names), strict=True)
        return [Point(zip(map(str, names), row, strict=True)) for row in rows]
    return listed(dim) if dim in data.coords else []


def _plain(value: Any) -> Any:
    return plain_scalar(value) if isinstance(value, np.generic) else value
