"""Raw data from the factor model (Wang, equation 4 and Section 6.1), and from models beyond it."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._boundary.arguments import is_traced
from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.checks import check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels import draws
from ssml_jax._kernels.guards import only_if
from ssml_jax._kernels.products import matmul
from ssml_jax._kernels.subjects import group_sums
from ssml_jax.metric.moments import Moments, in_chunks, view_moments
from ssml_jax.simulate.laws import Law, draw
from ssml_jax.simulate.model import FactorModel, class_loadings, colour_noise

_CHUNK_ENTRIES = 2**17  # The entries drawn at a time, so that they stay in a CPU's cache.
_LAWS = ("noise_law", "factor_law")


def sample_noise(key: Array, model: FactorModel, *shape: int, law: Law | None = None) -> Array:
    """Noise vectors (*shape, d)."""
    b = model.loadings
    return colour_noise(model, draw("noise_law", law, key, (*shape, len(b)), b.dtype, stream=2))


@dataclass(frozen=True)
class _Source:
    """A model, and the ways in which the draws depart from Gaussian and independent ones."""

    model: FactorModel
    noise_law: Law | None
    factor_law: Law | None
    correlation: ArrayLike | None = None

    def of_subjects(self, key: Array, count: int) -> tuple[Array, Array]:
        """Each subject's BZ, and its label."""
        check_count("num_samples", count)
        b, mean = class_loadings(self.model), self.model.class_mean[None]
        labels = draws.normal(key, (count,), b.dtype, stream=3) > 0
        factors = draw("factor_law", self.factor_law, key, (count, b.shape[1]), b.dtype, stream=1)
        signal = matmul(factors, b.T) + jnp.where(labels[:, None], mean, -mean)
        return signal, labels.astype(jnp.int32)

    def views(self, key: Array, num_samples: int, num_views: int) -> tuple[Array, Array]:
        check_count("num_views", num_views)
        signal, labels = self.of_subjects(key, num_samples)
        noise = sample_noise(key, self.model, num_samples, num_views, law=self.noise_law)
        return signal[:, None] + self.linked(noise, noise.mean(1, keepdims=True), num_views), labels

    def linked(self, noise: Array, means: Array, counts: Any) -> Array:
        """Give the correlation to independent noise, from its subjects' means and counts."""
        if self.correlation is None:
            return noise
        c = jnp.asarray(self.correlation, noise.dtype)
        check_shape("view_correlation", c)
        own, shared = jnp.sqrt(1 - c), jnp.sqrt(1 + (counts - 1) * c)
        return only_if(jnp.isfinite(shared).all(), own * noise + (shared - own) * means)


@compiled("num_samples", "num_views", *_LAWS)
def sample_views(
    key: Array,
    model: FactorModel,
    *,
    num_samples: int,
    num_views: int,
    noise_law: Law | None = None,
    factor_law: Law | None = None,
    view_correlation: ArrayLike | None = None,
) -> Array:
    """Views X_ij = B Z_i + noise_ij (Wang, equation 4).

    Args:
        key: A JAX key.
        model: The factor model.
        num_samples: m, the number of subjects.
        num_views: n, the views of each.
        noise_law: A function `(key, shape) -> draws` of mean 0 and variance 1, such as one of
            `ssml_jax.laws`. The noise is the root of its covariance times such draws. The default
            is the normal law.
        factor_law: The same for the factors Z.
        view_correlation: c, so that the noises of two views of one subject have the covariance
            c Sigma. The views are NaN unless -1 / (n - 1) <= c <= 1. The default is 0.

    Returns:
        (m, n, d) views.

    >>> key = jax.random.key(0)
    >>> model = factor_model(key, dim=5, eigenvalues=[4.0, 1.0])
    >>> sample_views(key, model, num_samples=9, num_views=3, noise_law=laws.student_t(4)).shape
    (9, 3, 5)
    """
    source = _Source(model, noise_law, factor_law, view_correlation)
    return source.views(key, num_samples, num_views)[0]


@compiled("num_samples", *_LAWS)
def sample_labelled(
    key: Array,
    model: FactorModel,
    *,
    num_samples: int,
    noise_law: Law | None = None,
    factor_law: Law | None = None,
) -> tuple[Array, Array]:
    """One view of each subject, and its label (Wang, Section 6.1).

    Labels are 0 or 1 with equal chances, and class 1 has mean +B alpha. Without a shift they are
    independent of the points.

    Args:
        key: A JAX key.
        model: The factor model.
        num_samples: s.
        noise_law: As in `sample_views`.
        factor_law: As in `sample_views`, for the factors within a class.

    Returns:
        (s, d) points and (s,) labels.

    >>> model = factor_model(jax.random.key(0), dim=20, eigenvalues=[4.0, 1.0], shift=[0, 0.5])
    >>> x, y = sample_labelled(jax.random.key(1), model, num_samples=8)
    >>> x.shape, y.shape
    ((8, 20), (8,))
    """
    views, labels = _Source(model, noise_law, factor_law).views(key, num_samples, 1)
    return views[:, 0], labels


