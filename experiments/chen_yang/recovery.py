"""Chen and Yang's Section 3.3: the relaxation's error, and exact recovery."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.datasets import load_iris

import ssml_jax as sj
from experiments.report import FITTED, RATE, Run, control, erratum, panels
from ssml_jax import plot, theory
from ssml_jax.verdicts import Verdict, log_slope, mean

POINTS, CLUSTERS = 60, 3


def membership(labels: Array) -> Array:
    """A partition's Z (equation 3.4)."""
    together = labels[:, None] == labels
    return together / together.sum(axis=1)


def recovered(labels: Array, truth: Array) -> Array:
    """Whether two partitions are the same."""
    return ((labels[:, None] == labels) == (truth[:, None] == truth)).all()


def outcomes(key: Array, dim: int, separation: Any) -> dict[str, Array]:
    """Whether the labels are exact, and whether they are also the relaxation's only solution."""
    data_key, solver_key = jax.random.split(key)
    sizes: dict = {"num_samples": POINTS, "dim": dim, "num_clusters": CLUSTERS}
    x, truth = sj.sample_mixture(data_key, separation=separation, **sizes)
    solved = sj.sdp_kmeans(solver_key, sj.linear_gram(x), num_clusters=CLUSTERS)
    exact = recovered(solved.labels, truth)
    return {"exact": exact, "tight": exact & solved.tight}


def usually(kind: Callable[..., Verdict], what: str, recoveries: np.ndarray) -> Verdict:
    """The claim that most runs recover the clusters, at settings that we chose."""
    shares = [mean(x) for x in np.atleast_2d(recoveries)]
    return kind(f"{what}: the share recovered", shares, ">=", 0.5, basis=FITTED)


def theorem3_3(run: Run) -> list[Verdict]:
    """The error should decay as exp(-SNR^2 / 8), like the best classifier's, and grow with n."""

    def replicate(key: Array, snr2: Any = 10.0, n: int = 100) -> dict[str, Array]:
        # Here SNR^2 is the squared separation.
        x, labels = sj.sample_mixture(
            key, num_samples=n, dim=4, num_clusters=2, separation=snr2**0.5
        )
        z = sj.sdp_kmeans(key, sj.linear_gram(x), num_clusters=2, tol=1e-3).membership
        return {"error": jnp.abs(z - membership(labels)).sum()}

    snrs, sizes = [8.0, 12.0, 16.0, 20.0, 24.0], [50, 100, 200]
    decay = run.sweep(replicate, 100, grid={"snr2": snrs})
    growth = run.sweep(replicate, 100, grid={"n": sizes})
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
        Verdict("The slope of log |Z - Z*| in SNR^2", rate, "<=", -1 / 8, 0.05, FITTED),
        control("It is twice as steep as the best classifier's", rate, "<=", -1 / 4, 0.01),
        Verdict("The log-log slope of |Z - Z*| in n, at a fixed SNR", slope, "=", 1, 0.25, RATE),
        erratum("It does not grow with n", slope, "<=", 0, 0.25),
    ]


def corollary3_4(run: Run) -> list[Verdict]:
    """Exact recovery, in units of the separation at which it sets in as n grows."""
    size, clusters = 80, 4
    grid: dict[str, list] = {"dim": [10, 100, 1000], "multiple": [0.6, 0.8, 1.0, 1.2, 1.4, 1.6]}

    def replicate(key: Array, dim: int, multiple: Array) -> dict[str, Array]:
        sizes: dict = {"num_samples": size, "dim": dim, "num_clusters": clusters}
        cutoff = theory.recovery_separation(**sizes)
        x, truth = sj.sample_mixture(key, separation=multiple * cutoff, **sizes)
        z = sj.sdp_kmeans(key, sj.linear_gram(x), num_clusters=clusters, tol=1e-3).membership
        labels = {
            "SDP, the paper's rounding": sj.round_membership(z).labels,
            "Lloyd, one start": sj.kmeans(key, x, num_clusters=clusters, num_starts=1).labels,
            "Lloyd, ten starts": sj.kmeans(key, x, num_clusters=clusters).labels,
        }
        return {name: recovered(found, truth) for name, found in labels.items()}

    result = run.sweep(replicate, 40, grid=grid)
    figure, axes = panels(f"Corollary 3.4: exact recovery, n = {size}, K = {clusters}", 3)
    for ax, name in zip(axes, result.values, strict=True):
        plot.heatmap(result, name, x="multiple", y="dim", limits=(0, 1), ax=ax)
        ax.set(title=name, xlabel="separation / asymptotic cut-off", ylabel="dimension p")
    run.save_picture("corollary3_4", figure)
    sdp = result.values["SDP, the paper's rounding"]
    return [
        usually(Verdict, "At 1.6 cut-offs, in each dimension", sdp[:, -1]),
        *(
            usually(control, f"At 0.6 cut-offs, p = {p}", x[0])
            for p, x in zip(grid["dim"], sdp, strict=True)
        ),
        *unequal_clusters(run),
    ]


