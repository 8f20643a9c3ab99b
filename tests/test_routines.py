"""Every public pure routine: eagerly, under jit and vmap, and exported for accelerators."""

import functools
import inspect
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from absl.testing import parameterized

import ssml_jax as sj
from ssml_jax import studies, theory
from tests.helpers import KEY, assert_trees_close, blobs

GROUPS, LABELS = np.arange(24, dtype=np.int32) // 3, np.arange(24, dtype=np.int32) % 2
GRID = np.float32([0, 0.1, 0.3, 0.4, 0.8, 1])
SMALL = studies.Design(dim=12, unlabelled_sizes=(50,))
RBF = functools.partial(sj.rbf_gram, bandwidth=4.0)
SIZES = {"dim": 9, "noise": 1.0, "num_views": 3}


def views(x):
    return x.reshape(8, 3, 6)


def spectrum(x):
    return 1 + x[0, :2] ** 2


def model(x):
    shift = np.float32([0.5, 0.1])
    return sj.factor_model(KEY, dim=6, eigenvalues=spectrum(x), noise=1 + x[1] ** 2, shift=shift)


def gaussian(x):
    return sj.factor_model(KEY, dim=6, eigenvalues=spectrum(x), noise=1 + x[1] ** 2)


def metric(x):
    return sj.target_metric(model(x), weighting="anisotropic")


def subjects(x):
    return sj.subject_model(x, GROUPS, num_groups=8)


def with_gaps(x):
    return x.at[1, 2].set(np.nan)


def gallery(x):
    return sj.enroll(subjects(x), x, GROUPS, num_groups=8)


def mixture(x):
    return sj.curve_mixture(GRID, x[:2], spectrum=spectrum(x), noise=0.1)


def solved(x, cuts=False):
    result = sj.sdp_kmeans(KEY, sj.linear_gram(x), num_clusters=2, cuts=cuts)
    return result.inertia, result.lower_bound, result.labels == result.labels[0], result.tight


def used(metric, x):
    return metric.matrix, metric.distance(x[0], x[1]), jnp.abs(metric.transform(x))


