import json
import os
import shlex
import shutil
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest

import ssml_jax as sj
from tests.montecarlo import study

ENGINES = [("cpu", True), ("cuda", True), ("cpu", False), ("cuda", False)]
LOOPBACK_UP = (
    "import fcntl, socket, struct;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 0x41))"
)


@pytest.fixture(scope="module")
def clean():
    key = jax.random.key(0)
    run = jax.jit(lambda: sj.pure_sweep(study.replicate, key, num_replicates=23, grid=study.GRID))
    return jax.device_get(run())


def command(engine, **settings):
    settings |= dict(zip(("platform", "cut"), engine, strict=True))
    return [sys.executable, "-m", "tests.montecarlo.study", json.dumps(settings, default=str)]


def launch(arguments, devices=1):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    return subprocess.run(arguments, env=environment, timeout=240).returncode


def assert_same(values, clean):
    for name, expected in clean.items():
        np.testing.assert_allclose(values[name] * 1.0, expected * 1.0, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "moment"),
    [
        *((ENGINES[0], moment) for moment in [("fill", 1), ("fsync", 2), ("replace", 2)]),
        *((engine, ("fill", 20)) for engine in ENGINES),
    ],
)
def test_a_killed_sweep_resumes_to_the_clean_result(tmp_path, clean, engine, moment):
    options = {"store": tmp_path, "batch_size": 2}
    assert launch(command(engine, kill=moment, sweeps=[options])) == -signal.SIGKILL
    kept = {path: path.read_bytes() for path in tmp_path.glob("batch-*")}
    assert bool(kept) == (moment != ("fill", 1))
    assert_same(study.run(store=tmp_path, batch_size=5).values, clean)
    assert all(path.read_bytes() == content for path, content in kept.items())
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("engine", ENGINES)
def test_four_devices_extend_the_store_of_one(tmp_path, clean, engine):
    store, out = tmp_path / "store", tmp_path / "out.npz"
    study.run(5, store=store)
    assert launch(command(engine, sweeps=[{"store": store}], out=out), devices=4) == 0
    assert np.load(out)["devices"] == 4
    assert_same(np.load(out), clean)


def launch_both(first, second):
    isolated, up = ["unshare", "-n", "sh", "-c"], shlex.join([sys.executable, "-c", LOOPBACK_UP])
    if not shutil.which("unshare") or launch([*isolated, up]):
        pytest.skip("cannot make a network namespace that has only loopback")
    both = f"{shlex.join(first)} & {shlex.join(second)} && wait $!"
    assert launch([*isolated, f"{up} && {{ {both}; }}"], devices=2) == 0


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_two_processes_on_loopback_share_a_sweep_and_its_store(tmp_path, clean, engine):
    # The store has another hash, so process 0 alone runs some of it again.
    store = tmp_path / "store"
    same = lambda key, scale, size: study.replicate(key, scale * 2 / 2, size)  # noqa: E731
    sj.sweep(same, jax.random.key(0), num_replicates=7, grid=study.GRID, store=store)
    sweeps = [{"store": tmp_path / "new"}, {"store": store, "if_changed": "replay"}]
    launch_both(
        *(command(engine, process=i, sweeps=sweeps, out=tmp_path / f"{i}.npz") for i in (0, 1))
    )
    for i in (0, 1):
        assert np.load(tmp_path / f"{i}.npz")["devices"] == 4
        assert_same(np.load(tmp_path / f"{i}.npz"), clean)
    assert_same(sj.load_sweep(tmp_path / "new").values, clean)


@pytest.mark.slow
def test_processes_that_sweep_their_own_devices_keep_their_own_stores(tmp_path):
    def alone(i):
        sweeps = [{"store": tmp_path / f"store{i}", "num_replicates": n} for n in (7, 23)]
        return command(ENGINES[0], process=i, alone=True, sweeps=sweeps, out=tmp_path / f"{i}.npz")

    launch_both(alone(0), alone(1))
    for i in (0, 1):
        assert_same(np.load(tmp_path / f"{i}.npz"), expected := study.run(seed=i).values)
        assert_same(sj.load_sweep(tmp_path / f"store{i}").values, expected)
