"""Keep JAX's caches from handing back a trace of a user's function that has gone stale.

JAX remembers the trace of a `jit` helper or of a `scan` body, with any global that it read. These
two contexts are part of the key under which it does so.
"""

import gc
import weakref
from contextlib import AbstractContextManager

import jax
import numpy as np

_EDITION = jax.make_user_context(None)


def traced_afresh() -> AbstractContextManager[None]:
    """Inside it, no trace from before is used."""
    return _EDITION(object())


def is_afresh() -> bool:
    """Whether the caller is inside `traced_afresh`."""
    return _EDITION.value is not None


def traced_once() -> AbstractContextManager[None]:
    """Inside it, earlier traces are used again. The library's routines read no global."""
    return _EDITION(None)


def refresh_casts() -> None:
    """Bring JAX's 32-bit copies of 64-bit NumPy arrays up to date, in a pass over all objects.

    JAX casts such an array once, and reuses the copy for as long as any trace holds it. So it would
    miss a change in place, even when a function is traced again.
    """
    # JAX's table of casts is hidden, but it keeps a weak reference to each source.
    known = (x() for x in filter(weakref.ref.__instancecheck__, gc.get_objects()))
    arrays = {id(x): x for x in known if type(x) is np.ndarray and x.dtype.kind in "iufc"}
    for source in arrays.values():
        if source.dtype != jax.dtypes.canonicalize_dtype(source.dtype):
            traced = jax.make_jaxpr(lambda x=source: x)()
            for cast in [*traced.consts, getattr(traced.jaxpr.outvars[0], "val", None)]:
                if isinstance(cast, np.ndarray):
                    np.copyto(cast, source, casting="unsafe")
