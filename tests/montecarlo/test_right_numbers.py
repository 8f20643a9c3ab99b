"""Inputs on which a sweep could return a wrong number, each with its right one."""

import collections
import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import ssml_jax as sj
from ssml_jax.montecarlo import stopping_rule
from tests.helpers import KEY, assert_mean, assert_rate
from tests.platforms import cutting

pytestmark = [
    pytest.mark.usefixtures("standard_promotion"),
    pytest.mark.filterwarnings("ignore:fn ignores its key"),
]


@pytest.fixture(autouse=True, params=[True, False], ids=["cut", "uncut"])
def cutter(request):
    """The cutter is only an optimisation, so every number is right without it too."""
    with cutting(request.param):
        yield


def swept(fn, values):
    return sj.sweep(lambda key, n: fn(n), KEY, num_replicates=1, grid={"n": values}).values["value"]


def cubed_in_a_branch(n):
    return jax.lax.cond(jnp.asarray(True), lambda: float(n**3), lambda: 0.0)


INTEGERS = {
    "a negative power": (lambda k: 10**-k, [1, 2, 3]),
    "NumPy's integers": (lambda k: 10**-k, np.arange(1, 4)),
    "JAX's integers": (lambda k: 10**-k, jnp.arange(1, 4)),
    "a tuple": (lambda n: float((n[0] * n[1]) ** 3), [(1500, 1500), (2, 3)]),
    "a branch": (cubed_in_a_branch, [1500, 2000]),
    "a type": (lambda n: isinstance(n, int), [1, 2]),
    "a long seed": (lambda n: n % 10, [3000000001, 3000000002]),
}


@pytest.mark.parametrize("name", INTEGERS)
def test_an_integer_axis_gives_what_python_gives(name):
    fn, values = INTEGERS[name]
    expected = [fn(x) for x in (values.tolist() if hasattr(values, "tolist") else values)]
    np.testing.assert_allclose(swept(fn, values)[:, 0], expected, rtol=1e-6)
    pure = sj.pure_sweep(lambda key, n: fn(n), KEY, num_replicates=1, grid={"n": values})
    np.testing.assert_allclose(pure[:, 0], expected, rtol=1e-6)


def test_a_long_integer_is_returned_whole_or_named():
    sizes = [(1500, 1501), (2, 3)]
    assert swept(lambda n: (n[0] * n[1]) ** 2, sizes).ravel().tolist() == [2251500**2, 36]
    assert swept(lambda n: n**9, [1500]).item() == float(1500**9)
    with pytest.raises(OverflowError, match=r"at \{'n': 1500\}.*float\(n\)"):
        swept(lambda n: jnp.ones(()) * n**3, [1500])
    with pytest.raises(ValueError, match="equal in float32"):
        swept(lambda n: n, [3000000001.0, 3000000002.0])


def test_many_integer_keywords_are_traced_once_a_point():
    traces = []

    def fn(key, **sizes):
        traces.append(sizes)
        return sum(jnp.ones(n).sum() for n in sizes.values())

    point = {f"n{i}": i + 1 for i in range(11)}
    assert sj.sweep(fn, KEY, num_replicates=1, points=[point]).mean("value") == 66
    assert traces == [point]


RHO = 0.5


def autoregress(x, noise):
    return RHO * x + noise, None


@jax.jit
def scaled(x):
    return RHO * x


def stationary(key):
    """The last value of an AR(1) series, from helpers that JAX caches, and a law that has one."""
    model = sj.factor_model(key, dim=2, eigenvalues=[0.0])
    law = lambda key, shape: scaled(jnp.ones(shape))  # noqa: E731
    return {
        "square": jax.lax.scan(autoregress, 0.0, jax.random.normal(key, (100,)))[0] ** 2,
        "helper": scaled(1.0),
        "law": sj.sample_views(key, model, num_samples=1, num_views=1, noise_law=law)[0, 0, 0],
    }


def test_a_global_that_a_cached_helper_reads_is_never_stale(monkeypatch):
    for rho in (0.5, 0.9):
        monkeypatch.setitem(globals(), "RHO", rho)
        pure = sj.pure_sweep(stationary, KEY, num_replicates=2000)
        for values in (sj.sweep(stationary, KEY, num_replicates=2000).values, pure):
            assert_mean(values["square"], 1 / (1 - rho**2))
            np.testing.assert_allclose([values["helper"], values["law"]], rho)
        alone = sj.run_replicate(stationary, KEY, 3)
        np.testing.assert_allclose(alone["square"], pure["square"][3], rtol=1e-4)


def rare(key, chance=0.005):
    return {"x": 1000.0 * (jax.random.uniform(key) < chance)}


@pytest.mark.parametrize("seed", range(5))
def test_no_events_meet_no_target(seed):
    with pytest.warns(UserWarning, match="stopped at num_replicates = 300.*'x'.*needs 25"):
        short = sj.sweep(rare, jax.random.key(seed), num_replicates=300, target_error={"x": 0.5})
    assert not short.reached_target
    result = sj.sweep(rare, jax.random.key(seed), num_replicates=10**5, target_error={"x": 0.5})
    assert result.reached_target and result.standard_error("x") <= 0.5
    assert abs(result.mean("x") - 5) < 4 * 0.5


