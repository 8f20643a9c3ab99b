"""Figure 1: a Euclidean neighbourhood is a ball, and one of D* is a cylinder."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from matplotlib.patches import Patch

import ssml_jax as sj
from experiments.report import Run, panels, show

CENTRE = np.array([0.6, 0.0])
NEIGHBOURS = 60


def main(run: Run) -> pd.DataFrame:
    """Figure 1: neighbourhoods, and how far P(Y = 1 | X) varies in them (200 replicates)."""
    model = sj.factor_model(
        run.key, dim=2, eigenvalues=[2.0], noise=0.5, shift=[0.9], directions=[[2.0], [1.0]]
    )
    slope = 2 * np.linalg.solve(model.class_covariance, model.class_mean)
    target = sj.target_metric(model, weighting="anisotropic")
    metrics = {
        "euclidean": lambda x: ((x - CENTRE[None]) ** 2).sum(axis=1),
        "anisotropic": lambda x: target.distance(x, CENTRE),
    }

    def replicate(key: Array) -> dict[str, Array]:
        x, _ = sj.sample_labelled(key, model, num_samples=400)
        change = jnp.abs(jax.nn.sigmoid(x @ slope) - jax.nn.sigmoid(CENTRE @ slope))
        return {k: change[jnp.argsort(d(x))[:NEIGHBOURS]].mean() for k, d in metrics.items()}

    frame = run.sweep(replicate, 200).to_frame().assign(neighbours=NEIGHBOURS)
    show(
        "Figure 1: the change in P(Y = 1 | X) over the neighbours", frame, ["output"], "neighbours"
    )

    figure, (ax,) = panels(f"Figure 1: the {NEIGHBOURS} nearest neighbours of a point")
    x, y = jax.device_get(sj.sample_labelled(run.key, model, num_samples=400))
    ax.scatter(*x.T, c=np.where(y, "C0", "0.6"), s=8)
    mesh = np.stack(np.meshgrid(np.linspace(-4.5, 4.5, 400), np.linspace(-3, 3, 400)), axis=-1)
    legend = []
    looks = [("gold", "Euclidean"), ("C3", "D*")]
    for distance, (colour, label) in zip(metrics.values(), looks, strict=True):
        radius = np.sort(distance(x))[NEIGHBOURS - 1]
        field = np.asarray(distance(mesh.reshape(-1, 2))).reshape(mesh.shape[:2])
        ax.contourf(mesh[..., 0], mesh[..., 1], field, [-1, radius], colors=[colour], alpha=0.35)
        legend.append(Patch(color=colour, alpha=0.35, label=label))
    ax.annotate(
        "B", CENTRE, CENTRE + 2 * np.array(model.loadings)[:, 0], arrowprops={"arrowstyle": "<-"}
    )
    ax.plot(*CENTRE, "k+")
    ax.set(aspect="equal", xlim=(-4.5, 4.5), ylim=(-3, 3), xlabel="$x_1$", ylabel="$x_2$")
    ax.legend(handles=legend, loc="upper left")
    run.save("figure1", frame, figure)
    return frame
