"""What the theorems predict, as pure functions. docs/theory.md maps them to the papers."""

from ssml_jax.theory.detection import factor_overlap, factor_threshold
from ssml_jax.theory.dynamics import learning_curves
from ssml_jax.theory.estimation import (
    estimation_error,
    minimax_rate,
    samples_for_error,
    upper_rate,
    views_for_error,
)
from ssml_jax.theory.hanson_wright import (
    hanson_wright_bound,
    quadratic_form_mean,
    quadratic_form_variance,
)
from ssml_jax.theory.minimisers import encoder_spectrum, loss_minimiser
from ssml_jax.theory.population import population_loss
from ssml_jax.theory.power import (
    detection_radius,
    energy_power,
    identification_power,
    samples_for_power,
)
from ssml_jax.theory.quadratic import chi_square_tail
from ssml_jax.theory.rates import (
    bayes_error,
    centroid_error,
    kmeans_rate,
    kmeans_required_signal,
    knn_rate,
)
from ssml_jax.theory.recovery import recovery_separation, recovery_snr, squared_snr

__all__ = [
    "bayes_error",
    "centroid_error",
    "chi_square_tail",
    "detection_radius",
    "encoder_spectrum",
    "energy_power",
    "estimation_error",
    "factor_overlap",
    "factor_threshold",
    "hanson_wright_bound",
    "identification_power",
    "kmeans_rate",
    "kmeans_required_signal",
    "knn_rate",
    "learning_curves",
    "loss_minimiser",
    "minimax_rate",
    "population_loss",
    "quadratic_form_mean",
    "quadratic_form_variance",
    "recovery_separation",
    "recovery_snr",
    "samples_for_error",
    "samples_for_power",
    "squared_snr",
    "upper_rate",
    "views_for_error",
]
