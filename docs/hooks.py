"""Build the site from pages that also read as plain Markdown: `mkdocs build`.

The README is the front page, each row of api.md's tables becomes a page of docstrings, and formulas
become MathML, so that the site needs no network.
"""

import html
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
from latex2mathml.converter import convert
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


class Examples(griffe.Extension):
    """Give a docstring's doctest the heading that the site's parser looks for."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            text, prompt, rest = obj.docstring.value.partition(">>>")
            example = f"Examples:\n{textwrap.indent(prompt + rest, '    ')}" if prompt else ""
            # Markdown would take the stars of D** for emphasis, and <a, b> for a tag.
            text = re.sub(r"(?<=[DMZ])\*+", lambda x: "\N{ASTERISK OPERATOR}" * len(x[0]), text)
            obj.docstring.value = re.sub(r"<(\w[^<>\n]*, [^<>\n]+)>", r"⟨\1⟩", text) + example


def jobs() -> Iterator[tuple[str, str, list[str]]]:
    """The title, the file and the full names of each page of the reference."""
    for section in (ROOT / "docs/api.md").read_text(encoding="utf-8").split("\n## `")[1:]:
        module = section.split("`")[0]
        for title, cells in re.findall(r"(?m)^\| ([^|]+) \| (`.*)$", section):
            names = [f"{module}.{name}" for name in re.findall(r"`(\w+)`", cells)]
            yield title, f"reference/{names[0]}.md", names


def on_config(config: Any) -> None:
    reference = next(x for x in config.nav if isinstance(x, dict) and "Reference" in x)
    reference["Reference"] += [file for _, file, _ in jobs()]


def on_files(files: Any, config: Any) -> None:
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    pages = {"index.md": readme.replace("](docs/", "](")}
    for title, file, names in jobs():
        pages[file] = "\n\n".join([f"# {title}", *(f"::: {name}" for name in names)])
    for file, content in pages.items():
        files.append(File.generated(config, file, content=content))
    for path in (ROOT / "experiments/notebooks").glob("*.ipynb"):
        files.append(File.generated(config, f"notebooks/{path.name}", abs_src_path=str(path)))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri == "api.md":
        for name in (name for *_, names in jobs() for name in names):
            short = name.rsplit(".", 1)[1]
            cell = rf"(?m)^(\|.*? )`{short}`(?=,| \|)"
            # A core name is also in the table at the top.
            count = 1 + (f"`{short}`" in markdown.split("\nThe tables")[0])
            markdown = re.sub(cell, rf"\1[`{short}`][{name}]", markdown, count=count)
    return markdown.replace("](../experiments/notebooks/", "](notebooks/")


def on_page_content(content: str, **_: Any) -> str:
    def mathml(match: re.Match[str]) -> str:
        return convert(html.unescape(match[2]), display="block" if match[1] == "div" else "inline")

    return re.sub(r'(?s)<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', mathml, content)
