"""The manual's examples run, its commands parse, and its links and names exist."""

import inspect
import json
import re
import shlex
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest
import typer

import ssml_jax as sj
from experiments import checks, tutorial
from experiments.__main__ import app
from ssml_jax import estimators, plot

ROOT = Path(__file__).parents[1]
MODULES = sj, sj.laws, sj.studies, sj.theory, sj.verdicts, estimators, plot
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def found(pattern, page):
    return re.findall(pattern, PAGES[page].read_text(encoding="utf-8"), re.DOTALL)


def upgraded(block):
    """A released example, after the changelog's step for `view_correlations`."""
    return re.sub(r"(view_correlations\(.*)\)\n", r"\1, centred=False)\n", block)


def programs():
    """Each page's examples, and those of each release unless today's page still has them all."""
    today = {page: blocks for page in PAGES if (blocks := found(r"```python\n(.*?)```", page))}
    del today["tutorial"]  # CI runs it as a notebook.
    yield from (pytest.param(blocks, id=page) for page, blocks in today.items())
    for path in sorted(ROOT.glob("tests/released/*.json")):
        for page, blocks in json.loads(path.read_text(encoding="utf-8")).items():
            if [block for block in today.get(page, ()) if block in blocks] != blocks:
                yield pytest.param([*map(upgraded, blocks)], id=f"{page}-{path.stem}")


@pytest.mark.slow
@pytest.mark.parametrize("blocks", list(programs()))
def test_examples_run(blocks, tmp_path, monkeypatch, standard_promotion, request):
    if re.search("fit_metric|fit_encoder|loss_convergence", "".join(blocks)):
        request.getfixturevalue("optimised")  # Training runs for longer than it compiles.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax.distributed, "initialize", lambda: None)
    namespace = {}
    for block in blocks:
        exec(block, namespace)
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
            assert heading in [
                re.sub("[,']", "", h.lower()).replace(" ", "-")
                for h in found("# (.*?)\n", target.stem)
            ]


def test_the_tutorials_notebook_is_its_page():
    """If this fails, run `python -m experiments tutorial`."""
    stored = json.loads((tutorial.NOTEBOOKS / "tutorial.ipynb").read_text(encoding="utf-8"))
    code = ["".join(x["source"]) + "\n" for x in stored["cells"] if x["cell_type"] == "code"]
    assert stored == tutorial.notebook() and code[1:] == found(r"```python\n(.*?)```", "tutorial")


def test_the_api_page_lists_every_public_name():
    public = {name for module in MODULES for name in module.__all__}
    rows = "".join(found(r"\n\|[^\n]*", "api"))
    assert public - {"laws", "studies", "theory", "verdicts"} == set(re.findall(r"`(\w+)`", rows))


def test_the_theory_page_lists_every_check():
    assert set(checks.CHECKS) <= set(found(r"`(\w+)`", "theory"))


def lacks(value):
    """What a public function's or class's docstring leaves out."""
    text = inspect.getdoc(value) or ""
    names = [name for name in inspect.signature(value).parameters if name != "self"]
    missing = [name for name in names if not re.search(rf"(?m)^    (\w+, )*{name}[:,]", text)]
    # A class of ours or matplotlib's axes explain themselves, and a summary may be the result.
    result = str(inspect.signature(value).return_annotation)
    plain = re.fullmatch(r"None|.*Self|(<class '(ssml_jax|matplotlib)\..*)|[A-Z]\w+", result)
    plain = plain or re.match(r"(The|A) |.*( = |mean(_i)?\()|[EP][ (]", text)
    needed = [] if inspect.isclass(value) else [">>>", *["\nReturns:\n"] * (not plain)]
    return missing + [part for part in needed if part not in text]


def test_every_public_function_has_args_returns_and_an_example():
    public = [getattr(module, name) for module in MODULES for name in module.__all__]
    public += [
        member
        for owner in filter(inspect.isclass, public)
        for name, member in vars(owner).items()
        if inspect.isfunction(member) and not name.startswith(("_", "set_"))
    ]
    assert not {x.__qualname__: lacks(x) for x in public if callable(x) and lacks(x)}
    assert lacks(found) == ["pattern", "page", ">>>", "\nReturns:\n"]


def test_the_changelog_starts_with_this_version():
    assert found(r"\n## (\S+)", "changelog")[0] == sj.__version__


def test_every_example_that_compares_two_metrics_names_both_weightings():
    public = [getattr(module, name) for module in MODULES for name in module.__all__]
    examples = ["".join(re.findall(">>>.*", x.__doc__ or "")) for x in public]
    examples += ["".join(found(r"```python\n(.*?)```", page)) for page in PAGES]
    calls = r"(?:target|spectral)_metric\((?:[^()]|\([^()]*\))*\)"
    compared = [x for text in examples if "metric_error" in text for x in re.findall(calls, text)]
    assert compared and not [x for x in compared if "weighting=" not in x]
