"""Two settings that Section 6.1 misstates: its tables do not follow from them as printed."""

import functools

from experiments.report import Run, panels
from experiments.verdicts import Verdict, mean
from ssml_jax import plot, studies

POWER, ERROR = 0.96, 0.14  # The Euclidean cells of Table 3 (K = 10, at 5) and Table 4 (at r = 1).
PUBLISHED_ERROR = 0.03  # Of a cell from 500 replicates with a shared cut-off, rounded.
UNFITTED = studies.Design(unlabelled_sizes=(2,))


def settings(run: Run) -> list[Verdict]:
    """The eigenvalues have lambda squared, and a random start is the best of ten."""
    identification = functools.partial(studies.identification, separation=5.0, design=UNFITTED)
    power = run.sweep(identification, 1000, grid={"lam": [2.0, 3.0, 4.0]})
    clustering = functools.partial(studies.clustering, r=1.0, design=UNFITTED)
    error = run.sweep(clustering, 300, grid={"num_starts": [1, 10]}, static=["num_starts"])
    figure, (left, right) = panels("Section 6.1's settings, against the published cells", 2)
    for ax, cell in [(left, POWER), (right, ERROR)]:
        ax.axhline(cell, color="k", ls="--", label="published")
    plot.sweep(power, outputs="euclidean", ax=left)
    left.set(xlabel="root of the top eigenvalue (2 as printed)", ylabel="power in Table 3")
    plot.sweep(error, outputs="random_start/euclidean", ax=right)
    right.set(xlabel="starts (1 as printed)", ylabel="error in Table 4")
    run.save_picture("settings", figure)
    powers, errors = power.values["euclidean"], error.values["random_start/euclidean"]
    cases = [
        ("Table 3's cell, with the eigenvalues lambda^2 (K - k + 1) / K", powers[-1], POWER, False),
        ("As printed: with lambda (K - k + 1) / K", powers[0], POWER, True),
        ("Table 4's cell, with the best of ten starts", errors[1], ERROR, False),
        ("As printed: with one start", errors[0], ERROR, True),
    ]
    return [
        Verdict(c, mean(x), "=", cell, PUBLISHED_ERROR, erratum) for c, x, cell, erratum in cases
    ]
