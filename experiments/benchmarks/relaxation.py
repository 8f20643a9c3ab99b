"""The K-means relaxation beside CVXPY with SCS, and the certificates at scale."""

import functools
from typing import Any

import cvxpy as cp
import jax
import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, load_iris

import ssml_jax as sj
from experiments.benchmarks.harness import Contender, Workload

KEY, CLUSTERS = jax.random.key(0), 4


def mixture(size: int, separation: float) -> tuple[np.ndarray, np.ndarray]:
    """Four unit Gaussians in ten dimensions, whose means are all `separation` apart."""
    labels = np.arange(size) % CLUSTERS
    noise = np.random.default_rng(0).standard_normal((size, 10))
    return np.eye(CLUSTERS, 10)[labels] * separation / np.sqrt(2) + noise, labels


def cvxpy_problem(gram: np.ndarray, num_clusters: int) -> cp.Problem:
    """The relaxation, whose value is on the scale of an inertia."""
    z = cp.Variable(gram.shape, PSD=True)
    constraints = [z >= 0, cp.sum(z, axis=1) == 1, cp.trace(z) == num_clusters]
    return cp.Problem(cp.Minimize(np.trace(gram) - cp.sum(cp.multiply(gram, z))), constraints)


def solver(size: int, separation: float) -> Workload:
    """Both in float64, to the accuracy that SCS reaches at eps = 1e-4.

    The two tolerances mean different things, so we run until our certified bound first reaches
    SCS's value, to 1e-6. Our time includes the rounding and the bound.
    """
    jax.config.update("jax_enable_x64", True)
    gram = np.asarray(sj.linear_gram(mixture(size, separation)[0]))
    problem = cvxpy_problem(gram, CLUSTERS)  # CVXPY keeps its own compilation after one solve.
    call = functools.partial(sj.sdp_kmeans, KEY, gram, num_clusters=CLUSTERS)

    def scs() -> float:
        return problem.solve("SCS", eps=1e-4, warm_start=False)

    def agree(ours: sj.SDPClustering, value: float) -> bool:
        return -1e-6 <= float(ours.lower_bound) / value - 1 <= 1e-3

    value = scs()
    limit = next(n for n in range(25, 10_000, 25) if agree(call(max_iterations=n, tol=0.0), value))
    jax.clear_caches()  # So that the compilation is timed.
    ours = Contender(lambda: call(max_iterations=limit, tol=0.0))
    title = f"SDP, n = {size}, means {separation:g} apart"
    return Workload(title, ours, {"CVXPY + SCS": Contender(scs)}, agree)


def cvxpy_rounds(gram: np.ndarray, num_clusters: int, goal: float) -> float:
    """Add the 40 n most violated triangles, and keep the active ones, until the value is `goal`."""
    base, n, cuts = cvxpy_problem(gram, num_clusters), len(gram), np.zeros((3, 0), int)
    (z,), problem = base.variables(), base
    while (value := problem.solve("SCS", eps=1e-4)) < goal:
        if cuts.size:
            cuts = cuts[:, problem.constraints[-1].dual_value > 0]
        x = np.asarray(z.value)
        violations = x[:, :, None] + x[:, None] - np.diag(x)[:, None, None] - x[None]
        worst = np.argpartition(-np.triu(violations, 1), 40 * n, axis=None)[: 40 * n]
        i, j, h = cuts = np.hstack([cuts, np.unravel_index(worst, violations.shape)])
        triangles = z[i, j] + z[i, h] <= z[i, i] + z[j, h]
        problem = cp.Problem(base.objective, [*base.constraints, triangles])
    return value


def cuts() -> Workload:
    """Iris with K = 3. The peer stops at a gap of 0.05%, and we run to our default tolerance."""
    x = load_iris().data
    gram, best = np.asarray(sj.linear_gram(x)), KMeans(3, n_init=20, random_state=0).fit(x).inertia_
    ours = Contender(lambda: sj.sdp_kmeans(KEY, gram, num_clusters=3, cuts=True))
    peer = Contender(lambda: cvxpy_rounds(gram.astype(float), 3, best * (1 - 5e-4)))
    return Workload("Cuts, Iris", ours, {"CVXPY + SCS": peer}, lambda found, _: found.gap < 5e-4)


def _alone(title: str, call: Any, usual: Any, larger: Any, holds: Any) -> Workload:
    """A job with no peer, whose answer has to meet `holds`."""
    grown = larger and Contender(functools.partial(call, *larger))
    return Workload(title, Contender(functools.partial(call, *usual)), {}, holds, grown)


def own_tolerance() -> Workload:
    """The hardest of those problems, until our own test certifies a gap of 1e-4."""
    jax.config.update("jax_enable_x64", True)
    call = functools.partial(sj.sdp_kmeans, KEY, num_clusters=CLUSTERS)
    gram = sj.linear_gram(mixture(400, 3)[0])
    return _alone("SDP, n = 400, 3 apart, to 1e-4", call, [gram], None, lambda x, _: x.converged)


def digits() -> Workload:
    """scikit-learn's digits, n = 1797 and K = 10, to a tolerance of 1e-4."""
    call = functools.partial(sj.sdp_kmeans, KEY, num_clusters=10)
    gram = sj.linear_gram(load_digits().data)
    return _alone("SDP, digits", call, [gram], None, lambda x, _: x.converged)


def certificate() -> Workload:
    """A million points whose means are 16 apart."""
    call = functools.partial(sj.certify, num_clusters=CLUSTERS)
    usual, larger = (jax.device_put(mixture(size, 16)) for size in (10**6, 10**7))
    return _alone("certify, n = 1e6", call, usual, larger, lambda x, _: x.optimal)


def gap() -> Workload:
    """k-means, and then a gap of at most 3%, on points whose means are 3 apart."""

    def call(x: np.ndarray) -> sj.CertifiedGap:
        labels = sj.kmeans(KEY, x, num_clusters=CLUSTERS).labels
        return sj.certified_gap(KEY, x, labels, num_clusters=CLUSTERS)

    usual, larger = (mixture(size, 3)[:1] for size in (10**4, 10**5))
    return _alone("certified_gap, n = 1e4", call, usual, larger, lambda x, _: x.gap <= 0.03)
