"""Pictures. Each function draws on `ax`, or on new axes, and returns them."""

try:
    from ssml_jax.plot.clusters import cluster_path, curves
    from ssml_jax.plot.errors import detection_errors
    from ssml_jax.plot.fits import convergence, distances, embedding, membership, spectrum
    from ssml_jax.plot.over_steps import trajectories
    from ssml_jax.plot.phases import heatmap
    from ssml_jax.plot.sweeps import qq, sweep, zip_plot
except ModuleNotFoundError as error:
    raise ImportError(
        f"ssml_jax.plot needs {error.name}: install ssml_jax's `full` extra"
    ) from error

__all__ = [
    "cluster_path",
    "convergence",
    "curves",
    "detection_errors",
    "distances",
    "embedding",
    "heatmap",
    "membership",
    "qq",
    "spectrum",
    "sweep",
    "trajectories",
    "zip_plot",
]
