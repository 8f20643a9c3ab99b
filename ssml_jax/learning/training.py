"""The optax loop behind every fit, and its test of convergence."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ssml_jax._base.arguments import is_optimizer
from ssml_jax._base.casts import ArrayLike
from ssml_jax._base.checks import check_count, check_shape
from ssml_jax._base.guards import all_finite, safe_divide


@dataclass(frozen=True)
class Training:
    """The last `params`, and each step's loss and what was `observed` after it."""

    params: Any
    losses: Array
    observed: Any
    residual: Array
    converged: Array


def as_optimizer(
    optimizer: Any, learning_rate: ArrayLike | None, usual: ArrayLike, num_steps: int, dtype: Any
) -> optax.GradientTransformation:
    """The given optimiser, or Adam with a rate that decays to 0 along a cosine."""
    check_count("num_steps", num_steps)
    if optimizer is None:
        rate = jnp.asarray(usual if learning_rate is None else learning_rate, dtype)
        check_shape("learning_rate", rate)
        decay = optax.cosine_decay_schedule(1.0, num_steps)
        return optax.adam(lambda step: rate * jnp.asarray(decay(step), dtype))
    if learning_rate is not None:
        raise ValueError("learning_rate sets the default optimiser's rate, but optimizer is given")
    if not is_optimizer(optimizer):
        raise ValueError(f"optimizer is {optimizer!r}, but needs one such as optax.adam(0.01)")
    return optimizer


def train(
    key: Array,
    objective: Callable[[Any, Array], Array],
    draw: Callable[[Array], Array],
    start: Any,
    optimizer: optax.GradientTransformation,
    num_steps: int,
    observe: Callable[[Any], Any],
) -> Training:
    """Minimise `objective(params, draw(key))`, with a new key at each step."""
    solver, late = optax.with_extra_args_support(optimizer), -(-num_steps // 4)

    def step(state: tuple[Any, ...], index: Array) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        held, memory, drift = state
        batch = draw(jax.random.fold_in(key, index))

        # A line search refuses any extra argument that its function does not name.
        def loss(params: Any, obj_fn: Any = None, grad_fn: Any = None) -> Array:
            return objective(params, batch)

        value, grad = jax.value_and_grad(loss)(held.fast if paired else held)
        extras = {"value": value, "grad": grad, "value_fn": loss, "obj_fn": loss}
        extras["grad_fn"] = lambda params, _: jax.grad(loss)(params)
        updates, memory = solver.update(grad, memory, held, **_wanted(solver.update, extras))
        moved = optax.apply_updates(held, updates)
        weight = jnp.where(index >= num_steps - late, 1 / late, 0)
        drift = jax.tree.map(lambda x, g: x + (weight * g).astype(x.dtype), drift, grad)
        sizes = _norm(grad), safe_divide(_norm(updates), _norm(moved))
        return (moved, memory, drift), (value, *sizes, observe(moved.fast if paired else moved))

    # optax needs standard promotion, and it, QR's gradient and an encoder make their own products.
    with (
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.default_matmul_precision("highest"),
    ):
        paired = isinstance(jax.eval_shape(solver.init, start), optax.LookaheadState)
        held = optax.LookaheadParams.init_synced(start) if paired else start
        state = held, solver.init(held), jax.tree.map(jnp.zeros_like, start)
        (held, _, drift), (values, lengths, moves, observed) = jax.lax.scan(
            step, state, jnp.arange(num_steps)
        )
        residual = safe_divide(_norm(drift), jnp.sqrt(jnp.square(lengths[-late:]).mean()))
        level = (residual < min(0.5, 3 / math.sqrt(late))) | (_norm(drift) < lengths.max() / 1000)
        settled = moves[-max(late // 10, 1) :].mean() < 0.01
        converged = level & settled & (moves.max() > 0) & (late >= 4) & all_finite(values, moves)
    return Training(held.fast if paired else held, values, observed, residual, converged)


def _wanted(update: Callable[..., Any], extras: dict[str, Any]) -> dict[str, Any]:
    """The extra arguments that an optimiser takes. Most ignore the others, but `sam` does not."""
    names = inspect.signature(update).parameters
    takes_any = any(x.kind is x.VAR_KEYWORD for x in names.values())
    return {name: x for name, x in extras.items() if takes_any or name in names}


def _norm(tree: Any) -> Array:
    return jnp.sqrt(sum(jnp.square(x).sum() for x in jax.tree.leaves(tree)))
