"""Do the contrastive, triplet and N-pair losses converge to M* = BB' / ||BB'||_F?"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

import ssml_jax as sj
from experiments.report import Run, panels, show
from experiments.wang import encoders
from ssml_jax import plot, theory
from ssml_jax.verdicts import log_slope

DIM, RANK, VIEWS = 20, 4, 10
SIZES = [300, 1000, 3000, 10_000]
FIXED_SIZE = 3000
MARGINS = [0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0]
NOISES = ["isotropic", "correlated"]
COLOURS = {"contrastive": "C0", "triplet": "C1", "n_pair": "C2"}
STYLES: dict[str, dict[str, Any]] = {
    "spectral": {"color": "k", "lw": 3},
    **{loss: {"color": colour} for loss, colour in COLOURS.items()},
    **{f"{loss}, margin 1": {"color": colour, "ls": ":"} for loss, colour in COLOURS.items()},
}
MANY = {"n_pair": {"num_negatives": 63}}
TO_TARGET = "$\\|\\hat M - M^*\\|_F$"


def make_model(noise: Array | int) -> sj.FactorModel:
    """Unit noise. In model 1, a factor's noise has correlation 0.9 with another feature's."""
    link = 0.9 * noise * jnp.diag(jnp.arange(DIM - RANK) < RANK, k=RANK).astype(float)
    return sj.factor_model(
        jax.random.key(0),
        dim=DIM,
        eigenvalues=np.arange(RANK, 0, -1),
        noise=jnp.eye(DIM) + link + link.T,
        directions=np.eye(DIM, RANK),
    )


def setup(key: Array, noise: Array, m: int) -> tuple[sj.FactorModel, sj.Metric, Any, Array]:
    """A model, its M*, a fit to m of its samples, and the spectral estimator's error on them."""
    model, (data_key, fit_key) = make_model(noise), jax.random.split(key)
    views = sj.sample_views(data_key, model, num_samples=m, num_views=VIEWS)
    options: dict[str, Any] = {"rank": RANK, "weighting": "anisotropic"}
    target = sj.target_metric(model, weighting="anisotropic")
    spectral = sj.metric_error(sj.spectral_metric(sj.view_moments(views), **options), target)
    return model, target, functools.partial(sj.fit_metric, fit_key, views, **options), spectral


def against_margin(key: Array, noise: Array, margin: Array) -> dict[str, Array]:
    """Each fit's distance to M*. The exact N-pair loss is for many negatives, so the fit has 63."""
    _, target, fit, spectral = setup(key, noise, FIXED_SIZE)
    fits = {loss: fit(loss=loss, margin=margin, **MANY.get(loss, {})) for loss in COLOURS}
    fits["contrastive, raw sums"] = fit(loss="contrastive", margin=margin, raw_sums=True)
    return {"spectral": spectral} | {k: sj.metric_error(x.metric, target) for k, x in fits.items()}


def against_size(key: Array, noise: Array, m: int) -> dict[str, Array]:
    """The distance to M* at the default margin, and to the exact minimiser at the margin 1."""
    model, target, fit, spectral = setup(key, noise, m)
    errors = {loss: sj.metric_error(fit(loss=loss).metric, target) for loss in COLOURS}
    for loss in COLOURS:
        found = fit(loss=loss, margin=1.0, **MANY.get(loss, {})).metric
        errors[f"{loss}, margin 1"] = sj.metric_error(
            found, theory.loss_minimiser(model, loss=loss, margin=1.0)
        )
    return {"spectral": spectral} | errors


def against_steps(key: Array, noise: Array) -> dict[str, Array]:
    """The distance to M* after each step, at the default margin and at 1."""
    _, target, fit, _ = setup(key, noise, FIXED_SIZE)
    return {
        f"{loss}{name}": fit(loss=loss, margin=margin, target=target).errors
        for loss in COLOURS
        for name, margin in {"": None, ", margin 1": 1.0}.items()
    }


def exact_distance(noise: int, loss: str, margin: float) -> float:
    """How far the loss's exact minimiser is from M*."""
    model = make_model(noise)
    best = theory.loss_minimiser(model, loss=loss, margin=margin)
    return float(sj.metric_error(best, sj.target_metric(model, weighting="anisotropic")))


