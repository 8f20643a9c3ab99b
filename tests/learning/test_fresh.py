"""Fresh data, a chosen start, plain descent, records, and fits that go on."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.integrate
import scipy.stats

import ssml_jax as sj
from ssml_jax import theory
from ssml_jax.learning.fresh import Fresh
from tests.helpers import KEY, assert_trees_close, keys, make_views

pytestmark = pytest.mark.usefixtures("standard_promotion")
SIGNAL = np.float32([2.0, 0.5])
AXES = np.eye(6, 2, dtype=np.float32)
START = np.random.default_rng(0).normal(size=(6, 2)).astype(np.float32) / 4
PLAIN = {"loss": "spectral_contrastive", "weighting": "unconstrained", "precondition": False}


def model(signal=SIGNAL):
    return sj.factor_model(KEY, dim=6, eigenvalues=signal, directions=AXES)


def draw(key, count, signal=SIGNAL):
    return sj.sample_views(key, model(signal), num_samples=count, num_views=2)


fit = functools.partial(sj.fit_metric, KEY, draw, rank=2)


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("loss", ["contrastive", "triplet", "n_pair"])
def test_on_fresh_data_a_loss_goes_all_the_way_to_the_target(loss):
    target = sj.target_metric(model(), weighting="anisotropic")

    def error(key, num_steps):
        options = {"loss": loss, "weighting": "anisotropic", "num_steps": num_steps}
        found = sj.fit_metric(key, draw, rank=2, **options)
        return sj.metric_error(found.metric, target), found.converged

    errors, converged = jax.lax.map(lambda key: error(key, 3000), keys(6))
    assert errors.max() < 0.02 and converged.all()


@pytest.mark.usefixtures("optimised")
def test_plain_descent_follows_the_logistic_curves_and_a_doubled_rate_does_not():
    def lengths(rate):
        options = {"init": 0.01 * AXES, "optimizer": optax.sgd(rate), "num_steps": 4000}
        record = lambda factor: {"u": jnp.square(AXES.T @ factor).sum(axis=1)}  # noqa: E731
        return fit(**PLAIN, **options, record=record, record_every=10).history["u"]

    time = 1e-3 * np.arange(10, 4001, 10)
    predicted = theory.learning_curves(SIGNAL, noise=1.0, start=1e-4, time=time)
    found = jax.lax.map(lengths, jnp.array([1e-3, 2e-3]))
    right, doubled = np.abs(found - predicted).max(axis=1) / predicted[-1]
    assert (right < 0.05).all() and (doubled > 0.05).all()


def test_the_curves_solve_their_differential_equation():
    signal, start, time = np.array([3.0, 0.2, 0.0]), np.array([1e-3, 2.0, 0.5]), np.arange(5) / 2
    solved = scipy.integrate.odeint(
        lambda u, _: 8 * u * (signal - (signal + 0.7) ** 2 * u), start, time
    )
    found = theory.learning_curves(signal, noise=0.7, start=start, time=time)
    np.testing.assert_allclose(found, solved, rtol=1e-4)
    assert np.isnan(theory.learning_curves([1.0], noise=1.0, start=-1.0, time=1.0)).all()


def _triplet(factor, views):
    z = views @ (factor / jnp.maximum(jnp.linalg.norm(factor.T @ factor), 1) ** 0.5)
    own, other = (jnp.square(z[:, 0] - jnp.roll(z[:, 1], i, 0)).sum(axis=1) for i in (0, 16))
    return jnp.maximum(own - other + 2.0, 0).mean()


def _spectral(factor, views):
    return sj.spectral_contrastive_loss(views[:, 0] @ factor, views[:, 1] @ factor)


@pytest.mark.parametrize(
    ("loss", "options"),
    [(_spectral, PLAIN), (_triplet, {"weighting": "anisotropic", "margin": 2.0})],
    ids=["spectral", "triplet"],
)
@jax.default_matmul_precision("highest")  # For the plain loop on a GPU.
def test_without_preconditioning_a_fit_is_a_plain_optax_loop(loss, options):
    def shifted(key, count):
        return draw(key, count) + 0.5

    optimizer, factor, path, losses = optax.sgd(0.02, momentum=0.9), START, [], []
    state, gradient = optimizer.init(factor), jax.jit(jax.value_and_grad(loss))
    for step in range(30):
        value, grad = gradient(factor, shifted(jax.random.fold_in(KEY, step), 32))
        updates, state = optimizer.update(grad, state)
        factor = optax.apply_updates(factor, updates)
        path.append(factor), losses.append(value)

    options = options | {"init": START, "optimizer": optimizer, "precondition": False}
    found = sj.fit_metric(
        KEY, shifted, rank=2, num_steps=30, batch_size=32, record=lambda x: x, **options
    )
    assert_trees_close((found.state.params, found.state.optimizer_state), (factor, state))
    assert_trees_close(found.losses, np.array(losses))
    assert_trees_close(found.history[3], path[3])


def linear(w, x, key):
    return (x * jax.random.bernoulli(key, 0.9, x.shape)) @ w


@pytest.mark.parametrize(
    "train",
    [
        functools.partial(fit, weighting="anisotropic", decay_steps=40),
        functools.partial(
            sj.fit_metric,
            KEY,
            make_views(),
            rank=2,
            weighting="isotropic",
            optimizer=optax.lookahead(optax.noisy_sgd(0.01, key=0), 3, 0.5),
        ),
        functools.partial(sj.fit_encoder, KEY, draw, linear, START, decay_steps=40),
    ],
    ids=["fresh", "array", "encoder"],
)
def test_a_fit_that_is_stopped_and_continued_equals_one_that_is_not(train):
    @jax.jit
    def course():
        options = {"batch_size": 16, "record": lambda x: x, "record_every": 5}
        whole, first = train(num_steps=40, **options), train(num_steps=15, **options)
        second = train(num_steps=25, resume=first, **options)
        return [(x.losses, x.history, x.num_iterations) for x in (whole, first, second)]

    whole, first, second = course()
    for part in (0, 1):
        assert_trees_close(np.concatenate([first[part], second[part]]), whole[part])
    assert second[2] == 40 and len(whole[1]) == 8


def test_a_fit_that_goes_on_with_other_data_starts_from_the_same_factor():
    options = {"rank": 2, "weighting": "unconstrained", "margin": 1.0, "num_steps": 3}

    @jax.jit
    def factors():
        first = sj.fit_metric(KEY, make_views(0), **options)
        second = sj.fit_metric(KEY, 9 * make_views(1), resume=first, learning_rate=0.0, **options)
        return first.state.factor, second.state.factor

    assert_trees_close(*factors())


@pytest.mark.parametrize("weighting", ["unconstrained", "anisotropic", "isotropic"])
def test_a_fit_starts_at_its_init_in_the_datas_units(weighting):
    views = make_views(m=200, d=6) * np.float32([30, 1, 1, 0.1, 1, 1])
    options = {"rank": 2, "weighting": weighting, "num_steps": 1, "learning_rate": 0.0}
    first = jax.jit(lambda x: sj.fit_metric(KEY, views, init=x, **options).state.factor)
    for start in (START, 9 * START):
        expected = start @ start.T
        if weighting == "isotropic":
            expected = start @ np.linalg.pinv(start) / 2**0.5
        elif weighting == "anisotropic":
            expected /= max(np.linalg.norm(expected), 1)
        found = first(start)
        assert np.linalg.norm(found @ found.T - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("precondition", [False, True])
def test_converged_is_false_on_a_plateau_or_a_saddle(precondition):
    """A weak column leaves a fit at rest, with no slope, long before it has the second factor."""
    signal = np.float32([4.0, 1.0])
    best = theory.loss_minimiser(model(signal), loss=PLAIN["loss"], weighting="unconstrained")
    root = np.sqrt(np.append(signal, [0] * 4) + 1)[:, None]
    exact = (root * best.factor) @ (root * best.factor).T * np.linalg.norm(best.eigenvalues)

    def descend(case):
        options = PLAIN | {"precondition": precondition, "optimizer": optax.sgd(case[2])}
        views = functools.partial(draw, signal=signal)
        found = sj.fit_metric(KEY, views, rank=2, init=AXES * case[:2], num_steps=1000, **options)
        factor = root * found.state.factor
        return found.converged, jnp.linalg.norm(factor @ factor.T - exact) / np.linalg.norm(exact)

    cases = [[0.1, 0.1, 2e-3], [0.1, 0, 2e-3], [0.1, 1e-9, 2e-3], [1e-9, 1e-9, 1e-4], [0, 0, 1e-2]]
    cases += [[0.4, 0.4, 0.0], [0.1, 0.1, 9.0], *([0.1, 0.1, x] for x in (1e-4, 3e-4, 0.03, 0.1))]
    converged, distances = jax.lax.map(descend, jnp.array(cases))
    assert converged[0] and not converged[1:5].any()
    assert (distances[converged] < 0.15).all()


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_one_more_step_changes_no_verdict_and_a_loss_of_cosines_may_have_any_size():
    @jax.jit
    def verdicts(rate):
        options = {"weighting": "anisotropic", "learning_rate": rate, "decay_steps": 400}
        first = fit(**options)
        return first.converged, fit(**options, resume=first, num_steps=1).converged

    assert all(verdicts(0.04)) and not any(verdicts(1e-4))
    views = functools.partial(draw, signal=np.float32([4, 4]))
    options = {"loss": "info_nce", "weighting": "unconstrained", "batch_size": 128}
    assert sj.fit_metric(KEY, views, rank=2, init=5 * AXES, **options).converged


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(
    "options",
    [{"decay_steps": 80}, {"optimizer": optax.adam(optax.cosine_decay_schedule(0.03, 80))}],
    ids=["decay_steps", "optimizer"],
)
def test_steps_at_the_rate_zero_do_not_make_a_fit_converged(options):
    close = sj.factor_model(KEY, dim=10, eigenvalues=[4.0, 3.6])
    views = sj.sample_views(KEY, close, num_samples=4000, num_views=2)
    best = sj.spectral_metric(sj.view_moments(views), rank=1, weighting="isotropic")

    def judged(key):
        found = sj.fit_metric(key, views, rank=1, weighting="isotropic", **options)
        return found.converged, sj.metric_error(found.metric, best)

    converged, distances = jax.lax.map(judged, keys(8))
    assert distances.max() > 0.3 and (distances[converged] < 0.15).all()


def test_a_hinge_that_can_reach_zero_is_not_taken_for_a_loss_of_cosines():
    def hinge(anchors, positives):
        return jnp.maximum(1 - (anchors * positives).sum(axis=1), 0).mean()

    views = np.float32([[[1], [1]], [[-1], [-1]]] * 4)
    options = {"loss": hinge, "weighting": "unconstrained", "learning_rate": 1e-9}
    assert not sj.fit_metric(KEY, views, rank=1, init=[[1e-4]], **options).converged


def test_a_diverged_fit_keeps_its_history_and_a_sweep_keeps_no_state():
    def replicate(key, rate, strength):
        views = functools.partial(draw, signal=strength * SIGNAL)  # It closes over a traced value.
        options = {"optimizer": optax.noisy_sgd(rate, 0.0, key=0), "num_steps": 30, "init": START}
        record = lambda factor: {"size": jnp.abs(factor).max()}  # noqa: E731
        return sj.fit_metric(key, views, rank=2, record=record, batch_size=32, **PLAIN, **options)

    grid = {"rate": [0.01, 9.0], "strength": [1.0, 2.0]}
    with pytest.warns(UserWarning, match="Every replicate is NaN or infinite at rate=9.0"):
        values = sj.sweep(replicate, KEY, num_replicates=2, grid=grid).values
    sizes = values["history/size"]
    assert not [name for name in values if name.startswith("state")]
    assert np.isfinite(sizes[0]).all() and (sizes[0, 0] != sizes[0, 1]).all()
    assert np.isfinite(sizes[1, ..., 0]).all() and np.isnan(sizes[1, ..., -1]).all()
    assert not values["converged"][1].any() and np.isnan(values["metric/factor"][1]).all()


def test_memory_does_not_grow_with_the_steps():
    def needed(num_steps):
        def run(key):
            options = {"record": lambda x: jnp.ones((300, 300)) * x[0, 0], "num_steps": num_steps}
            options |= {"record_every": num_steps // 2, "weighting": "anisotropic"}
            return sj.fit_metric(key, draw, rank=2, **options).history

        return jax.jit(run).lower(KEY).compile().memory_analysis().temp_size_in_bytes

    assert needed(100_000) < needed(100) + 16 * 100_000  # A few scalars a step, and no minibatch.


def test_of_several_views_every_ordered_pair_is_as_likely():
    source = Fresh(lambda key, count: np.arange(3.0 * count).reshape(count, 3, 1))
    rows = np.asarray(source.pairs(KEY, 2, 3000)).reshape(2, -1).astype(int)
    assert (rows // 3 == np.arange(6000)).all()
    pairs, counts = np.unique(rows % 3, axis=1, return_counts=True)
    assert (pairs[0] != pairs[1]).all() and len(counts) == 6
    assert scipy.stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize(
    ("views", "message"),
    [
        (lambda key, count: draw(key, 7), r"draw\(key, \d+\) returned the shape \(7, 2, 6\)"),
        (lambda key, count: draw(key, count)[:, 0], "draw.*returned the shape"),
        (lambda key, count: draw(key, count).swapaxes(0, 1), "draw.*returned the shape"),
        (lambda key, count: draw(key, count)[:, :1], "draw returned one view"),
        (lambda key, count: (draw(key, count), 0), "draw returned a tuple"),
        (lambda key, count: draw(KEY, count), "draw ignores its key"),
        (jax.jit(lambda key, count: draw(KEY, count), static_argnums=1), "draw ignores its key"),
        (lambda key, count: np.random.default_rng().normal(size=(count, 2, 6)), "ignores its key"),
        (lambda key, count: draw(key, count) + np.random.default_rng().random(6), "with NumPy"),
        (lambda key, count: make_views()[jax.random.randint(key, (count,), 0, 40)], "jnp.asarray"),
    ],
)
def test_a_bad_draw_is_refused_by_name(views, message):
    with pytest.raises(ValueError, match=message):
        sj.fit_metric(KEY, views, rank=2, weighting="anisotropic")
    with pytest.raises(ValueError, match=message):
        sj.fit_encoder(KEY, views, linear, START)


def test_other_bad_arguments_are_refused_by_name():
    options = {"weighting": "anisotropic", "num_steps": 4, "batch_size": 8}
    earlier = jax.eval_shape(lambda: fit(**options))
    for bad, message in [
        ({"init": START.T}, r"init has shape \(2, 6\), but needs \(6, 2\)"),
        ({"init": sj.Metric(START[:, :1], START[0, :1])}, r"init has shape \(6, 1\)"),
        ({"init": earlier}, "init is a fit"),
        ({"groups": [0, 0, 1, 1]}, "groups is given, but views is a function"),
        ({"loss": "contrastive", "raw_sums": True}, "raw_sums is given"),
        ({"record_every": 2}, "record_every is given, but there is no record"),
        ({"record": jnp.sum, "record_every": 3}, "needs to divide num_steps"),
        ({"record": True}, "record is True"),
        ({"decay_steps": 9, "optimizer": optax.sgd(0.1)}, "decay_steps is given"),
        ({"resume": earlier.state}, "resume is a TrainingState"),
        ({"resume": earlier, "optimizer": optax.sgd(0.1)}, "optimiser had another form"),
        ({"resume": earlier, "rank": 1}, "parameters had another form"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(**options | bad)


def linen_network():
    linen = pytest.importorskip("flax.linen")
    layers = [linen.Dense(16), linen.Dropout(0.2, deterministic=False), linen.Dense(2)]
    network = linen.Sequential(layers)
    variables = network.init({"params": KEY, "dropout": KEY}, START.T)
    return lambda variables, x, key: network.apply(variables, x, rngs={"dropout": key}), variables


def nnx_network():
    nnx = pytest.importorskip("flax.nnx")
    rngs = nnx.Rngs(0)
    layers = nnx.Linear(6, 16, rngs=rngs), nnx.Dropout(0.2, rngs=rngs), nnx.Linear(16, 2, rngs=rngs)
    return lambda network, x: network(x), nnx.Sequential(*layers)


def equinox_network():
    nn, (first, second) = pytest.importorskip("equinox").nn, keys(2)
    layers = [nn.Linear(6, 16, key=first), nn.Dropout(0.2), nn.Linear(16, 2, key=second)]

    def apply(network, x, key):
        return jax.vmap(network)(x, key=jax.random.split(key, len(x)))

    return apply, nn.Sequential(layers)


@pytest.mark.slow
@pytest.mark.parametrize("make", [linen_network, nnx_network, equinox_network])
def test_each_library_trains_with_a_new_dropout_mask_at_each_step(make):
    apply, network = make()

    @jax.jit
    def losses(rate, noise):
        def views(key, count):
            return jnp.where(noise, draw(key, count), draw(KEY, count))

        options = {"num_steps": 300, "batch_size": 128, "learning_rate": rate}
        return sj.fit_encoder(KEY, views, apply, network, **options).losses

    assert len(np.unique(losses(0.0, False))) > 290  # Only the masks change from step to step.
    trained = losses(0.02, True)
    # With the constant and the strong factor, the least loss with no dropout is -1 - 4 / 9.
    assert trained[:5].mean() > -1 and -1.5 < trained[-50:].mean() < -1.25
