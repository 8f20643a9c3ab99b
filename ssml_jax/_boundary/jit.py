"""The jit boundary of the public routines."""

import functools
import hashlib
import inspect
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax import Array
from jax.extend.core import get_opaque_trace_state
from jax.sharding import NamedSharding, PartitionSpec, auto_axes

from ssml_jax._boundary.arguments import (
    as_data,
    as_static,
    check_key,
    is_traced,
    is_users_code,
    reads_no_global,
)
from ssml_jax._boundary.freshness import is_afresh, refresh_casts, traced_afresh, traced_once
from ssml_jax._boundary.ids import numbered
from ssml_jax._boundary.programs import (
    PROGRAMS,
    compiler_options,
    has_staged_reduction,
    num_equations,
)
from ssml_jax._boundary.roles import roles_of
from ssml_jax._boundary.screening import check_alignment, check_precision, complaints
from ssml_jax._boundary.shifts import Shift

P = ParamSpec("P")
T = TypeVar("T")

_WHOLE = PartitionSpec()
with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


def compiled(
    *static: str,
    shifts: Sequence[Shift] = (),
    squared: str | None = None,
    gaps: str | None = None,
    read: Callable[[dict[str, Any]], None] | None = None,
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`jax.jit` for a public routine. It also takes lists and tables, and names what is wrong.

    What is checked in an argument is declared by its annotation, such as `Rows` or `Ids`.

    Args:
        static: The arguments that fix a shape or an algorithm.
        shifts: The offsets that may be taken from float64 data before they become float32.
        squared: The argument whose rows are squared and summed, so that a far one swamps the rest.
        gaps: The argument in which NaN marks a missing cell, and is no fault.
        read: Changes the arguments first, while they are as the caller gave them.
    """

    def decorate(fn: Callable[P, T]) -> Callable[P, T]:
        nested, signature = jax.jit(fn, static_argnames=static), inspect.signature(fn)
        required = [name for name, x in signature.parameters.items() if x.default is x.empty]

        roles = roles_of(fn)
        declared = {*static, squared, gaps, *(name for shift in shifts for name in shift.names)}
        if unknown := declared - {None, *signature.parameters}:
            raise TypeError(f"{fn.__name__} has no arguments {unknown}")

        @functools.wraps(fn)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            given = dict(signature.bind(*args, **kwargs).arguments)
            check_alignment(given, roles)
            present = {name: role for name, role in roles.items() if given.get(name) is not None}
            if not any(role.per_subject for role in present.values()):
                for name in (name for name, role in present.items() if role.ids):
                    count = as_static("num_groups", given.get("num_groups"))
                    given[name] = numbered(given[name], count)
            if read:
                read(given)
            given = {k: (as_static if k in static else as_data)(k, x) for k, x in given.items()}
            if "key" in given and (given["key"] is not None or "key" in required):
                check_key(given["key"])
            origins = [shift.apply(given) for shift in shifts]
            check_precision(given, roles)
            for message in complaints(given, roles, squared, gaps):
                warnings.warn(message, stacklevel=2)
            result = _run(fn, nested, static, given)
            for shift, origin in zip(shifts, origins, strict=True):
                result = shift.undo(result, origin)
            return result

        return reads_no_global(call)

    return decorate


def whole(routine: Callable[P, Array]) -> Callable[P, Any]:
    """Outside `jit`, return a routine's scalar count as an `int`, so that it can be a size."""

    @functools.wraps(routine)
    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        size = routine(*args, **kwargs)
        known = not isinstance(size, jax.core.Tracer) and size.ndim == 0
        return int(size) if known and np.isfinite(size) else size

    return call


def _run(fn: Callable[..., T], nested: Any, static: tuple[str, ...], given: dict[str, Any]) -> T:
    """Call `fn` inside the caller's trace, or else as a program in our bounded cache.

    A function of the user's may read a global that has changed, so it is traced on every call.
    """
    choices = {k: given[k] for k in static if k in given}
    data = {k: x for k, x in given.items() if k not in static}
    leaves, tree = jax.tree.flatten(data)
    mesh = _explicit_mesh(leaves)

    def fresh() -> Any:
        body = functools.wraps(fn, ("__name__",), ())(lambda data: fn(**data, **choices))
        # The kernels state no shardings, so the compiler chooses them. Each device gets the result.
        return body if mesh is None else auto_axes(body, out_sharding=NamedSharding(mesh, _WHOLE))

    tracing = get_opaque_trace_state() != _UNTRACED or is_traced(leaves)
    if any(map(is_users_code, given.values())):
        if tracing and is_afresh():
            return jax.jit(fresh())(data)
        refresh_casts()
        if not tracing:
            return _run_by_content(fresh(), data)
        with traced_afresh():
            return jax.jit(fresh())(data)
    with traced_once():
        if tracing:
            return nested(**given) if mesh is None else jax.jit(fresh())(data)
        kinds = ((k, type(x), x) for k, x in choices.items())
        types = ((np.shape(x), getattr(x, "dtype", type(x))) for x in leaves)
        key: Any = (fn, tree, mesh, _setting(), *kinds, *types)
        if (program := PROGRAMS.get(key)) is None:
            text = jax.jit(body := fresh()).lower(data).as_text()
            PROGRAMS.keep(key, program := _jit(body, text), num_equations(text))
        return program(data)


def _explicit_mesh(leaves: list[Any]) -> Any:
    """The mesh over which an argument is sharded, if its axes are part of the argument's type."""
    meshes = (jax.typeof(x).sharding.mesh for x in leaves if isinstance(x, Array) and x.ndim)
    return next((x for x in meshes if x.are_all_axes_explicit), None)


def _setting() -> tuple[Any, ...]:
    """What changes the compiler's options, besides the program itself."""
    return jax.default_backend(), jax.config.read("jax_disable_most_optimizations")


def _jit(fn: Callable[..., T], text: str, keep_unused: bool = False) -> Callable[..., T]:
    options = compiler_options(jax.default_backend(), has_staged_reduction(text))
    return jax.jit(fn, keep_unused=keep_unused, compiler_options=options)


def _run_by_content(fn: Callable[..., T], data: dict[str, Any]) -> T:
    """Trace `fn`, and compile it unless a program with the same lowered text is kept.

    The arrays that it closes over become arguments, so that new values need no new program.
    """
    with traced_afresh():
        traced, shapes = jax.make_jaxpr(fn, return_shape=True)(data)
    body, count = traced.jaxpr, len(traced.consts)
    inputs = [*traced.consts, *jax.tree.leaves(data)]

    @functools.wraps(fn, ("__name__",), ())
    def opened(inputs: list[Any]) -> list[Any]:
        return jax.core.eval_jaxpr(body, inputs[:count], *inputs[count:])

    with traced_once():
        text = jax.jit(opened, keep_unused=True).lower(inputs).as_text()
        # The text does not show what a callback does, or the value of an argument that JAX adds.
        hidden = re.search(rf"callback|is_host_transfer|@main\(.*%arg{len(inputs)}:", text)
        key = hashlib.sha256(text.encode()).digest(), _setting()
        if hidden or (program := PROGRAMS.get(key)) is None:
            PROGRAMS.keep(key, program := _jit(opened, text, True), num_equations(text))
        # JAX may read a NumPy array without a copy, so wait before its owner can change it.
        results = jax.block_until_ready(program(inputs))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
