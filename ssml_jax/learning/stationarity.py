"""How far a fit still is from a minimum, judged at its last parameters and on fresh minibatches.

One set of minibatches gives a direction of descent. Another gives the loss's slope along it, here
and a short step on. The minimum is where that slope would reach zero. So neither the loss's scale
nor the fit's first gradients play a part.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ssml_jax._kernels import draws
from ssml_jax._kernels.eigen import top_eigenpairs
from ssml_jax._kernels.guards import epsilon, safe_divide
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.products import matmul, scatter
from ssml_jax.learning.fresh import Fresh
from ssml_jax.learning.objectives import Objective, takes_distances
from ssml_jax.learning.preconditioning import ADAM_EPS, Preconditioned
from ssml_jax.learning.symmetry import is_trapped
from ssml_jax.learning.training import (
    Training,
    as_optimizers,
    begin,
    foreign_code,
    result_of,
    train,
)
from ssml_jax.metric.mahalanobis import Metric, metric_error, unit_norm

_STEP = 0.05  # The trial step, relative to the size of what it changes.
_MOST_STEPS = 20
_ROWS = 512  # Subjects on which an encoder's moves are measured.
_ANCHORS, _MOST_BATCHES = 2**13, 64  # The size of each set of minibatches.
# Each search for a direction: its conjugate-gradient steps, and whether it scales the parameters.
# Long and scaled ones find what the units hide, but a network's saturated units lead them astray.
_SEARCHES = ((2, 6, 24, 2, 6), (True, True, True, False, False))

BatchLoss = Callable[[Any, Array], Array]  # At the parameters, on the minibatch of a key.


def _relative_change(before: Array, after: Array) -> Array:
    """||AA' - BB'||_F / ||BB'||_F, for two factors."""
    peak = jnp.abs(after).max()
    a, b = (Metric(x / peak, x[0]) for x in (before, after))
    return metric_error(a, b) / jnp.linalg.norm(scatter(b.factor))


@foreign_code()
def factor_residual(key: Array, seen: Preconditioned, start: Array, run: Training) -> Array:
    """The largest relative change of LL': in Newton's step, or since the means `run.means`.

    A gradient within three standard errors of zero is ignored, since on a flat loss the iterates
    only drift. If the fit has hardly left its start, three standard errors are added instead. In an
    isotropic fit a weak column matters as much as a strong one, so each is judged alone.
    """
    params, problem, loss = result_of(run.state), seen.problem, seen.loss
    objective, isotropic = problem.objective, problem.weighting == "isotropic"
    axis, factor_of = 0 if isotropic else None, seen.chart.factor

    def scaled(total: Array, _: Array) -> Array:
        total = safe_divide(total, jnp.abs(total).max(axis))
        lengths = (jnp.linalg.norm(x, axis=axis) for x in (_STEP * params, total))
        return total * safe_divide(*lengths)

    allowance = jnp.where(jnp.linalg.norm(params - start) > jnp.linalg.norm(start) / 2, -3, 3)
    step = _to_minimum(
        key, loss, objective, params, scaled, lambda a, b: (a * b).sum(axis), allowance
    )
    others = jnp.stack([params - step, *run.means])
    change = jax.vmap(lambda x: _relative_change(factor_of(x), factor_of(params)))(others).max()
    free = problem.weighting == "unconstrained"
    if not takes_distances(objective.loss) or free or objective.raw_sums:
        return change
    blur = _sampling_blur(problem.sample.signal, problem.sample.covariance, problem.rank, isotropic)
    late_anchors = len(run.losses) * objective.size / 2
    return jnp.maximum(change, jnp.where(seen.reach > 1, blur / late_anchors**0.5, 0))


def residual_by_refitting(key: Array, seen: Preconditioned, factor: Array, num_steps: int) -> Array:
    """The residual of a fit that may rest on a plateau, where no slope shows that it is not done.

    It joins the distance from a preconditioned fit with a random start, and that fit's residual.
    """
    start_key, batch_key, check_key = draws.split(key, 3)
    start, rate = seen.start(start_key), jnp.asarray(seen.rate, factor.dtype)
    adam = as_optimizers(None, None, None, (None, num_steps), rate, ADAM_EPS)
    run = train(batch_key, seen.loss, begin(start, adam), adam, num_steps)
    gap = _factor_gap(check_key, seen, factor, seen.factor(run.state.params))
    return jnp.hypot(gap, factor_residual(check_key, seen, start, run))


@foreign_code()
def _factor_gap(key: Array, seen: Preconditioned, factor: Array, best: Array) -> Array:
    """How far LL' is from that of the `best` factor, relative to its size.

    A loss of cosines leaves the size of L open, so then only the directions are compared.
    """
    problem, dual = seen.problem, seen.chart.dual
    first, second = matmul(dual, factor), matmul(dual, best)
    if not takes_distances(problem.objective.loss):
        sizes = jnp.array([2**-6, 1, 2], best.dtype)
        values = jax.lax.map(lambda size: problem.loss_at(size * best, problem.margin, key), sizes)
        is_open = jnp.ptp(values) < 16 * epsilon(values) * jnp.abs(values[1])
        first, second = (jnp.where(is_open, unit_norm(x), x) for x in (first, second))
    return _relative_change(first, second)


