"""The core needs no optional package. import-linter holds the direction of the imports."""

import subprocess
import sys
from pathlib import Path

import pytest

import ssml_jax as sj

PACKAGE = Path(sj.__file__).parent
OPTIONAL = ["pandas", "matplotlib", "sklearn", "typer", "pooch", "xarray"]


def test_importing_the_core_loads_no_optional_package_and_starts_no_backend():
    code = (
        "import sys, jax, ssml_jax\n"
        f"assert not set({OPTIONAL}) & set(sys.modules)\n"
        "assert 'ssml_jax.montecarlo.engine' not in sys.modules\n"
        "jax.config.update('jax_num_cpu_devices', 2)  # Refused once a backend has started.\n"
    )
    subprocess.run([sys.executable, "-c", code], cwd=PACKAGE.parent, check=True)


BROKEN = """
import sys, jax.extend.core, pytest
del jax.extend.core.primitives.scan_p, jax.extend.core.primitives.reduce_sum_p
import ssml_jax as sj
for routine, arguments in [(sj.sweep, [abs, jax.random.key(0)]), (sj.plan_sweep, [abs])]:
    with pytest.raises(ImportError, match="reduce_sum_p.*known to work from jax 0.10.0"):
        routine(*arguments, num_replicates=2)
files = ["tests/test_routines.py", "tests/test_freshness.py"]
sys.exit(pytest.main(["-q", *files, "-m", "", "-k", sys.argv[1]]))
"""


@pytest.mark.slow
def test_the_pure_functions_pass_their_tests_when_the_reader_of_jaxprs_cannot_load():
    chosen = "TestVariants or (compiled_vmap and fit_metric) or fit_metric-loss or pure_sweep-fn"
    subprocess.run([sys.executable, "-c", BROKEN, chosen], cwd=PACKAGE.parent, check=True)
