"""One replicate of each simulation study in Wang's Section 6.1, ready for `sweep`.

Each returns a dict with an entry for each of seven distances: `euclidean`, and for `anisotropic`
(D*) and `isotropic` (D**), the estimates `_m1000` and `_m5000` and the target `_true`.
"""

from ssml_jax.studies.design import Design, distances
from ssml_jax.studies.replicates import classification, clustering, identification, two_sample

__all__ = ["Design", "classification", "clustering", "distances", "identification", "two_sample"]
