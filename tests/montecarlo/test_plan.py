"""What `plan_sweep` says. tests/experiments/benchmarks holds it against a GPU's compiler."""

import re
import types

import jax
import jax.numpy as jnp
import pytest

import ssml_jax as sj
from experiments.benchmarks.deviceless import SWEEPS
from ssml_jax.montecarlo.engine.program import programs_of
from ssml_jax.montecarlo.engine.tracing import Traces
from tests.helpers import KEY, assert_trees_close
from tests.platforms import cutting

GPU = types.SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 16e9})
TPU = types.SimpleNamespace(platform="tpu", memory_stats=lambda: None)


def sorted_draws(key, size=2**20):
    return jnp.sort(jax.random.normal(key, (size,)))[size // 2]


@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.parametrize("device", [GPU, TPU])
def test_the_real_sweeps_fill_an_accelerator(name, device, standard_promotion):
    fn, grid, count = SWEEPS[name]
    plan = sj.plan_sweep(fn, num_replicates=count, grid=grid, device=device, memory=16e9)
    assert plan.cells_per_call >= 256 and plan.bytes_per_call <= 8e9


def test_a_batch_is_as_large_as_the_memory_and_no_larger_than_the_work():
    def cells(count, **options):
        return sj.plan_sweep(sorted_draws, num_replicates=count, device=GPU, **options)

    # A replicate holds the draws and their sorted copy, and a call gets half the memory.
    fitting = 8e9 // (2 * 4 * 2**20)
    assert cells(10**6).cells_per_call == pytest.approx(fitting, abs=1)
    assert cells(10**6, memory=4e9).cells_per_call == pytest.approx(fitting / 4, abs=1)
    assert (cells(20).cells_per_call, cells(20).num_calls) == (20, 1)
    assert (cells(1000).cells_per_call, cells(1000).num_calls) == (500, 2)
    assert cells(1000, batch_size=30).cells_per_call == 30


def test_shared_data_and_fused_steps_take_no_room_in_each_cell():
    data = jnp.zeros((6000, 784))

    def fn(key):
        x = jax.random.choice(key, data)
        return jnp.square(x[:, None] - x[None]).sum()

    plan = sj.plan_sweep(fn, num_replicates=1000, device=GPU)
    assert data.nbytes < plan.bytes_per_call < data.nbytes + 1000 * 4 * 784 * 4


def test_a_cell_that_does_not_fit_is_refused_with_both_sizes():
    for run in (sj.plan_sweep, lambda fn, **options: sj.sweep(fn, KEY, **options)):
        with pytest.raises(ValueError, match="but the device has 1,000,000") as error:
            run(sorted_draws, num_replicates=2, memory=1e6)
        needed = int(re.search(r"about ([\d,]+) bytes", str(error.value))[1].replace(",", ""))
        assert needed == pytest.approx(2 * 4 * 2**20, rel=0.01)
    assert sj.plan_sweep(sorted_draws, num_replicates=2, memory=9e6).cells_per_call == 1
    with pytest.raises(ValueError, match="One replicate at one grid point needs"):
        sj.sweep(lambda key: sorted_draws(key, 2**42), KEY, num_replicates=1)


def test_an_unknown_memory_is_asked_for():
    with pytest.raises(ValueError, match="give `memory`"):
        sj.plan_sweep(sorted_draws, num_replicates=2, device=TPU)
    with pytest.raises(ValueError, match="memory is 0"):
        sj.plan_sweep(sorted_draws, num_replicates=2, memory=0)


def test_integers_that_change_no_shape_share_a_program():
    def fn(key, m, dim):
        model = sj.factor_model(key, dim=dim, eigenvalues=[4.0, 1.0])
        return sj.sample_moments(key, model, num_samples=m, num_views=3).between[0, 0]

    grid = {"m": [10, 100, 1000], "dim": [5, 6]}
    plan = sj.plan_sweep(fn, num_replicates=50, grid=grid, device=GPU)
    assert (plan.num_programs, plan.cells_per_call) == (2, 150)


def test_many_light_cells_run_as_one_program_on_a_cpu():
    def light(key, r):
        model = sj.factor_model(key, dim=100, eigenvalues=[1.0])
        moments = sj.sample_moments(key, model, num_samples=200, num_views=2)
        return r * jnp.trace(moments.within + moments.between)

    def heavy(key, r):
        model = sj.factor_model(key, dim=100, eigenvalues=[r])
        return sj.spectral_metric(
            sj.sample_moments(key, model, num_samples=9, num_views=2), rank=1
        ).rank

    def is_cut(fn, on_cpu):
        with cutting(True):
            return programs_of(Traces(fn, KEY, {"r": [1.0, 2.0]}, ()), on_cpu)[0].graph.is_cut

    assert [is_cut(light, count) for count in (0, 999, 1000)] == [True, True, False]
    assert is_cut(heavy, 1000)
    long, short = (
        sj.sweep(light, KEY, num_replicates=n, grid={"r": [1.0, 2.0]}).values for n in (1000, 9)
    )
    assert_trees_close([x[:, :9] for x in long.values()], short)
