import errno
import math
import os
import platform

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax.montecarlo.engine import executable
from ssml_jax.montecarlo.store import folder as store
from tests.helpers import KEY, assert_trees_close
from tests.montecarlo import study


@pytest.fixture
def computed(monkeypatch):
    """The number of cells in each call of a compiled sweep."""
    counts, call = [], executable.Executable.__call__

    def counted(self, replicates, blocks):
        counts.append(len(replicates) * sum(math.prod(map(len, block)) for block in blocks))
        return call(self, replicates, blocks)

    monkeypatch.setattr(executable.Executable, "__call__", counted)
    return counts


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def draw(key, scale, size=2, table=(1.0, 1.0)):
    return {"x": scale * (jax.random.normal(key, (size,)).sum() + np.float32(table)).sum()}


def run(folder, fn=draw, key=KEY, count=6, if_changed="refuse", memory=None, **grid):
    options = {"grid": grid or {"scale": [1.0]}, "store": folder, "if_changed": if_changed}
    options["memory"] = memory
    return sj.sweep(fn, key, num_replicates=count, **options)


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
    extended = run(tmp_path, scale=[1, 1.5])
    assert_trees_close(extended.values, run(None, scale=[1, 1.5]).values)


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
    (tmp_path / "lock").unlink(missing_ok=True)
    (tmp_path / ".left.partial").touch()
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
    if hide is in_a_callback:  # No hash can see what Python does.
        with pytest.raises(ValueError, match="calls back into Python"):
            run(tmp_path, make(0.0))
    else:
        assert run(tmp_path, make(0.0)).mean("x") == 1
    assert run(tmp_path, make(0.0), if_changed="replay").mean("x") == 1
    assert run(None, make(1.0)).mean("x") == 2
    for if_changed in ("refuse", "replay"):
        with pytest.raises(ValueError, match="another computation"):
            run(tmp_path, make(1.0), if_changed=if_changed)


def test_a_replay_accepts_other_code_only_with_the_same_results(tmp_path, computed):
    def rewritten(key, scale):
        return draw(key, jnp.exp(jnp.log(scale)))

    run(tmp_path, count=400)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="come out differently"):
        run(tmp_path, lambda key, scale: draw(key, 1.01 * scale), if_changed="replay")
    with pytest.raises(ValueError, match="shares no grid point"):
        run(tmp_path, rewritten, scale=[2.0], if_changed="replay")
    assert contents(tmp_path) == before
    computed.clear()
    longer = run(tmp_path, rewritten, count=409, if_changed="replay")
    assert sum(computed) == 400 // 8 + 9
    assert_trees_close(longer.values, run(None, count=409).values)


def test_a_replay_sees_a_change_at_one_of_many_points(tmp_path):
    scales = np.arange(1.0, 201.0).tolist()
    run(tmp_path, scale=scales)
    with pytest.raises(ValueError, match="come out differently"):
        changed = lambda key, scale: draw(key, jnp.where(scale == 1, 1.01, scale))  # noqa: E731
        run(tmp_path, changed, scale=scales, if_changed="replay")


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
        patch.setattr(store, "VERSION", 4)
        run(tmp_path)
    with pytest.raises(ValueError, match="version 4"):
        run(tmp_path)


def test_grid_values_need_distinct_names(tmp_path):
    def fn(key, link):
        return {"x": link(jax.random.uniform(key))}

    first = run(tmp_path, fn, link=[jnp.sin])
    assert_trees_close(run(tmp_path, fn, link=[jnp.cos, jnp.sin]).mean("x")[1:], first.mean("x"))
    with pytest.raises(ValueError, match="look alike"):
        run(tmp_path, fn, link=[lambda x: x, lambda x: -x])


def chosen_from(table):
    return lambda key, scale: {"x": scale * jax.random.choice(key, np.float32(table))}


@pytest.mark.parametrize("seed", range(3))
def test_on_another_host_only_the_same_constants_resume(tmp_path, monkeypatch, computed, seed):
    key = jax.random.key(seed)
    run(tmp_path, chosen_from([10000, 5000, 0.01]), key)
    monkeypatch.setattr(platform, "node", lambda: "another host")
    computed.clear()
    run(tmp_path, chosen_from([10000, 5000, 0.01]), key)
    assert not computed
    for last in (0.02, np.nextafter(np.float32(0.01), 1)):
        with pytest.raises(ValueError, match="another computation"):
            run(tmp_path, chosen_from([10000, 5000, last]), key)


def test_a_global_behind_a_cached_helper_changes_the_hash(tmp_path):
    settings = {"shift": 0.0}
    helper = jax.jit(lambda x: x + settings["shift"])
    run(tmp_path, lambda key, scale: draw(key, helper(scale)))
    settings["shift"] = 1.0
    with pytest.raises(ValueError, match="another computation"):
        run(tmp_path, lambda key, scale: draw(key, helper(scale)))


@pytest.mark.filterwarnings("ignore:fn ignores its key")
def test_a_long_integer_is_stored_whole_and_changes_the_hash(tmp_path):
    run(tmp_path, lambda key, m: {"x": m**2}, m=[50_001])
    assert (sj.load_sweep(tmp_path).values["x"] == 50_001**2).all()
    with pytest.raises(ValueError, match="another computation"):
        run(tmp_path, lambda key, m: {"x": m**2 + 1}, m=[50_001])


def test_another_sweep_that_got_in_first_is_refused(tmp_path, monkeypatch):
    locked = store._locked

    def overtaken(folder):
        monkeypatch.setattr(store, "_locked", locked)
        run(folder, key=jax.random.key(1))
        return locked(folder)

    monkeypatch.setattr(store, "_locked", overtaken)
    with pytest.raises(ValueError, match="another seed"):
        run(tmp_path)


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
        run(tmp_path, count=10**7, memory=2**24)  # A GPU would otherwise need only one call.
    assert 0 < sj.load_sweep(tmp_path).num_replicates == sum(computed) < 10**7
