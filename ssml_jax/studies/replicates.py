"""The four studies of Wang's Section 6.1, one replicate each.

They use public names alone, so each can be copied into a notebook and changed. `compiled` is
`jax.jit` with the named arguments static.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._boundary.arguments import as_static
from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.checks import check_count
from ssml_jax._boundary.jit import compiled
from ssml_jax.simulate.model import FactorModel
from ssml_jax.simulate.views import sample_labelled
from ssml_jax.studies.design import Design, Transform, distances, spread_over, under_each
from ssml_jax.tasks.energy import energy_test
from ssml_jax.tasks.identification import identification_threshold, identify
from ssml_jax.tasks.kmeans import kmeans, lloyd
from ssml_jax.tasks.knn import knn_predict
from ssml_jax.tasks.misclustering import misclustering_rate

PAPER = Design()


@compiled("rank", "num_null_pairs", "design")
def identification(
    key: Array,
    *,
    separation: ArrayLike,
    rank: int = 10,
    lam: ArrayLike = 4.0,
    level: ArrayLike = 0.05,
    num_null_pairs: int = 499,
    design: Design = PAPER,
) -> dict[str, Array]:
    """Table 3: 1 if a pair with |Z1 - Z2| = `separation` is told apart, and otherwise 0.

    Z1 - Z2 lies evenly on the weaker half of the factors. Each replicate calibrates its own
    thresholds on `num_null_pairs` pairs, so replicates are independent.

    Args:
        key: Draws the random numbers.
        separation: The distance between the two subjects' factors.
        rank: K, the number of factors.
        lam: The strength of the factors, as in `Design.model`.
        level: The type I error.
        num_null_pairs: The number of pairs from one subject that set each threshold.
        design: The study's fixed settings.

    Returns:
        0 or 1 for each distance, by name.

    >>> small = Design(dim=12, unlabelled_sizes=(50,))
    >>> float(identification(jax.random.key(0), separation=50.0, design=small)["euclidean"])
    1.0
    """
    model_key, fit_key, noise_key = jax.random.split(key, 3)
    model = design.model(model_key, lam=lam, rank=rank, aligned=True)
    # Only a pair's difference matters. For one subject that is noise, with twice the variance.
    repeats = FactorModel(0 * model.loadings[:, :1], 2**0.5 * model.noise_root, None)
    noise, _ = sample_labelled(noise_key, repeats, num_samples=num_null_pairs + 1)
    shift = (model.loadings * spread_over(separation, rank // 2, rank, rank)[None]).sum(axis=1)

    metrics = distances(fit_key, model, design)

    def lengths(differences: Array) -> Array:
        """Under each distance, as points on a line, so that one call serves all seven."""
        found = under_each(
            lambda f: jnp.linalg.norm(f(differences), axis=-1), metrics, together=True
        )
        return jnp.stack(list(found.values()))[..., None]

    null, origin = lengths(noise)[:, 1:], jnp.zeros(1, noise.dtype)
    thresholds = jax.vmap(lambda z: identification_threshold(z, origin, level=level))(null)
    verdicts = identify(lengths(noise[0] + shift), origin, threshold=thresholds)
    rejects = jnp.where(verdicts < 0, jnp.nan, verdicts.astype(jnp.float32))
    return dict(zip(["euclidean", *metrics], rejects, strict=True))


@compiled("num_samples", "num_permutations", "design")
def two_sample(
    key: Array,
    *,
    r: ArrayLike,
    lam: ArrayLike = 1.0,
    num_samples: int = 500,
    level: ArrayLike = 0.05,
    num_permutations: int = 199,
    design: Design = PAPER,
) -> dict[str, Array]:
    """Figure 2: 1 if the energy test rejects, with |alpha| = `r` on factors 5 to 10.

    Args:
        key: Draws the random numbers.
        r: |alpha|, from 0 to 1, which sets how far apart the two classes are.
        lam: The strength of the factors, as in `Design.model`.
        num_samples: s, the number of points in both classes together.
        level: The type I error.
        num_permutations: How many permutations each test draws.
        design: The study's fixed settings.

    Returns:
        0 or 1 for each distance, by name.

    >>> small = Design(dim=12, unlabelled_sizes=(50,))
    >>> float(two_sample(jax.random.key(0), r=1.0, design=small)["euclidean"])
    1.0
    """
    model_key, fit_key, data_key, test_key = jax.random.split(key, 4)
    model = design.model(model_key, lam=lam, rank=10, shift=spread_over(r, 4, 10), aligned=True)
    x, y = sample_labelled(data_key, model, num_samples=num_samples)

    def rejects(transform: Transform) -> Array:
        test = energy_test(test_key, transform(x), y, num_permutations=num_permutations)
        return test.rejects(level).astype(jnp.float32)

    return under_each(rejects, distances(fit_key, model, design), together=True)


@compiled("num_samples", "num_starts", "design")
def clustering(
    key: Array,
    *,
    r: ArrayLike,
    lam: ArrayLike = 2.0,
    num_samples: int = 500,
    num_starts: int = 10,
    design: Design = PAPER,
) -> dict[str, Array]:
    """Table 4: the mis-clustering rate, with |alpha| = `r` on factors 1 to 4.

    `random_start/<distance>` is the best of `num_starts` runs from two random points, and
    `perfect_start/<distance>` starts at the class means. A run has at most 100 iterations.

    Args:
        key: Draws the random numbers.
        r: |alpha|, from 0 to 1, which sets how far apart the two classes are.
        lam: The strength of the factors, as in `Design.model`.
        num_samples: s, the number of points in both classes together.
        num_starts: The number of random starts.
        design: The study's fixed settings.

    Returns:
        The mis-clustering rate for each start and distance, by name.

    >>> small = Design(dim=12, unlabelled_sizes=(50,))
    >>> errors = clustering(jax.random.key(0), r=0.9, num_samples=40, design=small)
    >>> bool(errors["perfect_start/euclidean"] <= 0.5)
    True
    """
    model_key, fit_key, data_key, start_key = jax.random.split(key, 4)
    model = design.model(model_key, lam=lam, rank=10, shift=spread_over(r, 0, 4), aligned=True)
    x, y = sample_labelled(data_key, model, num_samples=num_samples)
    means = jnp.stack([-model.class_mean, model.class_mean])
    options: dict[str, Any] = {"num_clusters": 2, "num_starts": num_starts, "init": "random"}

    def errors(transform: Transform) -> dict[str, Array]:
        z = transform(x)
        found = {
            "random_start": kmeans(start_key, z, **options, max_iterations=100),
            "perfect_start": lloyd(z, transform(means), max_iterations=100),
        }
        return {k: misclustering_rate(run.labels, y, num_clusters=2) for k, run in found.items()}

    rates = under_each(errors, distances(fit_key, model, design))
    return {f"{start}/{name}": x[start] for name, x in rates.items() for start in x}


def _bound_the_samples(given: dict[str, Any]) -> None:
    """With no bound, the number of samples fixes the shapes itself."""
    if given.get("max_samples") is None:
        given["max_samples"] = as_static("num_samples", given.get("num_samples", 2000))
        check_count("num_samples", given["max_samples"])


@compiled("num_queries", "design", "max_samples", read=_bound_the_samples)
def classification(
    key: Array,
    *,
    r: ArrayLike,
    num_samples: int | Array = 2000,
    lam: ArrayLike = 2.0,
    num_queries: int = 500,
    design: Design = PAPER,
    max_samples: int | None = None,
) -> dict[str, Array]:
    """Figure 3: the test error of k-NN, with |alpha| = `r` on factors 6 to 10.

    k = 2 ceil(s^(6 / (6 + p))), where p is d for `euclidean` and K for the others. That confounds
    the distance with k, so `euclidean_matched` gives the Euclidean distance the others' k.

    Given an upper bound `max_samples`, s = `num_samples` is traced, so that a grid of sizes
    compiles once. The errors are NaN for an s above that bound, or below k.

    Args:
        key: Draws the random numbers.
        r: |alpha|, from 0 to 1, which sets how far apart the two classes are.
        num_samples: s, the number of labelled points.
        lam: The strength of the factors, as in `Design.model`.
        num_queries: The number of test points.
        design: The study's fixed settings.
        max_samples: An upper bound on s, or None.

    Returns:
        The share of wrong labels for each distance, by name.

    >>> small = Design(dim=12, unlabelled_sizes=(50,))
    >>> errors = classification(jax.random.key(0), r=0.9, num_samples=40, design=small)
    >>> bool(0 <= errors["euclidean"] <= 1)
    True
    """
    size: Any = num_samples if max_samples is None else max_samples
    check_count("max_samples", size)
    model_key, fit_key, data_key, query_key = jax.random.split(key, 4)
    model = design.model(model_key, lam=lam, rank=10, shift=spread_over(r, 5, 10), aligned=True)
    x, y = sample_labelled(data_key, model, num_samples=size)
    queries, truth = sample_labelled(query_key, model, num_samples=num_queries)
    s = jnp.asarray(num_samples, jnp.int32)
    every_k = 2 * np.ceil(np.arange(size + 1) ** (6 / (6 + np.array([[design.dim], [10]]))))
    ks = jnp.asarray(every_k, jnp.int32)[:, s]
    options: dict[str, Any] = {"num_neighbors": int(every_k.max()), "num_classes": 2}
    used = (jnp.arange(size, dtype=jnp.int32) < s) & (s <= size)

    def error(transform: Transform, k: Array = ks[1]) -> Array:
        labels = knn_predict(
            transform(x), y, transform(queries), **options, num_voters=k, where=used
        )
        return jnp.where(labels < 0, jnp.nan, (labels != truth).astype(jnp.float32)).mean()

    errors = under_each(error, distances(fit_key, model, design))
    # Under one `vmap` the two values of k share their distances.
    own, matched = jax.vmap(lambda k: error(jnp.asarray, k))(ks)
    return errors | {"euclidean": own, "euclidean_matched": matched}
