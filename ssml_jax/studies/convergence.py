"""Do Wang's three losses converge to BB' / ||BB'||_F? One replicate of that question."""

import jax
from jax import Array

from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.jit import compiled
from ssml_jax.learning.fit import fit_metric
from ssml_jax.metric.mahalanobis import metric_error
from ssml_jax.metric.moments import view_moments
from ssml_jax.metric.spectral import spectral_metric
from ssml_jax.simulate.model import factor_model, target_metric
from ssml_jax.simulate.views import sample_views


@compiled("num_samples", "num_views", "dim")
def loss_convergence(
    key: Array,
    *,
    num_samples: int,
    num_views: int = 2,
    dim: int = 10,
    eigenvalues: ArrayLike = (4.0, 2.0, 1.0),
    noise: ArrayLike = 1.0,
    margin: ArrayLike | None = None,
) -> dict[str, Array]:
    """How far each loss's fit, and the spectral estimate, is from M* = BB' / ||BB'||_F.

    All four learn from the same views, under the constraint ||M||_F <= 1 (Wang, Section 3.1). At
    the default margins every distance falls as m^(-1/2). At a small margin those of the losses
    level off, because their target is then `theory.loss_minimiser` and not M*.

    Args:
        key: Draws the model, the views and the fits' minibatches.
        num_samples: m, the number of subjects, which is at least 4.
        num_views: n, the number of views of each.
        dim: d, the number of features.
        eigenvalues: (K,) those of BB'.
        noise: The noise, as in `factor_model`.
        margin: The losses' margin or temperature. The default is that of `fit_metric`.

    Returns:
        The Frobenius distances "contrastive", "triplet", "n_pair" and "spectral".

    >>> errors = loss_convergence(jax.random.key(0), num_samples=2000)
    >>> bool(errors["triplet"] < 2 * errors["spectral"] < 0.4)
    True
    """
    model_key, data_key, fit_key = jax.random.split(key, 3)
    model = factor_model(model_key, dim=dim, eigenvalues=eigenvalues, noise=noise)
    views = sample_views(data_key, model, num_samples=num_samples, num_views=num_views)
    rank, weighting = model.loadings.shape[1], "anisotropic"
    metrics = {
        loss: fit_metric(
            fit_key, views, rank=rank, loss=loss, weighting=weighting, margin=margin
        ).metric
        for loss in ("contrastive", "triplet", "n_pair")
    }
    metrics["spectral"] = spectral_metric(view_moments(views), rank=rank, weighting=weighting)
    target = target_metric(model, weighting=weighting)
    return {name: metric_error(metric, target) for name, metric in metrics.items()}