CASES = {
    "choose_num_clusters": lambda x: sj.choose_num_clusters(KEY, x, max_clusters=3, num_starts=4),
    "curve_model": lambda x: sj.curve_model(with_gaps(x), GRID).complete(with_gaps(x)),
    "cuts": lambda x: solved(x, cuts=True),
    "subject_model": lambda x: subjects(x).variances,
    "match_scores": lambda x: sj.match_scores(subjects(x), x, x[:2], counts=[1, 3]),
    "select_subject_model": lambda x: (
        sj.select_subject_model(
            KEY, x, np.arange(24, dtype=np.int32) // 2, num_groups=12, shrinkage=0.5
        ).auc
    ),
    "enroll": lambda x: gallery(x).anchors,
    "recognise": lambda x: sj.recognise(subjects(x), gallery(x), x, threshold=0.0),
    "false_accept_threshold": lambda x: sj.false_accept_threshold(x, 0.1),
    "fill_gaps": lambda x: sj.fill_gaps(subjects(x), with_gaps(x)),
    "complete_rows": lambda x: sj.complete_rows(KEY, with_gaps(x), GROUPS, num_groups=8).rows,
    "normal_marginals": lambda x: sj.normal_marginals(x).transform(x + 0.1),
    "reliability": lambda x: sj.reliability(x, GROUPS, num_groups=8),
    "repeats_needed": lambda x: sj.repeats_needed(1 / (1 + x**2), 0.8),
    "feature_importances": lambda x: sj.feature_importances(metric(x), x[0]),
    "holm_adjusted": lambda x: sj.holm_adjusted(1 / (1 + x[0] ** 2)),
    "permanova": lambda x: sj.permanova(
        KEY, x, LABELS, num_labels=2, groups=GROUPS, num_groups=8, covariates=x[:, :1] ** 2
    ),
    "certified_kmeans": lambda x: sj.certified_kmeans(KEY, x, num_clusters=2, max_points=9).gap,
    "certified_gap": lambda x: sj.certified_gap(KEY, x, LABELS, num_clusters=2, group_size=12),
    "certify": lambda x: sj.certify(x, LABELS, num_clusters=2),
    "choose_rank": lambda x: sj.choose_rank(KEY, x, GROUPS, num_groups=8),
    "contrastive_loss": lambda x: sj.contrastive_loss(x[0], x[1]),
    "curve_mixture": mixture,
    "energy_statistic": lambda x: sj.energy_statistic(x, LABELS),
    "energy_test": lambda x: sj.energy_test(KEY, x, LABELS, exponent=1, num_permutations=19),
    "factor_model": model,
    "fit_metric": lambda x: (
        sj.fit_metric(KEY, views(x), rank=2, weighting="isotropic", num_steps=3).losses
    ),
    "fit_metric_fresh": lambda x: (
        sj.fit_metric(
            KEY,
            lambda key, count: views(x)[jax.random.randint(key, (count,), 0, 8, jnp.int32)],
            rank=2,
            weighting="anisotropic",
            init=x[:2].T,
            record=jnp.square,
            batch_size=64,
            num_steps=3,
        ).history
    ),
    "principal_angles": lambda x: sj.principal_angles(metric(x), sj.as_metric(factor=x[:3].T)),
    "learning_curves": lambda x: theory.learning_curves(
        spectrum(x), noise=1.0, start=0.01, time=x[1] ** 2
    ),
    "fit_encoder": lambda x: sj.fit_encoder(
        KEY,
        x,
        lambda w, x: jnp.tanh(jnp.dot(x, w, precision="highest")),
        x[:2].T / 9,
        groups=GROUPS,
        num_steps=3,
    ),
    "info_nce_loss": lambda x: sj.info_nce_loss(x, x**2),
    "as_metric": lambda x: (sj.as_metric(factor=x[:2].T).matrix, sj.as_metric(matrix=x[:6]).matrix),
    "sample_mixture": lambda x: sj.sample_mixture(
        KEY, num_samples=5, dim=3, num_clusters=2, separation=x[0, 0] ** 2
    ),
    "factor_threshold": lambda x: theory.factor_threshold(rank=1, num_samples=9 + x**2, **SIZES),
    "factor_overlap": lambda x: theory.factor_overlap(spectrum(x), num_samples=9, **SIZES),
    "metric_error": lambda x: sj.metric_error(metric(x), metric(x + 1)),
    "spectral_contrastive_loss": lambda x: sj.spectral_contrastive_loss(x, x + 1),
    "view_correlations": lambda x: sj.view_correlations(x, x**2),
    "encoder_spectrum": lambda x: theory.encoder_spectrum(gaussian(x), count=4),
    "loss_minimiser": lambda x: (
        theory.loss_minimiser(gaussian(x), loss="triplet", margin=1.0).matrix
    ),
    "population_loss": lambda x: theory.population_loss(gaussian(x), metric(x), loss="contrastive"),
    "group_moments": lambda x: sj.group_moments(x, GROUPS, num_groups=8),
    "identification_threshold": lambda x: sj.identification_threshold(x, x[::-1], level=0.2),
    "identify": lambda x: sj.identify(x, x[0], threshold=50.0),
    "isotropic_factor": sj.isotropic_factor,
    "kmeans": lambda x: sj.kmeans(KEY, x, num_clusters=2).inertia,
    "knn_predict": lambda x: sj.knn_predict(x, LABELS, x + 1, num_neighbors=3, num_classes=2),
    "l2_gram": lambda x: sj.l2_gram(x, GRID),
    "l2_points": lambda x: sj.l2_points(x, GRID),
    "linear_gram": sj.linear_gram,
    "linear_loss": lambda x: sj.linear_loss(x[0], x[1]),
    "lloyd": lambda x: sj.lloyd(x, x[:3]),
    "merge_moments": lambda x: sj.merge_moments(*(sj.view_moments(views(v)) for v in (x, x**2))),
    "misclustering_rate": lambda x: sj.misclustering_rate(x[:, 0] > 1, LABELS, num_clusters=3),
    "n_pair_loss": lambda x: sj.n_pair_loss(x[:, 0], x),
    "nystrom_features": lambda x: sj.linear_gram(
        sj.nystrom_features(KEY, x, kernel=RBF, num_features=2).points
    ),
    "polynomial_gram": lambda x: sj.polynomial_gram(x, degree=2),
    "pure_sweep": lambda x: sj.pure_sweep(
        lambda key, r: {"x": r * jax.random.normal(key, dtype=r.dtype)},
        KEY,
        num_replicates=3,
        grid={"r": x[0]},
    ),
    "rbf_gram": lambda x: sj.rbf_gram(x, bandwidth=2.0),
    "round_membership": lambda x: sj.round_membership(sj.linear_gram(x)),
    "sample_classes": lambda x: sj.sample_classes(
        KEY, gaussian(x), class_sizes=(2, 3), class_means=x[:2, :2]
    ),
    "sample_subjects": lambda x: sj.sample_subjects(
        KEY, model(x), view_counts=[2, 1], view_correlation=0.3
    ),
    "sample_curves": lambda x: sj.sample_curves(KEY, mixture(x), cluster_sizes=(2, 3)),
    "sample_labelled": lambda x: sj.sample_labelled(KEY, model(x), num_samples=5),
    "sample_moments": lambda x: sj.sample_moments(KEY, model(x), num_samples=9, num_views=3),
    "sample_raw_moments": lambda x: sj.sample_raw_moments(
        KEY, model(x), num_samples=9, num_views=3
    ),
    "sample_views": lambda x: sj.sample_views(KEY, model(x), num_samples=4, num_views=2),
    "sdp_kmeans": solved,
    "select_metric": lambda x: sj.select_metric(
        KEY, x, np.arange(24, dtype=np.int32) // 2, num_groups=12
    ),
    "shifted_views": lambda x: sj.shifted_views(x.reshape(4, 6, 6)),
    "signal_covariance": lambda x: sj.signal_covariance(sj.view_moments(views(x))),
    "sobolev_gram": lambda x: sj.sobolev_gram(x, GRID),
    "sobolev_points": lambda x: jnp.abs(sj.sobolev_points(x, GRID)),
    "spectral_metric": lambda x: used(
        sj.spectral_metric(sj.view_moments(views(x)), rank=2, weighting="whitened"), x
    ),
    "target_metric": metric,
    "triplet_loss": lambda x: sj.triplet_loss(x[0], x[1]),
    "verification_scores": lambda x: sj.verification_scores(x, GROUPS),
    "view_moments": lambda x: sj.view_moments(views(x)),
    "wide_spectral_metric": lambda x: sj.wide_spectral_metric(
        x.T, GROUPS[:6], num_groups=2, rank=1
    ),
    "bayes_error": lambda x: theory.bayes_error(model(x)),
    "centroid_error": lambda x: theory.centroid_error(model(x), metric(x)),
    "chi_square_tail": lambda x: theory.chi_square_tail(3.0, spectrum(x)),
    "detection_radius": lambda x: theory.detection_radius(model(x), metric(x)),
    "energy_power": lambda x: theory.energy_power(model(x), None, num_samples=9),
    "estimation_error": lambda x: theory.estimation_error(spectrum(x), num_samples=9, **SIZES),
    "hanson_wright_bound": lambda x: theory.hanson_wright_bound(9.0, x[:6], spectrum(x)),
    "identification_power": lambda x: theory.identification_power(
        model(x), None, difference=x[2, :2]
    ),
    "kmeans_rate": lambda x: theory.kmeans_rate(model(x), None, num_samples=9),
    "kmeans_required_signal": lambda x: theory.kmeans_required_signal(
        model(x), None, num_samples=9
    ),
    "knn_rate": lambda x: theory.knn_rate(num_samples=spectrum(x), dim=2),
    "minimax_rate": lambda x: theory.minimax_rate(spectrum(x), num_samples=9, **SIZES),
    "quadratic_form_mean": lambda x: theory.quadratic_form_mean(x[:6], spectrum(x)),
    "quadratic_form_variance": lambda x: theory.quadratic_form_variance(x[:6], spectrum(x)),
    "recovery_separation": lambda x: theory.recovery_separation(
        num_samples=9, dim=spectrum(x), num_clusters=2
    ),
    "recovery_snr": lambda x: theory.recovery_snr(num_samples=9, min_cluster_size=spectrum(x)),
    "samples_for_error": lambda x: theory.samples_for_error(spectrum(x), error=0.01, **SIZES),
    "samples_for_power": lambda x: theory.samples_for_power(model(x), None),
    "squared_snr": lambda x: theory.squared_snr(x[:2], spectrum(x), min_cluster_size=9),
    "upper_rate": lambda x: theory.upper_rate(spectrum(x), num_samples=9, **SIZES),
    "views_for_error": lambda x: theory.views_for_error(
        spectrum(x), error=0.01, dim=9, noise=1.0, num_samples=99
    ),
}
# A sweep already holds these to vmap, and they are slow to compile.
STUDIES = {
    "classification": functools.partial(studies.classification, num_samples=40, num_queries=9),
    "clustering": functools.partial(studies.clustering, num_samples=40),
    "distances": lambda key, r, lam, design: studies.distances(
        key, design.model(key, lam=lam, rank=2), design
    ),
    "identification": lambda key, r, **options: studies.identification(
        key, separation=r, **options
    ),
    "loss_convergence": lambda key, r, lam, design: studies.loss_convergence(
        key, num_samples=20, eigenvalues=lam[None], noise=r
    ),
    "spread_over": lambda key, r, lam, design: studies.spread_over(r, 1, 3),
    "under_each": lambda key, r, lam, design: studies.under_each(
        lambda f: f(jnp.stack([r, lam])).sum(), {"across": sj.as_metric(factor=jnp.stack([r, lam]))}
    ),
    "two_sample": functools.partial(studies.two_sample, num_samples=40),
}
EXPORTED = CASES | {
    name: lambda x, study=study: study(KEY, r=x[0, 0], lam=x[0, 1], design=SMALL)
    for name, study in STUDIES.items()
}


