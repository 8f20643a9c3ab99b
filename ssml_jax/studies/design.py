"""What the four studies share: the model, and the distances that they compare."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_float
from ssml_jax._boundary.checks import check_choice, check_count
from ssml_jax.metric.mahalanobis import Metric
from ssml_jax.metric.spectral import spectral_metric
from ssml_jax.simulate.exact import sample_moments
from ssml_jax.simulate.model import FactorModel, factor_model, target_metric
from ssml_jax.simulate.views import sample_raw_moments

T = TypeVar("T")
Transform = Callable[[Array], Array]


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
        self,
        key: Array,
        *,
        lam: ArrayLike,
        rank: int,
        shift: ArrayLike | None = None,
        aligned: bool = False,
    ) -> FactorModel:
        """The model with eigenvalues lam^2 (K - k + 1) / K. The paper omits the square.

        Args:
            key: Draws the directions of the factors.
            lam: The root of the largest eigenvalue.
            rank: K, the number of factors.
            shift: (K,) alpha, as in `factor_model`.
            aligned: If the noise is one number, put the factors along the first axes. Every task
                then has the same law, and a sweep makes the model only once.

        >>> Design(dim=12).model(jax.random.key(0), lam=2.0, rank=3).loadings.shape
        (12, 3)
        """
        check_count("rank", rank, high=self.dim, of="the dimension")
        lam, directions = as_float(lam), None
        eigenvalues = lam**2 * np.arange(rank, 0, -1, dtype=lam.dtype) / rank
        if aligned and np.ndim(self.noise) == 0:
            key, directions = jax.random.key(0), np.eye(self.dim, rank, dtype=lam.dtype)
        return factor_model(
            key,
            dim=self.dim,
            eigenvalues=eigenvalues,
            noise=self.noise,
            shift=shift,
            directions=directions,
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
    keys = jax.random.split(key, len(sizes))

    def fit(key: Array, m: Any) -> Metric:
        draw: Any = sample_moments if design.sampler == "exact" else sample_raw_moments
        moments = draw(key, unlabelled, num_samples=m, num_views=design.num_views)
        return spectral_metric(moments, rank=model.loadings.shape[1], weighting="anisotropic")

    if design.sampler == "exact":  # Its m is traced, so the sizes can go together.
        stack = jax.vmap(fit)(keys, jnp.asarray(sizes, model.loadings.dtype))
        fits = {f"m{m}": jax.tree.map(operator.itemgetter(i), stack) for i, m in enumerate(sizes)}
    else:
        fits = {f"m{m}": fit(key, m) for key, m in zip(keys, sizes, strict=True)}
    fits["true"] = target_metric(unlabelled, weighting="anisotropic")
    flat = {f"isotropic_{name}": x.equalised() for name, x in fits.items()}
    return {f"anisotropic_{name}": x for name, x in fits.items()} | flat


def under_each(
    task: Callable[[Transform], T], metrics: dict[str, Metric], *, together: bool = False
) -> dict[str, T]:
    """A task's result under the Euclidean distance, and under each of the metrics.

    Args:
        task: Gets the function that maps points to where their Euclidean distance is the metric's.
        metrics: By name, as from `distances`. They have one shape, so the task compiles once.
        together: Run the metrics under `vmap` on a CPU too, as on an accelerator. They then share
            whatever in the task does not depend on them. A task that iterates is faster in turn.

    Returns:
        The results by name, with "euclidean" first.

    >>> metrics = {"across": as_metric(factor=[1.0, 0.0])}
    >>> lengths = under_each(lambda f: jnp.linalg.norm(f(jnp.array([3.0, 4.0]))), metrics)
    >>> {name: float(x) for name, x in lengths.items()}
    {'euclidean': 5.0, 'across': 3.0}
    """

    def under(metric: Metric) -> T:
        return task(metric.transform)

    stack = jax.tree.map(lambda *x: jnp.stack(x), *metrics.values())
    at_once, in_turn = jax.vmap(under), functools.partial(jax.lax.map, under)
    found = (
        at_once(stack)
        if together
        else jax.lax.platform_dependent(stack, cpu=in_turn, default=at_once)
    )
    each = (jax.tree.map(operator.itemgetter(i), found) for i in range(len(metrics)))
    return {"euclidean": task(jnp.asarray)} | dict(zip(metrics, each, strict=True))


def spread_over(length: ArrayLike, start: int, stop: int, rank: int = 10) -> Array:
    """A vector of factors with this length, as the paper's alpha and Z1 - Z2 are.

    Args:
        length: Its Euclidean length.
        start: The first factor that has a share, counting from 0.
        stop: The one after the last. The shares are equal.
        rank: K, the number of factors.

    Returns:
        (K,) the vector.

    >>> spread_over(2.0, 0, 4, rank=5).tolist()
    [1.0, 1.0, 1.0, 1.0, 0.0]
    """
    check_count("stop", stop, low=start + 1, high=rank, of="the rank")
    entry, places = as_float(length) / math.sqrt(stop - start), np.arange(rank)
    return jnp.where((start <= places) & (places < stop), entry, 0)
