"""Chen and Yang's Sections 3.1 and 3.4: the choice of inner product."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.chen_yang.recovery import recovered, usually
from experiments.report import FITTED, Run, control, panels
from ssml_jax import plot, theory
from ssml_jax.verdicts import Verdict, exact

GRID = np.linspace(0, 1, 201)
POINTS: dict[str, Callable[..., Array]] = {
    "L2": sj.l2_points,
    "Sobolev": sj.sobolev_points,
    "Sobolev, barely smoothed": functools.partial(sj.sobolev_points, num_basis=150),
    "Sobolev, order 2": functools.partial(sj.sobolev_points, order=2),
}


def make_mixture(deviation: Array | float) -> sj.CurveMixture:
    """Smooth processes whose means differ by a small fast wave, under white noise."""
    wave = 0.3 * np.sqrt(2) * np.cos(10 * np.pi * GRID)
    spectrum = np.arange(1.0, 21) ** -5
    return sj.curve_mixture(GRID, [0 * wave, wave], spectrum=spectrum, noise=deviation**2)


def sobolev(run: Run) -> list[Verdict]:
    """Derivatives should raise the SNR and recover what L2 cannot, if they are smoothed."""

    def replicate(key: Array, deviation: Array) -> dict[str, Array]:
        curves, truth = sj.sample_curves(key, make_mixture(deviation), cluster_sizes=(30, 30))
        grams = {name: sj.linear_gram(points(curves, GRID)) for name, points in POINTS.items()}
        return {
            name: recovered(sj.sdp_kmeans(key, gram, num_clusters=2, tol=1e-3).labels, truth)
            for name, gram in grams.items()
        }

    grid = {"deviation": [0, 0.05, 0.15, 0.3]}
    result = run.sweep(replicate, 30, grid=grid)
    figure, (left, right) = panels("Section 3.4: Sobolev against L2", 2)
    mixture = make_mixture(0.05)
    for curve, label in zip(*sj.sample_curves(run.key, mixture, cluster_sizes=(6, 6)), strict=True):
        left.plot(GRID, curve, f"C{label + 3}", lw=0.8)
    left.set(xlabel="t", title="Six curves of each cluster, at noise 0.05")
    plot.sweep(result, ax=right).set(xlabel="deviation of the white noise", ylabel="exact recovery")
    run.save_picture("sobolev", figure)

    def snr2(points: Callable[..., Array]) -> float:
        root, means = points(mixture.root, GRID), points(mixture.means, GRID)
        return float(theory.squared_snr(means, root.T @ root, min_cluster_size=30))

    needed = theory.recovery_snr(num_samples=60, min_cluster_size=30)
    l2, smooth, rough, second = result.values.values()
    first, higher = (snr2(POINTS[name]) for name in ("Sobolev", "Sobolev, order 2"))
    return [
        Verdict(
            "Sobolev: SNR^2 is above max(n / n_min, log n)", exact(first), ">=", needed, 0, FITTED
        ),
        control("L2: so is its SNR^2", exact(snr2(sj.l2_points)), ">=", needed),
        Verdict("Order 2 has a larger SNR^2 than order 1", exact(higher), ">=", first),
        usually(Verdict, "Sobolev, without noise", smooth[0]),
        usually(Verdict, "Sobolev, at noise 0.3", smooth[-1]),
        usually(Verdict, "Order 2, without noise", second[0]),
        usually(control, "L2, without noise", l2[0]),
        usually(control, "Barely smoothed, at noise 0.3", rough[-1]),
    ]


def two_circles(key: Array, size: int) -> tuple[Array, Array]:
    """Points near circles of radii 1 and 0.3, and their labels."""
    labels, angles = jnp.arange(size) * 2 // size, jnp.arange(size) * 4 * np.pi / size
    points = (1 - 0.7 * labels[:, None]) * jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1)
    return points + 0.05 * jax.random.normal(key, (size, 2)), labels


def crossed_pairs(key: Array, size: int) -> tuple[Array, Array]:
    """Points near the corners of a square, whose clusters are the pairs of opposite corners."""
    corners = jnp.arange(size) % 4
    points = jnp.array([[1, 1], [1, -1], [-1, -1], [-1, 1]])[corners]
    return points + 0.15 * jax.random.normal(key, (size, 2)), corners % 2


def circles(run: Run) -> list[Verdict]:
    """A kernel should part clusters whose means are the same (Example 3.2)."""

    def solve(key: Array) -> tuple[Array, Array, dict[str, sj.SDPClustering]]:
        x, truth = two_circles(key, 120)
        grams = {"linear": sj.linear_gram(x), "RBF": sj.rbf_gram(x, bandwidth=0.4)}
        return x, truth, {k: sj.sdp_kmeans(key, a, num_clusters=2) for k, a in grams.items()}

    def replicate(key: Array) -> dict[str, Array]:
        _, truth, results = solve(key)
        found = {name: recovered(result.labels, truth) for name, result in results.items()}
        x, truth = crossed_pairs(key, 120)
        grams = {
            "crossed": sj.linear_gram(x),
            "quadratic": sj.polynomial_gram(x, degree=2, offset=0),
        }
        labels = {k: sj.sdp_kmeans(key, a, num_clusters=2).labels for k, a in grams.items()}
        return found | {name: recovered(x, truth) for name, x in labels.items()}

    values = run.sweep(replicate, 30).values
    figure, axes = panels("Example 3.2: two circles", 3)
    x, _, results = solve(run.key)
    for ax, (name, result) in zip(axes, results.items(), strict=False):
        ax.scatter(*x.T, c=[f"C{label}" for label in result.labels], s=12)
        ax.set(aspect="equal", title=f"{name}: certified gap {float(result.gap):.2%}")
    plot.membership(results["RBF"].membership, results["RBF"].labels, ax=axes[2]).set_title(
        "RBF: the solution Z"
    )
    run.save_picture("circles", figure)
    return [
        usually(Verdict, "The RBF kernel, on circles", values["RBF"]),
        usually(control, "The linear kernel, on circles", values["linear"]),
        usually(Verdict, "The quadratic kernel, on crossed pairs", values["quadratic"]),
        usually(control, "The linear kernel, on crossed pairs", values["crossed"]),
    ]
