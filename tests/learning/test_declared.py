"""What a loss takes and what a network trains are declared or plain, or the fit is refused."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ssml_jax as sj
from tests.helpers import KEY, make_views

linen, nnx = (pytest.importorskip(f"flax.{name}") for name in ("linen", "nnx"))
pytestmark = pytest.mark.usefixtures("standard_promotion")
OPTIONS = {"rank": 2, "weighting": "anisotropic"}


@pytest.fixture(scope="module")
def model():
    return sj.factor_model(KEY, dim=8, eigenvalues=[4.0, 2.0])


@pytest.fixture(scope="module")
def views(model):
    return sj.sample_views(KEY, model, num_samples=10_000, num_views=2)


def linear(w, x):
    return x @ w


def triplet(anchors, positives, margin):
    own, other = (jnp.square(anchors - jnp.roll(positives, i, 0)).sum(axis=1) for i in (0, 1))
    return jnp.maximum(own - other + margin, 0).mean()


def hinge(pos, neg, margin=1.0):
    return jnp.maximum(pos - neg + margin, 0).mean()


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("options", [{"loss": triplet}, {"loss": hinge, "loss_of": "distances"}])
def test_a_declared_loss_of_either_kind_reaches_the_target(model, views, options):
    fit = sj.fit_metric(KEY, views, **OPTIONS, **options)
    assert sj.metric_error(fit.metric, sj.target_metric(model, weighting="anisotropic")) < 0.07


@pytest.mark.parametrize(
    "options",
    [
        {"loss": hinge},
        {"loss": lambda a, b: hinge(a, b)},
        {"loss": lambda *arrays: hinge(*arrays)},
        {"loss": functools.partial(hinge, margin=2.0)},
        {"loss": lambda dissimilar, similar: hinge(similar, dissimilar)},
        {"loss": triplet, "loss_of": "distances"},
    ],
)
def test_a_loss_whose_kind_is_not_plain_is_refused(options):
    with pytest.raises(ValueError, match="not plain what it takes"):
        sj.fit_metric(KEY, make_views(), **OPTIONS, **options)
    with pytest.raises(ValueError, match="not plain what it takes"):
        sj.fit_encoder(KEY, make_views(), linear, jnp.eye(5, 2), **options)


def test_a_loss_of_embeddings_keeps_its_own_default_margin():
    def loss(anchors, positives, margin=7.0):
        return margin + 0 * anchors.sum()

    for margin, used in [(None, 7), (3.0, 3)]:
        fit = sj.fit_metric(KEY, make_views(), loss=loss, margin=margin, num_steps=1, **OPTIONS)
        assert fit.losses[0] == used


def test_a_batch_of_more_subjects_than_there_are_is_refused():
    with pytest.raises(ValueError, match="batch_size is 1024.*number of subjects, 64"):
        sj.fit_metric(KEY, make_views(m=64), loss="info_nce", batch_size=1024, **OPTIONS)


@pytest.mark.usefixtures("optimised")
def test_a_start_that_holds_a_fit_at_a_saddle_is_not_converged(views):
    fit = jax.jit(lambda start: sj.fit_encoder(KEY, views, linear, start, num_steps=1000))
    random = 0.1 * jax.random.normal(KEY, (8, 2))
    assert fit(random).converged
    for start in (jnp.full((8, 2), 0.1), random[:, :1] * np.array([1, -1]), random.at[:, 1].set(0)):
        found = fit(start)
        assert not found.converged or found.losses[-200:].mean() < -1
    layers = [jnp.full((8, 4), 0.1), jnp.full((4, 1), 0.1)]
    network = lambda w, x: jnp.tanh(x @ w[0]) @ w[1]  # noqa: E731
    assert not sj.fit_encoder(KEY, views, network, layers, num_steps=1000).converged


class Normalised(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(2)(linen.BatchNorm(use_running_average=True)(x))


def test_only_the_collection_params_is_trained():
    network, views = Normalised(), make_views()
    variables = network.init(KEY, views[0])
    fit = sj.fit_encoder(KEY, views, network.apply, variables, num_steps=3)
    changed = jax.tree.map(lambda a, b: bool((a != b).any()), fit.params, variables)
    assert all(jax.tree.leaves(changed["params"])) and not any(
        jax.tree.leaves(changed["batch_stats"])
    )


def test_parts_beside_params_have_to_be_declared():
    params = {"params": {"w": jnp.eye(5, 2)}, "head": {"w": jnp.eye(2)}}
    apply = lambda p, x: x @ p["params"]["w"] @ p["head"]["w"]  # noqa: E731
    with pytest.raises(ValueError, match=r"\['head'\] beside 'params'.*trainable="):
        sj.fit_encoder(KEY, make_views(), apply, params)
    flags = {"params": False, "head": True}
    found = sj.fit_encoder(KEY, make_views(), apply, params, trainable=flags, num_steps=3).params
    assert (found["params"]["w"] == jnp.eye(5, 2)).all() and (
        found["head"]["w"] != jnp.eye(2)
    ).any()


class Dropped(nnx.Module):
    def __init__(self, rngs):
        self.norm = nnx.BatchNorm(16, use_running_average=True, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.norm(x))


@pytest.mark.parametrize("kind", ["nnx", "key"])
def test_dropout_has_a_fresh_mask_at_each_step(kind):
    network = Dropped(nnx.Rngs(0)) if kind == "nnx" else jnp.ones(16)

    def with_key(w, x, key):
        return w * x * jax.random.bernoulli(key, 0.5, x.shape)

    def loss(anchors, positives):
        return (anchors * jnp.arange(16)).mean()

    apply = (lambda network, x: network(x)) if kind == "nnx" else with_key
    options = {"loss": loss, "learning_rate": 0.0 if kind == "key" else 1e-9, "num_steps": 8}
    fit = sj.fit_encoder(KEY, jnp.ones((8, 2, 16)), apply, network, **options)
    assert len(set(np.round(fit.losses, 3).tolist())) > 4
    if kind == "nnx":
        assert (fit.params.norm.mean[...] == 0).all() and fit.params.norm.bias[...].any()


def test_the_result_of_a_schedule_free_optimiser_is_its_evaluation_point():
    optimizer, start = optax.contrib.schedule_free_sgd(0.1), jnp.ones((1, 1))

    def loss(anchors, positives):
        return jnp.square(anchors - 3).mean()

    params, state = start, optimizer.init(start)
    for _ in range(5):
        updates, state = optimizer.update(2 * (params - 3), state, params)
        params += updates
    options = {"loss": loss, "optimizer": optimizer, "num_steps": 5}
    fit = sj.fit_encoder(KEY, jnp.ones((4, 2, 1)), linear, start, **options)
    expected = optax.contrib.schedule_free_eval_params(state, params)
    assert fit.params.item() == pytest.approx(expected.item(), rel=1e-5) != params.item()


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_parameters_are_trained_in_float32(dtype):
    start = (0.1 * jax.random.normal(KEY, (5, 2))).astype(dtype)
    fit = sj.fit_encoder(KEY, make_views() / 3, linear, start, num_steps=200)
    assert fit.params.dtype == dtype and fit.losses[-20:].mean() < -1


def test_the_callers_precision_holds_in_the_callers_code():
    seen = set()

    def apply(w, x):
        seen.add(jax.config.jax_default_matmul_precision)
        return x @ w

    def loss(anchors, positives):
        return apply(positives.T, anchors).mean()

    with jax.default_matmul_precision("bfloat16"):
        jax.eval_shape(lambda: sj.fit_encoder(KEY, make_views(), apply, jnp.eye(5, 2)).losses)
        jax.eval_shape(lambda: sj.fit_metric(KEY, make_views(), loss=loss, **OPTIONS).losses)
    assert seen == {"bfloat16"}
