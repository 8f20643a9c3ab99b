"""Run a one-replicate function over keys and a grid."""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
from jax import Array

from ssml_jax._boundary.checks import check_choice, check_count
from ssml_jax.montecarlo.cells import Cells, num_whole
from ssml_jax.montecarlo.grid import Grid, by_name, read_grid
from ssml_jax.montecarlo.pure import Replicate
from ssml_jax.montecarlo.results.result import SweepResult


def sweep(
    fn: Replicate,
    key: Array,
    *,
    num_replicates: int,
    grid: Mapping[str, Iterable[Any]] | None = None,
    batch_size: int | None = None,
    store: str | os.PathLike[str] | None = None,
    static: Collection[str] = (),
    devices: Sequence[Any] | None = None,
    progress: bool = True,
    points: Iterable[Mapping[str, Any]] | None = None,
    target_error: Mapping[str, float] | None = None,
    if_changed: str = "refuse",
    memory: float | None = None,
) -> SweepResult:
    """Run `fn` for every replicate at every point of a grid.

    Replicate i gets `fold_in(key, i)` at every point. So up to rounding its result depends on
    neither the batch size, the devices, the rest of the grid nor the number of replicates, and
    comparisons across the grid are paired.

    The points advance together, so you can stop it at any time. The `KeyboardInterrupt` then has a
    `result` with the replicates that every point has, or None if there are none yet. The manual's
    page of limits has the one exception, for dozens of different programs.

    Args:
        fn: A pure function `fn(key, **point)` that returns a dict of arrays, a dataclass such as
            an `EnergyTest`, or any other pytree. Outputs are named by their paths, as in
            "test/pvalue".
        key: A JAX key.
        num_replicates: How many at each point, or with `target_error` the most.
        grid: The values of each keyword of `fn`. All combinations are run. Floats, and float
            arrays of one shape, are traced. Integers and all other values are static: `fn` gets
            them as they are, and is traced for each. A dict, such as {"adam": ..., "sgd": ...},
            gives names to static values: `fn` gets the value, and the result has the name.
        batch_size: The most replicates at a time on each device. By default an accelerator gets
            as many as its memory holds, and a call on a CPU lasts under a second if it can.
        store: A folder that keeps finished replicates. The same call resumes from it, and one with
            more replicates or grid values extends it. Another key or computation is refused.
        static: Names of axes to pass as Python values even though they could be traced.
        devices: Where to run. The default is every device of every process.
        progress: After a second, show a bar with the time left, on standard error.
        points: Settings that are no full grid: a list of dicts with the same keywords, or a table
            with a row for each. They become the first axis, named "point", and are crossed with
            any `grid`. Their values are traced or static by the same rules.
        target_error: For some outputs, the standard error of the mean at which to stop. The sweep
            runs 100 replicates, and then more until every point meets every target. An error is
            trusted once about 25 replicates differ from the usual value. Failed replicates do not
            count. A warning says if `num_replicates` came first.
        if_changed: What to do with a store whose computation has another hash. "refuse" raises.
            "replay" runs some of its replicates again, and goes on if they agree.
        memory: The bytes that each device has for the sweep. The default is all that it reports.

    >>> draw = lambda key, scale: {"x": scale * jax.random.normal(key)}
    >>> result = sweep(draw, jax.random.key(0), num_replicates=100, grid={"scale": [1.0, 2.0]})
    >>> result.values["x"].shape, result.standard_error("x").shape
    ((2, 100), (2,))
    """
    check_count("num_replicates", num_replicates)
    if batch_size is not None:
        check_count("batch_size", batch_size)
    check_choice("if_changed", if_changed, ("refuse", "replay"))
    static = [static] if isinstance(static, str) else static
    axes = read_grid(grid, static, points)

    with _stoppable(axes) as begun:
        with explaining_import_errors():
            from ssml_jax.montecarlo.execution import run_sweep
        return run_sweep(
            fn, key, axes, begun, num_replicates=num_replicates, batch_size=batch_size,
            store=store, static=static, devices=devices, progress=progress,
            target_error=target_error, if_changed=if_changed, memory=memory,
        )  # fmt: skip


@contextlib.contextmanager
def explaining_import_errors() -> Iterator[None]:
    """Say which versions of JAX work, if the engine fails to import on changed primitives."""
    try:
        yield
    except (AttributeError, ImportError) as error:
        raise ImportError(
            f"A sweep cannot be planned or run on jax {jax.__version__}: {error}. It is known to "
            "work from jax 0.10.0 to 0.12.2. pure_sweep and all other functions still work here."
        ) from error


@contextlib.contextmanager
def _stoppable(axes: Grid) -> Iterator[list[Cells]]:
    """Give Ctrl-C the `result` so far, of the cells that the caller puts into the list."""
    begun: list[Cells] = []
    try:
        yield begun
    except KeyboardInterrupt:
        stop: Any = KeyboardInterrupt("The sweep was stopped before every point had a replicate.")
        stop.result = None
        if count := num_whole(begun[0].done) if begun else 0:
            values = {name: x.copy() for name, x in begun[0].leading(count).items()}
            stop.result = SweepResult(values, by_name(axes))
            stop.args = (
                f"The sweep was stopped with {count:,} replicates at every point. They are this "
                "exception's `result`. In a notebook, run this next:\n\n"
                "    import sys; result = sys.last_value.result",
            )
        raise stop from None
