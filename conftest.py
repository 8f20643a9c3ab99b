"""Settings for the tests and the doctests."""

import gc
import itertools
import os
from collections.abc import Iterator

import jax
import matplotlib
import pytest
from hypothesis import settings
from jax.experimental.compilation_cache import compilation_cache

_IMPORTS = "import jax, jax.numpy as jnp, numpy as np, pandas as pd, ssml_jax as sj; "
_TESTS = itertools.count(1)

# Beside dcor's array_api_compat, scikit-learn 1.6 cannot import its estimator checks without this.
os.environ["SCIPY_ARRAY_API"] = "1"
# pytest's workers inherit these. Otherwise their idle threads spin on each other's cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
matplotlib.use("agg")
settings.register_profile("quick", max_examples=12, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")


def pytest_configure(config: pytest.Config) -> None:
    """Compiling is most of the time, so skip XLA's slow passes and keep programs between runs.

    The environment passes the same settings to the processes that tests start.
    """
    folder = config.rootpath / ".pytest_cache" / "jax"
    for name, value in {
        "jax_disable_most_optimizations": True,
        "jax_compilation_cache_dir": str(folder),
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }.items():
        if name.upper() not in os.environ:
            os.environ[name.upper()] = str(value)
            jax.config.update(name, value)


def pytest_collection_finish() -> None:
    """JAX's caches grow to millions of objects, and Python's collector would go over them often."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(autouse=True)
def small_heap() -> Iterator[None]:
    """Hide earlier tests' objects from the collector, and so from the search for stale casts."""
    yield
    if next(_TESTS) % 100 == 0:
        gc.unfreeze()  # Dropped programs have to be freed now and then.
    gc.collect()
    gc.freeze()


@pytest.fixture
def x64() -> Iterator[None]:
    """Turn on float64 for one test."""
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture
def standard_promotion() -> Iterator[None]:
    """JAX's default promotion rules, for code written as a user would write it."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@pytest.fixture(autouse=True)
def doctest_setting(request: pytest.FixtureRequest) -> None:
    """Run a doctest in a folder of its own, with only the imports that docs/api.md states."""
    if not isinstance(request.node, pytest.DoctestItem):
        return
    request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
    test = request.node.dtest
    if test.name.endswith("cache_compilations"):
        request.getfixturevalue("own_cache")
    test.globs.clear()
    part = test.name.removeprefix("ssml_jax.").removeprefix("simulate.").split(".")[0]
    if test.name.startswith(
        ("ssml_jax.montecarlo.results.estimates", "ssml_jax.montecarlo.results.verdicts")
    ):
        part = "verdicts"
    public = ("laws", "studies", "theory", "verdicts", "estimators", "plot")
    part = f".{part}" if part in public else ""
    exec(_IMPORTS + f"from ssml_jax import *; from ssml_jax{part} import *", test.globs)


@pytest.fixture
def own_cache() -> Iterator[None]:
    """Put the settings of JAX's persistent cache back after a test that changes them."""
    before = {name: x for name, x in jax.config.values.items() if "cache" in name}
    yield
    for name, value in before.items():
        if jax.config.values[name] != value:
            jax.config.update(name, value)
    compilation_cache.reset_cache()


@pytest.fixture
def optimised() -> Iterator[None]:
    """XLA's usual passes, for a test that runs for longer than it compiles."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
