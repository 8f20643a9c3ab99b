"""Whatever a user passes or closes over is read afresh at every call."""

import functools
import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ssml_jax as sj
from ssml_jax import estimators
from tests.helpers import KEY, make_views

GAIN = [1.0]
X = np.random.default_rng(0).normal(size=(12, 2)).astype(np.float32)
VIEWS = make_views(m=8, n=2, d=2)


@jax.jit
def gained(x):
    """JAX would keep this helper's trace, with the gain that it read."""
    return GAIN[0] * x


def kernel(a, b):
    return gained(a @ b.T)


def law(key, shape):
    return gained(jax.random.normal(key, shape))


def loss(similar, dissimilar):
    return gained(similar - dissimilar).mean()


def replicate(key):
    return gained(jax.random.normal(key))


OPTIMIZER = optax.stateless(lambda updates, _: jax.tree.map(lambda x: -gained(x) / 99, updates))
METRIC = {"rank": 1, "weighting": "anisotropic", "num_steps": 2, "batch_size": 4}


def model():
    return sj.factor_model(KEY, dim=2, eigenvalues=[1.0])


def curves(**options):
    options = options or {"spectrum": [0.1]}
    return sj.curve_mixture([0, 0.3, 0.7], jnp.eye(2, 3), noise=1.0, **options)


def draw(key, count):
    return law(key, (count, 2, 2))


def encoder(apply=jnp.dot, views=VIEWS, **options):
    fit = sj.fit_encoder(KEY, views, lambda w, x: apply(x, w), X[:2], num_steps=2, **options)
    return fit.losses, fit.errors, fit.history


def sampler(name, source=model, **sizes):
    routine = getattr(sj, name)
    laws = [x for x in inspect.signature(routine).parameters if x.endswith("law")]
    return {(name, x): lambda x=x: routine(KEY, source(), **sizes, **{x: law}) for x in laws}


CALLS = {
    ("SDPKMeans", "kernel"): lambda: estimators.SDPKMeans(2, kernel=kernel).fit(X).lower_bound_,
    ("certified_gap", "kernel"): lambda: sj.certified_gap(
        KEY, X, np.arange(12) % 2, num_clusters=2, kernel=kernel
    ),
    ("certified_kmeans", "kernel"): lambda: (
        sj.certified_kmeans(KEY, X, num_clusters=2, kernel=kernel).inertia
    ),
    ("fit_metric", "loss"): lambda: sj.fit_metric(KEY, VIEWS, loss=loss, **METRIC).losses,
    ("fit_metric", "optimizer"): lambda: (
        sj.fit_metric(KEY, VIEWS, optimizer=OPTIMIZER, **METRIC).losses
    ),
    ("fit_metric", "views"): lambda: sj.fit_metric(KEY, draw, **METRIC).losses,
    ("fit_metric", "record"): lambda: sj.fit_metric(KEY, VIEWS, record=gained, **METRIC).history,
    ("fit_encoder", "views"): lambda: encoder(views=draw),
    ("fit_encoder", "record"): lambda: encoder(record=gained),
    ("fit_encoder", "apply"): lambda: encoder(lambda x, w: gained(x @ w)),
    ("fit_encoder", "loss"): lambda: encoder(loss=loss),
    ("fit_encoder", "optimizer"): lambda: encoder(optimizer=OPTIMIZER),
    ("fit_encoder", "error"): lambda: encoder(error=lambda w: gained(w.sum())),
    ("under_each", "task"): lambda: sj.studies.under_each(
        lambda f: GAIN[0] * f(X).sum(), {"across": sj.as_metric(factor=X[0])}
    ),
    ("sweep", "fn"): lambda: sj.sweep(replicate, KEY, num_replicates=2).values,
    ("pure_sweep", "fn"): lambda: sj.pure_sweep(replicate, KEY, num_replicates=2),
    ("run_replicate", "fn"): lambda: sj.run_replicate(replicate, KEY, 0),
    **sampler("sample_views", num_samples=3, num_views=2),
    **sampler("sample_raw_moments", num_samples=3, num_views=2),
    **sampler("sample_labelled", num_samples=3),
    **sampler("sample_classes", class_sizes=(1, 1), class_means=[[0.0], [1.0]]),
    **sampler("sample_curves", curves, cluster_sizes=(1, 1)),
    ("curve_mixture", "covariance"): lambda: curves(covariance=lambda s, t: gained(s * t)),
    ("nystrom_features", "kernel"): lambda: sj.nystrom_features(KEY, X, kernel=kernel).points,
    **sampler("sample_subjects", view_counts=(2, 1)),
}


