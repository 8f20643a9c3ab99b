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
from experiments.verdicts import log_slope
from ssml_jax import plot

DIM, RANK, VIEWS, STEPS = 20, 4, 10, 400
SIZES = [300, 1000, 3000, 10_000]
FIXED_SIZE = 3000
MARGINS = [0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0]  # In units of s = 2 ||C||_F.
NOISES = ["isotropic", "correlated"]
COLOURS = {"contrastive": "C0", "triplet": "C1", "n_pair": "C2"}
STYLES: dict[str, dict[str, Any]] = {
    "spectral": {"color": "k", "lw": 3},
    **{loss: {"color": colour} for loss, colour in COLOURS.items()},
    **{f"{loss} as printed": {"color": colour, "ls": ":"} for loss, colour in COLOURS.items()},
}


def make_model(noise: str) -> sj.FactorModel:
    """Unit noise. If correlated, a factor's noise has correlation 0.9 with another feature."""
    link = np.diag(np.arange(DIM - RANK) < RANK, k=RANK) * (0.9 if noise == "correlated" else 0)
    return sj.factor_model(
        jax.random.key(0),
        dim=DIM,
        eigenvalues=np.arange(RANK, 0, -1),
        noise=np.eye(DIM) + link + link.T,
        directions=np.eye(DIM, RANK),
    )


def error(model: sj.FactorModel, factor: Array) -> Array:
    """||LL' - M*||_F."""
    target = sj.target_metric(model, weighting="anisotropic")
    return jnp.linalg.norm(sj.Metric(factor, target.eigenvalues).matrix - target.matrix)


def setup(key: Array, noise: Array, m: int) -> tuple[sj.FactorModel, Any, dict[str, Array]]:
    """The model numbered `noise`, a fit to m of its samples, and the spectral error on them."""
    model = jax.tree.map(lambda *x: jnp.stack(x)[noise], *map(make_model, NOISES))
    data_key, fit_key = jax.random.split(key)
    views = sj.sample_views(data_key, model, num_samples=m, num_views=VIEWS)
    options: dict[str, Any] = {"rank": RANK, "weighting": "anisotropic"}
    spectral = sj.spectral_metric(sj.view_moments(views), **options)
    fit = functools.partial(sj.fit_metric, fit_key, views, num_steps=STEPS, **options)
    return model, fit, {"spectral": error(model, spectral.factor)}


def against_size(key: Array, noise: Array, m: int) -> dict[str, Array]:
    """The errors with default margins."""
    model, fit, errors = setup(key, noise, m)
    return errors | {loss: error(model, fit(loss=loss).metric.factor) for loss in COLOURS}


def against_steps(key: Array, noise: Array) -> dict[str, Array]:
    """The error after every tenth step, with default margins and as printed."""
    model, fit, errors = setup(key, noise, FIXED_SIZE)
    errors = {"spectral": jnp.full(STEPS // 10, errors["spectral"])}
    for loss in COLOURS:
        printed = {"margin": 1.0, "raw_sums": loss == "contrastive"}
        for name, options in {loss: {}, f"{loss} as printed": printed}.items():
            path = fit(loss=loss, record_path=True, **options).path[9::10]
            errors[name] = jax.vmap(functools.partial(error, model))(path)
    return errors


def against_margin(key: Array, noise: Array, margin: Array) -> dict[str, Array]:
    """The errors at a margin of so many times s, and of the contrastive loss with raw sums."""
    model, fit, errors = setup(key, noise, FIXED_SIZE)
    margin = margin * 2 * jnp.linalg.norm(model.class_covariance)
    fits = {loss: fit(loss=loss, margin=margin) for loss in COLOURS}
    fits["contrastive, raw sums"] = fit(loss="contrastive", margin=margin, raw_sums=True)
    return errors | {name: error(model, x.metric.factor) for name, x in fits.items()}


def main(run: Run) -> pd.DataFrame:
    """The error of the three losses against steps, samples and margin (4 to 40 replicates)."""
    sweep = functools.partial(run.sweep, vectorize_grid=False, batch_size=1)
    noises = {"noise": [0, 1]}
    paths = sweep(against_steps, 4, grid=noises)
    results = {
        "step": sj.SweepResult(
            {name: x.swapaxes(1, 2) for name, x in paths.values.items()},
            {**noises, "step": list(range(10, STEPS + 1, 10))},
        ),
        "m": sweep(against_size, 40, grid={**noises, "m": SIZES}, static=["m"]),
        "margin": sweep(against_margin, 4, grid={**noises, "margin": MARGINS}),
    }
    titles = {
        "step": ("steps", f"Default margins, and the losses as printed (m = {FIXED_SIZE})"),
        "m": ("samples m", "Default margins, beside the spectral estimator"),
        "margin": (
            "margin / $2\\|C\\|_F$",
            f"Small margins have another target (m = {FIXED_SIZE})",
        ),
    }
    styles = {**STYLES, "contrastive, raw sums": STYLES["contrastive as printed"]}
    frames = []
    for x, result in results.items():
        result = sj.SweepResult(result.values, {**result.grid, "noise": NOISES})
        figure, axes = panels(titles[x][1], 2, sharey=True)
        for ax, noise in zip(axes, NOISES, strict=True):
            plot.sweep(result, x, {k: styles[k] for k in result.values}, at={"noise": noise}, ax=ax)
            ax.set(title=f"{noise} noise", xlabel=titles[x][0], ylabel="$\\|\\hat M - M^*\\|_F$")
            ax.set(xscale="linear" if x == "step" else "log", yscale="log")
        axes[0 if x == "step" else 1].get_legend().remove()
        run.save_picture(f"losses_{x}", figure)
        frame = result.to_frame().rename(columns={x: "x"}).assign(against=x)
        shown = frame[frame.x == STEPS] if x == "step" else frame
        show(f"Error against x = {x}", shown, ["noise", "output"], "x")
        frames.append(frame)

    print("With default margins: the largest ratio to the spectral error, and the slope in m")
    sizes = results["m"]
    for i, noise in enumerate(NOISES):
        for loss in COLOURS:
            ratio = (sizes.mean(loss)[i] / sizes.mean("spectral")[i]).max()
            slope, spread = log_slope(SIZES, sizes.values[loss][i])
            print(f"{noise:11} {loss:12} {ratio:.3f}  {slope:.3f} +-{spread:.3f}")
    frame = pd.concat(frames, ignore_index=True)
    run.save("losses", frame)
    return frame