def test_every_public_routine_has_a_case():
    public = {
        name
        for module in (sj, theory, studies)
        for name in module.__all__
        if inspect.isfunction(getattr(module, name))
    }
    assert public - set(EXPORTED) == {
        "sweep",
        "plan_sweep",
        "load_sweep",
        "run_replicate",
        "cache_compilations",
    }


BATCH = np.stack([blobs(seed, 24, clusters=2, dim=6, separation=12)[0] for seed in (0, 1)])
CORE = "spectral_metric", "energy_statistic", "lloyd", "knn_predict", "triplet_loss", "pure_sweep"
COSTLY_CORE = "energy_test", "fit_metric", "sdp_kmeans"


def check(routine, variant):
    loop = [routine(jnp.asarray(x)) for x in BATCH]
    assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(loop))
    stacked = jax.tree.map(lambda *x: np.stack(x), *loop)
    assert_trees_close(variant(jax.vmap(routine))(jnp.asarray(BATCH)), stacked, 2e-3)


@pytest.mark.quick
class TestVariants(chex.TestCase):
    """The loop is eager. An eager `vmap` is one more compilation, so only a few routines get it."""

    @chex.variants(with_jit=True, without_jit=True)
    @parameterized.named_parameters((name, CASES[name]) for name in CORE)
    def test_vmap_agrees_with_a_loop(self, routine):
        check(routine, self.variant)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.quick] * (name in COSTLY_CORE))
        for name in CASES
        if name not in CORE
    ],
)
def test_a_compiled_vmap_agrees_with_an_eager_loop(name):
    check(CASES[name], jax.jit)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPORTED)