def test_the_walk_has_every_public_argument_that_takes_a_function():
    found = {
        (name, argument)
        for module in (sj, sj.theory, sj.studies, estimators)
        for name in module.__all__
        if callable(routine := getattr(module, name))
        and not hasattr(routine, "__dataclass_fields__")
        for argument, x in inspect.signature(routine).parameters.items()
        if re.search("Callable|GradientTransformation", str(x.annotation))
    }
    assert found - {("plan_sweep", "fn")} == set(CALLS)  # A plan has no result that could be stale.


@pytest.mark.parametrize("place", CALLS, ids="-".join)
def test_an_edited_function_is_read_again(place, standard_promotion):
    results = []
    for GAIN[0] in (1.0, 3.0):
        results.append(np.concatenate([np.ravel(x) for x in jax.tree.leaves(CALLS[place]())]))
    assert not np.allclose(*results)


def test_a_kernels_bound_follows_its_bandwidth():
    x, fits = np.random.default_rng(0).normal(size=(12, 2)), []

    def rbf(a, b):
        return sj.rbf_gram(a, b, bandwidth=h)

    for h in (0.5, 5.0):  # noqa: B007
        fits.append(estimators.SDPKMeans(2, kernel=rbf).fit(x))
    gram = np.exp(-np.square(x[:, None] - x).sum(axis=2) / 50)
    members = [np.ix_(*[fits[1].labels_ == k] * 2) for k in (0, 1)]
    inertia = 12 - sum(gram[x].sum() / len(x[0]) for x in members)
    assert fits[1].lower_bound_ <= fits[1].inertia_ == pytest.approx(inertia, rel=1e-3)


def test_an_object_a_partial_and_a_call_under_vmap_are_read_again():
    class Law:
        size = 1.0

        def __call__(self, key, shape):
            return jnp.full(shape, self.size)

    own, table = Law(), np.ones(2)
    wrapped = functools.wraps(sj.laws.uniform)(lambda key, shape: own(key, shape))
    partial = functools.partial(lambda t, key, shape: jnp.broadcast_to(t, shape), table)

    def noises(law):
        def draw(key):
            options = {"num_samples": 1, "num_views": 1, "factor_law": lambda _, s: jnp.zeros(s)}
            return sj.sample_views(key, centred, noise_law=law, **options).ravel()

        return np.append(draw(KEY), jax.vmap(draw)(KEY[None]))

    centred = sj.factor_model(KEY, dim=2, eigenvalues=[1.0])
    for own.size in (1.0, 2.0):
        table[:] = own.size
        np.testing.assert_allclose([noises(x) for x in (own, wrapped, partial)], own.size)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.float32])
@pytest.mark.parametrize("through", ["jit", "scan"])
def test_an_array_that_is_changed_in_place_is_read_again(
    tmp_path, dtype, through, standard_promotion
):
    beta = np.ones(5, dtype)
    helper = jax.jit(lambda x: (x * beta).sum())

    def body(total, _):
        return total + (jnp.ones(5) * beta).sum(), None

    def fn(key):
        zero = 0 * jax.random.normal(key)
        return helper(zero + 1) if through == "jit" else jax.lax.scan(body, zero, length=1)[0]

    assert fn(KEY) == sj.sweep(fn, KEY, num_replicates=2, store=tmp_path).mean("value") == 5
    beta[:] = 10
    assert sj.sweep(fn, KEY, num_replicates=2).mean("value") == 50
    with pytest.raises(ValueError, match="another computation"):
        sj.sweep(fn, KEY, num_replicates=3, store=tmp_path)
    beta[:] = 2
    assert sj.pure_sweep(fn, KEY, num_replicates=2).mean() == 10
    beta[:] = 3
    assert sj.run_replicate(fn, KEY, 0) == 15


def test_an_edited_rule_for_vmap_is_read_again(tmp_path):
    def study(gain, **options):
        same = jax.custom_batching.custom_vmap(lambda x: x)
        same.def_vmap(lambda size, batched, x: (gain * x, batched[0]))
        grid = {"r": [1.0, 2.0]}
        fn = lambda key, r: same(r + 0 * jax.random.normal(key))  # noqa: E731
        return sj.sweep(fn, KEY, num_replicates=4, grid=grid, **options).mean("value")

    np.testing.assert_allclose(study(1.0, store=tmp_path), [1, 2])
    assert (study(3.0) >= [3, 6]).all()
    with pytest.raises(ValueError, match="rule of its own"):
        study(3.0, store=tmp_path)
