"""Chen and Yang's Section 3.3: the relaxation's error, and exact recovery."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.datasets import load_iris

import ssml_jax as sj
from experiments.report import Run, panels
from experiments.verdicts import Verdict, log_slope, mean
from ssml_jax import plot, theory


def mixture(
    key: Array, size: int, dim: int, clusters: int, separation: Any, spreads: Any = 1.0
) -> tuple[Array, Array]:
    """Equal Gaussian clusters whose means are all `separation` apart."""
    labels = jnp.arange(size) * clusters // size
    noise = jax.random.normal(key, (size, dim)) * (jnp.ones(clusters) * spreads)[labels, None]
    return jnp.eye(clusters, dim)[labels] * separation / np.sqrt(2) + noise, labels


def membership(labels: Array) -> Array:
    """A partition's Z (equation 3.4)."""
    together = labels[:, None] == labels
    return together / together.sum(axis=1)


def recovered(labels: Array, truth: Array) -> Array:
    """Whether two partitions are the same."""
    return ((labels[:, None] == labels) == (truth[:, None] == truth)).all()


def theorem3_3(run: Run) -> list[Verdict]:
    """The error should decay as exp(-SNR^2 / 8), like the best classifier's, and grow with n."""

    def replicate(key: Array, snr2: Any = 10.0, n: int = 100) -> dict[str, Array]:
        x, labels = mixture(key, n, 4, 2, snr2**0.5)  # Here SNR^2 is the squared separation.
        z = sj.sdp_kmeans(key, sj.linear_gram(x), num_clusters=2, tol=1e-3).membership
        return {"error": jnp.abs(z - membership(labels)).sum()}

    snrs, sizes = [8.0, 12.0, 16.0, 20.0, 24.0], [50, 100, 200]
    decay = run.sweep(replicate, 60, grid={"snr2": snrs}, vectorize_grid=False)
    growth = run.sweep(replicate, 40, grid={"n": sizes}, static=["n"])
    figure, (left, right) = panels("Theorem 3.3: the error of the relaxation", 2)
    reference = decay.mean("error")[0] * np.exp(-(np.array(snrs) - snrs[0]) / 8)
    left.plot(snrs, reference, "k--", label="exp(-SNR$^2$ / 8)")
    plot.sweep(decay, ax=left).set(yscale="log", xlabel="SNR$^2$", title="n = 100")
    plot.sweep(growth, ax=right).set(title="SNR$^2$ = 10", xlim=0, ylim=0)
    for ax in (left, right):
        ax.set_ylabel("$|\\hat Z - Z^*|_1$")
    run.save_picture("theorem3_3", figure)
    rate = log_slope(np.exp(snrs).tolist(), decay.values["error"])
    slope = log_slope(sizes, growth.values["error"])
    return [
        Verdict("The slope of log |Z - Z*| in SNR^2", rate, "<=", -1 / 8),
        Verdict("The log-log slope of |Z - Z*| in n, at a fixed SNR", slope, "=", 1),
        Verdict("As printed: it does not grow with n", slope, "<=", 0, erratum=True),
    ]


def corollary3_4(run: Run) -> list[Verdict]:
    """Exact recovery, in units of the separation at which it sets in as n grows."""
    size, clusters = 80, 4
    grid: dict[str, list] = {"dim": [10, 100, 1000], "multiple": [0.6, 0.8, 1.0, 1.2, 1.4, 1.6]}

    def replicate(key: Array, dim: int, multiple: Array) -> dict[str, Array]:
        cutoff = theory.recovery_separation(num_samples=size, dim=dim, num_clusters=clusters)
        x, truth = mixture(key, size, dim, clusters, multiple * cutoff)
        z = sj.sdp_kmeans(key, sj.linear_gram(x), num_clusters=clusters, tol=1e-3).membership
        labels = {
            "SDP, the paper's rounding": sj.round_membership(z).labels,
            "Lloyd, one start": sj.kmeans(key, x, num_clusters=clusters, num_starts=1).labels,
            "Lloyd, ten starts": sj.kmeans(key, x, num_clusters=clusters).labels,
        }
        return {name: recovered(found, truth) for name, found in labels.items()}

    result = run.sweep(replicate, 40, grid=grid, static=["dim"], vectorize_grid=False)
    figure, axes = panels(f"Corollary 3.4: exact recovery, n = {size}, K = {clusters}", 3)
    for ax, name in zip(axes, result.values, strict=True):
        shares = result.mean(name)
        image = ax.imshow(shares, vmin=0, vmax=1, origin="lower", aspect="auto", cmap="Blues")
        for (i, j), share in np.ndenumerate(shares):
            ax.text(j, i, f"{share:.2f}", ha="center", color="w" if share > 0.5 else "k")
        ax.set_xticks(range(shares.shape[1]), grid["multiple"])
        ax.set_yticks(range(len(shares)), grid["dim"])
        ax.set(title=name, xlabel="separation / asymptotic cut-off", ylabel="dimension p")
    figure.colorbar(image, ax=axes, label="share recovered")
    run.save_picture("corollary3_4", figure)
    sdp, _, lloyd = (x.astype(float) for x in result.values.values())
    return [
        Verdict(
            "The least recovery at 1.6 cut-offs", min(map(mean, sdp[:, -1])), ">=", 1 - 1 / size
        ),
        Verdict("The most recovery at 0.6 cut-offs", max(map(mean, sdp[:, 0])), "<=", 0.05),
        Verdict("Its gain on Lloyd at p = 1000 and 1.4", mean((sdp - lloyd)[-1, -2]), ">=", 0),
    ]


