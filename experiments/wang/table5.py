"""Table 5: k-NN on images, with a metric learnt from shifted views."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import pandas as pd
from jax import Array

import ssml_jax as sj
from experiments.report import InputError, Run, panels, show
from experiments.wang import comparison, idx
from ssml_jax import plot

SIZES = [1000, 2000, 5000]
UNLABELLED, QUERIES, CHUNK = 10_000, 1000, 1000
RANKS = {"fashion_mnist": 80}  # And 60 for any other data set.
STYLES: dict[str, dict[str, Any]] = {
    "euclidean": {"label": "Euclidean", "color": "0.25"},
    "isotropic": {"label": "D**", "color": "C0"},
    "anisotropic": {"label": "D*", "color": "C1"},
    "anisotropic_sign_slip": {"label": "D* with the sign slip", "color": "C3", "ls": "--"},
}


def with_sign_slip(moments: sj.Moments) -> sj.Moments:
    """Moments whose R-hat has the grand-mean term added, not taken off: R-hat + 2 mean mean'."""
    weight = 2 * (moments.num_samples - 1) * moments.total_views / moments.num_samples
    between = moments.between + weight * jnp.outer(moments.mean, moments.mean)
    return dataclasses.replace(moments, between=between)


def errors(run: Run, data: idx.Images) -> sj.SweepResult:
    """The test errors on one data set. Labelled and unlabelled images are disjoint."""
    if len(data.train_images) < UNLABELLED + SIZES[-1] or len(data.test_images) < QUERIES:
        raise InputError(
            f"{data.name} has {len(data.train_images)} training and {len(data.test_images)} test "
            f"images, but Table 5 needs {UNLABELLED + SIZES[-1]} and {QUERIES}"
        )
    images, labels, test_images, test_labels = map(jnp.asarray, dataclasses.astuple(data)[1:])
    rank, classes = min(RANKS.get(data.name, 60), images[0].size), int(labels.max()) + 1

    def pixels(x: Array) -> Array:
        return x.astype(jnp.float32) / 255

    def moments_of(chunk: Array) -> sj.Moments:
        return sj.view_moments(sj.shifted_views(pixels(images[chunk])))

    def replicate(key: Array) -> dict[str, Array]:
        train_key, test_key = jax.random.split(key)
        order = jax.random.permutation(train_key, len(images))
        chunks, labelled = order[:UNLABELLED].reshape(-1, CHUNK), order[-SIZES[-1] :]
        tested = jax.random.permutation(test_key, len(test_images))[:QUERIES]
        moments, _ = jax.lax.scan(
            lambda total, chunk: (sj.merge_moments(total, moments_of(chunk)), None),
            moments_of(chunks[0]),
            chunks[1:],
        )
        x = pixels(images[labelled]).reshape(len(labelled), -1)
        queries = pixels(test_images[tested]).reshape(QUERIES, -1)

        def error(z: Array, queries: Array, k: int) -> Array:
            y = labels[labelled]
            predictions = [
                sj.knn_predict(z[:s], y[:s], queries, num_neighbors=k, num_classes=classes)
                for s in SIZES
            ]
            return (jnp.stack(predictions) != test_labels[tested][None].astype(int)).mean(axis=1)

        out = {"euclidean": error(x, queries, 3)}
        for name in list(STYLES)[1:]:
            used = with_sign_slip(moments) if name.endswith("slip") else moments
            metric = sj.spectral_metric(used, rank=rank, weighting=name.split("_")[0])
            out[name] = error(metric.transform(x), metric.transform(queries), 5)
        return out

    # One fit serves all three sizes, so they are an output's axis until here.
    values = run.sweep(replicate, 10).values
    return sj.SweepResult({name: x.T for name, x in values.items()}, {"s": SIZES})


def main(run: Run, data_dirs: Sequence[Path] = ()) -> pd.DataFrame:
    """Table 5: k-NN on MNIST and Fashion-MNIST (10 replicates)."""
    datasets = idx.datasets(data_dirs)
    figure, axes = panels("Table 5: k-NN on images", len(datasets))
    frames = []
    for ax, (name, data) in zip(axes, datasets.items(), strict=True):
        result = errors(run, data)
        frame = comparison.beside_published(comparison.tidy(result, "s", name), 5)
        slip = frame.metric == "anisotropic_sign_slip"
        frame.loc[slip, "published"] = frame.published[frame.metric == "anisotropic"].to_numpy()
        plot.sweep(result, "s", STYLES, ax=ax)
        comparison.mark(ax, frame[frame.metric != "anisotropic"], "published", STYLES)
        ax.set(title=name, xlabel="labelled images s", ylabel="test error")
        frames.append(frame)
    frame = pd.concat(frames, ignore_index=True)
    show("Table 5: test error against x = s", frame, ["setting", "metric"], "x", "published")
    print(
        "`anisotropic` is the paper's formula for D*. The published D* column matches\n"
        "`anisotropic_sign_slip`, which adds R-hat's grand-mean term instead of subtracting it."
    )
    run.save("table5", frame, figure)
    return frame
