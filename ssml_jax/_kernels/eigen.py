"""The top eigenpairs of a symmetric matrix, and its root."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssml_jax._kernels.factorisations import eigenpairs, orthonormal
from ssml_jax._kernels.guards import epsilon, if_needed, only_if, safe_divide, safe_sqrt
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.products import diagonal, einsum, matmul, scatter
from ssml_jax._kernels.subspaces import iterated_eigenpairs

_SPARE = 6  # Columns that `principal_scores` iterates beyond those that are wanted.
_POWER_STEPS = 12
_GRADED = 4  # An eigenvalue has to be this many times its rounding error to count.
_RESOLVED = 2**12  # An eigenvalue below so many rounding errors of the largest is found again.
_SCALES = 4  # The most decompositions of one matrix.
_SMALLEST = 48  # A smaller matrix is decomposed whole.


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def top_eigenpairs(matrix: Array, count: int, least: float | None = None) -> tuple[Array, Array]:
    """The largest eigenvalues, descending, and their vectors. Others may repeat under `grad`.

    A few are found by iteration. Unless that proves its answer, a full decomposition gives it.
    Given `least`, eigenvalues down to that size keep their digits however large the others are.
    """

    def decomposed(_: object = None) -> tuple[Array, Array]:
        # Unless a huge column comes first, `eigh` loses the others' digits in its rounding.
        order = jnp.argsort(-jnp.abs(diagonal(matrix))).astype(jnp.uint32)
        if least is not None:
            values, vectors = _by_scales(matrix, order, count, least)
            return values[:count], vectors[:, :count]
        values, vectors = eigenpairs(matrix[order][:, order])
        top = vectors[:, :count]
        return values[:count], top.at[order].set(top, unique_indices=True)

    if len(matrix) < max(_SMALLEST, 2 * count):
        return decomposed()
    values, vectors, proved = iterated_eigenpairs(matrix, count)
    return if_needed(~proved, decomposed, (values, vectors))


def _by_scales(matrix: Array, order: Array, count: int, least: float) -> tuple[Array, Array]:
    """`eigenpairs`, with the small ones found again in their own subspace if they are wanted.

    The solvers divide the matrix, and drop any link between its parts that is small beside the
    largest eigenvalue. Another pass helps only a vector whose own entries are far below that.
    """

    def solve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        values, vectors, rest, turn = state
        kept = jnp.where(rest[None], vectors, 0)
        new, rotation = eigenpairs(matmul(kept.T, matmul(matrix, kept)))
        source = jnp.abs(rotation).argmax(axis=0)  # A zero row's vector is its own axis.
        rest = rest[source]
        values = jnp.where(rest, new, values[source])
        vectors, top = matmul(vectors, rotation), jnp.abs(new).max()
        own = matmul(jnp.abs(diagonal(matrix)), jnp.square(vectors))  # The size of its own entries.
        small = jnp.maximum(jnp.abs(new), least) < _RESOLVED * epsilon(new) * top
        rest &= small & (own > 0) & (8 * own < top)
        order = jnp.argsort(-values)  # Zero rows at the ends are never mixed with the others.
        return values[order], vectors[:, order], rest[order], turn + 1

    def unresolved(state: tuple[Array, ...]) -> Array:
        values, _, rest, turn = state
        return rest.any() & ((~rest & (values > 0)).sum() < count) & (turn < _SCALES)

    axes = jnp.arange(len(matrix), dtype=order.dtype)[:, None] == order[None]
    start: tuple = matrix[0], axes.astype(matrix.dtype), jnp.ones(len(matrix), bool), jnp.int32(0)
    values, vectors, *_ = jax.lax.while_loop(unresolved, solve, start)
    return values, vectors


@top_eigenpairs.defjvp
def _top_eigenpairs_jvp(
    count: int, least: float | None, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    values, vectors = top_eigenpairs(primals[0], len(primals[0]), least)
    top_values, top_vectors = values[:count], vectors[:, :count]
    change = matmul(vectors.T, matmul((tangents[0] + tangents[0].T) / 2, top_vectors))
    rotation = change * safe_divide(1, top_values[None] - values[:, None])
    return (top_values, top_vectors), (jnp.diagonal(change), matmul(vectors, rotation))


def resolution(matrix: Array) -> float:
    """The relative rounding error to expect in a scatter matrix's eigenvalues."""
    return (8 + math.sqrt(len(matrix))) * epsilon(matrix)


