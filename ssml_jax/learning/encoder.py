"""Train any encoder on a contrastive loss, and measure what it has learnt."""

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_float, as_floats
from ssml_jax._boundary.checks import check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Ids, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels.draws import fold_in
from ssml_jax._kernels.eigen import top_eigenpairs
from ssml_jax._kernels.guards import all_finite, epsilon, only_if, safe_divide, safe_sqrt
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.products import matmul, scatter
from ssml_jax.learning.batches import as_views
from ssml_jax.learning.fresh import Draw, Fresh
from ssml_jax.learning.objectives import (
    DEFAULT_TEMPERATURE,
    Loss,
    Objective,
    check_options,
    read_arguments,
)
from ssml_jax.learning.parameters import Parameters
from ssml_jax.learning.stationarity import embedding_residual
from ssml_jax.learning.training import as_optimizers, begin, check_resumes, result_of, train


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class EncoderFit:
    """The result of `fit_encoder`.

    Attributes:
        params: The parameters after the last step, in the structure that was given.
        losses: (num_steps,) the loss of each step's minibatch.
        num_iterations: The number of steps, with those of any fit that it resumed.
        residual: How far Newton's step from there would move the embedded views, relative to their
            spread. It is infinite if the encoder maps all of them to one point, or if a start with
            equal units or dependent outputs has held it at a saddle.
        converged: Whether the residual is at most 0.05. The minimum may be a local one.
        errors: (num_steps,) the value of `error` after each step, or None if none was given.
        history: What `record` returned, with the steps on a first axis, or None without it.
        state: The `TrainingState` at the end. A sweep does not keep it.
    """

    params: Any
    losses: Array
    num_iterations: Array
    residual: Array
    converged: Array
    errors: Array | None
    history: Any = None
    state: Any = field(default=None, repr=False, metadata={"output": False})


def fit_encoder(
    key: Array,
    views: ArrayLike | Draw,
    apply: Callable[..., Array],
    params: Any,
    *,
    loss: Loss = "spectral_contrastive",
    margin: ArrayLike | None = None,
    optimizer: optax.GradientTransformation | None = None,
    learning_rate: ArrayLike | None = None,
    num_steps: int = 3000,
    batch_size: int | None = None,
    num_negatives: int | None = None,
    groups: ArrayLike | None = None,
    num_groups: int | None = None,
    error: Callable[[Any], Array] | None = None,
    loss_of: str | None = None,
    trainable: Any = None,
    record: Callable[[Any], Any] | None = None,
    record_every: int | None = None,
    resume: EncoderFit | None = None,
    decay_steps: ArrayLike | None = None,
) -> EncoderFit:
    """Minimise a loss of `fit_metric` over the parameters of any encoder, with the same loop.

    The encoder sees the views as they are, so bring them to a scale that suits it.

    Args:
        key: Draws the minibatches.
        views: (m, n, ...) n views of each of m subjects, or (N, ...) with `groups`. For fresh
            data, a JAX function `draw(key, count)` that returns (count, n, ...) views of new
            subjects. Step t calls it with `fold_in(key, t)`.
        apply: `apply(params, x)` maps a batch of views (batch, ...) to embeddings (batch, K). For
            Flax it is `model.apply`, and for Equinox `lambda model, x: jax.vmap(model)(x)`. If
            it also requires an argument named `key`, it gets a new one at each step, for dropout.
            An NNX network's own streams of keys are renewed at each step too.
        params: The start, as a pytree. Draw it at random, since units that start equal stay equal.
        loss: As in `fit_metric`, except "linear", which has no minimum here.
        margin: The margin or temperature. The default is 0.5 for "info_nce", and 1 for a loss
            of distances. A loss without one refuses it.
        optimizer: Any optax optimiser. The default is Adam, with a rate that decays to 0.
        learning_rate: The default optimiser's first rate, by default 0.02. That suits a small
            network, and a large one needs less.
        num_steps: How many minibatches.
        batch_size: Anchors in each, by default 512. See `fit_metric`.
        num_negatives: As in `fit_metric`.
        groups: (N,) each row's subject, as in `fit_metric`.
        num_groups: An upper bound on the number of subjects. Only traced `groups` need it.
        error: `error(params)` is a number to record after each step.
        loss_of: As in `fit_metric`.
        trainable: Flags in the structure of `params`, or of its upper levels, for what to train.
            The default is every array of floats, but for Flax only the collection "params", and for
            NNX only each `Param`.
        record: `record(params)` returns any pytree after each step, which goes into `history`.
        record_every: As in `fit_metric`.
        resume: An earlier fit, from which to take `num_steps` more steps. The trained arrays and
            the optimiser's state are then that fit's.
        decay_steps: As in `fit_metric`.

    Returns:
        An `EncoderFit`. A view that is not finite gives NaN, on fresh data from its step on.

    >>> key = jax.random.key(0)
    >>> model = factor_model(key, dim=3, eigenvalues=[4.0])
    >>> views = sample_views(key, model, num_samples=20_000, num_views=2)
    >>> start = 0.1 * jax.random.normal(key, (3, 1))
    >>> fit = fit_encoder(key, views, lambda w, x: x @ w, start, num_steps=500)
    >>> round(float(fit.losses[-100:].mean()), 1)  # The least is -(4 / 5)^2.
    -0.6
    """
    if not callable(apply):
        raise ValueError(f"apply is {type(apply).__name__}, but needs to be apply(params, x)")
    parts = Parameters.of(params, apply, trainable)
    wanted = inspect.signature(apply).parameters.get("key")
    draws = wanted is not None and wanted.default is wanted.empty

    def embed(part: Any, x: Array, key: Array) -> Array:
        return apply(parts.whole(part, key), x, **({"key": key} if draws else {}))

    fit = _fit_encoder(
        key,
        views,
        # A dict, since a list or a callable model would be read as an array or as a function.
        start={"params": parts.start()},
        apply=embed,
        error=error and (lambda part: error(parts.whole(part))),
        record=(lambda part: record(parts.whole(part))) if callable(record) else record,
        record_every=record_every,
        resume=resume,
        decay_steps=decay_steps,
        loss_of=loss_of,
        loss=loss,
        margin=margin,
        optimizer=optimizer,
        learning_rate=learning_rate,
        num_steps=num_steps,
        batch_size=batch_size,
        num_negatives=num_negatives,
        groups=groups,
        num_groups=num_groups,
    )
    return dataclasses.replace(fit, params=parts.whole(fit.params))


