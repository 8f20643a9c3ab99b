"""Scale, offset, one large column, the style of a key and a sharding change no answer."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import ssml_jax as sj
from ssml_jax._kernels import neighbours
from tests.helpers import KEY, assert_rate, blobs, keys, make_views

VIEWS, (Z, Y) = make_views(), blobs(0, 40, clusters=2, dim=3, separation=6.0)
GROUPS = np.arange(120) // 3
ROUTINES = {
    "estimator": lambda f: sj.spectral_metric(sj.view_moments(f(VIEWS)), rank=2).matrix,
    "whitened, from rows": lambda f: (
        sj.spectral_metric(
            sj.group_moments(f(VIEWS).reshape(120, 5), GROUPS, num_groups=40),
            rank=2,
            weighting="whitened",
        ).matrix
    ),
    "merged": lambda f: (
        sj.spectral_metric(
            sj.merge_moments(*(sj.view_moments(f(x)) for x in np.split(VIEWS, 2))), rank=2
        ).matrix
    ),
    "wide": lambda f: (
        sj.wide_spectral_metric(f(VIEWS).reshape(120, 5), GROUPS, num_groups=40, rank=2).matrix
    ),
    "energy": lambda f: sj.energy_test(KEY, f(Z), np.arange(40) < 15).pvalue,
    "energy, exponent 1": lambda f: (
        sj.energy_test(KEY, f(Z), np.arange(40) < 15, exponent=1).pvalue
    ),
    "lloyd": lambda f: sj.lloyd(f(Z), f(Z[:3])).labels,
    "kmeans": lambda f: sj.kmeans(KEY, f(Z), num_clusters=2).labels,
    "knn": lambda f: sj.knn_predict(f(Z), Y, f(Z[::-1] + 1), num_neighbors=3, num_classes=2),
    "verification": lambda f: sj.verification_scores(f(Z), Y).auc,
    "rbf": lambda f: sj.rbf_gram(f(Z), bandwidth=f(np.float32(3)) - f(np.float32(0))),
    "likelihood ratio": lambda f: sj.match_scores(
        sj.subject_model(f(VIEWS).reshape(120, 5), GROUPS, num_groups=40), f(VIEWS[0]), f(VIEWS[0])
    ),
}


@pytest.mark.parametrize("name", ROUTINES)
@given(power=st.floats(-25, 25), offset=st.floats(-30, 30))
@example(power=-25, offset=0)
@example(power=-21, offset=0)
@example(power=25, offset=30)
def test_scale_and_offset_change_no_answer(name, power, offset):
    found = ROUTINES[name](lambda x: jnp.asarray((x + offset) * 10**power, jnp.float32))
    expected = np.asarray(ROUTINES[name](jnp.asarray), float)
    if name == "kmeans":  # Rounding may pick another of the equally good starts.
        found, expected = (np.asarray(x == x[0], float) for x in (found, expected))
    np.testing.assert_allclose(np.asarray(found, float), expected, atol=2e-3)


def test_a_result_in_squared_units_that_would_vanish_is_nan():
    tiny = jnp.asarray(1e-21 * Z)
    assert jnp.isnan(sj.linear_gram(tiny)).all()
    assert jnp.isnan(sj.identification_threshold(tiny, tiny[::-1]))
    assert jnp.isnan(sj.certified_gap(KEY, tiny, Y, num_clusters=2).gap)


@pytest.mark.filterwarnings("ignore:x has values near 1 in")
def test_a_column_that_the_cast_would_lose_is_refused():
    metric, x = sj.Metric(jnp.eye(3), jnp.ones(3)), Z.astype(float)
    for lost in (x + np.array([0, 1.7e9, 0]), 1e-50 * x):
        with pytest.raises(ValueError, match="float32 can hardly tell apart"):
            metric.transform(lost)
    with pytest.raises(ValueError, match="float32 can hardly tell apart"):
        sj.linear_gram(x + 1e9, center=False)
    saturated = 1 / (1 + np.exp(-12 * x[:, :1] - 40))
    assert jnp.isfinite(metric.transform(np.hstack([saturated, x[:, 1:]]))).all()


@pytest.mark.parametrize("spread", [1e3, 1e5, 1e8, 1e10])
@pytest.mark.parametrize("dim", [8, 60])
def test_one_large_column_hides_no_factor(dim, spread):
    rng = np.random.default_rng(0)
    loadings = np.linalg.qr(rng.normal(size=(dim, 3)))[0] * np.sqrt([4, 2, 1])
    views = rng.normal(size=(2000, 1, 3)) @ loadings.T + rng.normal(size=(2000, 4, dim))
    views[..., 5] += spread * rng.normal(size=(2000, 1))
    centred = views - views.mean(axis=(0, 1))
    r_hat = centred.sum(axis=1).T @ centred.sum(axis=1) - np.einsum("mni,mnj", centred, centred)
    # The large column is the first direction, and the others are those of its Schur complement.
    rest = r_hat - np.outer(r_hat[5], r_hat[5]) / r_hat[5, 5]
    rest[5] = rest[:, 5] = 0
    top = np.column_stack([np.eye(dim)[5], np.linalg.eigh(rest)[1][:, -3:]])
    metric = sj.spectral_metric(sj.view_moments(jnp.asarray(views)), rank=4)
    if spread > 1e9:
        assert metric.rank == -1 and jnp.isnan(metric.matrix).all()
        return
    assert metric.rank == 4 and np.linalg.norm(metric.matrix - top @ top.T / 2) < 0.01
    flat = views[..., :2] @ rng.normal(size=(2, dim))
    flat[..., 5] *= spread
    assert sj.spectral_metric(sj.view_moments(jnp.asarray(flat)), rank=4).rank <= 2


@given(power=st.floats(0, 12))
def test_one_large_column_leaves_the_tasks_as_they_are_defined(power):
    z = Z * np.float32([1, 1, 10**power])
    distances, y = cdist(z, z, "sqeuclidean"), np.arange(40) < 15
    within = [distances[np.ix_(x, x)].sum() / (x.sum() * (x.sum() - 1)) for x in (y, ~y)]
    energy = 2 * distances[np.ix_(y, ~y)].mean() - sum(within)
    assert sj.energy_test(KEY, z, y).statistic == pytest.approx(energy, rel=1e-3)
    found = sj.lloyd(z, z[:3])
    np.testing.assert_array_equal(found.labels, cdist(z, found.centroids).argmin(axis=1))
    votes = Y[cdist(z[::-1] * 0.9, z).argsort(axis=1)[:, :3]].sum(axis=1) > 1
    labels = sj.knn_predict(z, Y, z[::-1] * 0.9, num_neighbors=3, num_classes=2)
    np.testing.assert_array_equal(labels, votes)


@pytest.mark.parametrize("offset", [2000, 1e5, -3e6])
def test_an_offset_of_whole_numbers_changes_no_neighbour(offset):
    rng = np.random.default_rng(0)
    z, queries = (rng.integers(30, size=(n, 3)).astype(np.float32) for n in (300, 3000))
    y = rng.integers(2, size=300)
    votes = y[cdist(queries, z, "sqeuclidean").argsort(axis=1, kind="stable")[:, :5]].sum(axis=1)
    moved = sj.knn_predict(z + offset, y, queries + offset, num_neighbors=5, num_classes=2)
    np.testing.assert_array_equal(moved, votes > 2)


def test_the_turns_for_tied_neighbours_do_not_grow_with_the_queries(monkeypatch):
    turns, loop = [], jax.lax.while_loop

    def counted(needed, step, state):
        return loop(
            needed, lambda x: (jax.debug.callback(lambda: turns.append(1)), step(x))[1], state
        )

    monkeypatch.setattr(jax.lax, "while_loop", counted)
    z, queries = jnp.zeros((10, 1)), jnp.zeros((4096, 1))
    nearest = jax.jit(lambda: neighbours.labels_of_nearest(z, jnp.zeros(10, int), queries, 3, 2))
    nearest().block_until_ready()
    assert 0 < len(turns) <= 1024


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(("dim", "small", "ratio"), [(1, 20, 2), (10, 20, 2), (3, 40, 0.3)])
def test_the_energy_test_keeps_its_level_for_unequal_arms(dim, small, ratio):
    y = np.arange(200) < small

    def rejects(key):
        z = jax.random.normal(key, (200, dim)) * np.float32(np.where(y, ratio, 1))[:, None]
        return sj.energy_test(jax.random.fold_in(key, 1), z, y, num_permutations=199).rejects(0.05)

    assert_rate(jax.lax.map(rejects, keys(1000)), 0.05)


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(("exponent", "tail"), [(2, 1), (2, 3), (1, 2)])
def test_the_real_ties_of_a_zero_inflated_column_leave_a_pvalue(exponent, tail):
    rng = np.random.default_rng(0)
    z = rng.lognormal(0, tail, (300, 200)) * (rng.random((300, 200)) < 0.1)
    options = {"exponent": exponent, "num_permutations": 199}
    tests = jax.lax.map(
        lambda x: sj.energy_test(x[0], x[1], np.arange(200) < 10, **options), (keys(300), z)
    )
    assert not jnp.isnan(tests.pvalue).any()
    assert tests.rejects(0.05).mean() < 0.05 + 3 * (0.05 / 300) ** 0.5


def test_a_level_that_the_permutations_cannot_reach_is_refused():
    test = sj.energy_test(KEY, Z, Y)
    model = sj.factor_model(KEY, dim=5, eigenvalues=[2.0], shift=[0.3])
    plan = lambda **options: sj.theory.samples_for_power(model, None, **options)  # noqa: E731
    for call in (test.rejects, lambda level: plan(level=level)):
        with pytest.raises(ValueError, match="num_permutations of at least 1999"):
            call(0.0005)
        assert jnp.isnan(jax.jit(call)(0.0005))
    assert test.rejects(0.001) == 1
    assert plan(level=0.0005, num_permutations=19_999) > plan(level=0.05)
    assert plan(level=0.0019) == plan(level=0.001)


def test_both_styles_of_key_give_the_same_draws():
    def replicate(key):
        model = sj.factor_model(key, dim=3, eigenvalues=[1.0], shift=[0.5])
        moments = sj.sample_moments(key, model, num_samples=9, num_views=2)
        return moments.between, sj.sample_labelled(key, model, num_samples=4)[0]

    old = jax.random.PRNGKey(0)
    swept = sj.pure_sweep(replicate, old, num_replicates=2)
    for found, expected in zip(replicate(jax.random.fold_in(old, 1)), swept, strict=True):
        np.testing.assert_allclose(found, expected[1], rtol=1e-4, atol=1e-5)


SHARDED = """
import contextlib, jax, numpy as np, ssml_jax as sj
key, mesh = jax.random.key(0), jax.make_mesh((2,), ("d",))
z, y = np.random.default_rng(0).normal(size=(40, 3)).astype("f"), np.arange(40) % 2
routines = [
    lambda z, y: sj.spectral_metric(sj.view_moments(z.reshape(20, 2, 3)), rank=1).transform(z),
    lambda z, y: sj.group_moments(z, y, num_groups=2).within,
    lambda z, y: sj.energy_test(key, z, y).pvalue,
    lambda z, y: sj.kmeans(key, z, num_clusters=2, num_starts=1).inertia,
    lambda z, y: sj.knn_predict(z, y, z, num_neighbors=3, num_classes=2),
]
placed = jax.device_put((z, y), jax.NamedSharding(mesh, jax.P("d")))
for routine in routines:
    np.testing.assert_allclose(routine(*placed), routine(z, y), rtol=1e-4, atol=1e-5)
with jax.set_mesh(mesh):
    found = [jax.jit(routines[2])(*placed), routines[2](*placed)]
np.testing.assert_allclose(found, routines[2](z, y))
"""


@pytest.mark.slow
def test_rows_that_are_sharded_over_explicit_axes_give_the_same_results():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", SHARDED], env=environment, check=True)
