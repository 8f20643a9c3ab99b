"""The four studies of Wang's Section 6.1, one replicate each."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from ssml_jax._boundary.arguments import as_static
from ssml_jax._boundary.casts import ArrayLike, as_float
from ssml_jax._boundary.checks import check_count
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.guards import all_finite, only_if
from ssml_jax._kernels.neighbours import majority
from ssml_jax._kernels.seeds import draw_starts
from ssml_jax.simulate.model import FactorModel
from ssml_jax.simulate.views import sample_labelled, sample_noise
from ssml_jax.studies.design import PAPER, Design, aligned_model, distance_maps
from ssml_jax.tasks.energy import energy_test
from ssml_jax.tasks.identification import identification_threshold, identify
from ssml_jax.tasks.kmeans import lloyd_runs
from ssml_jax.tasks.misclustering import misclustering_rate

_RANK = 10


def spread_over(length: ArrayLike, start: int, stop: int, rank: int = _RANK) -> Array:
    """A (rank,) vector of this length, spread evenly over the entries `start` to `stop` - 1."""
    entry = as_float(length) / math.sqrt(stop - start)
    return jnp.zeros(rank, entry.dtype).at[start:stop].set(entry)


def _rate(events: Array, valid: Array) -> Array:
    return only_if(valid.all(), events.astype(jnp.float32).mean())


def _under_each(
    task: Callable[..., Array], maps: dict[str, Partial], *points: Array, at_once: bool = False
) -> dict[str, Array]:
    """The task on the points' images under each metric, which have one shape and compile once."""
    names = [name for name in maps if name != "euclidean"]
    images = [jnp.stack([maps[name](x) for name in names]) for x in points]
    found = jax.vmap(task)(*images) if at_once else jax.lax.map(lambda x: task(*x), images)
    return dict(zip(names, found, strict=True))


@compiled("rank", "num_null_pairs", "design")
def identification(
    key: Array,
    *,
    separation: ArrayLike,
    rank: int = _RANK,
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
    check_count("rank", rank)
    model_key, fit_key, noise_key = jax.random.split(key, 3)
    model = aligned_model(model_key, design, lam, rank)
    maps = distance_maps(fit_key, model, design)
    direction = model.loadings[:, rank // 2 :].sum(axis=1) / math.sqrt(rank - rank // 2)
    thresholds, parts = _calibrate(noise_key, model, maps, direction, level, num_null_pairs)
    length = jnp.asarray(separation, direction.dtype)
    pairs = {name: noise + length * signal for name, (noise, signal) in parts.items()}
    verdicts = identify(_lengths(pairs), jnp.zeros(1, length.dtype), threshold=thresholds)
    return {name: _rate(x, x >= 0) for name, x in zip(sorted(maps), verdicts, strict=True)}


@compiled("count")
def _calibrate(
    key: Array,
    model: FactorModel,
    maps: dict[str, Partial],
    direction: Array,
    level: ArrayLike,
    count: int,
) -> tuple[Array, dict[str, Array]]:
    """Each distance's threshold, and its images of one more null pair and of the `direction`.

    Only a pair's difference matters, and its noise is that of one view times sqrt(2). As this is
    one call, a sweep never stores the `count` null pairs.
    """
    noise = math.sqrt(2) * sample_noise(key, model, count + 1)
    null = _lengths({name: f(noise) for name, f in maps.items()})[:, 1:]
    origin = jnp.zeros(1, null.dtype)
    thresholds = jax.vmap(lambda x: identification_threshold(x, origin, level=level))(null)
    return thresholds, {name: f(jnp.stack([noise[0], direction])) for name, f in maps.items()}


def _lengths(images: dict[str, Array]) -> Array:
    """The lengths as points on a line, stacked by name, so that one call serves every distance."""
    return jnp.stack([jnp.linalg.norm(images[k], axis=-1, keepdims=True) for k in sorted(images)])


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
    model = aligned_model(model_key, design, lam, _RANK, spread_over(r, 4, 10))
    x, y = sample_labelled(data_key, model, num_samples=num_samples)

    def rejects(z: Array) -> Array:
        test = energy_test(test_key, z, y, num_permutations=num_permutations)
        return test.rejects(level).astype(jnp.float32)

    maps = distance_maps(fit_key, model, design)
    return {"euclidean": rejects(x)} | _under_each(rejects, maps, x, at_once=True)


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
    model = aligned_model(model_key, design, lam, _RANK, spread_over(r, 0, 4))
    x, y = sample_labelled(data_key, model, num_samples=num_samples)
    means = jnp.stack([-model.class_mean, model.class_mean])
    maps = distance_maps(fit_key, model, design)
    errors = functools.partial(_clustering_errors, start_key, y, num_starts)
    rates = {"euclidean": errors(x, means)} | _under_each(errors, maps, x, means)
    starts = enumerate(("random_start", "perfect_start"))
    return {f"{start}/{name}": rate[i] for i, start in starts for name, rate in rates.items()}


@compiled("num_starts")
def _clustering_errors(key: Array, y: Array, num_starts: int, z: Array, means: Array) -> Array:
    """Those of `kmeans` from random starts and of `lloyd` from the means, which run together."""
    check_count("num_starts", num_starts)
    starts = jnp.concatenate([draw_starts(key, z, num_starts, 2, 2, "random"), means[None]])
    runs, inertias = lloyd_runs(z, starts, 100)
    both = only_if(all_finite(inertias), (runs.labels[inertias[:-1].argmin()], runs.labels[-1]))
    return jnp.stack([misclustering_rate(x, y, num_clusters=2) for x in both])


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
    size = as_static("num_samples", num_samples if max_samples is None else max_samples)
    check_count("num_samples" if max_samples is None else "max_samples", size)
    return _classification(key, r, num_samples, lam, size, num_queries, design)


@compiled("size", "num_queries", "design")
def _classification(
    key: Array,
    r: ArrayLike,
    num_samples: ArrayLike,
    lam: ArrayLike,
    size: int,
    num_queries: int,
    design: Design,
) -> dict[str, Array]:
    model_key, fit_key, data_key, query_key = jax.random.split(key, 4)
    model = aligned_model(model_key, design, lam, _RANK, spread_over(r, 5, 10))
    x, y = sample_labelled(data_key, model, num_samples=size)
    queries, truth = sample_labelled(query_key, model, num_samples=num_queries)
    s = jnp.asarray(num_samples, jnp.int32)

    counts = 2 * np.ceil(np.arange(size + 1) ** (6 / (6 + np.array([[design.dim], [_RANK]]))))
    most = int(counts.max())
    check_count("k", most, high=size, of="the number of samples")
    ks = jnp.asarray(counts, jnp.int32)[:, s]

    def error(k: Array, z: Array, queries: Array) -> Array:
        labels = _padded_knn(z, y, queries, s, k, most)
        return _rate(labels != truth, (labels >= 0) & (k > 0) & (k <= s) & (s <= size))

    maps = distance_maps(fit_key, model, design)
    own, matched = jax.vmap(lambda k: error(k, x, queries))(ks)  # They share their distances.
    errors = _under_each(functools.partial(error, ks[1]), maps, x, queries)
    return {"euclidean": own, "euclidean_matched": matched} | errors


@compiled("most")
def _padded_knn(z: Array, y: Array, queries: Array, size: Array, k: Array, most: int) -> Array:
    """`knn_predict` for two classes among the first `size` rows, with a traced k up to `most`."""
    return only_if(all_finite(z, queries), majority(z, y, queries, most, 2, padded=(size, k)))
