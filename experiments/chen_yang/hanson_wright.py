"""Chen and Yang's Section 2: the Hanson-Wright inequality, and its assumption."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from jax import Array

from experiments.report import Run, panels
from experiments.verdicts import Verdict, mean
from ssml_jax import plot, theory

DIMS, EFFECTIVE_RANK, SIZE = [10, 100, 1000], 5, 8
MATRIX = 1 / (1 + np.abs(np.subtract.outer(np.arange(SIZE), np.arange(SIZE))))


def make_spectrum(dim: int) -> np.ndarray:
    """Eigenvalues with tr Gamma / ||Gamma||_op fixed."""
    return np.append(1, np.full(dim - 1, (EFFECTIVE_RANK - 1) / (dim - 1)))


def hanson_wright(run: Run) -> list[Verdict]:
    """Simulated tails under the bounds as the dimension grows, and the constant on exact tails."""

    def replicate(key: Array, dim: int) -> dict[str, Array]:
        spectrum = make_spectrum(dim)
        x = jax.random.normal(key, (SIZE, dim)) * np.sqrt(spectrum)
        terms = MATRIX * (x @ x.T)
        upper = terms.sum() - theory.quadratic_form_mean(MATRIX, spectrum)
        off_diagonal = terms.sum() - jnp.trace(terms)
        return {"two_sided": jnp.abs(upper), "upper": upper, "off_diagonal": off_diagonal}

    draws = run.sweep(replicate, 50_000, grid={"dim": DIMS}, static=["dim"]).values
    figure, (left, right) = panels("The Hanson-Wright inequality", 2)
    rows, t = [], np.linspace(0, 80, 41)
    for i, dim in enumerate(DIMS):
        spectrum, deviations = make_spectrum(dim), draws["two_sided"][i]
        variance = theory.quadratic_form_variance(MATRIX, spectrum)
        rows.append(Verdict(f"The variance of Q at p = {dim}", mean(deviations**2), "=", variance))
        tail = (deviations >= t[:, None]).mean(axis=1)
        left.plot(t[tail > 0], tail[tail > 0], f"C{i}", label=f"p = {dim}")
        left.plot(t, theory.hanson_wright_bound(t, MATRIX, spectrum), f"C{i}--")
    left.set(yscale="log", xlabel="t", ylabel="$P(|Q - EQ| \\geq t)$")
    left.set_title(f"Effective rank {EFFECTIVE_RANK}: tails, and bounds (dashed)")
    left.legend()
    names = {"off_diagonal": "Proposition 2.5", "upper": "Theorem 2.6", "two_sided": "Theorem 2.8"}
    for form, name in names.items():
        bounds = np.array(
            [theory.hanson_wright_bound(t, MATRIX, make_spectrum(p), form=form) for p in DIMS]
        )
        ratios = (draws[form][:, None] >= t[:, None]) / bounds[..., None]
        largest = max(map(mean, ratios.reshape(-1, ratios.shape[-1])))
        rows.append(Verdict(f"{name}: the largest tail / bound", largest, "<=", 1))

    # With A = 1 and Gamma = I, Q is a chi-square, and t = p is the bound's tightest point.
    dfs = np.array([10, 30, 100, 200, 300, 400, 500])
    for label, constant in {"1/8": 1 / 8, "1/6": 1 / 6}.items():
        tight = [theory.hanson_wright_bound(p, [[1]], np.ones(p), constant=constant) for p in dfs]
        excess = scipy.stats.chi2.logsf(2 * dfs, dfs) - np.log(np.array(tight, float))
        right.plot(dfs, excess, ".-", label=f"C = {label}")
        claim = f"C = {label} on exact chi-square tails: the largest log(tail / bound)"
        rows.append(Verdict(claim, (excess.max(), 0), "<=", 0, erratum=label == "1/6"))
    right.axhline(0, color="k", lw=0.8)
    right.set(xlabel="p", ylabel="log(tail / bound)", title="Exact $\\chi^2_p$ tails at t = p")
    right.legend()
    run.save_picture("hanson_wright", figure)
    return rows


def assumption2_7(run: Run) -> list[Verdict]:
    """Gaussians miss the assumption but meet what its proof uses, and the theorem needs one."""

    def replicate(key: Array, dim: Array) -> dict[str, Array]:
        norm_key, coin_key = jax.random.split(key)
        norm, s = jax.random.chisquare(norm_key, dim), 1 / (4 * jnp.sqrt(dim))
        switched = jax.random.bernoulli(coin_key) * norm
        return {
            "constant": (norm - dim) ** 4 / (24 * dim),
            "generating": jnp.exp(s * (norm - dim) - 2 * s**2 * dim),
            "tail": jnp.abs(switched - dim / 2) >= dim / 4,
        }

    result = run.sweep(replicate, 20_000, grid={"dim": np.array(DIMS, float)})
    bounds = [theory.hanson_wright_bound(p / 4, [[1]], np.ones(p)) for p in DIMS]
    figure, (left, right) = panels("Assumption 2.7", 2)
    left.plot(DIMS, np.array(DIMS) / 2 + 2, "ko", mfc="none", label="p / 2 + 2")
    plot.sweep(result, outputs={"constant": {"label": "simulated"}}, ax=left)
    left.set(xscale="log", yscale="log", ylabel="least C at k = 4", title="$N(0, I_p)$")
    right.plot(DIMS, bounds, "k--", label="Theorem 2.8's bound")
    plot.sweep(result, outputs={"tail": {"label": "simulated"}}, ax=right)
    right.set(xscale="log", yscale="log", ylabel="tail at t = p / 4")
    right.set_title("Bernoulli(1/2) $N(0, I_p)$")
    run.save_picture("assumption2_7", figure)
    constant, generating, tail = (
        mean(result.values[k][-1]) for k in ("constant", "generating", "tail")
    )
    return [
        Verdict("The constant that N(0, I) needs at p = 1000 is p / 2 + 2", constant, "=", 502),
        Verdict("As printed: p = 10's constant still serves", constant, "<=", 7, erratum=True),
        Verdict("The generating function over the bound that the proof uses", generating, "<=", 1),
        Verdict(
            "Without the assumption: Theorem 2.8's bound", tail, "<=", bounds[-1], erratum=True
        ),
    ]