def _named(result: sj.SweepResult, x: str) -> pd.DataFrame:
    frame = result.to_frame().rename(columns={x: "x"})
    return frame.assign(noise=[NOISES[i] for i in frame.noise], against=x)


def margins(run: Run) -> pd.DataFrame:
    """The fitted points over the exact curves."""
    result = run.sweep(against_margin, 2, grid={"noise": [0, 1], "margin": MARGINS})
    figure, axes = panels(f"Fits at m = {FIXED_SIZE}, and the exact minimisers", 2, sharey=True)
    styles = {k: {"color": c, "ls": "", "marker": "o"} for k, c in COLOURS.items()}
    styles["contrastive, raw sums"] = {"color": "C0", "ls": ":"}
    styles["spectral"] = {"color": "k", "marker": "", "label": "spectral estimator"}
    fine = np.geomspace(MARGINS[0], MARGINS[-1], 50)
    for noise, ax in enumerate(axes):
        for loss, colour in COLOURS.items():
            ax.plot(fine, [exact_distance(noise, loss, x) for x in fine], color=colour, lw=1)
        ax.plot([], color="0.5", lw=1, label="exact minimiser")
        plot.sweep(result, "margin", styles, at={"noise": noise}, ax=ax)
        ax.set(title=f"{NOISES[noise]} noise", xscale="log", ylabel=TO_TARGET)
    axes[1].get_legend().remove()
    run.save_picture("losses_margin", figure)
    frame = _named(result, "margin")
    frame["exact"] = [
        exact_distance(NOISES.index(noise), loss, x) if loss in COLOURS else np.nan
        for noise, loss, x in zip(frame.noise, frame.output, frame.x, strict=True)
    ]
    show("Distance to M* against x = margin", frame, ["noise", "x"], "output", "exact")
    return frame


def sizes(run: Run) -> pd.DataFrame:
    """The errors as the sample grows."""
    result = run.sweep(against_size, 4, grid={"noise": [0, 1], "m": SIZES})
    figure, axes = panels("To M* at the default margin, and to the exact minimiser at 1", 2)
    print("The largest ratio to the spectral error, and the slope in m")
    for noise, ax in enumerate(axes):
        plot.sweep(result, "m", STYLES, at={"noise": noise}, ax=ax)
        ax.set(title=f"{NOISES[noise]} noise", xscale="log", yscale="log", ylabel="error")
        for name, errors in result.values.items():
            ratio = (result.mean(name) / result.mean("spectral"))[noise].max()
            slope, spread, *_ = log_slope(SIZES, errors[noise])
            print(f"{NOISES[noise]:11} {name:22} {ratio:.3f}  {slope:.3f} +-{spread:.3f}")
    axes[1].get_legend().remove()
    run.save_picture("losses_m", figure)
    frame = _named(result, "m")
    show("Error against x = m", frame, ["noise", "output"], "x")
    return frame


def steps(run: Run) -> pd.DataFrame:
    """The errors along the fit."""
    result = run.sweep(against_steps, 2, grid={"noise": [0, 1]})
    figure, axes = panels(f"The default margin and the margin 1 (m = {FIXED_SIZE})", 2, sharey=True)
    for noise, ax in enumerate(axes):
        plot.convergence({name: x[noise] for name, x in result.values.items()}, ax=ax)
        for line in ax.lines:
            line.set(**STYLES[line.get_label()])
        ax.legend(fontsize="small").set_visible(noise == 1)
        ax.set(title=f"{NOISES[noise]} noise", ylabel=TO_TARGET)
    run.save_picture("losses_step", figure)
    frame = _named(result, "index")
    return frame.assign(x=frame.x + 1, against="step").query("x % 10 == 0")


def main(run: Run) -> pd.DataFrame:
    """Where the three losses go, by margin, samples and steps, and what a network learns."""
    frame = pd.concat([part(run) for part in (margins, sizes, steps, encoders.main)])
    run.save("losses", frame)
    return frame
