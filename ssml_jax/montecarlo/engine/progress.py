"""A sweep's progress bar."""

import math
import time
from collections import Counter

import numpy as np
from tqdm import tqdm

from ssml_jax.montecarlo.engine.program import Program


class Progress:
    """The cells that are done, and the time that the others will take.

    A cell's cost differs between programs, so each is timed apart, and without its compilation.
    """

    def __init__(self, programs: list[Program], done: np.ndarray, shown: bool) -> None:
        self._left = {x: int((~done[np.ix_(*x.spans)]).sum()) for x in programs}
        self._cells: Counter[Program] = Counter()
        self._seconds = dict.fromkeys(programs, 0.0)
        self._since, self._estimated = time.monotonic(), -math.inf
        self.bar = tqdm(
            total=done.size,
            initial=done.size - sum(self._left.values()),
            bar_format="{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} cells in {elapsed}{postfix}",
            delay=1,
            mininterval=0.5,
            miniters=1,
            leave=False,
            disable=not shown,
        )

    def start(self) -> None:
        """A program is compiled, and begins to run."""
        self._since = time.monotonic()

    def add(self, program: Program, cells: int) -> None:
        """The running program has finished so many more cells."""
        now = time.monotonic()
        self._seconds[program] += now - self._since
        self._since = now
        self._cells[program] += cells
        self._left[program] -= cells
        if now - self._estimated > 0.2 and (seconds := self.seconds_left()) is not None:
            self.bar.set_postfix_str(f"{tqdm.format_interval(seconds)} left", refresh=False)
            self._estimated = now
        self.bar.update(cells)

    def seconds_left(self) -> float | None:
        """The estimate, or None until each program has run, for half a second in all."""
        unfinished = {x: left for x, left in self._left.items() if left}
        if not all(self._cells[x] for x in unfinished) or sum(self._seconds.values()) < 0.5:
            return None
        return sum(left * self._seconds[x] / self._cells[x] for x, left in unfinished.items())
