"""Bring JAX's 32-bit copies of 64-bit NumPy arrays up to date.

JAX casts such an array once, and reuses the copy for as long as any trace holds it. So it misses a
change in place, even when a function is traced again.
"""

import gc
import weakref
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

_held: weakref.WeakKeyDictionary[Any, list[np.ndarray]] = weakref.WeakKeyDictionary()


def refresh_casts() -> None:
    """Copy each such array into its cast again. That takes a pass over all of Python's objects."""
    # JAX's table of casts is hidden, but it keeps a weak reference to each source.
    known = (x() for x in filter(weakref.ref.__instancecheck__, gc.get_objects()))
    arrays = {id(x): x for x in known if type(x) is np.ndarray and x.dtype.kind in "iufc"}
    for source in arrays.values():
        if source.dtype != jax.dtypes.canonicalize_dtype(source.dtype):
            for cast in _arrays(jax.make_jaxpr(lambda x=source: x)()):
                np.copyto(cast, source, casting="unsafe")


def holds_casts(jaxpr: Any) -> bool:
    """Whether a jaxpr has a constant that is JAX's copy of an array which still exists."""
    count = weakref.getweakrefcount
    return any(count(x) and (x.base is None or not count(x.base)) for x in _arrays(jaxpr))


def _arrays(jaxpr: Any) -> list[np.ndarray]:
    """The NumPy constants of a jaxpr, at any depth."""
    if jaxpr not in _held:
        closed = isinstance(jaxpr, ClosedJaxpr)
        body, found = (jaxpr.jaxpr, list(jaxpr.consts)) if closed else (jaxpr, [])
        atoms = [*body.outvars, *(v for step in body.eqns for v in step.invars)]
        found += [v.val for v in atoms if isinstance(v, Literal)]
        for value in (x for step in body.eqns for x in step.params.values()):
            for inner in value if isinstance(value, tuple) else (value,):
                found += _arrays(inner) if hasattr(inner, "eqns") else []
        _held[jaxpr] = [x for x in found if isinstance(x, np.ndarray)]
    return _held[jaxpr]
