"""Keep JAX's caches from handing back a trace of a user's function that has gone stale.

JAX remembers the trace of a `jit` helper or of a `scan` body, with any global that it read. These
two contexts are part of the key under which it does so.
"""

from contextlib import AbstractContextManager

import jax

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
