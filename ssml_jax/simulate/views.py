"""Raw data from the factor model (Wang, equation 4 and Section 6.1)."""

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._base import draws
from ssml_jax._base.boundary import compiled
from ssml_jax._base.checks import check_count
from ssml_jax._base.products import matmul
from ssml_jax.metric.moments import Moments, in_chunks, view_moments
from ssml_jax.simulate.model import FactorModel, class_loadings, colour_noise

_CHUNK_ENTRIES = 2**17  # Of the views drawn at a time, so that they stay in a CPU's cache.


def sample_noise(key: Array, model: FactorModel, *shape: int) -> Array:
    """Noise vectors (*shape, d)."""
    white = draws.normal(key, (*shape, len(model.loadings)), model.loadings.dtype)
    return colour_noise(model, white)


def _draw(key: Array, model: FactorModel, num_samples: int, num_views: int) -> tuple[Array, Array]:
    check_count("num_samples", num_samples)
    check_count("num_views", num_views)
    label_key, factor_key, noise_key = jax.random.split(key, 3)
    dtype, rank = model.loadings.dtype, model.loadings.shape[1]
    labels = jax.random.bernoulli(label_key, jnp.float32(0.5), (num_samples,))
    factors = draws.normal(factor_key, (num_samples, rank), dtype)
    means = jnp.where(labels[:, None], model.class_mean[None], -model.class_mean[None])
    signal = means + matmul(factors, class_loadings(model).T)
    views = signal[:, None] + sample_noise(noise_key, model, num_samples, num_views)
    return views, labels.astype(jnp.int32)


@compiled("num_samples", "num_views")
def sample_views(key: Array, model: FactorModel, *, num_samples: int, num_views: int) -> Array:
    """Views X_ij = B Z_i + noise_ij, of shape (num_samples, num_views, d) (Wang, equation 4)."""
    return _draw(key, model, num_samples, num_views)[0]


@compiled("num_samples")
def sample_labelled(key: Array, model: FactorModel, *, num_samples: int) -> tuple[Array, Array]:
    """One view of each sample, (num_samples, d), and its label (Wang, Section 6.1).

    Labels are 0 or 1 with equal chances, and class 1 has mean +B alpha. Without a shift they are
    independent of the points.
    """
    views, labels = _draw(key, model, num_samples, 1)
    return views[:, 0], labels


@compiled("num_samples", "num_views")
def sample_raw_moments(
    key: Array, model: FactorModel, *, num_samples: int, num_views: int
) -> Moments:
    """The `Moments` of raw views, drawn and merged in chunks so that memory does not grow with m.

    It has the law of `view_moments(sample_views(...))`. `sample_moments` has too, and is faster.
    """
    check_count("num_samples", num_samples)
    check_count("num_views", num_views, low=2)
    dim = len(model.loadings)

    def chunk(start: Array | int, size: int) -> Moments:
        return view_moments(_draw(jax.random.fold_in(key, start), model, size, num_views)[0])

    return in_chunks(chunk, num_samples, max(_CHUNK_ENTRIES // dim, dim, num_views) // num_views)
