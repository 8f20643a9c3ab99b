"""One replicate of each simulation study in Wang's Section 6.1, ready for `sweep`.

Each of the paper's four returns a dict with an entry for each of seven distances: `euclidean`, and
for `anisotropic` (D*) and `isotropic` (D**), the estimates `_m1000` and `_m5000` and the target
`_true`. `loss_convergence` checks the claim of its Section 3.1.
"""

from ssml_jax.studies.convergence import loss_convergence
from ssml_jax.studies.design import Design, distances, spread_over, under_each
from ssml_jax.studies.replicates import classification, clustering, identification, two_sample

__all__ = [
    "Design",
    "classification",
    "clustering",
    "distances",
    "identification",
    "loss_convergence",
    "spread_over",
    "two_sample",
    "under_each",
]