def unequal_clusters(run: Run) -> list[Verdict]:
    """One multiple of max(n / n_min, log n) should be enough for any sizes of the clusters."""
    size, dim = 80, 10

    def replicate(key: Array, smallest: Array, multiple: Array) -> dict[str, Array]:
        snr2 = multiple * theory.recovery_snr(num_samples=size, min_cluster_size=smallest)
        truth = (jnp.arange(size) < smallest).astype(int)
        x = jax.random.normal(key, (size, dim)).at[:, 0].add(truth * snr2**0.5)
        z = sj.sdp_kmeans(key, sj.linear_gram(x), num_clusters=2, tol=1e-3).membership
        return {"recovered": recovered(sj.round_membership(z).labels, truth)}

    grid: dict[str, list] = {"multiple": [16.0, 1.0], "smallest": [4, 10, 40]}
    enough, short = run.sweep(replicate, 30, grid=grid).values["recovered"]
    return [
        usually(Verdict, "Clusters of 4, 10 and 40 among 80, at 16 times the SNR^2", enough),
        usually(control, "Clusters of 4 among 80, at once that SNR^2", short[0]),
    ]


def debiasing(run: Run) -> list[Verdict]:
    """Unequal traces should defeat the plain relaxation, and not the de-biased one."""

    def replicate(key: Array, contrast: Array) -> dict[str, Array]:
        sizes: dict = {"num_samples": 60, "dim": 2000, "num_clusters": 2}
        spreads = 1 + jnp.array([-1, 1]) * contrast
        x, truth = sj.sample_mixture(key, separation=14.0, noise=spreads**2, **sizes)
        results = {
            name: sj.sdp_kmeans(key, sj.linear_gram(x), num_clusters=2, debias=debias)
            for name, debias in {"plain": False, "de-biased": True}.items()
        }
        return {name: recovered(x.labels, truth) for name, x in results.items()}

    result = run.sweep(replicate, 40, grid={"contrast": [0, 0.1, 0.25, 0.5]})
    figure, (ax,) = panels("Unequal covariances: n = 60, p = 2000, separation 14")
    plot.sweep(result, ax=ax).set(
        xlabel="c, for deviations 1 - c and 1 + c", ylabel="exact recovery"
    )
    run.save_picture("debiasing", figure)
    return [
        usually(Verdict, "De-biased, at deviations 0.5 and 1.5", result.values["de-biased"][-1]),
        usually(control, "Not de-biased", result.values["plain"][-1]),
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
        (30, ":", "with n"),
        (10, "--", "with the least cluster's size"),
    ]:
        right.axvline(1 / (2 * size), color="k", ls=style, label=label)
    right.set(xlabel="the left side of (A.4) / $|Z^* - Z^*Z|_1$", ylabel="random partitions Z")
    right.legend(fontsize="small")
    run.save_picture("misprints", figure)
    least, printed = (mean(values["ratio"] > 1 / (2 * size) + 1e-6) for size in (10, 30))
    return [
        erratum(
            "The rounding's sets overlap on Iris, as a share",
            mean(values["overlap"]),
            "<=",
            0,
            0.02,
        ),
        Verdict(
            "(A.4) with the least cluster's size: the share that break it", least, "<=", 0, 0.02
        ),
        erratum("(A.4) with n, as in our copy of the text", printed, "<=", 0, 0.02),
    ]
