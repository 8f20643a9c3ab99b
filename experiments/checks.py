"""The theorems as checks that can fail. Each draws a picture and returns its verdicts."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from experiments import verdicts
from experiments.chen_yang import hanson_wright, inner_products, recovery
from experiments.real import curves
from experiments.report import InputError, Run
from experiments.wang.checks import (
    clustering,
    estimation,
    identification,
    neighbours,
    plug_in,
    settings,
    sufficiency,
    two_sample,
)

CHECKS: dict[str, Callable[[Run], list[verdicts.Verdict]]] = {
    "theorem1": sufficiency.theorem1,
    "proposition1": sufficiency.proposition1,
    "theorem2": identification.theorem2,
    "theorem3": two_sample.theorem3,
    "theorem4": clustering.theorem4,
    "theorem5": neighbours.theorem5,
    "theorem6": estimation.theorem6,
    "theorem7": plug_in.theorem7,
    "theorem8": estimation.theorem8,
    "table1_identification": identification.table1,
    "table1_two_sample": two_sample.table1,
    "table2": clustering.table2,
    "r_hat": estimation.r_hat,
    "settings": settings.settings,
    "hanson_wright": hanson_wright.hanson_wright,
    "assumption2_7": hanson_wright.assumption2_7,
    "theorem3_3": recovery.theorem3_3,
    "corollary3_4": recovery.corollary3_4,
    "debiasing": recovery.debiasing,
    "misprints": recovery.misprints,
    "sobolev": inner_products.sobolev,
    "circles": inner_products.circles,
}

LIMITS = """\
A claim holds if it is met within 4 standard errors plus its allowance, which covers the error of
an asymptotic prediction. A claim marked "as printed" is an erratum, and should be violated.
Simulation can contradict a claim at the settings tried, but cannot prove one. It cannot establish
a minimax bound over all estimators (Theorem 8), a universal constant, or a probability as small as
(d + m)^-5, and Theorem 5's check tests its upper bound but not its sharpness."""


def main(run: Run, names: Sequence[str] = (), data_dir: Path | None = None) -> pd.DataFrame:
    """Check the theorems by simulation, and exit with status 1 on an unexpected verdict."""
    offered = CHECKS | ({"curves": lambda run: curves.check(run, data_dir)} if data_dir else {})
    if unknown := set(names) - set(offered):
        raise InputError(
            f"There are no checks {sorted(unknown)}. Choose from {list(CHECKS)}, or curves with "
            "--data-dir."
        )
    found = {}
    for name in names or offered:
        found[name] = offered[name](run)
        print(name)
        for v in found[name]:
            figures = (
                f"{v.measured[0]:.4g} +-{v.measured[1]:.2g} {v.relation} {float(v.prediction):.4g}"
            )
            verdict = v.verdict if v.expected else f"UNEXPECTED: {v.verdict}"
            print(f"  {v.claim:78} {figures:32} {verdict}", flush=True)
    frame = verdicts.table(found)
    print(f"\n{frame.as_expected.sum()} of {len(frame)} verdicts are as expected.\n{LIMITS}")
    run.save("verdicts", frame)
    return frame
