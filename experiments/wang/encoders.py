"""What a network learns from nonlinearly mixed views, beside the linear metric."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

import ssml_jax as sj
from experiments.report import Run, panels, show

# The two factors are the first two features, whose views have the correlations 0.8 and 0.5.
_LOADINGS: Any = np.array([[2, 0], [0, 1], [0, 0], [0, 0]], np.float32)
_UNIT: Any = np.ones((), np.float32)
MODEL = sj.FactorModel(_LOADINGS, _UNIT, None)
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4)))[0].astype(np.float32)
OUTPUTS, SAMPLES = 5, 20_000

Layers = list[tuple[Array, Array]]


def mix(x: Array) -> Array:
    """An invertible map, which changes nothing that a flexible encoder can learn."""
    return 2 * jnp.tanh(jnp.arcsinh(x) @ ROTATION / 2)


def mixed_views(key: Array, num_samples: int) -> Array:
    """Two mixed views of each sample."""
    return mix(sj.sample_views(key, MODEL, num_samples=num_samples, num_views=2))


def new_mlp(key: Array, outputs: int) -> Layers:
    """The weights and biases of a 4-48-48-`outputs` network."""
    shapes = zip(jax.random.split(key, 3), itertools.pairwise([4, 48, 48, outputs]), strict=True)
    return [
        (jax.random.normal(k, shape) / shape[0] ** 0.5, jnp.zeros(shape[1])) for k, shape in shapes
    ]


def mlp(layers: Layers, x: Array) -> Array:
    """The network, with tanh between its layers."""
    for weights, bias in layers[:-1]:
        x = jnp.tanh(x @ weights + bias)
    return x @ layers[-1][0] + layers[-1][1]


def replicate(key: Array) -> dict[str, Array]:
    """Each encoder's correlations on fresh views, and what the network's outputs span."""
    keys = jax.random.split(key, 4)
    views, fresh = mixed_views(keys[0], SAMPLES), mixed_views(keys[1], SAMPLES)
    layers = sj.fit_encoder(keys[2], views, mlp, new_mlp(keys[3], OUTPUTS), num_steps=8000).params
    metric = sj.fit_metric(
        keys[2], views, rank=4, loss="spectral_contrastive", weighting="unconstrained"
    ).metric
    affine = jnp.concatenate([jnp.ones((SAMPLES, 2, 1)), metric.transform(fresh)], axis=2)
    found = {"network": mlp(layers, fresh), "linear metric": affine}
    return {
        name: sj.view_correlations(z[:, 0], z[:, 1], centred=False) for name, z in found.items()
    } | {"explained": _explained(keys[1], layers)}


def _explained(key: Array, layers: Layers) -> Array:
    """The share of each of the five best functions that the network's outputs span."""
    x = sj.sample_labelled(key, MODEL, num_samples=SAMPLES)[0]
    strong, z = x[:, 0] / 5**0.5, mlp(layers, mix(x))
    best = jnp.stack([strong**0, strong, strong**2 - 1, strong**3 - 3 * strong, x[:, 1]], axis=1)
    return 1 - jnp.linalg.lstsq(z, best)[1] / jnp.square(best).sum(axis=0)


def main(run: Run) -> pd.DataFrame:
    """The correlations that an MLP and a linear metric reach, beside the exact ones."""
    result = run.sweep(replicate, 2)
    exact: Any = np.asarray(sj.theory.encoder_spectrum(MODEL, count=OUTPUTS))
    frame = result.to_frame().rename(columns={"index": "x"})
    frame["exact"] = np.where(frame.output == "network", exact[frame.x], np.nan)
    show("An encoder's correlations, by direction", frame, ["output"], "x", "exact")

    figure, axes = panels("A network learns the strong factor's powers before the weak factor", 2)
    places = np.arange(1, OUTPUTS + 1)
    axes[0].plot(places, exact, "_", color="k", ms=26, label="best of any encoder, exact")
    for name in ("network", "linear metric"):
        axes[0].plot(places, result.mean(name), "o", label=name)
    axes[0].set(xlabel="direction", ylabel="correlation of two views", xticks=places)
    axes[0].legend(fontsize="small")
    names = ["constant", "strong\nfactor", "its\nsquare", "its\ncube", "weak\nfactor"]
    axes[1].bar(names, result.mean("explained"))
    axes[1].set(ylabel="share that the network spans", ylim=(0, 1))
    run.save_picture("losses_encoder", figure)
    return frame.assign(against="direction")
