"""Make the tutorial's notebook and pictures from their one source, docs/tutorial.md."""

import json
import re
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

ROOT = Path(__file__).parents[1]
PAGE, NOTEBOOKS = ROOT / "docs/tutorial.md", ROOT / "experiments/notebooks"
_CODE, _PICTURE = r"(?s)```python\n(.*?)\n```", r"!\[.*\]\((.*)\)\n"


def _parts() -> list[str]:
    """The page's text and code, in turn."""
    return re.split(_CODE, PAGE.read_text(encoding="utf-8"))


def notebook() -> dict[str, Any]:
    """The page as a notebook, which starts with the same cell for installing as the others."""
    other = json.loads((NOTEBOOKS / "check_a_theorem.ipynb").read_text(encoding="utf-8"))
    cells = other["cells"][:1]
    for number, part in enumerate(_parts()):
        cell: dict[str, Any] = {"cell_type": "code", "execution_count": None, "outputs": []}
        if number % 2 == 0:
            part = re.sub(
                r"It needs the `full` extra.*\n.*Colab\. ", "", re.sub(_PICTURE, "", part)
            )
            # A notebook that is uploaded alone has no pages to link to.
            part = re.sub(r"\[([^]]*)\]\((\S*\.md)\)", r"\1, in `docs/\2`", part)
            cell = {"cell_type": "markdown"}
        lines = part.strip().splitlines(keepends=True)
        cells.append(cell | {"id": f"part-{number}", "metadata": {}, "source": lines})
    return other | {"cells": cells}


def main() -> None:
    """Write the tutorial's notebook, run its code, and save its pictures beside the page."""
    text = json.dumps(notebook(), indent=1, ensure_ascii=False)
    (NOTEBOOKS / "tutorial.ipynb").write_text(text + "\n", encoding="utf-8")
    names: dict[str, Any] = {}
    for code, after in zip(_parts()[1::2], _parts()[2::2], strict=True):
        exec(code.replace("plt.show()", ""), names)
        if picture := re.search(_PICTURE, after):
            plt.savefig(PAGE.with_name(picture[1]), dpi=110)