@compiled("num_samples", "num_views", *_LAWS)
def sample_raw_moments(
    key: Array,
    model: FactorModel,
    *,
    num_samples: int,
    num_views: int,
    noise_law: Law | None = None,
    factor_law: Law | None = None,
    view_correlation: ArrayLike | None = None,
) -> Moments:
    """The `Moments` of raw views, drawn and merged in chunks so that memory does not grow with m.

    It takes the arguments of `sample_views`, and has the law of `view_moments(sample_views(...))`.
    For Gaussian, independent views `sample_moments` has too, and is faster.

    Args:
        key: Draws the random numbers.
        model: A `FactorModel`.
        num_samples: m, the number of subjects.
        num_views: n, the number of views of each.
        noise_law: As in `sample_views`.
        factor_law: As in `sample_views`.
        view_correlation: As in `sample_views`.

    >>> model = factor_model(jax.random.key(0), dim=5, eigenvalues=[4.0, 1.0])
    >>> float(sample_raw_moments(jax.random.key(1), model, num_samples=9, num_views=4).total_views)
    36.0
    """
    check_count("num_samples", num_samples)
    check_count("num_views", num_views, low=2)
    dim, source = len(model.loadings), _Source(model, noise_law, factor_law, view_correlation)

    def chunk(start: Array | int, size: int) -> Moments:
        return view_moments(source.views(draws.fold_in(key, start), size, num_views)[0])

    return in_chunks(chunk, num_samples, max(_CHUNK_ENTRIES // dim, dim, num_views) // num_views)


def read_sizes(given: dict[str, Any]) -> None:
    """Make a list of sizes a tuple, which can be static."""
    for name in {"view_counts", "class_sizes", "cluster_sizes"} & set(given):
        if is_traced(given[name]):
            raise ValueError(f"{name} fixes a shape, so it needs Python values: declare it static")
        sizes = np.asarray(given[name])
        if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or (sizes < 1).any():
            raise ValueError(f"{name} is {given[name]}, but needs a list of positive integers")
        given[name] = tuple(sizes.tolist())


@compiled("view_counts", *_LAWS, read=read_sizes)
def sample_subjects(
    key: Array,
    model: FactorModel,
    *,
    view_counts: Any,
    noise_law: Law | None = None,
    factor_law: Law | None = None,
    view_correlation: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """`sample_views` for subjects with unequal numbers of views, as a table.

    Args:
        key: A JAX key.
        model: The factor model.
        view_counts: Each subject's number of views, as Python or NumPy integers with the sum N.
        noise_law: As in `sample_views`.
        factor_law: As in `sample_views`.
        view_correlation: As in `sample_views`.

    Returns:
        (N, d) rows and each row's subject (N,), as `group_moments` and `select_metric` take them.

    >>> model = factor_model(jax.random.key(0), dim=5, eigenvalues=[4.0, 1.0])
    >>> sample_subjects(jax.random.key(1), model, view_counts=[3, 1, 2])[1].tolist()
    [0, 0, 0, 1, 2, 2]
    """
    source, size = _Source(model, noise_law, factor_law, view_correlation), len(view_counts)
    groups = jnp.asarray(np.repeat(np.arange(size), view_counts), jnp.int32)
    signal, _ = source.of_subjects(key, size)
    noise = sample_noise(key, model, len(groups), law=noise_law)
    counts = jnp.asarray(np.array(view_counts), noise.dtype)[groups, None]
    means = group_sums(noise, groups, size)[groups] / counts
    return signal[groups] + source.linked(noise, means, counts), groups


@compiled("class_sizes", *_LAWS, read=read_sizes)
def sample_classes(
    key: Array,
    model: FactorModel,
    *,
    class_sizes: Any,
    class_means: ArrayLike,
    noise_law: Law | None = None,
    factor_law: Law | None = None,
) -> tuple[Array, Array]:
    """Points X = B (mean of the class + Z) + noise, in any number of classes of given sizes.

    Args:
        key: A JAX key.
        model: The factor model, with no shift. Z has variance I within a class.
        class_sizes: Each class's size, as Python or NumPy integers with the sum s.
        class_means: (classes, K) each class's mean, in the units of the factors.
        noise_law: As in `sample_views`.
        factor_law: As in `sample_views`.

    Returns:
        (s, d) points and their (s,) labels, class by class.

    >>> key = jax.random.key(0)
    >>> model = factor_model(key, dim=5, eigenvalues=[4.0])
    >>> sample_classes(key, model, class_sizes=[1, 2, 1], class_means=[[-3], [0], [3]])[1].tolist()
    [0, 1, 1, 2]
    """
    if model.shift is not None:
        raise ValueError("model has a shift, which makes two classes, but class_means is given")
    means = jnp.asarray(class_means, model.loadings.dtype)
    check_shape("class_means", means, len(class_sizes), model.loadings.shape[1])
    labels = jnp.asarray(np.repeat(np.arange(len(class_sizes)), class_sizes), jnp.int32)
    x = _Source(model, noise_law, factor_law).views(key, len(labels), 1)[0][:, 0]
    return x + matmul(means, model.loadings.T)[labels], labels
