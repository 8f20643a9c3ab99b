"""Imports point one way, and the core needs no optional package."""

import ast
import subprocess
import sys
from pathlib import Path

import ssml_jax as sj

PACKAGE = Path(sj.__file__).parent
CORE = ["_numerics", "metric", "tasks", "hilbert", "simulate", "theory", "studies"]
ORDER = [*CORE, "montecarlo", "estimators", "plot"]
OPTIONAL = ["pandas", "matplotlib", "sklearn", "typer", "pooch"]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_a_part_imports_only_earlier_parts():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        allowed = ["_numerics", part] if part == "montecarlo" else ORDER[: ORDER.index(part) + 1]
        names = [name.split(".") for name in imported(path)]
        assert {name[1] for name in names if name[0] == "ssml_jax"} <= set(allowed), path
        assert "experiments" not in {name[0] for name in names}, path


def test_importing_the_core_loads_no_optional_package_and_starts_no_backend():
    code = (
        "import sys, jax, ssml_jax\n"
        f"assert not set({OPTIONAL}) & set(sys.modules)\n"
        "jax.config.update('jax_num_cpu_devices', 2)  # Refused once a backend has started.\n"
    )
    subprocess.run([sys.executable, "-c", code], cwd=PACKAGE.parent, check=True)
