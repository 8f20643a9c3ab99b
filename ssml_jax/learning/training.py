"""The optax loop behind every fit."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ssml_jax._boundary.arguments import is_optimizer
from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._boundary.checks import check_count, check_shape, check_unused
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._kernels import draws
from ssml_jax._kernels.guards import only_if

Optimizers = Callable[[Array], optax.GradientTransformation]  # The optimiser to use at a step.


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TrainingState:
    """Where a fit has stopped, which is all that it needs to go on.

    Attributes:
        params: What the optimiser holds. With preconditioning, that is not the factor itself.
        optimizer_state: The optimiser's own state, as optax gives it.
        step: The number of steps so far.
        factor: The L that `params` stands for, or None for an encoder.
    """

    params: Any
    optimizer_state: Any
    step: Array
    factor: Array | None = None


@dataclass(frozen=True)
class Training:
    """The last `state`, each step's loss and error, and the `history` of what was recorded.

    `means` holds the parameters' means over the third and the fourth fifth of the steps.
    """

    state: TrainingState
    means: list[Any]
    losses: Array
    errors: Any
    history: Any


@contextmanager
def foreign_code() -> Iterator[None]:
    """Allow JAX's standard promotion of types and ranks, which optax and users' networks need."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def as_optimizers(
    optimizer: Any,
    learning_rate: ArrayLike | None,
    decay_steps: ArrayLike | None,
    steps: tuple[TrainingState | None, int],
    usual: Array,
    eps: float = 1e-8,
) -> Optimizers:
    """The given optimiser, or Adam with this `eps` and a rate that decays to 0 along a cosine.

    The `steps` are the state to go on from, if any, and how many to take. The decay spans those,
    unless `decay_steps` gives its length from step 0. The `usual` rate has the parameters' type.
    """
    resumed, num_steps = steps
    check_count("num_steps", num_steps)
    if optimizer is not None:
        if learning_rate is not None:
            raise ValueError(
                "learning_rate sets the default optimiser's rate, but optimizer is given"
            )
        check_unused("the optimizer has its own schedule", decay_steps=decay_steps)
        if not is_optimizer(optimizer):
            raise ValueError(f"optimizer is {optimizer!r}, but needs one such as optax.adam(0.01)")
        return lambda step: optimizer
    rate = jnp.asarray(usual if learning_rate is None else learning_rate, usual.dtype)
    length = jnp.asarray(num_steps if decay_steps is None else decay_steps, rate.dtype)
    check_shape("learning_rate", rate)
    check_shape("decay_steps", length)
    first = resumed.step if resumed and decay_steps is None else 0

    def at(step: Array) -> optax.GradientTransformation:
        share = only_if(length > 0, jnp.minimum((step - first).astype(rate.dtype) / length, 1))
        return optax.adam(rate * (1 + jnp.cos(jnp.pi * share)) / 2, eps=eps)

    return at


@foreign_code()
def begin(start: Any, optimizers: Optimizers) -> TrainingState:
    """The state before the first step."""
    init = optimizers(step := jnp.int32(0)).init
    if isinstance(jax.eval_shape(init, start), optax.LookaheadState):
        start = optax.LookaheadParams.init_synced(start)
    return TrainingState(start, init(start), step)


def check_resumes(earlier: TrainingState, new: TrainingState) -> None:
    """Raise unless an earlier fit's state has the form of this fit's first."""
    for name, part in {"parameters": "params", "optimiser": "optimizer_state"}.items():
        flat = (jax.tree.flatten(getattr(x, part)) for x in (earlier, new))
        first, second = ((tree, *map(jnp.shape, leaves)) for leaves, tree in flat)
        if first != second:
            raise ValueError(
                f"resume is a fit whose {name} had another form. To change that, start a new fit "
                "with its `state.factor` as init, or with its `params` for an encoder."
            )


