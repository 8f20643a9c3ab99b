"""A small study for the tests, and a program that sweeps it in a process of its own."""

import json
import os
import signal
import sys

import jax
import jax.numpy as jnp
import numpy as np

import ssml_jax as sj
from ssml_jax.montecarlo import cells
from tests.platforms import cutting, planned_for

GRID = {"scale": [1.0, 2.0], "size": [3, 4]}
TABLE = np.float32([0.5, 1.5])


def replicate(key, scale, size):
    x = scale * jax.random.normal(key, (size, size))
    top = jnp.linalg.eigvalsh(x @ x.T)[-1] * TABLE
    return {"top": top, "positive": x[0, 0] > 0, "fixed": scale * size}


def run(num_replicates=23, grid=GRID, seed=0, **options):
    return sj.sweep(
        replicate, jax.random.key(seed), num_replicates=num_replicates, grid=grid, **options
    )


def kill_at(name, call):
    """Die with no clean-up on the given call of a function."""
    owner, calls = cells.Cells if name == "fill" else os, []
    original = getattr(owner, name)

    def deadly(*args):
        calls.append(name)
        if len(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*args)

    setattr(owner, name, deadly)


if __name__ == "__main__":
    settings = json.loads(sys.argv[1])
    if "process" in settings:
        address = "127.0.0.1:45678"
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=settings["process"],
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    if "kill" in settings:
        kill_at(*settings["kill"])
    with cutting(settings["cut"]), planned_for(settings["platform"]):
        for options in settings["sweeps"]:
            if settings.get("alone"):
                options |= {"devices": jax.local_devices(), "seed": settings["process"]}
            result = run(**options)
    np.savez(settings["out"], devices=jax.device_count(), **result.values)
