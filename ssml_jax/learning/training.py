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
from ssml_jax._boundary.checks import check_count, check_shape
from ssml_jax._kernels import draws


@dataclass(frozen=True)
class Training:
    """The last `params`, each step's loss and what was `observed` after it.

    `earlier` holds the parameters' means over the third and the fourth fifth of the steps.
    """

    params: Any
    earlier: list[Any]
    losses: Array
    observed: Any


@contextmanager
def foreign_code() -> Iterator[None]:
    """optax and a user's network need JAX's standard promotion."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def as_optimizer(
    optimizer: Any,
    learning_rate: ArrayLike | None,
    usual: ArrayLike,
    num_steps: int,
    dtype: Any,
    eps: float = 1e-8,
) -> optax.GradientTransformation:
    """The given optimiser, or Adam with this `eps` and a rate that decays to 0 along a cosine."""
    check_count("num_steps", num_steps)
    if optimizer is None:
        rate = jnp.asarray(usual if learning_rate is None else learning_rate, dtype)
        check_shape("learning_rate", rate)
        decay = optax.cosine_decay_schedule(1.0, num_steps)
        return optax.adam(lambda step: rate * jnp.asarray(decay(step), dtype), eps=eps)
    if learning_rate is not None:
        raise ValueError("learning_rate sets the default optimiser's rate, but optimizer is given")
    if not is_optimizer(optimizer):
        raise ValueError(f"optimizer is {optimizer!r}, but needs one such as optax.adam(0.01)")
    return optimizer


@foreign_code()
def train(
    key: Array,
    objective: Callable[[Any, Array], Array],
    start: Any,
    optimizer: optax.GradientTransformation,
    num_steps: int,
    observe: Callable[[Any], Any],
) -> Training:
    """Minimise `objective(params, key)`, with a new key for each step's minibatch."""
    solver, span = optax.with_extra_args_support(optimizer), -(-num_steps // 5)
    paired = isinstance(jax.eval_shape(solver.init, start), optax.LookaheadState)

    def added(mean: Any, params: Any, place: Array) -> Any:
        weight = jnp.where((place >= 0) & (place < span), 1 / span, 0)
        return jax.tree.map(lambda x, new: x + (weight * new).astype(x.dtype), mean, params)

    def step(state: tuple[Any, ...], index: Array) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        held, memory, earlier = state
        batch, params = draws.fold_in(key, index), held.fast if paired else held

        # A line search refuses any extra argument that its function does not name.
        def loss(params: Any, obj_fn: Any = None, grad_fn: Any = None) -> Array:
            return objective(params, batch)

        value, grad = jax.value_and_grad(loss)(params)
        extras = {"value": value, "grad": grad, "value_fn": loss, "obj_fn": loss}
        extras["grad_fn"] = lambda params, _: jax.grad(loss)(params)
        updates, memory = solver.update(grad, memory, held, **_wanted(solver.update, extras))
        moved = optax.apply_updates(held, updates)
        found = _result(moved, memory)
        earlier = [added(x, found, index - i * num_steps // 5) for i, x in enumerate(earlier, 2)]
        return (moved, memory, earlier), (value, observe(found))

    held = optax.LookaheadParams.init_synced(start) if paired else start
    (held, memory, earlier), (losses, observed) = jax.lax.scan(
        step, (held, solver.init(held), [optax.tree.zeros_like(start)] * 2), jnp.arange(num_steps)
    )
    return Training(_result(held, memory), earlier, losses, observed)


def _result(held: Any, memory: Any) -> Any:
    """The parameters to use. Some optimisers take their gradients at another point."""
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
