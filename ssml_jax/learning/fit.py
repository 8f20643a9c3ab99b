"""Minimise a metric-learning loss with optax (Wang, Section 3.1)."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_float
from ssml_jax._boundary.checks import check_choice, check_count, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Ids, Measured, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels import draws
from ssml_jax._kernels.eigen import top_eigenpairs
from ssml_jax._kernels.guards import all_finite, only_if, safe_divide
from ssml_jax._kernels.products import matmul, scatter
from ssml_jax.learning.batches import as_views
from ssml_jax.learning.fresh import Draw, Fresh
from ssml_jax.learning.objectives import (
    Loss,
    Objective,
    check_options,
    read_arguments,
    takes_distances,
    takes_margin,
)
from ssml_jax.learning.preconditioning import ADAM_EPS, Preconditioned
from ssml_jax.learning.problem import Problem, Sample, described, margin_for
from ssml_jax.learning.stationarity import factor_residual, residual_by_refitting
from ssml_jax.learning.training import (
    Optimizers,
    TrainingState,
    as_optimizers,
    begin,
    check_resumes,
    result_of,
    train,
)
from ssml_jax.metric.mahalanobis import Metric, metric_error, normalised_metric

_STEPS = 400
_SPARE_KEY = 2**31 - 1  # Folded into the key for all that is no step's minibatch.


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MetricFit:
    """The result of `fit_metric`.

    Attributes:
        metric: The last iterate, scaled to ||M||_F = 1.
        losses: (num_steps,) the loss of each step's minibatch, in the data's units.
        margin: The margin or temperature that was used, or None for a loss without one.
        num_iterations: The number of steps, with those of any fit that it resumed.
        residual: An estimate of ||M - M0||_F / ||M||_F, for the minimiser M0 of the sample's loss,
            or on fresh data of its expectation. With no constraint it is taken on whitened rows, so
            it is free of their units. The guide to the losses says how it is found.
        converged: Whether the residual is at most 0.1. The true distance is then under 0.15.
        norm: ||M||_F before the scaling. The loss saw `norm` times the metric's distances.
        errors: (num_steps,) the `metric_error` from `target` after each step, or None without one.
        history: What `record` returned, with the steps on a first axis, or None without it.
        state: The `TrainingState` at the end, whose `factor` is L. A sweep does not keep it.
    """

    metric: Metric
    losses: Array
    margin: Array | None
    num_iterations: Array
    residual: Array
    converged: Array
    norm: Array
    errors: Array | None
    history: Any = None
    state: Any = field(default=None, repr=False, metadata={"output": False})


def _is_centred(given: dict[str, Any]) -> bool:
    """Without preconditioning, a loss of embeddings gets the views as they are."""
    return given.get("precondition", True) or takes_distances(given.get("loss", "triplet"))


@compiled(
    *("rank", "loss", "weighting", "optimizer", "num_steps", "batch_size", "num_negatives"),
    *("raw_sums", "num_groups", "loss_of", "precondition", "record", "record_every"),
    shifts=[Shift(("views",), when=_is_centred)],
    squared="views",
    read=read_arguments,
)
def fit_metric(
    key: Array,
    views: Rows | Draw,
    *,
    rank: int,
    loss: Loss = "triplet",
    weighting: str | None = None,
    margin: ArrayLike | None = None,
    optimizer: optax.GradientTransformation | None = None,
    num_steps: int = _STEPS,
    batch_size: int | None = None,
    num_negatives: int | None = None,
    raw_sums: bool = False,
    learning_rate: ArrayLike | None = None,
    groups: Ids | None = None,
    num_groups: int | None = None,
    target: Metric | None = None,
    loss_of: str | None = None,
    init: Measured | Metric | None = None,
    precondition: bool = True,
    record: Callable[[Array], Any] | None = None,
    record_every: int | None = None,
    resume: MetricFit | None = None,
    decay_steps: ArrayLike | None = None,
) -> MetricFit:
    """Minimise a loss over metrics of rank K (Wang, Sections 3.1 and 3.2).

        minimise loss(D_M(anchor, positive), D_M(anchor, negative))    over M = LL'

    An anchor and its positive are two views of one subject, and a negative is a view of another.
    The fit approaches `target_metric` only where the loss is linear in the distance, so the default
    margins are large. With s = 2 ||C||_F, for C the covariance of all views, they are 20 s for the
    hinges and s sqrt(m) for "n_pair", where fresh data count as a million subjects.
    `theory.loss_minimiser` gives the target at any margin.

    Args:
        key: Draws the start and the minibatches.
        views: (m, n, d) n >= 2 views of each of m >= 2 subjects, or (N, d) rows with `groups`.
            For fresh data, a JAX function `draw(key, count)` that returns (count, n, d) views of
            new subjects. Step t calls it with `fold_in(key, t)`. The mean and C then come from a
            first draw of 4,096 subjects or more.
        rank: K, at most d.
        loss: "contrastive", "triplet", "n_pair", "linear", "info_nce" or "spectral_contrastive".
            The library's function for a loss means the same as its name. Or a JAX function that
            returns a scalar, and whose first two arguments say by their names what it takes.
            `loss(similar, dissimilar)` gets each anchor's squared distances to its positive and to
            a negative. `loss(anchors, positives)` gets (batch, K) arrays whose row i holds
            (x - mean) L for two views x of one subject. Either may also take `margin`.
        weighting: The constraint, which is required. "anisotropic" is ||M||_F <= 1, and leads to
            BB' / ||BB'||_F. "isotropic" is M = UU' / sqrt(K) with U'U = I, and "unconstrained" is
            none.
        margin: W, or the temperature of "n_pair", in the units of a squared distance. A loss of
            your own gets the hinges' default, unless it takes embeddings and has its own. For
            "info_nce" it is the temperature, by default 0.5. A loss without one refuses it.
        optimizer: Any optax optimiser. With preconditioning, its parameters are of order
            1 / sqrt(d) whatever the data's units. The default is Adam, whose rate decays to 0.
        num_steps: How many minibatches.
        batch_size: Anchors in each. For a loss of distances the default, mn / 16 but at least 1024,
            grows with the data so that the optimiser's noise stays below the statistical error. The
            others take their negatives from one set of distinct subjects: 512 by default, or m
            if that is less. More than m is refused. A loss of your own is averaged over enough such
            sets to grow in the same way. On fresh data the two defaults are 1024 and 512.
        num_negatives: N - 1 for "n_pair", by default 3. It needs N subjects. Given it, your own
            loss of distances gets a `dissimilar` of shape (batch, N - 1).
        raw_sums: Weight the two sums of "contrastive" by their numbers of pairs, as the paper
            prints it. The fit then misses the target.
        learning_rate: The default optimiser's first rate. The default is 0.1 / sqrt(d), and up to
            five times that at a small margin or with no constraint.
        groups: (N,) each row's subject, as a name or a number. Subjects are drawn with equal
            chances whatever their numbers of rows, and those with one row are left out.
        num_groups: Needed only for traced `groups`, which are then 0, ..., num_groups - 1. Fewer
            subjects with two rows than a minibatch needs then give NaN.
        target: A metric from which to record the error after each step.
        loss_of: "distances" or "embeddings", for a loss of yours whose arguments have other names.
        init: The start: a (d, K) factor L in the data's units, or a `Metric`. It is first brought
            to meet the constraint. The default is random.
        precondition: If False, the optimiser's parameters are L itself and its loss is not scaled.
            "anisotropic" then takes the loss at L / max(1, ||LL'||_F)^(1/2), and "isotropic" at
            `isotropic_factor(L)`. A loss of embeddings gets xL, with no mean taken off.
        record: `record(factor)` gets L after each step, in the data's units and not normalised.
            It returns any pytree, which goes into `history`.
        record_every: Record only after every so many steps. It has to divide `num_steps`.
        resume: An earlier fit, from which to take `num_steps` more steps. Give the same other
            arguments. If they change the preconditioning, the optimiser's state starts afresh.
        decay_steps: The step at which the default optimiser's rate reaches 0. By default each
            call has a whole decay of its own. For a fit in parts, give each part the total.

    >>> key = jax.random.key(0)
    >>> model = factor_model(key, dim=3, eigenvalues=[4.0])
    >>> views = sample_views(key, model, num_samples=2000, num_views=2)
    >>> fit = fit_metric(key, views, rank=1, weighting="anisotropic")
    >>> target = target_metric(model, weighting="anisotropic")
    >>> bool(fit.converged & (metric_error(fit.metric, target) < 0.1))
    True
    """
    source = Fresh(views) if callable(views) else as_views(as_float(views), groups, num_groups)
    _check(loss, weighting, precondition)
    check_options(loss, margin, num_negatives, raw_sums)
    usual_batch = 1024
    if not isinstance(source, Fresh):
        check_shape("views, with one a row,", source.rows, "rows", "features")
        usual_batch = max(len(source.rows) // 16, usual_batch)
    objective = Objective.of(loss, source, batch_size, usual_batch, num_negatives, raw_sums)
    centred = _is_centred({"precondition": precondition, "loss": loss})
    sample = described(draws.fold_in(key, _SPARE_KEY - 1), objective, centred)
    batches = objective.width, objective.count, raw_sums, objective.lists_negatives
    draw = views if callable(views) else None
    numbers = margin, learning_rate, decay_steps, target, init, resume
    choices = loss, batches, rank, weighting, optimizer, num_steps
    return _fit(key, sample, draw, *numbers, *choices, precondition, record, record_every)


@compiled(
    *("loss", "batches", "rank", "weighting", "optimizer", "num_steps", "precondition"),
    *("record", "record_every"),
)
def _fit(
    key: Array,
    sample: Sample,
    draw: Any,
    margin: ArrayLike | None,
    learning_rate: ArrayLike | None,
    decay_steps: ArrayLike | None,
    target: Metric | None,
    init: Any,
    earlier: Any,
    loss: Loss,
    batches: tuple[int, int, bool, bool],
    rank: int,
    weighting: Any,
    optimizer: optax.GradientTransformation | None,
    num_steps: int,
    precondition: bool,
    record: Any,
    record_every: int | None,
) -> MetricFit:
    """The fit of a described sample. Samples of the same padded shape share this trace."""
    check_count("rank", rank, high=len(sample.signal), of="the dimension")
    objective = Objective(loss, sample.views or Fresh(draw, sample.origin), *batches)
    problem = Problem(objective, sample, margin_for(objective, sample, margin), weighting, rank)
    conditioned = Preconditioned.of(problem)
    seen = conditioned if precondition else problem  # What the optimiser sees.

    def error(parameters: Array) -> Array:
        factor = seen.factor(parameters)
        return metric_error(normalised_metric(factor, factor[0]), target)  # type: ignore[arg-type]

    start_key, batch_key, check_key = _keys(key, fresh=sample.views is None)
    start = seen.start(start_key) if init is None else seen.parameters(_as_start(init, problem))
    rate = jnp.asarray(seen.rate, start.dtype)
    steps = earlier, num_steps
    optimizers = as_optimizers(optimizer, learning_rate, decay_steps, steps, rate, ADAM_EPS)
    state = _resumed(earlier, seen, start, optimizers) if earlier else begin(start, optimizers)
    recorded = (lambda x: record(seen.factor(x))) if callable(record) else record
    watched = None if target is None else error, recorded, record_every
    run = train(batch_key, seen.loss, state, optimizers, num_steps, *watched)
    factor = jnp.where(sample.unit == 0, 0, seen.factor(result_of(run.state)))

    # Only the default start and schedule are known to keep a fit moving until it is done.
    if precondition and all(x is None for x in (init, earlier, optimizer, decay_steps)):
        residual = factor_residual(check_key, conditioned, start, run)
    else:
        residual = residual_by_refitting(check_key, conditioned, factor, max(num_steps, _STEPS))
    metric, norm = _principal_form(factor)
    valid = objective.valid & all_finite(sample.unit, problem.margin) & (problem.margin >= 0)
    # A fit that has diverged keeps its losses and its history, which show how it did so.
    course: dict[str, Any] = {
        "losses": seen.in_data_units(run.losses),
        "errors": run.errors,
        "history": run.history,
        "margin": problem.margin if takes_margin(loss) else None,
        "num_iterations": run.state.step,
    }
    converged = (residual <= 0.1) & (sample.unit > 0)
    end: Any = {"metric": metric, "norm": norm, "residual": residual, "converged": converged}
    return MetricFit(
        **only_if(valid, course),
        **only_if(valid & all_finite(metric.factor), end),
        state=replace(run.state, factor=only_if(valid, factor)),
    )


def _keys(key: Array, fresh: bool) -> tuple[Array, Array, Array]:
    """For the start, the minibatches and the last check. Fresh data follow the user's own key."""
    start, batch, check = draws.split(draws.fold_in(key, _SPARE_KEY) if fresh else key, 3)
    return start, key if fresh else batch, check


def _resumed(
    earlier: TrainingState, seen: Problem | Preconditioned, start: Array, optimizers: Optimizers
) -> TrainingState:
    """The earlier state, or a new one at its factor if its parameters now stand for another."""
    if earlier.factor is None:
        raise ValueError("resume is the fit of an encoder, but needs to be one of fit_metric")
    check_resumes(earlier, begin(start, optimizers))
    gap = jnp.linalg.norm(seen.factor(result_of(earlier)) - earlier.factor)
    anew = replace(begin(seen.parameters(earlier.factor), optimizers), step=earlier.step)
    kept = gap <= 1e-3 * jnp.linalg.norm(earlier.factor)
    return optax.tree.where(kept, replace(earlier, factor=None), anew)


def _principal_form(factor: Array) -> tuple[Metric, Array]:
    """The metric along its own axes, and ||M||_F before it was scaled."""
    values, rotation = top_eigenpairs(scatter(factor), factor.shape[1])
    norm = jnp.linalg.norm(safe_divide(values, values[0])) * values[0]
    return normalised_metric(matmul(factor, rotation), safe_divide(values, norm)), norm


def _as_start(init: Any, problem: Problem) -> Array:
    if isinstance(init, MetricFit):
        raise ValueError("init is a fit: pass its `state.factor` as init, or the fit as resume")
    factor = as_float(init.factor if isinstance(init, Metric) else init)
    check_shape("init", factor, len(problem.sample.signal), problem.rank)
    return factor.astype(problem.margin.dtype)


def _check(loss: Loss, weighting: str | None, precondition: bool) -> None:
    if weighting is None:
        raise ValueError(
            'fit_metric needs a weighting. "anisotropic" leads to BB\' / ||BB\'||_F, "isotropic" '
            'to the projection on the span of B, and "unconstrained" puts no constraint on M.'
        )
    check_choice("weighting", weighting, ("isotropic", "anisotropic", "unconstrained"))
    check_choice("precondition", precondition, (True, False))
    if (loss, weighting) == ("linear", "unconstrained"):
        raise ValueError("loss is 'linear', which has no minimum unless M is constrained")
