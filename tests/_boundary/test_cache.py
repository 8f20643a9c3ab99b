"""JAX's persistent cache, as `cache_compilations` sets it up."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax._boundary.programs import PROGRAMS
from tests.helpers import KEY

pytestmark = [pytest.mark.usefixtures("own_cache"), pytest.mark.filterwarnings("error")]


def programs(folder):
    return {x.name: x.stat().st_size for x in folder.glob("*-cache")}


def test_a_restarted_sweep_finds_every_piece(tmp_path, monkeypatch):
    def restarted():
        monkeypatch.setattr(PROGRAMS, "_kept", {})
        draw = lambda key: sj.factor_model(key, dim=3, eigenvalues=[2.0]).loadings + 1  # noqa: E731
        return sj.sweep(draw, KEY, num_replicates=3).values["value"]

    jnp.ones(3).sum()  # JAX has already read its settings.
    assert sj.cache_compilations(tmp_path) == str(tmp_path.resolve())
    first, kept = restarted(), programs(tmp_path)
    stamps = {x: x.read_bytes() for x in tmp_path.glob("jit_run*-atime")}
    np.testing.assert_array_equal(restarted(), first)
    assert programs(tmp_path) == kept and len(stamps) >= 3
    assert all(x.read_bytes() != stamp for x, stamp in stamps.items())


def test_the_folder_stays_within_its_bound_and_keeps_other_files(tmp_path):
    (unstamped := tmp_path / f"jit_old-{'a' * 64}-cache").write_bytes(bytes(15_000))
    (notes := tmp_path / "notes.txt").write_text("Mine")
    jax.config.update("jax_compilation_cache_max_size", 20_000)
    sj.cache_compilations(tmp_path)
    for size in range(1, 20):
        jax.jit(lambda x: x + 1)(np.ones(size, np.float32))
    assert 0 < sum(programs(tmp_path).values()) <= 20_000 and len(programs(tmp_path)) < 19
    assert notes.read_text() == "Mine" and not unstamped.exists()


def test_the_default_is_jaxs_own_folder_or_else_one_in_the_users_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "own"))
    assert sj.cache_compilations() == str(tmp_path / "own")
    assert jax.config.values["jax_compilation_cache_max_size"] == -1
    jax.config.update("jax_compilation_cache_dir", None)
    assert sj.cache_compilations() == str(tmp_path.resolve() / "ssml_jax" / "compilations")
    assert jax.config.values["jax_compilation_cache_max_size"] == 2**27