def debiasing(run: Run) -> list[Verdict]:
    """Unequal traces should defeat the plain relaxation, and not the de-biased one."""

    def replicate(key: Array, contrast: Array) -> dict[str, Array]:
        x, truth = mixture(key, 60, 2000, 2, 14.0, 1 + jnp.array([-1, 1]) * contrast)
        results = {
            name: sj.sdp_kmeans(key, sj.linear_gram(x), num_clusters=2, debias=debias)
            for name, debias in {"plain": False, "de-biased": True}.items()
        }
        return {name: recovered(x.labels, truth) for name, x in results.items()}

    result = run.sweep(replicate, 40, grid={"contrast": [0, 0.1, 0.25, 0.5]}, vectorize_grid=False)
    figure, (ax,) = panels("Unequal covariances: n = 60, p = 2000, separation 14")
    plot.sweep(result, ax=ax).set(
        xlabel="c, for deviations 1 - c and 1 + c", ylabel="exact recovery"
    )
    run.save_picture("debiasing", figure)
    return [
        Verdict(
            "Deviations 0.5 and 1.5: plain recovery", mean(result.values["plain"][-1]), "<=", 0.1
        ),
        Verdict("De-biased recovery", mean(result.values["de-biased"][-1]), ">=", 0.75),
    ]


def misprints(run: Run) -> list[Verdict]:
    """The rounding as printed gives overlapping sets, and (A.4) needs the least cluster's size."""
    solution = sj.sdp_kmeans(run.key, sj.linear_gram(load_iris().data), num_clusters=3).membership
    truth = membership(jnp.arange(30) // 10)

    def replicate(key: Array) -> dict[str, Array]:
        order = jax.random.permutation(key, len(solution))
        z = solution[order][:, order]
        rounding = sj.round_membership(z)
        leads = ~jnp.tril(rounding.labels[:, None] == rounding.labels, -1).any(axis=1)
        claims = ((z >= jnp.diag(z)[:, None] / 2) & leads[:, None]).sum(axis=0)
        other = membership(jax.random.permutation(key, jnp.arange(30) // 10))
        ratio = jnp.trace(other - truth @ other) / jnp.abs(truth - truth @ other).sum()
        return {"found": rounding.num_clusters, "overlap": claims.max() > 1, "ratio": ratio}

    values = run.sweep(replicate, 500).values
    figure, (left, right) = panels("The rounding of Section 3.3, and inequality (A.4)", 2)
    found, counts = np.unique(values["found"], return_counts=True)
    left.bar(found, counts / counts.sum())
    left.set(xlabel="$\\hat K$ on Iris, K = 3", ylabel="share of the orderings", xticks=found)
    right.hist(values["ratio"], np.linspace(0.001, 0.061, 31))
    for size, style, label in [
        (30, ":", "as printed"),
        (10, "--", "with the least cluster's size"),
    ]:
        right.axvline(1 / (2 * size), color="k", ls=style, label=label)
    right.set(xlabel="the left side of (A.4) / $|Z^* - Z^*Z|_1$", ylabel="random partitions Z")
    right.legend(fontsize="small")
    run.save_picture("misprints", figure)
    overlap, ratio = mean(values["overlap"]), (values["ratio"].max(), 0)
    return [
        Verdict("As printed: the rounding's sets never overlap", overlap, "=", 0, erratum=True),
        Verdict(
            "(A.4) with the least cluster's size: the largest ratio", ratio, "<=", 1 / 20, 1e-6
        ),
        Verdict("As printed: (A.4) with n", ratio, "<=", 1 / 60, 1e-6, erratum=True),
    ]
