"""Two settings that Section 6.1 misstates: its tables do not follow from them as printed."""

from jax import Array

from experiments.report import Run, erratum, panels
from ssml_jax import plot, studies
from ssml_jax.verdicts import Verdict, mean

POWER, ERROR = 0.96, 0.14  # The Euclidean cells of Table 3 (K = 10, at 5) and Table 4 (at r = 1).
PUBLISHED_ERROR = 0.03  # Of a cell from 500 replicates with a shared cut-off, rounded.


def settings(run: Run) -> list[Verdict]:
    """The eigenvalues have lambda squared, and a random start is the best of ten."""

    def identification(key: Array, lam: Array) -> dict[str, Array]:
        return {"euclidean": studies.identification(key, separation=5.0, lam=lam)["euclidean"]}

    def clustering(key: Array, num_starts: int) -> dict[str, Array]:
        name = "random_start/euclidean"
        return {name: studies.clustering(key, r=1.0, num_starts=num_starts)[name]}

    power = run.sweep(identification, 5000, grid={"lam": [2.0, 3.0, 4.0]})
    error = run.sweep(clustering, 1000, grid={"num_starts": [1, 10]})
    figure, (left, right) = panels("Section 6.1's settings, against the published cells", 2)
    for ax, cell in [(left, POWER), (right, ERROR)]:
        ax.axhline(cell, color="k", ls="--", label="published")
    plot.sweep(power, outputs="euclidean", ax=left)
    left.set(xlabel="root of the top eigenvalue (2 as printed)", ylabel="power in Table 3")
    plot.sweep(error, outputs="random_start/euclidean", ax=right)
    right.set(xlabel="starts (1 as printed)", ylabel="error in Table 4")
    run.save_picture("settings", figure)
    powers, errors = power.values["euclidean"], error.values["random_start/euclidean"]
    cases: list[tuple] = [
        (
            Verdict,
            "Table 3's cell, with the eigenvalues lambda^2 (K - k + 1) / K",
            powers[-1],
            POWER,
        ),
        (erratum, "With lambda (K - k + 1) / K", powers[0], POWER),
        (Verdict, "Table 4's cell, with the best of ten starts", errors[1], ERROR),
        (erratum, "With one start", errors[0], ERROR),
    ]
    return [kind(claim, mean(x), "=", cell, PUBLISHED_ERROR) for kind, claim, x, cell in cases]
