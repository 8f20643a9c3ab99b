"""The core needs no optional package. import-linter holds the direction of the imports."""

import subprocess
import sys
from pathlib import Path

import ssml_jax as sj

PACKAGE = Path(sj.__file__).parent
OPTIONAL = ["pandas", "matplotlib", "sklearn", "typer", "pooch", "xarray"]


def test_importing_the_core_loads_no_optional_package_and_starts_no_backend():
    code = (
        "import sys, jax, ssml_jax\n"
        f"assert not set({OPTIONAL}) & set(sys.modules)\n"
        "jax.config.update('jax_num_cpu_devices', 2)  # Refused once a backend has started.\n"
    )
    subprocess.run([sys.executable, "-c", code], cwd=PACKAGE.parent, check=True)
