"""Compile programs quickly, and keep a bounded number of them.

On a CPU every kernel of a program takes memory mappings. Linux allows a process 65,530 of them, and
XLA aborts when they run out. JAX's own caches would keep a program for every shape.
"""

import threading
from collections.abc import Hashable
from typing import Any

import jax

MAX_EQUATIONS = 60_000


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

    def keep(self, key: Hashable, program: Any, num_equations: int) -> None:
        """Add a program of this size."""
        size = 10 + num_equations
        with self._lock:
            total = size + sum(size for _, size in self._kept.values())
            while self._kept and total > MAX_EQUATIONS:
                total -= self._kept.pop(next(iter(self._kept)))[1]
            self._kept[key] = program, size


PROGRAMS = Programs()


def compiler_options(platform: str, tree_reductions: bool) -> dict[str, Any]:
    """The options with which to compile for this platform.

    With `tree_reductions`, XLA splits any reduction of over 32 entries into stages, and each stage
    is one more kernel to compile.
    """
    if platform != "cpu":
        return {}
    plain = jax.config.read("jax_disable_most_optimizations")
    options: dict[str, Any] = {
        "xla_backend_optimization_level": 0 if plain else 1,
        "xla_cpu_parallel_codegen_split_count": 1,
        "xla_cpu_prefer_vector_width": 512,
    }
    if not tree_reductions:
        options["xla_disable_hlo_passes"] = "tree_reduction_rewriter"
    return options
