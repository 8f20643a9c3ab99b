"""Learn a distance from repeated views, and check the theory by simulation.

Every routine is a pure function for one replicate, and `sweep` is that function under `vmap`.
"""

import importlib
from typing import Any

from ssml_jax import laws, studies, theory, verdicts
from ssml_jax._boundary.cache import cache_compilations
from ssml_jax.hilbert.certificate import Certificate, certify
from ssml_jax.hilbert.certified import CertifiedClustering, certified_kmeans
from ssml_jax.hilbert.curve_gaps import CurveModel, curve_model
from ssml_jax.hilbert.curves import l2_gram, l2_points, sobolev_gram, sobolev_points
from ssml_jax.hilbert.features import KernelFeatures, nystrom_features
from ssml_jax.hilbert.gram import linear_gram, polynomial_gram, rbf_gram
from ssml_jax.hilbert.rounding import Rounding, round_membership
from ssml_jax.hilbert.sdp import sdp_kmeans
from ssml_jax.hilbert.solution import SDPClustering
from ssml_jax.hilbert.subsets import CertifiedGap, certified_gap
from ssml_jax.learning.encoder import EncoderFit, fit_encoder, view_correlations
from ssml_jax.learning.fit import MetricFit, fit_metric
from ssml_jax.learning.losses import (
    contrastive_loss,
    info_nce_loss,
    isotropic_factor,
    linear_loss,
    n_pair_loss,
    spectral_contrastive_loss,
    triplet_loss,
)
from ssml_jax.learning.training import TrainingState
from ssml_jax.matching.calibration import HeldOutScores, false_accept_threshold
from ssml_jax.matching.gallery import Gallery, enroll, recognise
from ssml_jax.matching.gaps import Completion, complete_rows, fill_gaps
from ssml_jax.matching.marginals import Marginals, normal_marginals
from ssml_jax.matching.model import SubjectModel, match_scores, subject_model
from ssml_jax.matching.selection import ModelSelection, select_subject_model
from ssml_jax.metric.angles import principal_angles
from ssml_jax.metric.description import (
    Reliability,
    feature_importances,
    reliability,
    repeats_needed,
)
from ssml_jax.metric.images import shifted_views
from ssml_jax.metric.mahalanobis import Metric, as_metric, metric_error
from ssml_jax.metric.moments import (
    Moments,
    group_moments,
    merge_moments,
    signal_covariance,
    view_moments,
)
from ssml_jax.metric.rank import RankChoice, choose_rank
from ssml_jax.metric.selection import MetricSelection, select_metric
from ssml_jax.metric.spectral import spectral_metric
from ssml_jax.metric.validation import ValidationScores
from ssml_jax.metric.wide import wide_spectral_metric
from ssml_jax.montecarlo.plan_sweep import SweepPlan, plan_sweep
from ssml_jax.montecarlo.pure import pure_sweep, run_replicate
from ssml_jax.montecarlo.results.result import SweepResult
from ssml_jax.montecarlo.store.batches import load_sweep
from ssml_jax.montecarlo.sweep import sweep
from ssml_jax.simulate.curves import CurveMixture, curve_mixture, sample_curves
from ssml_jax.simulate.exact import sample_moments
from ssml_jax.simulate.mixture import sample_mixture
from ssml_jax.simulate.model import FactorModel, factor_model, target_metric
from ssml_jax.simulate.views import (
    sample_classes,
    sample_labelled,
    sample_raw_moments,
    sample_subjects,
    sample_views,
)
from ssml_jax.tasks.cluster_count import ClusterPath, choose_num_clusters
from ssml_jax.tasks.energy import EnergyTest, energy_statistic, energy_test
from ssml_jax.tasks.identification import identification_threshold, identify
from ssml_jax.tasks.kmeans import Clustering, kmeans, lloyd
from ssml_jax.tasks.knn import knn_predict
from ssml_jax.tasks.misclustering import misclustering_rate
from ssml_jax.tasks.permanova.analysis import Permanova, permanova
from ssml_jax.tasks.permanova.permutations import holm_adjusted
from ssml_jax.tasks.verification import Verification, verification_scores

__version__ = "0.4.0"


def __getattr__(name: str) -> Any:
    """`plot` and `estimators` need the optional packages, so they are imported on first use."""
    if name not in ("plot", "estimators"):
        raise AttributeError(f"module 'ssml_jax' has no attribute {name!r}")
    return importlib.import_module(f"ssml_jax.{name}")


__all__ = [
    "Certificate",
    "CertifiedClustering",
    "CertifiedGap",
    "ClusterPath",
    "Clustering",
    "Completion",
    "CurveMixture",
    "CurveModel",
    "EncoderFit",
    "EnergyTest",
    "FactorModel",
    "Gallery",
    "HeldOutScores",
    "KernelFeatures",
    "Marginals",
    "Metric",
    "MetricFit",
    "MetricSelection",
    "ModelSelection",
    "Moments",
    "Permanova",
    "RankChoice",
    "Reliability",
    "Rounding",
    "SDPClustering",
    "SubjectModel",
    "SweepPlan",
    "SweepResult",
    "TrainingState",
    "ValidationScores",
    "Verification",
    "as_metric",
    "cache_compilations",
    "certified_gap",
    "certified_kmeans",
    "certify",
    "choose_num_clusters",
    "choose_rank",
    "complete_rows",
    "contrastive_loss",
    "curve_mixture",
    "curve_model",
    "energy_statistic",
    "energy_test",
    "enroll",
    "factor_model",
    "false_accept_threshold",
    "feature_importances",
    "fill_gaps",
    "fit_encoder",
    "fit_metric",
    "group_moments",
    "holm_adjusted",
    "identification_threshold",
    "identify",
    "info_nce_loss",
    "isotropic_factor",
    "kmeans",
    "knn_predict",
    "l2_gram",
    "l2_points",
    "laws",
    "linear_gram",
    "linear_loss",
    "lloyd",
    "load_sweep",
    "match_scores",
    "merge_moments",
    "metric_error",
    "misclustering_rate",
    "n_pair_loss",
    "normal_marginals",
    "nystrom_features",
    "permanova",
    "plan_sweep",
    "polynomial_gram",
    "principal_angles",
    "pure_sweep",
    "rbf_gram",
    "recognise",
    "reliability",
    "repeats_needed",
    "round_membership",
    "run_replicate",
    "sample_classes",
    "sample_curves",
    "sample_labelled",
    "sample_mixture",
    "sample_moments",
    "sample_raw_moments",
    "sample_subjects",
    "sample_views",
    "sdp_kmeans",
    "select_metric",
    "select_subject_model",
    "shifted_views",
    "signal_covariance",
    "sobolev_gram",
    "sobolev_points",
    "spectral_contrastive_loss",
    "spectral_metric",
    "studies",
    "subject_model",
    "sweep",
    "target_metric",
    "theory",
    "triplet_loss",
    "verdicts",
    "verification_scores",
    "view_correlations",
    "view_moments",
    "wide_spectral_metric",
]
