"""Keep a bounded number of compiled programs.

On a CPU every kernel of a program takes memory mappings. Linux allows a process 65,530 of them, and
XLA aborts when they run out. JAX's own caches would keep a program for every shape.
"""

import threading
from collections.abc import Hashable
from typing import Any

from ssml_jax._base.jaxprs import equations

_MAX_EQUATIONS = 60_000


class Programs:
    """A cache that drops the least recently used programs once it holds too many equations."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[Any, int]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        """The program, or None."""
        with self._lock:
            if key not in self._kept:
                return None
            self._kept[key] = self._kept.pop(key)
            return self._kept[key][0]

    def keep(self, key: Hashable, program: Any, jaxpr: Any) -> None:
        """Add a program that computes this jaxpr."""
        size = 10 + sum(1 for _ in equations(jaxpr.eqns))
        with self._lock:
            total = size + sum(size for _, size in self._kept.values())
            while self._kept and total > _MAX_EQUATIONS:
                total -= self._kept.pop(next(iter(self._kept)))[1]
            self._kept[key] = program, size


PROGRAMS = Programs()


def compiler_options(platform: str) -> dict[str, Any]:
    """The options with which to compile for this platform."""
    return {}
