"""Figure 4: the five views of an image."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
from jax import Array
from sklearn.datasets import load_digits

import ssml_jax as sj
from experiments.report import Run, panels, show
from experiments.wang import idx

VIEWS = ["original", "left", "right", "up", "down"]


def main(run: Run, data_dir: Path | None = None) -> pd.DataFrame:
    """Figure 4: shifted views, and their distance from the original (100 replicates)."""
    if data_dir is None:  # scikit-learn's 8 x 8 digits, enlarged to 28 x 28.
        images = np.pad(
            np.kron(load_digits().images / 16, np.ones((3, 3))), [(0, 0), (2, 2), (2, 2)]
        )
    else:
        images = idx.read(data_dir).test_images / 255

    def draw(key: Array) -> Array:
        return sj.shifted_views(jax.random.choice(key, images, (1,)))[0]

    def replicate(key: Array) -> dict[str, Array]:
        views = draw(key)
        return dict(zip(VIEWS, ((views - views[:1]) ** 2).sum(axis=1), strict=True))

    frame = run.sweep(replicate, 100).to_frame().assign(pixels=2)
    show(
        "Figure 4: the squared distance of each view from the original", frame, ["output"], "pixels"
    )
    figure, axes = panels("Figure 4: five views of one image", 5)
    figure.set_size_inches(10, 2.6)
    for ax, name, view in zip(axes, VIEWS, draw(run.key), strict=True):
        ax.imshow(view.reshape(images.shape[1:]), cmap="gray_r")
        ax.set(title=name, xticks=[], yticks=[])
    run.save("figure4", frame, figure)
    return frame
