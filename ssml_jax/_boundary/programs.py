"""Compile programs quickly, and keep a bounded number of them.

On a CPU every kernel of a program takes memory mappings. Linux allows a process 65,530 of them, and
XLA aborts when they run out. JAX's own caches would keep a program for every shape.
"""

import functools
import math
import re
import threading
from collections.abc import Hashable, Sequence
from typing import Any

import jax

MAX_EQUATIONS = 60_000
_ONE_STAGE, _LONG_SUM, _LARGE_MATRIX = 32, 2**14, 2**12  # Numbers of entries.
_REDUCTION = re.compile(
    r"applies stablehlo\.(\w+) across dimensions = \[([\d, ]*)\] : \(tensor<((?:\d+x)*)(\w)"
)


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

    def keep(self, key: Hashable, program: Any, equations: int) -> None:
        """Add a program of this size."""
        size = 10 + equations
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


def gains_from_stages(
    shape: Sequence[int], axes: Sequence[int], *, of_floats: bool, is_sum: bool
) -> bool:
    """Whether a reduction over these axes is worth the kernels of XLA's tree reductions on a CPU.

    A long sum of floats is then more accurate, and a large reduction of integers down the columns
    of a matrix is several times faster.
    """
    reduced = math.prod(shape[axis] for axis in axes)
    if of_floats:
        return is_sum and reduced > _LONG_SUM
    return math.prod(shape) >= _LARGE_MATRIX and reduced > _ONE_STAGE and len(shape) - 1 not in axes


def has_staged_reduction(text: str) -> bool:
    """Whether any reduction in a lowered program `gains_from_stages`."""
    for kind, axes, shape, letter in _REDUCTION.findall(text):
        sizes, places = ([*map(int, re.findall(r"\d+", x))] for x in (shape, axes))
        if gains_from_stages(sizes, places, of_floats=letter not in "iu", is_sum=kind == "add"):
            return True
    return False


def num_equations(text: str) -> int:
    """Roughly, those of a lowered program with its calls inlined. Each takes about two lines."""
    bodies = dict(re.findall(r"(?s)func\.func \w+ @(\S+?)\((.*?)\n  \}", text))

    @functools.cache
    def lines(name: str) -> int:
        body = bodies.get(name, "")
        return body.count("\n") + sum(map(lines, re.findall(r"\bcall @(\S+?)\(", body)))

    return lines("main") // 2
