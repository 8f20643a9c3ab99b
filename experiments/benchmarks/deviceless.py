"""Compile sweeps for an NVIDIA GPU that is not there, and count what the compiler made of them."""

import importlib.util
import math
import re
import time
from collections.abc import Sequence
from typing import Any

import jax
import pandas as pd
from jax.experimental import topologies

import ssml_jax as sj
from experiments.benchmarks.replicates import SWEEPS
from experiments.report import InputError, Run
from ssml_jax.montecarlo.engine import compiling, plan
from ssml_jax.montecarlo.engine.pieces import KEY, Graph, Value
from ssml_jax.montecarlo.engine.program import programs_of
from ssml_jax.montecarlo.engine.tracing import Traces

# The fields of XLA's description of a GPU.
CARDS: dict[str, dict[str, Any]] = {
    "t4": {
        "cuda_compute_capability": "{ major: 7 minor: 5 }",
        "device_memory_size": 15_828_320_256,
        "memory_bandwidth": 320_064_000_000,
        "l2_cache_size": 4 * 2**20,
        "clock_rate_ghz": 1.59,
        "core_count": 40,
        "fpus_per_core": 64,
        "threads_per_core_limit": 1024,
        "shared_memory_per_core": 64 * 2**10,
        "shared_memory_per_block_optin": 64 * 2**10,
    },
    "h100": {
        "cuda_compute_capability": "{ major: 9 }",
        "device_memory_size": 84_929_347_584,
        "memory_bandwidth": 3_352_320_000_000,
        "l2_cache_size": 50 * 2**20,
        "clock_rate_ghz": 1.98,
        "core_count": 132,
        "fpus_per_core": 128,
        "threads_per_core_limit": 2048,
        "shared_memory_per_core": 228 * 2**10,
        "shared_memory_per_block_optin": 227 * 2**10,
    },
}
_EVERY_CARD = {
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "shared_memory_per_block": 48 * 2**10,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}


def absent_gpu(card: str) -> Any:
    """A device that exists only for compiling."""
    if importlib.util.find_spec("jax_cuda12_plugin") is None:
        raise InputError(
            "This needs XLA's compiler for GPUs: run pip install "
            f"jax-cuda12-plugin=={jax.__version__} nvidia-cuda-nvcc-cu12"
        )
    fields = " ".join(f"{name}: {value}" for name, value in (CARDS[card] | _EVERY_CARD).items())
    target = (
        f'gpu_device_info {{ {fields} }} platform_name: "CUDA" device_description_str: "{card}" '
        "dnn_version_info { major: 9 minor: 7 } runtime_version { major: 12 minor: 8 }"
    )
    jax.devices()  # This finds the plugin.
    found = topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1")
    return found.devices[0]


def census(name: str, card: str) -> dict[str, Any]:
    """The plan of a sweep on a card, beside the programs that the sweep would compile for it.

    An open loop is one of unknown length, at each turn of which a GPU waits for the host. It also
    waits at a branch.
    """
    (fn, grid, count), device = SWEEPS[name], absent_gpu(card)
    memory, start = CARDS[card]["device_memory_size"], time.process_time()
    told = sj.plan_sweep(fn, num_replicates=count, grid=grid, device=device, memory=memory)
    (program,) = programs_of(Traces(fn, jax.random.key(0), grid, ()))
    graph, lengths = program.graph, [len(values) for values in grid.values()]
    batch = plan.plan(graph, plan.hardware_of(device, memory), count, lengths, None)
    compiled = compiling.compile_pieces(graph.pieces, batch.lanes, batch, [device])
    text = "".join(x.as_text() for x in compiled)
    return {
        "sweep": name,
        "cells_per_call": told.cells_per_call,
        "calls": told.num_calls,
        "planned_mb": told.bytes_per_call / 1e6,
        "compiled_mb": _peak_bytes(graph, batch, compiled) / 1e6,
        "fusions": text.count(" fusion("),
        "sorts": len(re.findall(r" sort\(|custom_call_target=\S*sort", text, re.IGNORECASE)),
        "open_loops": sum("known_trip_count" not in x for x in re.findall(r" while\(.*", text)),
        "branches": text.count(" conditional("),
        "compile_cpu_s": time.process_time() - start,
    }


def _peak_bytes(graph: Graph, batch: plan.Batch, compiled: list[Any]) -> int:
    """The most that the compiler asks for a piece, with the arrays that wait for later ones."""
    sizes = {KEY: batch.replicates, **dict(enumerate(batch.block))}

    def size(values: Sequence[Value]) -> int:
        return sum(x.nbytes * math.prod(sizes[axis] for axis in x.sources) for x in values)

    waiting = peak = size([*graph.inputs, *graph.constants])
    for piece, program, spent in zip(graph.pieces, compiled, graph.spent, strict=True):
        asked = program.memory_analysis()
        peak = max(peak, waiting + asked.temp_size_in_bytes + asked.output_size_in_bytes)
        waiting += size(piece.outputs) - size(spent)
    return peak


def main(run: Run, card: str, names: Sequence[str] = ()) -> pd.DataFrame:
    """Compile the sweeps for a GPU, with none present: their batch, memory, sorts and loops."""
    if card not in CARDS or set(names) - set(SWEEPS):
        raise InputError(f"Choose a card from {list(CARDS)}, and sweeps from {list(SWEEPS)}.")
    frame = pd.DataFrame([census(name, card) for name in names or SWEEPS])
    print(f"Compiled for the {card.upper()} by jax {jax.__version__}, and not run.")
    print(frame.to_string(index=False, float_format="{:.0f}".format))
    run.save(f"compiled_{card}", frame)
    return frame
