"""What the four studies share: the model, and the distances that they compare."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from ssml_jax._boundary.casts import ArrayLike, as_float
from ssml_jax._boundary.checks import check_choice, check_count
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.eigen import top_factors
from ssml_jax._kernels.products import matmul
from ssml_jax.metric.mahalanobis import Metric, equalised
from ssml_jax.metric.spectral import spectral_metric
from ssml_jax.simulate.exact import sample_moments, sample_r_hat
from ssml_jax.simulate.model import FactorModel, factor_model, target_metric, within_unit_ball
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
        if any(count < 2 or count % 1 for count in (self.num_views, *self.unlabelled_sizes)):
            raise ValueError(f"num_views and unlabelled_sizes need whole numbers from 2 up: {self}")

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
        eigenvalues = _eigenvalues(lam, rank)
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
    unlabelled, sizes = FactorModel(model.loadings, model.noise_root, None), design.unlabelled_sizes
    draw: Any = sample_moments if design.sampler == "exact" else sample_raw_moments
    rank, fits = model.loadings.shape[1], {}
    for own_key, m in zip(jax.random.split(key, len(sizes)), sizes, strict=True):
        moments = draw(own_key, unlabelled, num_samples=m, num_views=design.num_views)
        fits[f"m{m}"] = spectral_metric(moments, rank=rank, weighting="anisotropic")
    fits["true"] = target_metric(unlabelled, weighting="anisotropic")
    flat = {f"isotropic_{name}": equalised(x) for name, x in fits.items()}
    return {f"anisotropic_{name}": x for name, x in fits.items()} | flat


def aligned_model(
    key: Array, design: Design, lam: ArrayLike, rank: int, shift: Array | None = None
) -> FactorModel:
    """`Design.model` in the basis of B, where isotropic noise gives every task the same law."""
    if np.ndim(design.noise):
        return design.model(key, lam=lam, rank=rank, shift=shift)
    check_count("rank", rank, high=design.dim, of="the dimension")
    lengths = jnp.sqrt(_eigenvalues(lam, rank))
    loadings = jnp.eye(design.dim, rank, dtype=lengths.dtype) * lengths[None]
    noise_root = jnp.sqrt(jnp.asarray(design.noise, lengths.dtype))
    shift = None if shift is None else within_unit_ball(shift.astype(lengths.dtype))
    return FactorModel(loadings, noise_root, shift)


def distance_maps(key: Array, model: FactorModel, design: Design) -> dict[str, Partial]:
    """The identity, and the transforms of the `distances` at some scale, for an `aligned_model`."""
    maps, sizes = {"euclidean": Partial(jnp.asarray)}, design.unlabelled_sizes
    if np.ndim(design.noise) or design.sampler == "raw":
        metrics = distances(key, model, design).items()
        return maps | {name: Partial(Metric.transform, x) for name, x in metrics}
    signal, noise = model.eigenvalues, model.noise_root**2
    found = {
        f"m{m}": _estimate(own_key, signal, noise, design.dim, m, design.num_views)
        for own_key, m in zip(jax.random.split(key, len(sizes)), sizes, strict=True)
    }
    return (
        maps
        | {f"anisotropic_{name}": Partial(_through, both) for name, both in found.items()}
        | {"anisotropic_true": Partial(_leading, jnp.sqrt(signal))}
        | {f"isotropic_{name}": Partial(_through, both[:1]) for name, both in found.items()}
        | {"isotropic_true": Partial(_leading, jnp.sign(signal))}
    )


def _through(factors: tuple[Array, ...], x: Array) -> Array:
    """The points times each factor in turn, so that D* and D** share a product."""
    return functools.reduce(matmul, factors, x)


def _leading(scales: Array, x: Array) -> Array:
    """In the basis of B, a target only drops and scales features."""
    z = x[..., : len(scales)]
    return z * jnp.broadcast_to(scales, z.shape)


@compiled("dim")
def _estimate(
    key: Array, signal: Array, noise: Array, dim: int, m: ArrayLike, n: ArrayLike
) -> tuple[Array, Array]:
    """R-hat's `top_factors` in one call, which compiles once for all the sizes and studies."""
    return top_factors(sample_r_hat(key, signal, noise, dim, m, n), len(signal))


def _eigenvalues(lam: ArrayLike, rank: int) -> Array:
    lam = as_float(lam)
    return lam**2 * jnp.arange(rank, 0, -1, dtype=lam.dtype) / rank
