"""Chen and Yang's Section 2: the Hanson-Wright inequality, and its assumption."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from jax import Array

import ssml_jax as sj
from experiments.report import FITTED, Run, control, erratum, panels
from ssml_jax import laws, plot, theory
from ssml_jax.verdicts import Verdict, exact, mean

DIMS, EFFECTIVE_RANK, SIZE = [10, 100, 1000], 5, 8
MATRIX = 1 / (1 + np.abs(np.subtract.outer(np.arange(SIZE), np.arange(SIZE))))


def make_spectrum(dim: int) -> np.ndarray:
    """Eigenvalues with tr Gamma / ||Gamma||_op fixed."""
    return np.append(1, np.full(dim - 1, (EFFECTIVE_RANK - 1) / (dim - 1)))


LAWS = {
    "Gaussian": None,
    "Rademacher": laws.rademacher,
    "uniform": laws.uniform,
    "t3": laws.student_t(3),  # It is not sub-Gaussian. The others are, with L = 1.
}
FORMS = {"off_diagonal": "Proposition 2.5", "upper": "Theorem 2.6", "two_sided": "Theorem 2.8"}


def deviations(key: Array, dim: int, law: str) -> dict[str, Array]:
    """What each of the `FORMS` bounds."""
    spectrum, axes = make_spectrum(dim), np.eye(dim, 1)
    model = sj.factor_model(key, dim=dim, eigenvalues=[0.0], noise=spectrum, directions=axes)
    x = sj.sample_labelled(key, model, num_samples=SIZE, noise_law=LAWS[law])[0]
    terms = MATRIX * (x @ x.T)
    upper = terms.sum() - theory.quadratic_form_mean(MATRIX, spectrum)
    return {
        "two_sided": jnp.abs(upper),
        "upper": upper,
        "off_diagonal": terms.sum() - terms.trace(),
    }


def over_bound(draws: np.ndarray, dim: int, form: str, t: np.ndarray, constant: float) -> list:
    """Tail / bound, at each t at which the bound says something."""
    bounds = theory.hanson_wright_bound(t, MATRIX, make_spectrum(dim), form=form, constant=constant)
    return [
        mean(draws >= x).over(b) for x, b in zip(t, bounds.tolist(), strict=True) if 0 < b < 0.5
    ]


def hanson_wright(run: Run) -> list[Verdict]:
    """Simulated tails under the bounds as the dimension grows, and the constant on exact tails."""
    points: list[dict] = [{"dim": dim, "law": "Gaussian"} for dim in DIMS]
    points += [{"dim": DIMS[0], "law": law} for law in list(LAWS)[1:]]
    draws = run.sweep(deviations, 50_000, points=points).values
    figure, (left, right) = panels("The Hanson-Wright inequality", 2)
    rows, t = [], np.linspace(0, 80, 21)
    for i, dim in enumerate(DIMS):
        spectrum, sizes = make_spectrum(dim), draws["two_sided"][i]
        ratio = mean(sizes**2).over(theory.quadratic_form_variance(MATRIX, spectrum))
        rows.append(Verdict(f"Var Q at p = {dim}, over its formula", ratio, "=", 1, 0.08))
        tail = (sizes >= t[:, None]).mean(axis=1)
        left.plot(t[tail > 0], tail[tail > 0], f"C{i}", label=f"p = {dim}")
        left.plot(t, theory.hanson_wright_bound(t, MATRIX, spectrum), f"C{i}--")
    left.set(yscale="log", xlabel="t", ylabel="$P(|Q - EQ| \\geq t)$")
    left.set_title(f"Effective rank {EFFECTIVE_RANK}: tails, and bounds (dashed)")
    left.legend()
    for form, name in FORMS.items():
        for label, chosen in {"Gaussian": range(3), "Rademacher and uniform": (3, 4)}.items():
            ratios = [
                x
                for i in chosen
                for x in over_bound(draws[form][i], points[i]["dim"], form, t, 1 / 8)
            ]
            rows.append(
                Verdict(f"{name}, {label}: tail / bound at C = 1/8", ratios, "<=", 1, 0, FITTED)
            )
        rows.append(
            control(f"{name}: at C = 1", over_bound(draws[form][0], DIMS[0], form, t, 1), "<=", 1)
        )
    heavy = over_bound(draws["two_sided"][-1], DIMS[0], "two_sided", 4 * t, 1 / 8)
    rows.append(control("Theorem 2.8 under t3, which is not sub-Gaussian", heavy, "<=", 1))

    # With A = 1 and Gamma = I, Q is a chi-square, and t = p is the bound's tightest point.
    dfs = np.array([10, 30, 100, 200, 300, 400, 500])
    for label, constant in {"1/8": 1 / 8, "1/6": 1 / 6}.items():
        tight = [theory.hanson_wright_bound(p, [[1]], np.ones(p), constant=constant) for p in dfs]
        excess = scipy.stats.chi2.logsf(2 * dfs, dfs) - np.log(np.array(tight, float))
        right.plot(dfs, excess, ".-", label=f"C = {label}")
        claim = f"C = {label} on exact chi-square tails: the largest log(tail / bound)"
        rows.append((Verdict if label == "1/8" else control)(claim, exact(excess.max()), "<=", 0))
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

    result = run.sweep(replicate, 200_000, grid={"dim": np.array(DIMS, float)})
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
    one = scipy.stats.chi2(1)
    fourth, tenth = (
        one.expect(lambda x, k=k: abs(x - 1) ** k) / math.factorial(k) for k in (4, 10)
    )
    return [
        Verdict(
            "The constant that k = 4 needs for N(0, I_1000) is p / 2 + 2", constant, "=", 502, 30
        ),
        erratum("p = 10's constant still serves", constant, "<=", 7),
        erratum("At p = 1, the constant for k = 4 serves k = 10", exact(tenth), "<=", fourth),
        Verdict("The generating function over the bound that the proof uses", generating, "<=", 1),
        control("Theorem 2.8's bound without the assumption", tail, "<=", bounds[-1]),
    ]
