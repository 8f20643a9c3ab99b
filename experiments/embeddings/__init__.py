"""A metric on a frozen network's features, learnt from augmented views and no labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import ssml_jax as sj
from experiments.embeddings import features, methods
from experiments.report import InputError, Run, panels, show
from experiments.wang import idx

UNLABELLED, TESTED, SIZES = 3000, 2500, [100, 1000]


def replicate(rng: np.random.Generator, data: idx.Images, encode: features.Encoder) -> dict:
    """Each method's test errors. The unlabelled, labelled and tested images are disjoint."""
    order = rng.permutation(len(data.train_images))
    unlabelled, labelled = data.train_images[order[:UNLABELLED]], order[-SIZES[-1] :]
    tested = rng.permutation(len(data.test_images))[:TESTED]
    views = np.stack([encode(features.augmented(rng, unlabelled)) for _ in range(2)], axis=1)
    x, y = encode(data.train_images[labelled]), data.train_labels[labelled]
    test = encode(data.test_images[tested]), data.test_labels[tested]

    found = {
        name: [methods.neighbours_error(maps, x[:s], y[:s], *test) for s in SIZES]
        for name, maps in methods.candidates(int(rng.integers(2**31)), views).items()
    }
    return found | {"Supervised probe": [methods.probe_error(x[:s], y[:s], *test) for s in SIZES]}


def errors(run: Run, data: idx.Images, encode: features.Encoder) -> sj.SweepResult:
    """The test errors on one data set, over the numbers of labels and the draws."""
    if len(data.train_images) < UNLABELLED + SIZES[-1]:
        raise InputError(
            f"{data.name} has {len(data.train_images)} training images, but the experiment needs "
            f"{UNLABELLED + SIZES[-1]}"
        )
    generators = np.random.default_rng(run.seed).spawn(run.replicates or 5)
    draws = [replicate(rng, data, encode) for rng in generators]
    values = {name: np.transpose([draw[name] for draw in draws]) for name in draws[0]}
    return sj.SweepResult(values, {"labels": SIZES})


def main(run: Run, data_dirs: Sequence[Path] = ()) -> pd.DataFrame:
    """k-NN on a frozen ResNet-18's features of MNIST and Fashion-MNIST (5 replicates)."""
    encode, datasets = features.resnet(), idx.datasets(data_dirs)
    figure, axes = panels("Frozen ResNet-18 features", len(datasets), sharey=True)
    frames = []
    for ax, (name, data) in zip(axes, datasets.items(), strict=True):
        frame = errors(run, data, encode).to_frame().rename(columns={"output": "method"})
        for size, rows in frame.groupby("labels"):
            bars = 2 * rows.standard_error
            ax.errorbar(rows["mean"], rows.method, xerr=bars, fmt="o", label=f"{size} labels")
        ax.set(title=name, xlabel="test error, with two standard errors", xlim=0)
        ax.grid(color="0.9")
        frames.append(frame.assign(data=name))
    axes[0].invert_yaxis()
    axes[0].legend(fontsize="small")
    frame = pd.concat(frames, ignore_index=True)
    show("Test error against the number of labels", frame, ["data", "method"], "labels")
    run.save("embeddings", frame, figure)
    return frame
