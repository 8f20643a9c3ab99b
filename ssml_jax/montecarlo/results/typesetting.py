"""Means and their errors as the text of a LaTeX or Markdown table."""

import math
import re
from typing import Any

import numpy as np

from ssml_jax._boundary.checks import check_choice
from ssml_jax.montecarlo.grid import Grid, every_point, readable_grid
from ssml_jax.montecarlo.results.estimates import relative_rounding
from ssml_jax.montecarlo.results.summaries import summarise

FORMATS = ("markdown", "latex")
_LATEX = {c: rf"\{c}" for c in "&%$#_{}"} | {c: f"{{{c}}}" for c in "[]*"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r'\texttt{"}'}


def cell(draws: np.ndarray, rounding: float, format: str) -> str:
    """The mean (and its standard error), to the error's first digit, or its second after a 1.

    An error below the draws' own relative `rounding` counts as none.
    """
    (mean, error, failed), power = map(float, summarise(draws)), 0
    error *= error > rounding * abs(mean)
    if error > 0:
        last = math.floor(math.log10(error / 1.95))
        size = math.floor(math.log10(max(abs(mean), error)))
        power = 0 if -4 <= size <= 5 else size
        rounded = (round(x, -last) / 10.0**power + 0.0 for x in (mean, error))
        text = "{:.{n}f} ({:.{n}f})".format(*rounded, n=max(power - last, 0))
    else:
        text = f"{mean:.6g}{' (0)' if error == 0 else ''}" if failed < len(draws) else ""
    if format == "latex" and text:
        text += rf" \times 10^{{{power}}}" if power else ""
        text = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", text)
        text = "$" + text.replace(" (", r"\,(") + "$"
    elif power:
        text += f" e{power}"
    return f"{text} ({failed:.0f} failed)".strip() if failed else text


def plain_text(value: Any, format: str) -> str:
    """A user's name or value, with nothing left in it that the format would read as a command."""
    text = " ".join(_short(value).split())
    if format == "latex":
        return re.sub(r"([-`'!?])(?=[-`'])", r"\1{}", text.translate(str.maketrans(_LATEX)))
    return re.sub(r"([\\`*_\[\]|$~])", r"\\\1", text).replace("&", "&amp;").replace("<", "&lt;")


def table(grid: Grid, draws: dict[str, np.ndarray], across: str | None, format: str) -> str:
    """The text of `SweepResult.table`, for scalar outputs whose replicates are last."""
    if across is None and len(draws) == 1 and len(grid) > 1:
        across = list(grid)[-1]
    grid = {name: _shortened(values) for name, values in readable_grid(grid).items()}
    stacked = np.stack([np.asarray(x, float) for x in draws.values()], axis=-2)
    rounding = np.array([[relative_rounding(x)] for x in draws.values()])
    # Each output's rounding travels as its last replicate.
    stacked = np.append(stacked, np.broadcast_to(rounding, (*stacked.shape[:-1], 1)), axis=-1)
    if across is None:
        labels, heads = every_point(grid), list(draws)
    else:
        check_choice("columns", across, grid)
        stacked = np.moveaxis(stacked, list(grid).index(across), -2)
        others = every_point({name: x for name, x in grid.items() if name != across})
        if len(draws) > 1 or not others[0]:
            others = [{**point, "": name} for point in others for name in draws]
        points = every_point({across: grid[across]})
        heads = [", ".join(f"{k} = {_short(v)}" for k, v in x.items()) for x in points]
        labels = others
    lines = zip(labels, stacked.reshape(len(labels), len(heads), -1), strict=True)
    rows = [
        [
            *(plain_text(x, format) for x in label.values()),
            *(cell(x[:-1], x[-1], format) for x in line),
        ]
        for label, line in lines
    ]
    header = [plain_text(name, format) for name in [*labels[0], *heads]]
    return _typeset(header, rows, len(labels[0]), format)


def _shortened(values: list[Any]) -> list[Any]:
    """An axis's fractions to the 7 digits that float32 keeps, unless two would then look alike."""
    if not all(isinstance(x, float) for x in values):
        return values
    short = [x if x.is_integer() else float(f"{x:.7g}") for x in values]
    return short if len(set(short)) == len(set(values)) else values


def _short(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _typeset(header: list[str], rows: list[list[str]], num_labels: int, format: str) -> str:
    """The table. Its first columns are labels, and the rest are numbers."""
    sides = "l" * num_labels + "r" * (len(header) - num_labels)
    if format == "markdown":
        rule = ["---" if side == "l" else "---:" for side in sides]
        return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])
    head, *body = (f"{' & '.join(row)} \\\\" for row in [header, *rows])
    lines = [rf"\begin{{tabular}}{{{sides}}}", r"\hline", head, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])
