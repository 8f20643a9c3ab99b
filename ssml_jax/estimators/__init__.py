"""scikit-learn estimators, for data as people hold it. docs/own-data.md shows their use."""

try:
    from ssml_jax.estimators.comparison import GroupComparison, compare_groups
    from ssml_jax.estimators.saving import load_matcher, load_metric, save_matcher, save_metric
    from ssml_jax.estimators.sdp_kmeans import SDPKMeans
    from ssml_jax.estimators.spectral_metric import SpectralMetric
    from ssml_jax.estimators.subject_matcher import SubjectMatcher
except ModuleNotFoundError as error:
    raise ImportError(
        f"ssml_jax.estimators needs {error.name}: install ssml_jax's `full` extra"
    ) from error

__all__ = [
    "GroupComparison",
    "SDPKMeans",
    "SpectralMetric",
    "SubjectMatcher",
    "compare_groups",
    "load_matcher",
    "load_metric",
    "save_matcher",
    "save_metric",
]
