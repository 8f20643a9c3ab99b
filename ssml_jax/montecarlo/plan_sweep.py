"""Tell what a sweep would do on a device, without running it."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import jax

from ssml_jax._boundary.checks import check_count
from ssml_jax.montecarlo.grid import read_grid
from ssml_jax.montecarlo.pure import Replicate
from ssml_jax.montecarlo.sweep import explaining_import_errors


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SweepPlan:
    """How a sweep would run on one device. A *cell* is one replicate at one grid point.

    Attributes:
        cells_per_call: The cells in one call to the device. With several programs, the fewest.
        bytes_per_call: An estimate of a call's memory. With several programs, the most.
        num_calls: The calls in all. A CPU may make more, so that each lasts under a second.
        num_programs: The programs to compile. Static values that change a shape or a branch of the
            function each need their own.
    """

    cells_per_call: int
    bytes_per_call: int
    num_calls: int
    num_programs: int


def plan_sweep(
    fn: Replicate,
    *,
    num_replicates: int,
    grid: Mapping[str, Iterable[Any]] | None = None,
    points: Iterable[Mapping[str, Any]] | None = None,
    static: Collection[str] = (),
    batch_size: int | None = None,
    device: Any = None,
    memory: float | None = None,
) -> SweepPlan:
    """What `sweep` would do on a device. The function is traced, but neither compiled nor run.

    A call takes at most half of the memory, unless one cell needs more. If one cell does not fit
    in all of it, this raises `ValueError`, as the sweep would.

    Args:
        fn: As in `sweep`.
        num_replicates: How many at each point.
        grid: As in `sweep`.
        points: As in `sweep`.
        static: As in `sweep`.
        batch_size: As in `sweep`.
        device: By default JAX's first. It may be one that exists only for compiling.
        memory: The device's bytes of memory. The default is what it reports.

    >>> median = lambda key, size: jnp.median(jax.random.normal(key, (size,)))
    >>> plan = plan_sweep(median, num_replicates=10, grid={"size": [5, 50]})
    >>> plan.num_programs, plan.cells_per_call
    (2, 10)
    """
    with explaining_import_errors():
        from ssml_jax.montecarlo.engine.plan import hardware_of, plan
        from ssml_jax.montecarlo.engine.program import programs_of
        from ssml_jax.montecarlo.engine.tracing import Traces
        from ssml_jax.montecarlo.execution import no_mesh
    check_count("num_replicates", num_replicates)
    if batch_size is not None:
        check_count("batch_size", batch_size)
    static = [static] if isinstance(static, str) else static
    hardware = hardware_of(device or jax.local_devices()[0], memory)
    with no_mesh():
        traces = Traces(fn, jax.random.key(0), read_grid(grid, static, points), static)
    cells, sizes, calls = [], [], 0
    for program in programs_of(traces, num_replicates * (hardware.platform == "cpu")):
        lengths = [len(span) for span in program.spans]
        batch = plan(program.graph, hardware, num_replicates, lengths, batch_size)
        cells.append(min(batch.replicates, num_replicates) * math.prod(batch.block))
        sizes.append(batch.nbytes)
        shares = zip([num_replicates, *lengths], [batch.replicates, *batch.block], strict=True)
        calls += math.prod(-(-total // share) for total, share in shares)
    return SweepPlan(min(cells), max(sizes), calls, len(cells))
