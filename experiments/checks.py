"""The theorems as checks that can fail. Each draws a picture and returns its verdicts."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from experiments.chen_yang import hanson_wright, inner_products, recovery
from experiments.real import curves
from experiments.report import InputError, Run
from experiments.wang.checks import (
    clustering,
    detection,
    estimation,
    general_noise,
    identification,
    laws,
    neighbours,
    other_tests,
    plug_in,
    settings,
    sufficiency,
    training,
    two_sample,
)
from ssml_jax import verdicts

CHECKS: dict[str, Callable[[Run], list[verdicts.Verdict]]] = {
    "theorem1": sufficiency.theorem1,
    "proposition1": sufficiency.proposition1,
    "theorem2": identification.theorem2,
    "theorem3": two_sample.theorem3,
    "general_noise": general_noise.general_noise,
    "other_tests": other_tests.other_tests,
    "theorem4": clustering.theorem4,
    "theorem5": neighbours.theorem5,
    "theorem6": estimation.theorem6,
    "theorem6_laws": laws.theorem6_laws,
    "large_errors": detection.large_errors,
    "factor_detection": detection.factor_detection,
    "theorem7": plug_in.theorem7,
    "theorem8": estimation.theorem8,
    "table1_identification": identification.table1,
    "table1_two_sample": two_sample.table1,
    "table2": clustering.table2,
    "r_hat": estimation.r_hat,
    "settings": settings.settings,
    "fresh_data": training.fresh_data,
    "learning_order": training.learning_order,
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
A claim holds if the measurement's whole 99.7% interval meets it to within the allowance, and fails
if none of it does. A control is a wrong estimator or constant, and an erratum a claim as printed:
both should fail. Simulation can contradict a claim at the settings tried, but cannot prove one. It
cannot establish a minimax bound over all estimators, a universal constant, or a probability as
small as (d + m)^-5."""


def main(run: Run, names: Sequence[str] = (), data_dir: Path | None = None) -> pd.DataFrame:
    """Check the theorems by simulation, and exit with status 1 if a verdict contradicts one."""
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
            x, claim = v.worst, v.claim if v.role == "claim" else f"[{v.role}] {v.claim}"
            figures = (
                f"{x.value:.4g} +-{x.standard_error:.2g} {v.relation} {float(v.prediction):.4g}"
            )
            verdict = f"UNEXPECTED: {v.verdict}" if v.contradicts else v.verdict
            print(f"  {claim:78} {figures:32} {verdict}{v.basis and f' ({v.basis})'}", flush=True)
    frame = verdicts.table(found)
    print(
        f"\nOf {len(frame)} verdicts, {frame.as_expected.sum()} are as expected, "
        f"{frame.contradicts.sum()} contradict the theory, and the rest need more replicates."
    )
    print(LIMITS)
    run.save("verdicts", frame)
    return frame
