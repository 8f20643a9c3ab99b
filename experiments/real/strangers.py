"""Does the matcher keep its false-accept rate on a new batch that is unlike its training rows?"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from experiments.report import Run
from ssml_jax.estimators import SubjectMatcher

RATE, DIM = 0.05, 10
BATCHES: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "Like the training rows": lambda x, _: x,
    "Shifted by 0.5": lambda x, _: x + 0.5,
    "Shifted by 1": lambda x, _: x + 1,
    "Shifted by 2": lambda x, _: x + 2,
    "Shifted by 4": lambda x, _: x + 4,
    "Halved": lambda x, _: x / 2,
    "70% of cells missing": lambda x, rng: np.where(
        rng.random(x.shape).argsort(axis=1) < 7, np.nan, x
    ),
}


def subjects(rng: np.random.Generator, count: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows with columns of unit variance, and their subjects."""
    ids = np.repeat(np.arange(count), rows)
    return 0.9**0.5 * rng.normal(size=(count, DIM))[ids] + 0.1**0.5 * rng.normal(
        size=(len(ids), DIM)
    ), ids


def trial(seed: int, marginals: str | None) -> list[dict]:
    """One fit, and for each batch and number enrolled the shares of rows that it accepts."""
    rng, found = np.random.default_rng(seed), []
    matcher = SubjectMatcher(marginals=marginals, missing="use").fit(*subjects(rng, 80, 4))
    for name, change in BATCHES.items():
        for count in (1, 4, 20):
            (x, ids), strangers = subjects(rng, count, 3), subjects(rng, 200, 1)[0]
            known, x = np.arange(len(x)) % 3 > 0, change(x, rng)
            matcher.enroll(x[known], ids[known], reset=True)
            row = {"batch": name, "enrolled": count, "refused": 0.0, "strangers": 0.0}
            try:
                rows = np.vstack([x[~known], change(strangers, rng)])
                names = matcher.predict(rows, false_accept_rate=RATE, unknown=-1)
                row["strangers"] = (names[count:] != -1).mean()
                row["known"] = (names[:count] == ids[~known]).mean()
            except ValueError:
                row["refused"] = 1.0
            found.append(row)
    return found


def main(run: Run) -> pd.DataFrame:
    """The matcher's false accepts at the rate 0.05, on shifted, scaled and gappy rows (40 fits)."""
    seeds = range(1000 * run.seed, 1000 * run.seed + (run.replicates or 40))
    frame = pd.DataFrame([row for i in seeds for row in trial(i, [None, "normal"][i % 2])])
    table = frame.groupby(["batch", "enrolled"], sort=False).agg(["mean", "sem"])
    print(table.to_string(float_format="{:.3f}".format))
    run.save("strangers", frame)
    return frame