LAWS = {
    "a rare event": (lambda rng, n: 1000.0 * (rng.random(n) < 0.005), 5, 0.5),
    "a loose target": (lambda rng, n: rng.random(n) < 0.01, 0.01, 0.05),
    "a rare failure": (lambda rng, n: rng.random(n) < 0.99, 0.99, 0.01),
    "an event in noise": (lambda rng, n: 1e3 * (rng.random(n) < 0.04) + rng.normal(size=n), 40, 50),
    "normal": (lambda rng, n: rng.normal(size=n), 0, 0.05),
}


@pytest.mark.parametrize("name", LAWS)
def test_the_interval_after_stopping_covers_near_its_level(name):
    (draw, truth, target), rng, covered = LAWS[name], np.random.default_rng(0), []
    for _ in range(500):
        x, count = draw(rng, 50_000), stopping_rule.FIRST
        while (
            ratio := stopping_rule.shortfall(sj.SweepResult({"x": x[:count]}, {}), {"x": target})[0]
        ) > 1:
            count = stopping_rule.next_count(count, ratio)
            assert count <= len(x)
        covered.append(abs(x[:count].mean() - truth) <= 1.96 * scipy.stats.sem(x[:count] * 1.0))
    assert_rate(covered, 0.95, standard_errors=3)


def test_an_estimate_of_zero_with_no_error_rejects_nothing():
    """Every pair of counts from two Binomial(20, .02), against their exact chances."""
    a, b = np.meshgrid(np.arange(21) / 20, np.arange(21) / 20)
    se = np.sqrt((a * (1 - a) + b * (1 - b)) / 20)
    values = {"b": (a - b).reshape(-1, 1), "se": se.reshape(-1, 1)}
    table = sj.SweepResult(values, {"pair": list(range(441))}).performance(
        "b", truth=0.0, standard_error="se"
    )
    chances = np.outer(*[scipy.stats.binom.pmf(np.arange(21), 20, 0.02)] * 2).ravel()
    # Nearly every rejection has no event in one group and at least four in the other.
    law = scipy.stats.binom(20, 0.02)
    assert chances @ table.power == pytest.approx(2 * law.pmf(0) * law.sf(3), rel=0.01)
    assert (table.power + table.coverage == 1).all()


def test_a_point_at_which_all_fail_is_named_with_its_cause():
    def fn(key, m):
        model = sj.factor_model(key, dim=5, eigenvalues=[4.0, 1.0])
        return {"x": sj.sample_moments(key, model, num_samples=m, num_views=3).between[0, 0]}

    with pytest.warns(UserWarning, match=r"at m=316.2\d* in \['x'\]\. .*whole number") as caught:
        result = sj.sweep(fn, KEY, num_replicates=3, grid={"m": np.logspace(2, 3, 3)})
    assert len(caught) == 1
    assert np.isnan(result.mean("x")).tolist() == [False, True, False]


@pytest.mark.parametrize(("shift", "cause"), [(-1.0, "nan.* in log"), (0.0, "inf.* in log")])
def test_a_failure_in_the_users_own_code_is_named_with_its_line(shift, cause):
    def fn(key, shift):
        level = jnp.log(shift)
        return {"x": level + jax.random.normal(key), "fine": shift}

    with pytest.warns(UserWarning, match=rf"shift={shift} in \['x'\].*`level = jnp.log.*{cause}"):
        sj.sweep(fn, KEY, num_replicates=3, grid={"shift": [1.0, shift]})


def test_some_failures_are_only_counted():
    with warnings.catch_warnings(action="error"):
        result = sj.sweep(lambda key: jnp.log(jax.random.normal(key)), KEY, num_replicates=20)
    assert 0 < np.isnan(result.values["value"]).sum() < 20


def test_a_dataclass_names_its_outputs(tmp_path):
    def fn(key):
        return sj.energy_test(key, jax.random.normal(key, (24, 6)), np.arange(24) % 2)

    sj.sweep(fn, KEY, num_replicates=3, store=tmp_path)
    values, pure = sj.load_sweep(tmp_path).values, sj.pure_sweep(fn, KEY, num_replicates=3)
    assert list(values) == ["statistic", "pvalue"]
    np.testing.assert_allclose([*values.values()], [pure.statistic, pure.pvalue], atol=1e-5)


def test_any_pytree_is_named_by_its_paths():
    Pair = collections.namedtuple("Pair", ["low", "high"])
    tree = {"z": {"b": 1.0, "a": Pair(2, 3)}, "list": [4, 5], 7: (6, [7, 8]), "none": None}
    values = sj.sweep(lambda key: tree, KEY, num_replicates=1).values
    assert [(name, x[0].tolist()) for name, x in values.items()] == [
        ("z/b", 1),
        ("z/a/low", 2),
        ("z/a/high", 3),
        ("list", [4, 5]),
        ("7/0", 6),
        ("7/1", [7, 8]),
    ]
    assert list(sj.sweep(lambda key: (1, 2), KEY, num_replicates=1).values) == ["0", "1"]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ({}, "at least one array"),
        (None, "at least one array"),
        ({"x": "text"}, "'x' is str"),
        ({"x": np.array(["text"])}, "'x' is an array of <U4"),
        ({"x": KEY}, "'x' is a key"),
        ({"a/b": 1, "a": {"b": 2}}, "both be named 'a/b'"),
    ],
)
def test_a_result_that_is_no_tree_of_arrays_is_refused(result, message):
    with pytest.raises(ValueError, match=message):
        sj.sweep(functools.partial(lambda result, key: result, result), KEY, num_replicates=1)