@compiled(
    *("apply", "error", "loss", "optimizer", "num_steps", "batch_size", "num_negatives"),
    *("num_groups", "loss_of", "record", "record_every"),
    read=read_arguments,
)
def _fit_encoder(
    key: Array,
    views: Rows | Draw,
    start: dict[str, Any],
    apply: Callable[[Any, Array, Array], Array],
    error: Callable[[Any], Array] | None,
    record: Callable[[Any], Any] | None,
    record_every: int | None,
    resume: Any,
    decay_steps: ArrayLike | None,
    loss_of: str | None,
    loss: Loss,
    margin: ArrayLike | None,
    optimizer: optax.GradientTransformation | None,
    learning_rate: ArrayLike | None,
    num_steps: int,
    batch_size: int | None,
    num_negatives: int | None,
    groups: Ids | None,
    num_groups: int | None,
) -> EncoderFit:
    if loss == "linear":
        raise ValueError("loss is 'linear', which has no minimum unless the encoder is constrained")
    check_options(loss, margin, num_negatives)
    source = Fresh(views) if callable(views) else as_views(jnp.asarray(views), groups, num_groups)
    objective = Objective.of(loss, source, batch_size, 512, num_negatives)
    # A weakly typed start would change its type in the loop.
    params = jax.tree.map(lambda x: x.astype(x.dtype), start["params"])
    dtype = as_float(jax.tree.leaves(params)[0]).dtype
    usual = DEFAULT_TEMPERATURE if loss == "info_nce" else 1.0
    level = jnp.asarray(usual if margin is None else margin, dtype)
    check_shape("margin", level)

    def embed(params: Any, x: Array, key: Array) -> Array:
        z = as_float(apply(params, x, fold_in(key, 2**31 - 1)))
        check_shape("the result of apply", z, len(x), "outputs")
        return z

    def value(params: Any, key: Array) -> Array:
        pairs = objective.pairs(key)
        z = embed(params, pairs.reshape(-1, *pairs.shape[3:]), key)
        anchors, positives = z.reshape(*pairs.shape[:3], -1)
        return objective.value(anchors, positives, level)

    steps, rate = (resume, num_steps), jnp.asarray(0.02, dtype)
    optimizers = as_optimizers(optimizer, learning_rate, decay_steps, steps, rate)
    state = begin(params, optimizers)
    if resume:
        check_resumes(resume, state)
    run = train(key, value, resume or state, optimizers, num_steps, error, record, record_every)
    found, count = result_of(run.state), run.state.step
    residual = embedding_residual(fold_in(key, count), objective, level, params, found, embed)
    valid = objective.valid & (level >= 0) & (isinstance(source, Fresh) or all_finite(source.rows))
    fields = found, run.losses, count, residual, residual <= 0.05, run.errors, run.history
    return EncoderFit(*only_if(valid, fields), run.state)


@compiled(
    "centred", shifts=[Shift(("anchors", "positives"), when=lambda x: x.get("centred", True))]
)
def view_correlations(anchors: ArrayLike, positives: ArrayLike, *, centred: bool = True) -> Array:
    """How well each direction of an embedding agrees between two views of one subject.

    These are the eigenvalues of Cov(f(x), f(x+)) against Var f(x).

    Args:
        anchors: (m, K) the embedding of one view of each of m subjects.
        positives: (m, K) that of another view of the same subjects.
        centred: If False, use second moments in place of covariances. A constant direction then has
            the value 1, as in `theory.encoder_spectrum`.

    Returns:
        (K,) descending, from -1 to 1. A direction that the embedding does not span gets 0.

    >>> view_correlations([[1.0, 1.0], [5.0, -1.0]], [[1.0, -1.0], [5.0, 1.0]]).round(3).tolist()
    [1.0, -1.0]
    """
    anchors, positives = as_floats(anchors, positives)
    check_shape("anchors", anchors, "subjects", "outputs")
    check_shape("positives", positives, *anchors.shape)
    if centred:
        anchors, positives = jnp.split(centre(jnp.concatenate([anchors, positives]))[0], 2)
    sizes = jnp.maximum(jnp.abs(anchors), jnp.abs(positives)).max(axis=0, keepdims=True)
    sums, gaps = (safe_divide(anchors + sign * positives, sizes) for sign in (1, -1))
    rank = anchors.shape[1]
    values, vectors = top_eigenpairs(scatter(sums) + scatter(gaps), rank)
    spanned = jnp.where(values > 8 * rank * epsilon(values) * values[0], values, 0)
    basis = safe_divide(vectors, safe_sqrt(spanned)[None])
    shared = scatter(matmul(sums, basis)) - scatter(matmul(gaps, basis))
    return only_if(all_finite(anchors, positives), top_eigenpairs(shared, rank)[0])
