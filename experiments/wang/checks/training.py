"""Training on fresh data: where the three losses end, and the path of plain descent."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, random

import ssml_jax as sj
from experiments.report import RATE, Run, control, panels
from ssml_jax import plot, theory
from ssml_jax.verdicts import Verdict, log_slope, mean

LOSSES = ("contrastive", "triplet", "n_pair")
STEPS = [300, 1000, 3000]
FIXED_SIZE, SMALL_MARGIN = 1000, 1.0
SIGNAL, START, STEP_SIZE, LAST_STEP, EVERY = (2.0, 1.0, 0.5), 1e-4, 1e-3, 4000, 20


def make_model(dim: int, eigenvalues: Any) -> sj.FactorModel:
    """Unit noise, and factors along the first axes."""
    directions = np.eye(dim, len(eigenvalues))
    return sj.factor_model(random.key(0), dim=dim, eigenvalues=eigenvalues, directions=directions)


def draw_from(model: sj.FactorModel, key: Array, count: int) -> Array:
    """Two views of each of `count` new subjects."""
    return sj.sample_views(key, model, num_samples=count, num_views=2)


def large_margin(key: Array, steps: int) -> dict[str, Array]:
    """Each loss's distance from M* on fresh data, and the triplet loss's on one fixed sample."""
    model, (data_key, fit_key) = make_model(6, [4.0, 1.0]), random.split(key)
    target = sj.target_metric(model, weighting="anisotropic")

    def error(views: Any, loss: str) -> Array:
        fit = sj.fit_metric(
            fit_key, views, rank=2, loss=loss, weighting="anisotropic", num_steps=steps
        )
        return sj.metric_error(fit.metric, target)

    errors = {loss: error(functools.partial(draw_from, model), loss) for loss in LOSSES}
    return errors | {"fixed sample": error(draw_from(model, data_key, FIXED_SIZE), "triplet")}


def small_margin(key: Array, steps: int) -> dict[str, Array]:
    """Each loss's distances from its exact minimiser, and from M*.

    The N-pair loss's minimiser is that for many negatives, so its fit has 127.
    """
    model, errors = make_model(6, [4.0, 1.0]), {}
    draw = functools.partial(draw_from, model)
    for loss in LOSSES:
        options: dict[str, Any] = {"loss": loss, "margin": SMALL_MARGIN, "weighting": "anisotropic"}
        negatives = 127 if loss == "n_pair" else None
        fit = sj.fit_metric(key, draw, rank=2, num_steps=steps, num_negatives=negatives, **options)
        errors[loss] = sj.metric_error(fit.metric, theory.loss_minimiser(model, **options))
        target = sj.target_metric(model, weighting="anisotropic")
        errors[f"{loss}, from M*"] = sj.metric_error(fit.metric, target)
    return errors


def fresh_data(run: Run) -> list[Verdict]:
    """The fits approach M* at a large margin, and `loss_minimiser` at a small one.

    The noise in the last iterate has a variance in proportion to the rate at which it last moved.
    Under a cosine decay over T steps that rate is of order T^(-2/3), so the error is T^(-1/3).
    """
    large = run.sweep(large_margin, 48, grid={"steps": STEPS})
    small = run.sweep(small_margin, 12, grid={"steps": STEPS[::2]})
    figure, (left, right) = panels("Fits on fresh data (d = 6, K = 2)", 2, sharey=True)
    plot.sweep(large, slope=-1 / 3, ax=left)
    styles = {
        f"{loss}{name}": {"color": f"C{i}", "ls": line}
        for name, line in {"": "-", ", from M*": ":"}.items()
        for i, loss in enumerate(LOSSES)
    }
    plot.sweep(small, outputs=styles, log=True, ax=right)
    left.set(title="At the default margin, from M*", ylabel="distance")
    right.set(title="At the margin 1, from the exact minimiser", ylabel="")
    run.save_picture("fresh_data", figure)

    ends = {name: mean(x[-1]) for name, x in large.values.items()}
    slopes = {name: log_slope(STEPS, x) for name, x in large.values.items()}
    near = {name: mean(x[-1]) for name, x in small.values.items()}
    own, rate = [near[x] for x in LOSSES], ("=", -1 / 3, 0.15, RATE)
    return [
        Verdict("After 3,000 steps each loss is near M*", [ends[x] for x in LOSSES], "<=", 0.02),
        control(f"So is a fit to {FIXED_SIZE} fixed subjects", ends["fixed sample"], "<=", 0.02),
        Verdict("The error falls as steps^(-1/3)", [slopes[x] for x in LOSSES], *rate),
        control("So it does on the fixed subjects", slopes["fixed sample"], *rate),
        Verdict("At the margin 1 each is near its minimiser", own, "<=", 0.05),
        *(control(f"There {x} is near M*", near[f"{x}, from M*"], "<=", 0.05) for x in LOSSES),
    ]


def descent(key: Array, rate: Array) -> dict[str, Array]:
    """The squared length of L along each factor, as plain descent leaves a small start."""
    fit = sj.fit_metric(
        key,
        functools.partial(draw_from, make_model(8, SIGNAL)),
        rank=3,
        loss="spectral_contrastive",
        weighting="unconstrained",
        init=START**0.5 * jnp.eye(8, 3),
        precondition=False,
        optimizer=optax.sgd(rate),
        num_steps=LAST_STEP,
        record=lambda factor: jnp.square(factor[:3]).sum(axis=1),
        record_every=EVERY,
    )
    return {"u": fit.history}


def learning_order(run: Run) -> list[Verdict]:
    """From a small start, plain descent learns the factors in turn, along logistic curves."""
    result = run.sweep(descent, 16, grid={"rate": [STEP_SIZE, 2 * STEP_SIZE]})
    steps = np.arange(EVERY, LAST_STEP + 1, EVERY)
    curves = theory.learning_curves(SIGNAL, noise=1.0, start=START, time=STEP_SIZE * steps)
    found, predicted = result.values["u"], np.asarray(curves)

    figure, (ax,) = panels(f"Plain descent, for factors with the eigenvalues {SIGNAL}")
    at = {"rate": STEP_SIZE}
    plot.trajectories(result, "u", x=steps, at=at, show="replicates", predicted=predicted, ax=ax)
    ax.set(ylabel="u[k], the squared length along factor k")
    run.save_picture("learning_order", figure)

    right, doubled = (np.abs(found - predicted) / predicted[-1]).max(axis=(2, 3))
    half_way = (found[0] > predicted[-1] / 2).argmax(axis=1)
    in_turn = (np.diff(half_way, axis=1) * EVERY).min(axis=1)
    return [
        Verdict("A run's largest error, as a share of its curve's limit", mean(right), "<=", 0.05),
        control("The same at twice the learning rate", mean(doubled), "<=", 0.05),
        Verdict("Steps between two factors' half-way points", mean(in_turn), ">=", 400),
    ]