def weighted_eigenvectors(
    matrix: Array, values: Array, vectors: Array, weight: Callable[[Array], Array], sizes: Array
) -> Array:
    """L with LL' = sum weight(l_k) u_k u_k', over the matrix's top eigenpairs that are positive.

    An eigenvalue has to be above its own rounding: that of the entries which its vector touches,
    and of `sizes`, the terms that may have cancelled in them. A large column elsewhere adds little.
    """
    entries, top = jnp.abs(diagonal(matrix)), jnp.abs(values[0])
    touched = (jnp.sqrt(entries)[:, None] * jnp.abs(vectors)).sum(axis=0) ** 2
    # A vector along a constant column touches nothing, but its eigenvalue is not exactly 0.
    floor = jnp.where(entries > 0, jnp.minimum(entries, resolution(matrix) * top), top).min()
    rounding = resolution(matrix) * (jnp.minimum(_GRADED * touched, top) + sizes + floor)
    least = 100 * float(jnp.finfo(matrix.dtype).tiny) ** 0.5 * top  # Below it `eigh` underflows.

    def scale(x: Array) -> Array:
        return safe_sqrt(weight(jnp.where(x > rounding, jnp.where(x > least, x, jnp.nan), 0)))

    return scaled_eigenvectors(matrix, values, vectors, scale)


def scaled_eigenvectors(
    matrix: Array, values: Array, vectors: Array, scale: Callable[[Array], Array]
) -> Array:
    """L = the matrix's top `vectors`, each times `scale` of its value.

    The vectors of values that nearly tie have no useful gradient, but LL' has, and this keeps it.
    """
    return _scaled(matrix, vectors, *jax.jvp(scale, (values,), (jnp.ones_like(values),)))


@jax.custom_jvp
def _scaled(matrix: Array, vectors: Array, scales: Array, slopes: Array) -> Array:
    return vectors * scales[None]


@_scaled.defjvp
def _scaled_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    matrix, top, scales, slopes = primals
    (values, vectors), count = top_eigenpairs(matrix, len(matrix), 0.0), len(scales)
    vectors = vectors.at[:, :count].set(top)
    change = matmul(vectors.T, matmul((tangents[0] + tangents[0].T) / 2, top))
    gaps = values[None, :count] - values[:, None]
    tied = (jnp.abs(gaps) <= epsilon(gaps) ** 0.5 * jnp.abs(values[:, None])).at[count:].set(False)
    gains = jnp.where(tied, slopes[None], safe_divide(scales[None], gaps))
    return top * scales[None], matmul(vectors, change * gains)


def principal_scores(x: Array, count: int) -> Array:
    """Roughly, the rows' coordinates along their top principal axes, at no stated scale.

    A fixed number of subspace iterations takes time in proportion to the size of `x`.
    """
    x = centre(x)[0]
    x = safe_divide(x, jnp.abs(x).max())

    def iterate(_: Array, axes: Array) -> Array:
        return orthonormal(einsum("nd,nk->dk", x, matmul(x, axes)))

    start = np.random.default_rng(0).uniform(-1, 1, (x.shape[1], count + _SPARE)).astype(x.dtype)
    scores = matmul(x, jax.lax.fori_loop(0, _POWER_STEPS, iterate, start))
    return matmul(scores, eigenpairs(scatter(scores))[1][:, :count])


@jax.custom_jvp
def psd_root(matrix: Array) -> Array:
    """The symmetric root of a covariance, which may be singular. NaN if it is no covariance."""
    values, vectors = eigenpairs(matrix)
    slack = 8 * len(matrix) * epsilon(matrix) * jnp.abs(values).max()
    valid = (values[-1] >= -slack) & (jnp.abs(matrix - matrix.T) <= slack).all()
    return only_if(valid, matmul(vectors * safe_sqrt(values)[None], vectors.T))


@psd_root.defjvp
def _psd_root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Solve R dR + dR R = dA, which needs no gap between the eigenvalues."""
    values, vectors = top_eigenpairs(primals[0], len(primals[0]))
    roots = safe_sqrt(values)
    change = matmul(vectors.T, matmul((tangents[0] + tangents[0].T) / 2, vectors))
    change *= safe_divide(1, roots[:, None] + roots[None])
    return psd_root(primals[0]), matmul(vectors, matmul(change, vectors.T))
