"""Theorem 1 and Proposition 1: U'X is sufficient only if no noise links it to the rest."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.report import Run, control, erratum, panels
from ssml_jax import plot, theory
from ssml_jax.verdicts import Verdict, mean

GRID = {"correlation": [0.0, 0.3, 0.6, 0.9]}
ALPHA = 0.9


def make_model(correlation: Array | float) -> sj.FactorModel:
    """B = e1 in the plane, with unit noise whose coordinates are correlated."""
    noise = jnp.eye(2) + correlation * (1 - jnp.eye(2))
    return sj.factor_model(
        jax.random.key(0),
        dim=2,
        eigenvalues=[1.0],
        noise=noise,
        shift=[ALPHA],
        directions=[[1], [0]],
    )


def theorem1(run: Run) -> list[Verdict]:
    """The best error from U'X and from B' Sigma^-1 X, against the best from all of X."""

    def replicate(key: Array, correlation: Array) -> dict[str, Array]:
        model = make_model(correlation)
        x, y = sj.sample_labelled(key, model, num_samples=2000)
        sign, b = 2 * y - 1, model.loadings[:, 0]
        return {
            "U'X": (sign * (x @ b) < 0).mean(),
            "B' inv(Sigma) X": (
                sign * (x @ jnp.linalg.solve(model.noise_covariance, b)) < 0
            ).mean(),
            "mu": x[:, 0].mean(where=y == 1) - x[:, 0].mean(where=y == 0),
        }

    result = run.sweep(replicate, 200, grid=GRID)
    bayes = [theory.bayes_error(make_model(c)) for c in GRID["correlation"]]
    figure, (ax,) = panels("Theorem 1: U'X is sufficient only under unlinked noise")
    ax.plot(GRID["correlation"], bayes, "ko", mfc="none", label="Bayes error")
    plot.sweep(result, outputs=["U'X", "B' inv(Sigma) X"], ax=ax).set(ylabel="best error")
    run.save_picture("theorem1", figure)
    plain, whitened, mu = result.values.values()
    return [
        Verdict(
            "U'X has the Bayes error under isotropic noise", mean(plain[0]), "=", bayes[0], 0.005
        ),
        erratum("And under correlated noise", mean(plain[-1]), "=", bayes[-1], 0.005),
        Verdict(
            "B' inv(Sigma) X has it under correlated noise",
            mean(whitened[-1]),
            "=",
            bayes[-1],
            0.005,
        ),
        Verdict(
            "The class means differ by 2 B alpha, for Section 6's alpha",
            mean(mu[0]),
            "=",
            2 * ALPHA,
            0.02,
        ),
        erratum("They differ by B alpha, as Theorem 1 defines it", mean(mu[0]), "=", ALPHA, 0.02),
        *converse(run),
    ]


def converse(run: Run) -> list[Verdict]:
    """Any difference of the factors' class means that is shorter than 2 occurs with Var Z = I."""
    direction = np.array([0.6, -0.8])
    model = sj.factor_model(
        run.key,
        dim=2,
        eigenvalues=[1.0, 1.0],
        noise=0.0,
        shift=0.99 * direction,
        directions=np.eye(2),
    )

    def replicate(key: Array) -> dict[str, Array]:
        z, y = sj.sample_labelled(key, model, num_samples=2000)
        step, longer = 2 * (2 * y - 1) @ z / len(y), z + jnp.outer(2 * y - 1, 0.06 * direction)
        spreads = {
            "spread": z.T @ z / len(y) - jnp.eye(2),
            "longer": jnp.square(longer @ direction).mean(),
        }
        return {"step": step - 1.98 * direction, **spreads}

    values = run.sweep(replicate, 200).values
    misses = [
        mean(x)
        for name in ("step", "spread")
        for x in values[name].reshape(len(values[name]), -1).T
    ]
    return [
        Verdict(
            "The converse: the largest miss of a difference of 1.98, or of Var Z = I",
            misses,
            "=",
            0,
            0.02,
        ),
        control(
            "A difference of 2.1 leaves the variance at 1", mean(values["longer"]), "=", 1, 0.02
        ),
    ]


def proposition1(run: Run) -> list[Verdict]:
    """Given U'X, the label's regression on the other coordinate should be zero."""

    def replicate(key: Array, correlation: Array) -> dict[str, Array]:
        x, y = sj.sample_labelled(key, make_model(correlation), num_samples=2000)
        return {"coefficient": jnp.linalg.solve(x.T @ x, x.T @ (y - 0.5))[1]}

    result = run.sweep(replicate, 200, grid=GRID)
    figure, (ax,) = panels("Proposition 1: the label's dependence on the complement of U")
    ax.plot(GRID["correlation"], np.zeros(4), "k--", label="as printed")
    plot.sweep(result, ax=ax).set(ylabel="regression coefficient, given U'X")
    run.save_picture("proposition1", figure)
    slopes = result.values["coefficient"]
    return [
        Verdict(
            "Given U'X, Y has no slope on the rest under isotropic noise",
            mean(slopes[0]),
            "=",
            0,
            0.005,
        ),
        erratum("Nor under correlated noise", mean(slopes[-1]), "=", 0, 0.005),
    ]
