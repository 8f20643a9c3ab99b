"""What the four studies share: the model, and the distances that they compare."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_float
from ssml_jax._boundary.checks import check_choice
from ssml_jax.metric.mahalanobis import Metric, equalised
from ssml_jax.metric.moments import Moments
from ssml_jax.metric.spectral import spectral_metric
from ssml_jax.simulate.exact import sample_moments
from ssml_jax.simulate.model import FactorModel, factor_model, target_metric
from ssml_jax.simulate.views import sample_raw_moments


@dataclass(frozen=True)
class Design:
    """The fixed settings of a study. The defaults are those of Wang's Section 6.1.

    Attributes:
        dim: d.
        noise: sigma^2.
        num_views: n.
        unlabelled_sizes: The values of m at which the metrics are estimated.
        sampler: "exact" draws the moments, and "raw" the views. The law is the same.

    >>> Design(dim=12).num_views
    10
    """

    dim: int = 100
    noise: float = 1.0
    num_views: int = 10
    unlabelled_sizes: tuple[int, ...] = (1000, 5000)
    sampler: str = "exact"

    def __post_init__(self) -> None:
        check_choice("sampler", self.sampler, ("exact", "raw"))
        object.__setattr__(self, "unlabelled_sizes", tuple(self.unlabelled_sizes))

    def model(
        self, key: Array, *, lam: ArrayLike, rank: int, shift: ArrayLike | None = None
    ) -> FactorModel:
        """The model with eigenvalues lam^2 (K - k + 1) / K. The paper omits the square.

        Args:
            key: Draws the directions of the factors.
            lam: The root of the largest eigenvalue.
            rank: K, the number of factors.
            shift: (K,) alpha, as in `factor_model`.

        Returns:
            A `FactorModel`.

        >>> Design(dim=12).model(jax.random.key(0), lam=2.0, rank=3).loadings.shape
        (12, 3)
        """
        lam = as_float(lam)
        eigenvalues = lam**2 * jnp.arange(rank, 0, -1, dtype=lam.dtype) / rank
        return factor_model(
            key, dim=self.dim, eigenvalues=eigenvalues, noise=self.noise, shift=shift
        )


PAPER = Design()


def distances(key: Array, model: FactorModel, design: Design = PAPER) -> dict[str, Metric]:
    """The six metrics of Wang's Section 6.1 by name, with the estimates fitted on fresh samples.

    The unlabelled samples have Gaussian factors, as in the paper's model (4). Their BB' is that of
    the mixture, and a sweep over the mixture's shift then fits each metric once in a replicate.

    Args:
        key: Draws the random numbers.
        model: A `FactorModel`.
        design: The study's fixed settings.

    Returns:
        A `Metric` for each name.

    >>> key, small = jax.random.key(0), Design(dim=12, unlabelled_sizes=(50,))
    >>> len(distances(key, small.model(key, lam=2.0, rank=3), small))
    4
    """
    unlabelled = FactorModel(model.loadings, model.noise_root, None)
    rank, sizes, n = model.loadings.shape[1], design.unlabelled_sizes, design.num_views
    weightings = ("anisotropic", "isotropic")
    keys = jax.random.split(key, len(sizes))

    def fit(moments: Moments) -> dict[str, Metric]:
        metric = spectral_metric(moments, rank=rank, weighting="anisotropic")
        return {"anisotropic": metric, "isotropic": equalised(metric)}

    draw: Any = sample_moments if design.sampler == "exact" else sample_raw_moments
    fits = [
        fit(draw(key, unlabelled, num_samples=m, num_views=n))
        for key, m in zip(keys, sizes, strict=True)
    ]

    metrics: dict[str, Metric] = {}
    for weighting in weightings:
        metrics |= {f"{weighting}_m{m}": x[weighting] for m, x in zip(sizes, fits, strict=True)}
        metrics[f"{weighting}_true"] = target_metric(model, weighting=weighting)
    return metrics
