"""Tell whether a trace may hold a stale cast, so that most sweeps can skip `refresh_casts`."""

import weakref
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

_held: weakref.WeakKeyDictionary[Any, list[np.ndarray]] = weakref.WeakKeyDictionary()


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
