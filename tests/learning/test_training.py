"""The losses on embeddings, the minibatches, the optimisers and the encoders."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.special
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import ssml_jax as sj
from experiments.wang.encoders import MODEL, mixed_views, mlp, new_mlp
from ssml_jax import plot, theory
from ssml_jax._kernels.permutations import distinct_draws
from ssml_jax.learning import batches, objectives
from tests.helpers import KEY, keys, make_views

A, P = np.random.default_rng(0).normal(size=(2, 12, 3)).astype(np.float32)
VIEWS = make_views(m=200)
FREE = {"rank": 2, "weighting": "unconstrained", "loss": "spectral_contrastive"}


def test_the_losses_match_their_definitions():
    logits, products = (1 - cdist(A, P, "cosine")) / 0.2, A @ P.T
    expected = -scipy.special.log_softmax(logits, axis=1).diagonal().mean()
    assert sj.info_nce_loss(A, P, temperature=0.2) == pytest.approx(expected, rel=1e-5)
    expected = np.square(products[~np.eye(12, dtype=bool)]).mean() - 2 * products.diagonal().mean()
    assert sj.spectral_contrastive_loss(A, P) == pytest.approx(expected, rel=1e-5)
    expected = scipy.special.logsumexp(-(d := cdist(A, P, "sqeuclidean")), 1) + d.diagonal()
    objective = objectives.Objective("n_pair", None, 12, 1, False, False)
    value = objective.value(A[:, None] + 100, P[:, None] + 100, 1.0)
    assert value == pytest.approx(expected.mean(), rel=1e-4)


@given(st.integers(0, 999), st.floats(-6, 0))
def test_the_metric_error_is_the_norm_of_the_difference(seed, power):
    a, change = np.random.default_rng(seed).normal(size=(2, 50, 3)).astype(np.float32) / 7
    b = a + np.float32(10**power) * change
    exact = np.linalg.norm(a.astype(float) @ a.T - b.astype(float) @ b.T)
    error = sj.metric_error(sj.Metric(a, a[0]), sj.Metric(np.pad(b, [(0, 0), (0, 1)]), b[:4, 0]))
    assert error == pytest.approx(exact, rel=1e-4, abs=1e-6)


def test_the_metric_error_forms_no_square_matrix():
    wide = sj.Metric(*(jax.ShapeDtypeStruct(x, np.float32) for x in [(20_000, 3), (3,)]))
    program = jax.jit(sj.metric_error).lower(wide, wide).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2**23


def test_the_subsets_are_floyds():
    bits = np.random.default_rng(0).integers(2**32, size=(30, 20), dtype=np.uint32)
    for column, found in zip(bits.T, distinct_draws(bits, jnp.uint32(33)).T, strict=True):
        expected = []
        for last, word in enumerate(column, 3):
            expected.append(last if word % (last + 1) in expected else word % (last + 1))
        assert found.tolist() == expected


def test_subjects_with_unequal_rows_are_drawn_equally_often():
    ids = np.array([3, 0, 0, 3, 1, 3, 4, 4, 3, 3])
    rows = np.asarray(batches.as_views(jnp.zeros((10, 1)), ids, 6).draw(KEY, 2, 9000))
    assert (ids[rows[0]] == ids[rows[1]]).all() and (rows[0] != rows[1]).all()
    assert (ids[rows[0, 0]] != ids[rows[0, 1]]).all()
    chances = np.where(ids == 1, 0, 6000 / np.bincount(ids)[ids])
    counts = np.bincount(rows[1].ravel(), minlength=10)
    assert counts[4] == 0
    assert scipy.stats.chisquare(counts[ids != 1], chances[ids != 1]).pvalue > 1e-3


def test_a_table_with_names_gives_the_fit_of_its_views():
    fit = sj.fit_metric(KEY, VIEWS, **FREE)
    table = pd.DataFrame(np.concatenate([VIEWS.reshape(600, 5), np.full((1, 5), np.float32(9))]))
    names = pd.Series([f"mouse {i // 3}" for i in range(601)])
    assert (
        sj.metric_error(sj.fit_metric(KEY, table, groups=names, **FREE).metric, fit.metric) < 1e-3
    )
    with pytest.raises(ValueError, match=r"groups\[4\] is missing"):
        sj.fit_metric(KEY, table, groups=names.mask(names.index == 4), **FREE)
    with pytest.raises(ValueError, match="different orders"):
        sj.fit_metric(KEY, table, groups=names[::-1], **FREE)


def test_with_no_constraint_the_fit_is_free_of_the_units():
    fit = sj.fit_metric(KEY, VIEWS, **FREE)
    units = np.float32([1e-3, 1, 1e3, 5, 1])
    moved = sj.fit_metric(KEY, VIEWS * units, **FREE)
    assert fit.converged and moved.converged
    matrix = moved.metric.matrix * moved.norm * np.outer(units, units) / fit.norm
    assert np.linalg.norm(matrix - fit.metric.matrix) < 0.03


def test_a_given_loss_sees_the_datas_units_and_is_never_stale(caplog):
    weight = [1.0]

    def loss(anchors, positives):
        return weight[0] * sj.spectral_contrastive_loss(anchors, positives)

    named = sj.fit_metric(KEY, VIEWS, **FREE)
    np.testing.assert_allclose(
        sj.fit_metric(KEY, VIEWS, **FREE | {"loss": loss}).losses, named.losses, atol=1e-4
    )
    with jax.log_compiles():
        sj.fit_metric(
            KEY, VIEWS, **FREE | {"loss": lambda a, p: loss(a, p), "loss_of": "embeddings"}
        )
    assert "Finished XLA compilation" not in caplog.text
    weight[0] = 2.0
    first = sj.fit_metric(KEY, VIEWS, **FREE | {"loss": loss}).losses[0]
    assert first == pytest.approx(2 * float(named.losses[0]), rel=1e-4)
    with pytest.raises(ValueError, match="needs a scalar"):
        sj.fit_metric(KEY, VIEWS, **FREE | {"loss": lambda a, p: a * p, "loss_of": "embeddings"})


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lookahead(optax.adam(0.01), 5, 0.5),
        optax.contrib.sophia(0.01),
        optax.contrib.sam(
            optax.adam(0.02), optax.chain(optax.contrib.normalize(), optax.sgd(0.01))
        ),
        optax.contrib.sam(optax.adam(0.02), optax.sgd(0.01), opaque_mode=True),
        optax.MultiSteps(optax.adam(0.02), 2),
    ],
)
def test_optimisers_with_special_needs_work(optimizer):
    fit = sj.fit_metric(KEY, VIEWS, optimizer=optimizer, **FREE)
    assert sj.metric_error(fit.metric, sj.fit_metric(KEY, VIEWS, **FREE).metric) < 0.2


def test_converged_is_false_for_fits_that_stall_or_crawl():
    best = sj.fit_metric(KEY, VIEWS, **FREE).metric
    for rate in (0.0, 1e-4, np.nan):
        fit = sj.fit_metric(KEY, VIEWS, learning_rate=rate, batch_size=16, **FREE)
        assert not fit.converged and not sj.metric_error(fit.metric, best) < 0.2


@pytest.mark.usefixtures("optimised")
def test_a_fit_that_bounces_has_converged_only_if_it_ends_near_the_minimum():
    """At this rate, rounding decides where one fit ends, and about half end too far away."""
    root = np.linalg.cholesky(np.cov(VIEWS.reshape(-1, VIEWS.shape[-1]).T))

    def whitened(fit):
        factor = root.T @ np.asarray(fit.metric.factor)
        return np.asarray(fit.norm)[..., None, None] * (factor @ factor.swapaxes(-1, -2))

    fits = jax.vmap(lambda k: sj.fit_metric(k, VIEWS, optimizer=optax.adam(0.5), **FREE))(keys(60))
    found, best = whitened(fits), whitened(sj.fit_metric(KEY, VIEWS, **FREE))
    distances = np.linalg.norm(found - best, axis=(1, 2)) / np.linalg.norm(found, axis=(1, 2))
    assert distances[np.asarray(fits.converged)].max() < 0.12 < distances.max()


@pytest.mark.slow
def test_margins_and_rates_are_traced_axes(standard_promotion):
    target, traces = sj.spectral_metric(sj.view_moments(VIEWS), rank=2), []

    def replicate(key, margin, rate):
        traces.append(key)
        options = {"rank": 2, "margin": margin, "target": target, "num_steps": 100}
        options["weighting"] = "isotropic"
        own = sj.fit_metric(key, VIEWS, optimizer=optax.adam(rate), **options)
        fit = sj.fit_metric(key, VIEWS, learning_rate=rate, **options)
        last = sj.metric_error(fit.metric, target)
        return {"errors": fit.errors, "last": last, "own": own.errors[-1]}

    grid = {"margin": [1e3, 1e4], "rate": [1e-5, 0.05]}
    values = sj.sweep(replicate, KEY, num_replicates=2, grid=grid).values
    assert len(traces) == 1
    np.testing.assert_allclose(values["errors"][..., -1], values["last"], atol=1e-5)
    assert all(values[k][:, 1].max() < 0.2 < values[k][:, 0].min() for k in ("last", "own"))
    line = plot.convergence({"fast": values["errors"][0, 1]}).lines[0]
    np.testing.assert_allclose(line.get_ydata(), values["errors"][0, 1].mean(axis=0))


@pytest.mark.slow
def test_info_nce_fits_its_sample_at_least_as_well_as_the_true_factors():
    model = sj.factor_model(KEY, dim=8, eigenvalues=[4.0, 4.0])
    views = sj.sample_views(KEY, model, num_samples=2000, num_views=3)
    fit = sj.fit_metric(KEY, views, rank=2, loss="info_nce", weighting="unconstrained")
    z = views - views.mean(axis=(0, 1), keepdims=True)
    other = sj.target_metric(sj.factor_model(keys(1)[0], dim=8, eigenvalues=[4.0, 4.0]))
    fitted, true, wrong = (
        sum(sj.info_nce_loss(x.transform(z[:, i]), x.transform(z[:, i - 1])) for i in range(3))
        for x in (fit.metric, sj.target_metric(model), other)
    )
    assert fitted <= true < wrong


def correlations(apply, params):
    fresh = mixed_views(jax.random.key(1), 20_000)
    return sj.view_correlations(
        apply(params, fresh[:, 0]), apply(params, fresh[:, 1]), centred=False
    )


def flax_encoder():
    linen = pytest.importorskip("flax.linen")
    network = linen.Sequential(
        [linen.Dense(48), jnp.tanh, linen.Dense(48), jnp.tanh, linen.Dense(3)]
    )
    return network.apply, network.init(KEY, jnp.zeros((1, 4)))


def equinox_encoder():
    network = pytest.importorskip("equinox").nn.MLP(4, 3, 48, 2, jnp.tanh, key=KEY)
    return lambda network, x: jax.vmap(network)(x), network


@pytest.mark.usefixtures("optimised")
@pytest.mark.full
@pytest.mark.parametrize("make", [lambda: (mlp, new_mlp(KEY, 3)), flax_encoder, equinox_encoder])
def test_a_network_reaches_the_predicted_correlations(make, standard_promotion):
    apply, start = make()
    fit = sj.fit_encoder(KEY, mixed_views(KEY, 20_000), apply, start)
    predicted = theory.encoder_spectrum(MODEL, count=3)
    assert np.abs(correlations(apply, start) - predicted).max() > 0.04
    np.testing.assert_allclose(correlations(apply, fit.params), predicted, atol=0.04)
    assert fit.losses[-300:].mean() == pytest.approx(-np.square(predicted).sum(), abs=0.05)
    assert fit.converged


@pytest.mark.full
@pytest.mark.usefixtures("optimised")
def test_a_network_that_stopped_early_has_not_converged(standard_promotion):
    """The higher rate saturates its units, which must not blind the check."""
    (apply, start), views = equinox_encoder(), mixed_views(KEY, 20_000)
    least = -np.square(theory.encoder_spectrum(MODEL, count=3)).sum()
    for rate in (0.02, 0.3):
        options = {"num_steps": 100, "learning_rate": rate}

        def fit(key, options=options):
            found = sj.fit_encoder(key, views, apply, start, **options)
            return found.losses[-10:].mean(), found.converged

        losses, converged = jax.lax.map(fit, keys(6))
        assert (losses > least + 0.1).all() and not converged.any()


@pytest.mark.slow
def test_whole_trainings_run_under_vmap_and_in_a_sweep(standard_promotion):
    def replicate(key):
        options = {"loss": "triplet", "num_steps": 20, "error": lambda w: w[0][0].sum()}
        fit = sj.fit_encoder(key, mixed_views(key, 50), mlp, new_mlp(key, 2), **options)
        return {"losses": fit.losses, "errors": fit.errors}

    swept = sj.sweep(replicate, KEY, num_replicates=2).values
    mapped = jax.vmap(replicate)(jax.vmap(jax.random.fold_in, (None, 0))(KEY, jnp.arange(2)))
    for name, values in swept.items():
        np.testing.assert_allclose(values, mapped[name], atol=1e-3)
        np.testing.assert_allclose(
            values[1], replicate(jax.random.fold_in(KEY, 1))[name], atol=1e-3
        )


def test_an_encoders_bad_input():
    def fit(views=VIEWS, apply=lambda w, x: x @ w, start=A[:5], **options):
        return sj.fit_encoder(KEY, views, apply, start, num_steps=20, **options)

    with pytest.raises(ValueError, match=r"result of apply has shape \(3,\)"):
        fit(apply=lambda w, x: x[0] @ w)
    with pytest.raises(ValueError, match="nothing to train"):
        fit(start={"size": 3})
    with pytest.raises(ValueError, match="optimizer is given"):
        fit(optimizer=optax.sgd(0.1), learning_rate=0.1)
    assert not fit(start=0 * A[:5]).converged
    with pytest.warns(UserWarning, match="is nan"):
        assert np.isnan(fit(np.where(VIEWS > 9, np.nan, VIEWS)).params).all()
