"""The jit boundary of the public routines."""

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from ssml_jax._base.arguments import as_data, as_static, check_key
from ssml_jax._base.programs import PROGRAMS, compiler_options
from ssml_jax._base.screening import check_alignment, complaints
from ssml_jax._base.shifts import Shift

P = ParamSpec("P")
T = TypeVar("T")


def compiled(
    *static: str,
    shifts: Sequence[Shift] = (),
    squared: str | None = None,
    read: Callable[[dict[str, Any]], None] | None = None,
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`jax.jit` for a public routine. It also takes lists and tables, and names what is wrong.

    Args:
        static: The arguments that fix a shape or an algorithm.
        shifts: The offsets that may be taken from float64 data before they become float32.
        squared: The argument whose rows are squared and summed, so that a far one swamps the rest.
        read: Changes the arguments first, while they are as the caller gave them.
    """

    def decorate(fn: Callable[P, T]) -> Callable[P, T]:
        nested, signature = jax.jit(fn, static_argnames=static), inspect.signature(fn)

        @functools.wraps(fn)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            given = dict(signature.bind(*args, **kwargs).arguments)
            check_alignment(given)
            if read:
                read(given)
            given = {k: (as_static if k in static else as_data)(k, x) for k, x in given.items()}
            if "key" in given:
                check_key(given["key"])
            origins = [shift.apply(given) for shift in shifts]
            for message in complaints(given, squared):
                warnings.warn(message, stacklevel=2)
            result = (_program(fn, static, given) or nested)(**given)
            for shift, origin in zip(shifts, origins, strict=True):
                result = shift.undo(result, origin)
            return result

        return call

    return decorate


@jax.jit
def _probe(x: Any) -> Any:
    """A tracer if the caller is being traced, even with no traced argument."""
    return jax.lax.bitwise_not(x)


def _program(fn: Callable[..., Any], static: tuple[str, ...], given: dict[str, Any]) -> Any:
    """A `jit` of `fn` for these shapes alone, so that it can be dropped. None under a trace."""
    leaves, tree = jax.tree.flatten({k: x for k, x in given.items() if k not in static})
    if any(isinstance(x, jax.core.Tracer) for x in leaves) or isinstance(
        _probe(np.False_), jax.core.Tracer
    ):
        return None
    choices = [(k, type(given[k]), given[k]) for k in static if k in given]
    options = compiler_options(jax.default_backend())
    key: Any = (fn, tree, *options.values(), *choices, *map(jax.typeof, leaves))
    if (program := PROGRAMS.get(key)) is None:
        fresh = functools.wraps(fn)(lambda **arguments: fn(**arguments))
        program = jax.jit(fresh, static_argnames=static, compiler_options=options)
        PROGRAMS.keep(key, program, program.trace(**given).jaxpr)
    return program
