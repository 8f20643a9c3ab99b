"""Laws for the samplers' `noise_law` and `factor_law`.

A *law* is any function `(key, shape) -> draws`, whose draws have mean 0 and variance 1.
"""

from ssml_jax.simulate.laws import exponential, laplace, rademacher, student_t, uniform

__all__ = ["exponential", "laplace", "rademacher", "student_t", "uniform"]
