"""The manual's examples run, its commands parse, and its links and names exist."""

import re
import shlex
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest
import typer

import ssml_jax as sj
from experiments import checks
from experiments.__main__ import app
from ssml_jax import estimators, plot

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def found(pattern, page):
    return re.findall(pattern, PAGES[page].read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if found("```python", page)])
def test_examples_run(page, tmp_path, monkeypatch, standard_promotion):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax.distributed, "initialize", lambda: None)
    namespace = {}
    for block in found(r"```python\n(.*?)```", page):
        exec(compile(block, page, "exec"), namespace)
    plt.close("all")


@pytest.mark.parametrize("page", PAGES)
def test_commands_parse_and_links_lead_somewhere(page):
    commands = typer.main.get_command(app).commands
    for line in found(r"python -m experiments (\w[^`#\n]*)", page):
        name, *arguments = shlex.split(line)
        commands[name].make_context(name, arguments)
    for file, heading in found(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page):
        target = PAGES[page].parent / file
        assert target.exists()
        if heading:
            assert heading.replace("-", " ") in [h.lower() for h in found("# (.*?)\n", target.stem)]


def test_the_api_page_lists_every_public_name():
    modules = sj, sj.studies, sj.theory, estimators, plot
    public = {name for module in modules for name in module.__all__}
    assert public <= set(found(r"`(\w+)`", "api"))


def test_the_theory_page_lists_every_check():
    assert set(checks.CHECKS) <= set(found(r"`(\w+)`", "theory"))
