"""Full-precision products, casts and shape checks, for every other module to use."""

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

ArrayLike = jax.typing.ArrayLike | Sequence[Any]
P = ParamSpec("P")
T = TypeVar("T")


def compiled(*static: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`jax.jit` for a public routine: it also takes lists and tables, and names a traced size."""

    def decorate(fn: Callable[P, T]) -> Callable[P, T]:
        jitted = jax.jit(fn, static_argnames=static)
        names = list(inspect.signature(fn).parameters)

        def prepare(name: str, value: Any) -> Any:
            if name not in static:
                return _as_data(name, value)
            if isinstance(value, jax.core.Tracer):
                raise ValueError(
                    f"{name} fixes a shape or an algorithm, so it needs a Python value, but got a "
                    "traced one. Declare it static in jax.jit or in sweep."
                )
            scalar = isinstance(value, np.generic | np.ndarray | Array)
            return value.item() if scalar else value

        @functools.wraps(fn)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            leading = [prepare(name, value) for name, value in zip(names, args, strict=False)]
            keywords = {name: prepare(name, value) for name, value in kwargs.items()}
            return jitted(*leading, *args[len(names) :], **keywords)

        return call

    return decorate


def _as_data(name: str, value: Any) -> Any:
    if isinstance(value, Array | jax.ShapeDtypeStruct):
        return value
    if callable(value):  # As a pytree, so that the arrays of a `Partial` are traced.
        return value if isinstance(value, Partial) else Partial(value)
    if type(value) is int:
        return value if abs(value) < 2**31 else float(value)
    if isinstance(value, list | tuple):
        check_rows(name, value)
        if any(isinstance(leaf, Array) for leaf in jax.tree.leaves(value)):
            return jnp.asarray(value)
    elif not hasattr(value, "__array__"):
        return value
    masked = np.ma.is_masked(value)
    array = np.ma.filled(np.ma.array(value, float), np.nan) if masked else np.asarray(value)
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} holds times, but needs numbers: convert them to days or seconds")
    if array.dtype.kind in "OSUT":
        try:
            array = array.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name} needs numbers ({error}). pandas.factorize codes labels as 0, 1, ..."
            ) from error
    # JAX would wrap integers beyond 32 bits in silence.
    wide = array.dtype.kind in "iu" and array.dtype.itemsize == 8 and array.size > 0
    return array.astype(float) if wide and np.abs(array).max() >= 2**31 else array


def einsum(subscripts: str, *operands: Array) -> Array:
    """The library's only product. By default GPUs would use TF32 and TPUs bfloat16."""
    return jnp.einsum(subscripts, *operands, precision=jax.lax.Precision.HIGHEST)


def matmul(a: Array, b: Array) -> Array:
    """Contract the last axis of `a` with the first of the vector or matrix `b`."""
    return einsum("...i,i->..." if b.ndim == 1 else "...i,ij->...j", a, b)


def scatter(rows: Array) -> Array:
    """The sum of the outer products of the rows, X'X. A large one is built from one triangle."""
    if min(rows.shape) < 512:
        return einsum("ni,nj->ij", rows, rows)
    parts = jnp.array_split(rows, 4, axis=1)
    upper = {
        (i, j): einsum("ni,nj->ij", parts[i], parts[j]) for j in range(4) for i in range(j + 1)
    }
    return jnp.block(
        [[upper[i, j] if i <= j else upper[j, i].T for j in range(4)] for i in range(4)]
    )


def as_float(x: ArrayLike) -> Array:
    """Convert integers and booleans to the default float, and half precision to float32."""
    x = jnp.asarray(x)
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        raise ValueError(f"got {x.dtype} data, but needs real numbers")
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x.astype(float)
    return x.astype(jnp.float32) if x.dtype.itemsize < 4 else x


def as_floats(*arrays: ArrayLike) -> list[Array]:
    """Convert to one floating type: the widest among the arguments that state a precision."""
    given = [jnp.asarray(x) for x in arrays]
    stated = [x for x in given if jnp.issubdtype(x.dtype, jnp.floating) and not x.weak_type]
    dtype = max((as_float(x).dtype for x in stated or given), key=lambda dtype: dtype.itemsize)
    return [as_float(x).astype(dtype) for x in given]


def as_points(name: str, x: ArrayLike) -> Array:
    """A float matrix with one point a row. A vector holds points on a line."""
    x = as_float(x)
    x = x[:, None] if x.ndim == 1 else x
    check_shape(name, x, "rows", "features")
    return x


def as_labels(name: str, labels: ArrayLike, length: int, count: int) -> Array:
    """int32 labels, with -1 for any value that is not one of 0, ..., count - 1."""
    labels = jnp.asarray(labels)
    check_shape(name, labels, length)
    if not jnp.issubdtype(labels.dtype, jnp.floating):
        labels = labels.astype(int)
    whole = labels.astype(jnp.int32)
    valid = (whole.astype(labels.dtype) == labels) & (whole >= 0) & (whole < count)
    return jnp.where(valid, whole, -1)


def as_mask(where: ArrayLike | None, length: int) -> Array:
    """The rows to use: those marked True, or all."""
    used = jnp.ones(length, bool) if where is None else jnp.asarray(where, bool)
    check_shape("where", used, length)
    return used


def check_shape(name: str, x: Array, *shape: int | str) -> None:
    """Raise unless `x` has this shape. A string stands for any positive size."""
    fits = x.ndim == len(shape) and all(
        got > 0 if isinstance(need, str) else got == need
        for got, need in zip(x.shape, shape, strict=True)
    )
    if not fits:
        raise ValueError(f"{name} has shape {x.shape}, but needs ({', '.join(map(str, shape))})")


def check_rows(name: str, rows: Sequence[Any]) -> None:
    """Raise, naming the first odd one, unless the rows of a list have one shape."""
    shapes = [np.shape(row) for row in rows]
    for index, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise ValueError(f"{name}[{index}] has shape {shape}, but {name}[0] has {shapes[0]}")


def check_count(name: str, value: Any, low: int = 1, high: int | None = None, of: str = "") -> None:
    """Raise unless `value` is an integer from `low` to `high`, which is `of`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < low:
        raise ValueError(f"{name} is {value!r}, but needs to be an integer of at least {low}")
    if high is not None and value > high:
        raise ValueError(f"{name} is {value}, but can be at most {of}, {high}")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Raise unless `value` is one of `choices`."""
    if value not in tuple(choices):
        raise ValueError(f"{name} is {value!r}, but needs to be one of {tuple(choices)}")


def epsilon(x: Array) -> float:
    """The spacing of `x`'s floating type at 1."""
    return float(jnp.finfo(x.dtype).eps)


def all_finite(*arrays: Array) -> Array:
    """Whether no entry is NaN or infinite."""
    return jnp.stack([jnp.isfinite(x).all() for x in arrays]).all()


def only_if(valid: Array, result: T) -> T:
    """The result where `valid`; otherwise NaN for floats, -1 for integers and False for flags."""

    def blank(x: Array) -> Array:
        missing = {"b": False, "i": -1, "f": jnp.nan}[x.dtype.kind]
        return jnp.where(valid, x, missing)

    return jax.tree.map(blank, result)


def safe_sqrt(x: Array) -> Array:
    """The root of the positive part of `x`, with gradient 0 where that is 0. NaN stays NaN."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


def safe_divide(a: Array | float, b: Array) -> Array:
    """a / b, and 0 where b is 0."""
    return jnp.where(b == 0, 0, a / jnp.where(b == 0, 1, b))


def centre(x: Array) -> tuple[Array, Array]:
    """The rows less their mean, and the mean. A large offset costs no precision."""
    shifted = x - x[:1]
    mean = shifted.mean(axis=0)
    return shifted - mean[None], x[0] + mean


def squared_distances(a: Array, b: Array) -> Array:
    """All squared distances from rows of `a` to rows of `b`, by differences: no cancellation.

    Features are added in turn. Given one broadcast sum, some XLA versions store every difference.
    """

    @jax.checkpoint
    def add(total: Array, feature: tuple[Array, Array]) -> tuple[Array, None]:
        return total + jnp.square(feature[0][:, None] - feature[1][None]), None

    return jax.lax.scan(add, jnp.zeros((len(a), len(b)), a.dtype), (a.T, b.T), unroll=16)[0]


def unstacked(routine: Callable[[Array], T], matrix: Array) -> T:
    """A LAPACK routine that under `vmap` on a CPU takes its matrices in turn.

    Two calls on stacks of matrices at once can deadlock jaxlib 0.10, and a stack gains nothing.
    """
    in_turn = jax.custom_batching.sequential_vmap(lambda x: routine(x))
    return jax.lax.platform_dependent(matrix, cpu=in_turn, default=routine)


def psd_root(matrix: Array) -> Array:
    """The symmetric root of a covariance, which may be singular. NaN if it is no covariance."""
    values, vectors = jnp.linalg.eigh(matrix)
    slack = 8 * len(matrix) * epsilon(matrix) * jnp.abs(values).max()
    valid = (values[0] >= -slack) & (jnp.abs(matrix - matrix.T).max() <= slack)
    return only_if(valid, matmul(vectors * safe_sqrt(values)[None], vectors.T))


def tiles(x: Array, limit: int) -> Array:
    """Split the first axis into equal tiles of at most `limit` rows, padded with zeros."""
    count = -(-len(x) // max(limit, 1))
    size = -(-len(x) // count)
    padding = [(0, count * size - len(x))] + [(0, 0)] * (x.ndim - 1)
    return jnp.pad(x, padding).reshape(count, size, *x.shape[1:])


def untile(x: Array, length: int) -> Array:
    """Join the tiles again and drop the padding."""
    return x.reshape(-1, *x.shape[2:])[:length]