@foreign_code()
def train(
    key: Array,
    objective: Callable[[Any, Array], Array],
    state: TrainingState,
    optimizers: Optimizers,
    num_steps: int,
    error: Callable[[Any], Any] | None = None,
    record: Callable[[Any], Any] | None = None,
    record_every: int | None = None,
) -> Training:
    """Minimise `objective(params, key)`. Step t gets `fold_in(key, t)` for its minibatch."""
    span, every = -(-num_steps // 5), _checked_spacing(record, record_every, num_steps)

    def added(mean: Any, params: Any, place: Array) -> Any:
        weight = jnp.where((place >= 0) & (place < span), 1 / span, 0)
        return jax.tree.map(lambda x, new: x + (weight * new).astype(x.dtype), mean, params)

    def step(carry: tuple[Any, ...], index: Array) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        held, memory, means = carry
        batch = draws.fold_in(key, state.step + index)
        solver = optax.with_extra_args_support(optimizers(state.step + index))

        # A line search refuses any extra argument that its function does not name.
        def loss(params: Any, obj_fn: Any = None, grad_fn: Any = None) -> Array:
            return objective(params, batch)

        paired = isinstance(held, optax.LookaheadParams)
        value, grad = jax.value_and_grad(loss)(held.fast if paired else held)
        extras = {"value": value, "grad": grad, "value_fn": loss, "obj_fn": loss}
        extras["grad_fn"] = lambda params, _: jax.grad(loss)(params)
        updates, memory = solver.update(grad, memory, held, **_wanted(solver.update, extras))
        held = optax.apply_updates(held, updates)
        found = _result(held, memory)
        means = [added(x, found, index - i * num_steps // 5) for i, x in enumerate(means, 2)]
        return (held, memory, means), (value, error and error(found))

    def stretch(carry: tuple[Any, ...], indices: Array) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The steps up to the next record."""
        carry, seen = jax.lax.scan(step, carry, indices) if indices.ndim else step(carry, indices)
        return carry, (seen, record and record(_result(*carry[:2])))

    indices = jnp.arange(num_steps, dtype=jnp.int32)
    (held, memory, means), (seen, history) = jax.lax.scan(
        stretch,
        (state.params, state.optimizer_state, [optax.tree.zeros_like(result_of(state))] * 2),
        indices.reshape(-1, every) if every > 1 else indices,
    )
    if every > 1:
        seen = jax.tree.map(lambda x: x.reshape(num_steps, *x.shape[2:]), seen)
    end = TrainingState(held, memory, state.step + num_steps)
    return Training(end, means, seen[0], seen[1], history)


def _checked_spacing(record: Any, every: int | None, num_steps: int) -> int:
    if record is None:
        check_unused("there is no record", record_every=every)
    elif not callable(record):
        raise ValueError(f"record is {record!r}, but needs to be a function of the parameters")
    check_count("record_every", every := 1 if every is None else every)
    if num_steps % every:
        raise ValueError(f"record_every is {every}, but needs to divide num_steps, {num_steps}")
    return every


def result_of(state: TrainingState) -> Any:
    """The parameters to use."""
    return _result(state.params, state.optimizer_state)


def _result(held: Any, memory: Any) -> Any:
    """Some optimisers take their gradients at another point than their result."""
    if isinstance(held, optax.LookaheadParams):
        return held.slow

    def is_free(state: Any) -> bool:
        return isinstance(state, optax.contrib.ScheduleFreeState)

    state = next(filter(is_free, jax.tree.leaves(memory, is_leaf=is_free)), None)
    return held if state is None else optax.contrib.schedule_free_eval_params(state, held)


def _wanted(update: Callable[..., Any], extras: dict[str, Any]) -> dict[str, Any]:
    """The extra arguments that an optimiser takes. Most ignore the others, but `sam` does not."""
    names = inspect.signature(update).parameters
    takes_any = any(x.kind is x.VAR_KEYWORD for x in names.values())
    return {name: x for name, x in extras.items() if takes_any or name in names}
