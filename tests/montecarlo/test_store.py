import errno
import os
import platform
import shutil
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax.montecarlo import executable, identity, store
from tests.helpers import KEY, assert_trees_close
from tests.montecarlo import study


@pytest.fixture
def computed(monkeypatch):
    """The number of cells in each call of a compiled sweep."""
    counts, call = [], executable.Executable.__call__

    def counted(self, indices, points):
        counts.append(len(indices) * len(points))
        return call(self, indices, points)

    monkeypatch.setattr(executable.Executable, "__call__", counted)
    return counts


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def draw(key, scale, size=2, table=(1.0, 1.0)):
    return {"x": scale * (jax.random.normal(key, (size,)).sum() + np.float32(table)).sum()}


def run(folder, fn=draw, key=KEY, count=6, **grid):
    return sj.sweep(fn, key, num_replicates=count, grid=grid or {"scale": [1.0]}, store=folder)


def test_only_missing_cells_are_computed(tmp_path, computed):
    study.run(5, store=tmp_path)
    computed.clear()
    study.run(3, store=tmp_path)
    assert not computed
    grid = {"size": [4, 2, 3], "scale": [2.0, 1.0]}
    extended = study.run(8, grid, store=tmp_path, batch_size=3)
    assert sum(computed) == 6 * 8 - 4 * 5
    assert_trees_close(extended.values, study.run(8, grid).values)
    loaded = sj.load_sweep(tmp_path)
    assert loaded.grid == {"scale": [1.0, 2.0], "size": [3, 4, 2]}
    assert_trees_close(loaded.values, study.run(8, loaded.grid).values)


def test_whole_numbers_extend_to_fractions(tmp_path, standard_promotion):
    run(tmp_path, scale=[1, 2])
    assert_trees_close(run(tmp_path, scale=[1, 1.5]).values, run(None, scale=[1, 1.5]).values)


def test_a_ragged_store_is_read_in_parts(tmp_path):
    run(tmp_path, count=9)
    run(tmp_path, count=4, scale=[2.0])
    assert sj.load_sweep(tmp_path).values["x"].shape == (2, 4)
    assert sj.load_sweep(tmp_path, grid={"scale": [1]}).values["x"].shape == (1, 9)
    with pytest.raises(ValueError, match="lacks replicate 0 at {'scale': 3}"):
        sj.load_sweep(tmp_path, grid={"scale": [3]})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"key": jax.random.key(1)}, "another seed"),
        ({"fn": lambda key, scale, size: draw(key, scale * 1.000001, size)}, "another computation"),
        ({"fn": lambda *a, **k: draw(*a, **k, table=(1.0, 2.0))}, "another computation"),
        ({"fn": lambda *a, **k: draw(*a, **k, table=(1.0, 2.0)), "size": [3]}, "another comp"),
        ({"fn": lambda *a, **k: {"y": draw(*a, **k)["x"]}}, "other outputs"),
        ({"table": [(1.0, 1.0)], "fn": lambda key, table, **k: draw(key, **k)}, "the axes"),
    ],
)
def test_another_sweep_is_refused_and_the_store_left_whole(tmp_path, options, cause):
    grid = {"scale": [1.0], "size": [2]}
    run(tmp_path, **grid)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=cause):
        run(tmp_path, **grid | options)
    assert contents(tmp_path) == before


def in_a_helper(table):
    return jax.jit(lambda x: (x + table).max())


def in_a_branch(table):
    return lambda x: jax.lax.cond(x > 0, in_a_helper(table), jnp.negative, x)


def in_a_custom_rule(table):
    helper = jax.custom_jvp(lambda x: (x + table).max())
    helper.defjvps(lambda tangent, out, x: tangent)
    return helper


def in_a_callback(table):
    top = np.asarray(table).max()
    return lambda x: jax.pure_callback(
        lambda x: np.asarray(x) + top, x, x, vmap_method="sequential"
    )


@pytest.mark.filterwarnings("ignore:fn ignores its key")
@pytest.mark.parametrize("hide", [in_a_helper, in_a_branch, in_a_custom_rule, in_a_callback])
def test_one_entry_of_a_hidden_array_counts(tmp_path, hide):
    def make(last):
        helper = hide(jnp.zeros(5000).at[-1].set(last))
        return lambda key, scale: {"x": helper(scale)}

    run(tmp_path, make(0.0))
    assert run(tmp_path, make(0.0)).mean("x") == 1
    assert run(None, make(1.0)).mean("x") == 2
    with pytest.raises(ValueError, match="another computation"):
        run(tmp_path, make(1.0))


def test_after_an_upgrade_stored_replicates_are_checked_by_running_them(tmp_path, monkeypatch):
    run(tmp_path)
    monkeypatch.setattr(identity, "_software", lambda: "newer")
    with pytest.raises(ValueError, match="other results"):
        run(tmp_path, lambda key, scale: draw(key, 1.01 * scale))
    rewritten = run(tmp_path, lambda key, scale: draw(key, jnp.exp(jnp.log(scale))), count=9)
    assert_trees_close(rewritten.values, run(None, count=9).values)


