"""Run outside the checkout: the installed core fits and sweeps, and the rest names its extra."""

import importlib
import importlib.resources
import sys
from pathlib import Path

import jax

import ssml_jax as sj

assert Path(sj.__file__).is_relative_to(sys.prefix), sj.__file__
assert (importlib.resources.files(sj) / "py.typed").is_file()

model = sj.factor_model(jax.random.key(0), dim=8, eigenvalues=[4.0, 2.0])


def replicate(key: jax.Array) -> dict[str, jax.Array]:
    views = sj.sample_views(key, model, num_samples=500, num_views=4)
    metric = sj.spectral_metric(sj.view_moments(views), rank=2)
    return {"error": ((metric.matrix - sj.target_metric(model).matrix) ** 2).sum()}


result = sj.sweep(replicate, jax.random.key(1), num_replicates=50, store="store")
predicted = sj.theory.estimation_error([4.0, 2.0], dim=8, noise=1.0, num_samples=500, num_views=4)
assert abs(result.mean("error") - predicted) < 4 * result.standard_error("error")

for needs_extra in [
    result.to_frame,
    lambda: importlib.import_module("ssml_jax.estimators"),
    lambda: importlib.import_module("ssml_jax.plot"),
]:
    try:
        needs_extra()
    except ImportError as error:
        assert "`full` extra" in str(error), error
    else:
        raise AssertionError("an optional package is installed")
print(f"The installed core works on jax {jax.__version__}")