def test_lowers_for_accelerators_in_full_float32(name, x64):
    def leaves(x):
        return jax.tree.leaves(EXPORTED[name](x))

    traced = jax.jit(leaves).trace(jax.ShapeDtypeStruct((24, 6), np.float32))
    text = "".join(traced.lower(lowering_platforms=(x,)).as_text() for x in ("cuda", "tpu"))
    assert "callback" not in text
    # optax's matching and L-BFGS, and the coefficients of a TPU's SVD, are in the default float.
    if name not in ("misclustering_rate", "loss_minimiser", "principal_angles"):
        assert not re.findall(r".*tensor<(?:\d+x)+(?:complex<)?f64.*", text)[:3]
    for product in re.findall(r".*stablehlo\.dot_general.*f32.*", text):
        assert "HIGHEST, HIGHEST" in product


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["certified_gap", "certify", "cuts", "kmeans", "lloyd", "sdp_kmeans"]
)
def test_the_gradient_of_an_inertia_and_its_tight_bound_is_twice_the_residuals(name):
    x, labels = blobs(0, 24, clusters=2, dim=6, separation=12)
    result = {"lloyd": lambda x: sj.lloyd(x, x[:2])}.get(name, CASES[name])

    def inertias(x):
        found = result(x)
        return (
            jnp.stack(found[:2]).mean()
            if isinstance(found, tuple)
            else getattr(found, "inertia", found)
        )

    residuals = x - np.stack([x[labels == k].mean(axis=0) for k in (0, 1)])[labels]
    np.testing.assert_allclose(jax.jit(jax.grad(inertias))(x), 2 * residuals, atol=0.02)