@foreign_code()
def embedding_residual(
    key: Array,
    objective: Objective,
    margin: Array,
    start: Any,
    params: Any,
    embed: Callable[[Any, Array, Array], Array],
) -> Array:
    """How far the embedded rows would move on the way to the minimum, relative to their spread.

    The step is Gauss-Newton's, which takes the encoder as linear in its parameters. So the units
    and offsets of the inputs hide nothing. It is infinite if the rows have collapsed to one point,
    or if the `start` has held the encoder at a saddle. `embed` takes views and a key.
    """
    rows_key, key = jax.random.split(key)
    if isinstance(views := objective.views, Fresh):
        rows = views.sample(rows_key, objective.size, _ROWS)[:, :2]
        rows = rows.reshape(-1, *rows.shape[2:])
    else:
        rows = views.pairs(rows_key, 1, _ROWS).reshape(-1, *views.rows.shape[1:])
    z, forward = jax.linearize(lambda x: embed(x, rows, rows_key), params)
    backward, spread = jax.linear_transpose(forward, params), jnp.linalg.norm(centre(z)[0])

    def loss(other: Any, key: Array) -> Array:
        pairs, step = objective.pairs(key), optax.tree.sub(other, params)
        batch = pairs.reshape(-1, *pairs.shape[3:])
        here, change = jax.jvp(lambda x: embed(x, batch, key), [params], [step])
        anchors, positives = (here + change).reshape(*pairs.shape[:3], -1)
        return objective.value(anchors, positives, margin)

    def gauss_newton(iterations: Array, scaled: Array, mean: Any, rms: Any) -> Any:
        def scale(tree: Any) -> Any:
            return optax.tree.where(scaled, jax.tree.map(safe_divide, tree, rms), tree)

        found, _ = jax.scipy.sparse.linalg.cg(
            lambda x: scale(backward(forward(scale(x)))[0]),
            scale(mean),
            tol=1e-3,
            maxiter=iterations,
        )
        length = jnp.linalg.norm(forward(direction := scale(found)))
        return optax.tree.scale(safe_divide(2 * _STEP * spread, length), direction)

    def move(search: list[Array]) -> Array:
        short_step = functools.partial(gauss_newton, *search)
        step = _to_minimum(key, loss, objective, params, short_step, optax.tree.vdot, 0)
        return jnp.linalg.norm(forward(step))

    moved = jax.lax.map(move, [jnp.array(x) for x in _SEARCHES]).max()
    collapsed = (spread <= 2**10 * epsilon(z) * jnp.linalg.norm(z)) | (moved == 0)
    trapped = is_trapped(key, lambda x: embed(x, rows, rows_key), start, params)
    return jnp.where(collapsed | trapped, jnp.inf, moved / spread)


def _sampling_blur(signal: Array, total: Array, rank: int, isotropic: bool) -> Array:
    """The relative error in M from one triplet's noise, to first order and for a linear loss.

    Where two eigenvalues of the signal nearly tie, the gradient is too small to show that error.
    """
    values, vectors = top_eigenpairs(signal, len(signal))
    variances = jnp.abs((vectors * matmul(total, vectors)).sum(axis=0))
    weights = jnp.ones_like(values) if isotropic else jnp.maximum(values, 0)
    weights = weights.at[rank:].set(0) / jnp.linalg.norm(weights[:rank])
    gains = safe_divide(weights[:, None] - weights[None], values[:, None] - values[None])
    return jnp.linalg.norm(gains * jnp.sqrt(1.5 * variances[:, None]) * jnp.sqrt(variances[None]))


def _to_minimum(
    key: Array,
    loss: BatchLoss,
    objective: Objective,
    params: Any,
    short_step: Callable[[Any, Any], Any],
    dot: Callable[[Any, Any], Array],
    allowance: Array | int,
) -> Any:
    """Newton's step along one direction, after adding `allowance` standard errors to the slope.

    `short_step` takes the sum of some gradients, and the root of the sum of their squares.
    """

    def turn(step: Any, index: Array) -> tuple[Any, Array]:
        """Find the step, then the slopes here, then those there, with one compiled gradient."""
        place = optax.tree.where(index == 2, optax.tree.sub(params, step), params)

        def add(sums: Any, key: Array) -> tuple[Any, Array]:
            found = jax.grad(loss)(place, key)
            return optax.tree.add(sums, (found, jax.tree.map(jnp.square, found))), dot(found, step)

        none = optax.tree.zeros_like((params, params))
        (total, squares), slopes = jax.lax.scan(add, none, keys[jnp.minimum(index, 1)])
        roots = jax.tree.map(jnp.sqrt, squares)
        kept = jax.lax.cond(index == 0, lambda: cast(short_step(total, roots)), lambda: step)
        return kept, slopes

    def cast(tree: Any) -> Any:
        return jax.tree.map(lambda x, like: x.astype(like.dtype), tree, params)

    params, size = jax.lax.stop_gradient(params), objective.size
    keys = jax.random.split(key, (2, min(max(_ANCHORS // size, 8), _MOST_BATCHES)))
    step, slopes = jax.lax.scan(turn, optax.tree.zeros_like(params), jnp.arange(3))
    here, there = slopes[1], slopes[2]
    slope = jnp.abs(here.mean(axis=0)) + allowance * here.std(axis=0, ddof=1) / len(here) ** 0.5
    curvature = jnp.maximum((here - there).mean(axis=0), 0)
    count = jnp.where(slope <= 0, 0, jnp.minimum(slope / curvature, _MOST_STEPS))
    return cast(jax.tree.map(lambda x: x * count, step))
