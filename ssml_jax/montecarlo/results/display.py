"""A sweep's means and standard errors, cut to a screen, as text and as HTML."""

import html
import itertools
import math
from typing import Any

import numpy as np

from ssml_jax.montecarlo.grid import Grid, point_at, readable_grid
from ssml_jax.montecarlo.results.estimates import relative_rounding
from ssml_jax.montecarlo.results.typesetting import cell

# The table's most rows and characters across, and the longest name.
_ROWS, _WIDTH, _LONGEST = 20, 100, 32


class Display:
    """A `title`, a table whose `rows` start with its header, and `notes` on what it leaves out."""

    def __init__(self, values: dict[str, np.ndarray], grid: Grid, title: str) -> None:
        """The outputs have to be real."""
        self.title, self.rows, self.notes = title, list[list[str]](), list[str]()
        scalars = {name: x for name, x in values.items() if x.ndim == len(grid) + 1}
        if scalars and grid:
            self._by_point(scalars, readable_grid(grid))
        elif scalars:
            self.rows = [["output", "mean (standard error)"]]
            self.rows += [[_short(k), _cell(scalars[k])] for k in list(scalars)[:_ROWS]]
            self._note("Not shown", list(scalars)[_ROWS:])
        arrays = {name: x for name, x in values.items() if name not in scalars}
        self._note("Arrays", [_array(name, x, len(grid) + 1) for name, x in arrays.items()])

    def _by_point(self, scalars: dict[str, np.ndarray], grid: Grid) -> None:
        """A row for each of the first and last points, and a column for each output that fits."""
        shape = tuple(map(len, grid.values()))
        size, half = math.prod(shape), _ROWS // 2
        numbers = range(size) if size <= _ROWS else [*range(half), *range(size - half, size)]
        places = [np.unravel_index(number, shape) for number in numbers]
        points = [point_at(grid, [*map(int, place)]) for place in places]
        columns = [[_short(name), *(_short(x[name]) for x in points)] for name in points[0]]
        for count, (name, x) in enumerate(scalars.items()):
            column = [_short(name), *(_cell(x[place]) for place in places)]
            if count and sum(max(map(len, texts)) + 2 for texts in [*columns, column]) > _WIDTH:
                self._note("Not shown", list(scalars)[count:])
                break
            columns.append(column)
        self.rows = list(map(list, zip(*columns, strict=True)))
        if size > _ROWS:
            self.rows.insert(1 + half, ["..."] * len(columns))
        self.notes.insert(0, "Means, with their standard errors in brackets.")

    def _note(self, what: str, names: list[str]) -> None:
        names = [" ".join(name.split()) for name in names]
        ends = itertools.accumulate(len(name) + 2 for name in names)
        count = sum(end < _WIDTH - 30 for end in ends)
        rest = [f"{len(names) - count} more"] * (count < len(names))
        if names:
            self.notes.append(f"{what}: {', '.join([*names[:count], *rest])}")

    def text(self) -> str:
        """The display for a terminal."""
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in self.rows]
        return "\n".join([self.title, *lines, *self.notes])

    def html(self) -> str:
        """For a notebook. The classes keep MathJax from reading a name as a formula."""
        rows = (
            f"<tr>{''.join(f'<{tag}>{html.escape(x)}</{tag}>' for x in row)}</tr>"
            for tag, row in zip(
                itertools.chain(["th"], itertools.repeat("td")), self.rows, strict=False
            )
        )
        title, *notes = (f"<p>{html.escape(x)}</p>" for x in [self.title, *self.notes])
        body = f"{title}<table>{''.join(rows)}</table>{''.join(notes)}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _cell(draws: np.ndarray) -> str:
    return cell(np.asarray(draws, float), relative_rounding(draws), "text")


def _short(value: Any) -> str:
    text = f"{value:.7g}" if isinstance(value, float) else " ".join(str(value).split())
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 15]}...{text[-12:]}"


def _array(name: str, x: np.ndarray, own: int) -> str:
    failed = np.count_nonzero(~np.isfinite(x).all(axis=tuple(range(own, x.ndim))))
    return f"{_short(name)}{list(x.shape[own:])}" + (f" ({failed} failed)" if failed else "")