def test_a_damaged_batch_is_computed_again(tmp_path):
    expected = run(tmp_path)
    path = next(tmp_path.glob("batch-*"))
    path.write_bytes(path.read_bytes().replace(b"scale", b"scalf").replace(b"<f4", b"<i4"))
    with pytest.warns(UserWarning, match="damaged"):
        assert_trees_close(run(tmp_path).values, expected.values)
    assert_trees_close(sj.load_sweep(tmp_path).values, expected.values)


def test_a_full_disk_is_an_error_and_loses_nothing_stored(tmp_path, monkeypatch):
    run(tmp_path)
    before = contents(tmp_path)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left.*batch"):
        patch.setattr(os, "fsync", full)
        run(tmp_path, count=9)
    assert contents(tmp_path) == before
    assert_trees_close(run(tmp_path, count=9).values, run(None, count=9).values)


def test_a_second_writer_and_a_newer_format_are_refused(tmp_path, monkeypatch):
    with store._locked(tmp_path), pytest.raises(RuntimeError, match="Another sweep"):
        run(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(store, "_VERSION", 3)
        run(tmp_path)
    with pytest.raises(ValueError, match="version 3"):
        run(tmp_path)


def test_grid_values_need_distinct_names(tmp_path):
    def fn(key, link):
        return {"x": link(jax.random.uniform(key))}

    first = run(tmp_path, fn, link=[jnp.sin])
    assert_trees_close(run(tmp_path, fn, link=[jnp.cos, jnp.sin]).mean("x")[1:], first.mean("x"))
    with pytest.raises(ValueError, match="look alike"):
        run(tmp_path, fn, link=[lambda x: x, lambda x: -x])


def rejections(level=0.05, table=None):
    table = np.ones(200, np.float32) if table is None else table

    def fn(key, scale):
        rarely = jnp.asarray(table)[jax.random.randint(key, (), 0, len(table))]
        return {"x": scale * (jax.random.uniform(key) < level).astype(float) * rarely}

    return fn


def changed(size, by):
    return np.float32(1 + by * (np.arange(size) == 123))


@pytest.mark.parametrize("size", [200, 100_000])
@pytest.mark.parametrize("move", ["host", "software"])
def test_elsewhere_constants_may_differ_by_rounding_only(tmp_path, monkeypatch, move, size):
    run(tmp_path, rejections(table=changed(size, 0)))
    monkeypatch.setattr(
        *{"host": (platform, "node"), "software": (identity, "_software")}[move], lambda: "new"
    )
    for level, by in [(0.07, 0), (0.05, 1000), (0.05, 0.01)]:
        with pytest.raises(ValueError, match="another computation"):
            run(tmp_path, rejections(level, changed(size, by)))
    with warnings.catch_warnings(action="error"):
        rounded = run(tmp_path, rejections(table=changed(size, 0) + np.float32(2e-7)), count=9)
    assert rounded.num_replicates == 9


def test_another_kind_of_device_is_checked_by_running_again(tmp_path, monkeypatch, computed):
    describe = identity.describe
    with monkeypatch.context() as patch:
        patch.setattr(identity, "describe", lambda *x: describe(*x) | {"device": "another"})
        run(tmp_path)
    computed.clear()
    run(tmp_path)
    assert sum(computed) == 6


def test_a_store_that_cannot_tell_says_so(tmp_path):
    from tests.formats import test_formats

    folder = shutil.copytree(Path(test_formats.__file__).parent / "sweep-v1", tmp_path / "store")
    options = {"grid": test_formats.GRID, "store": folder, "num_replicates": 2}
    with pytest.warns(UserWarning, match="too little to tell whether it is stale"):
        sj.sweep(test_formats.draw, jax.random.key(7), **options)


@pytest.mark.filterwarnings("ignore:fn ignores its key")
def test_an_overflow_is_pointed_out_and_not_handed_back(tmp_path):
    def square(key, m):
        return {"x": m**2}

    with pytest.warns(UserWarning, match=r"\['m'\] overflows"):
        run(tmp_path, square, m=[50_000])
    with pytest.raises(ValueError, match="another computation"):
        run(tmp_path, square, m=[50_000.0])
    assert run(None, square, m=[50_000.0]).mean("x") == 2.5e9


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_with_no_locks_keeps_a_store(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    run(tmp_path)
    assert_trees_close(run(tmp_path, count=9).values, sj.load_sweep(tmp_path).values)


def test_ctrl_c_keeps_every_finished_call(tmp_path, monkeypatch, computed):
    fill = store.Cells.fill

    def interrupted(*arguments):
        monkeypatch.setattr(store.Cells, "fill", fill)
        fill(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(store.Cells, "fill", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, count=10**7)
    assert 0 < sj.load_sweep(tmp_path).num_replicates == sum(computed) < 10**7
