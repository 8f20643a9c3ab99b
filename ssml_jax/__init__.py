"""Learn a distance from repeated views, and check the theory by simulation.

Every routine is a pure function for one replicate, and `sweep` is that function under `vmap`.
"""

from ssml_jax import studies, theory
from ssml_jax.metric.fit import MetricFit, fit_metric
from ssml_jax.metric.images import shifted_views
from ssml_jax.metric.losses import (
    anisotropic_factor,
    contrastive_loss,
    isotropic_factor,
    linear_loss,
    n_pair_loss,
    triplet_loss,
)
from ssml_jax.metric.mahalanobis import Metric
from ssml_jax.metric.moments import (
    Moments,
    group_moments,
    merge_moments,
    signal_covariance,
    view_moments,
)
from ssml_jax.metric.spectral import spectral_metric
from ssml_jax.montecarlo.pure import pure_sweep
from ssml_jax.montecarlo.result import SweepResult
from ssml_jax.montecarlo.sweep import sweep
from ssml_jax.simulate.exact import sample_moments
from ssml_jax.simulate.model import FactorModel, factor_model, target_metric
from ssml_jax.simulate.views import sample_labelled, sample_raw_moments, sample_views
from ssml_jax.tasks.energy import EnergyTest, energy_statistic, energy_test
from ssml_jax.tasks.identification import identification_threshold, identify
from ssml_jax.tasks.kmeans import Clustering, kmeans, lloyd, misclustering_rate
from ssml_jax.tasks.knn import knn_predict

__all__ = [
    "Clustering",
    "EnergyTest",
    "FactorModel",
    "Metric",
    "MetricFit",
    "Moments",
    "SweepResult",
    "anisotropic_factor",
    "contrastive_loss",
    "energy_statistic",
    "energy_test",
    "factor_model",
    "fit_metric",
    "group_moments",
    "identification_threshold",
    "identify",
    "isotropic_factor",
    "kmeans",
    "knn_predict",
    "linear_loss",
    "lloyd",
    "merge_moments",
    "misclustering_rate",
    "n_pair_loss",
    "pure_sweep",
    "sample_labelled",
    "sample_moments",
    "sample_raw_moments",
    "sample_views",
    "shifted_views",
    "signal_covariance",
    "spectral_metric",
    "studies",
    "sweep",
    "target_metric",
    "theory",
    "triplet_loss",
    "view_moments",
]
