"""Run outside the checkout: the core runs the README's sweep, and the rest names its extra."""

import importlib
import importlib.metadata
import importlib.resources
import re
import sys
from pathlib import Path

import jax

import ssml_jax as sj

assert Path(sj.__file__).is_relative_to(sys.prefix), sj.__file__
assert (importlib.resources.files(sj) / "py.typed").is_file()

assert importlib.metadata.version("ssml_jax") == sj.__version__

readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
names = {"jax": jax, "sj": sj, "key": jax.random.key(0)}
exec(re.findall(r"(?s)```python\n(.*?)```", readme)[-1], names)
result = names["result"]
assert result.mean("learnt")[1] > result.mean("Euclidean")[1]
assert "learnt" in repr(result) and "<table>" in result._repr_html_()

for needs_extra in [
    result.to_frame,
    result.to_xarray,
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
