"""Judge a claim by simulation, by the rule that judges the papers' theorems."""

from ssml_jax.montecarlo.results.estimates import Estimate, exact, log_slope, mean
from ssml_jax.montecarlo.results.verdicts import Verdict, table

__all__ = ["Estimate", "Verdict", "exact", "log_slope", "mean", "table"]
