"""Keep a sweep's finished cells in a folder of batch files. docs/formats.md describes it."""

import contextlib
import json
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

from ssml_jax._boundary.archive import PARTIAL_SUFFIX, write_archive
from ssml_jax.montecarlo.cells import Cells
from ssml_jax.montecarlo.engine.processes import from_first_process
from ssml_jax.montecarlo.grid import POINTS, Point
from ssml_jax.montecarlo.store import identity, labels
from ssml_jax.montecarlo.store.batches import (
    FORMAT,
    VERSION,
    Stored,
    batch_files,
    read_batches,
    stored_axes,
)
from ssml_jax.montecarlo.store.identity import Request
from ssml_jax.montecarlo.store.replay import agrees

_LONGEST_WAIT = 60.0  # Seconds between writes.
_NOTHING_SHARED = "a sweep that shares no grid point by which to check this one"
_CHANGED = (
    "another computation, as far as its hash can tell: fn or a value that it reads has changed, "
    "or the software has, or fn calls back into Python or has a rule of its own for vmap"
)
_REPLAY = (
    ' If the results should be the same, pass if_changed="replay", which runs some of the stored '
    "replicates again and goes on if they agree."
)


class Store:
    """A folder whose batches are known to come from the requested sweep."""

    def __init__(self, folder: Path, request: Request, cells: Cells) -> None:
        """Read and check the folder, and change nothing in it."""
        self._folder, self._request, self._cells = folder, request, cells
        self._comparison = identity.Comparison(request)
        self._header: dict[str, Any] = {
            "key": [str(request.key.dtype), jax.random.key_data(request.key).tolist()],
            "grid": labels.plain_grid(request.grid),
            "points": isinstance(request.grid.get(POINTS, [None])[0], Point),
            "outputs": list(cells.values),
            "programs": self._comparison.described,
        }
        self._damaged: list[Path] = []
        self._seen = batch_files(folder)
        self._restore(self._seen)

    def begin(self) -> None:
        """With the folder locked, read what was written in the meantime, and get ready to write."""
        self._restore(batch_files(self._folder) - self._seen)
        for path in self._damaged:
            path.replace(path.with_suffix(".damaged"))
        self._saved = self._cells.done.copy()
        numbers = (re.match(r"batch-(\d+)", path.name) for path in self._folder.iterdir())
        self._count = max((int(number[1]) for number in numbers if number), default=0)
        self._opened = self._written = time.monotonic()

    def save(self, only_if_due: bool = False) -> None:
        """Write the new cells. A write is due after a tenth of the time so far, or a minute."""
        now = time.monotonic()
        if only_if_due and now - self._written < min((now - self._opened) / 10, _LONGEST_WAIT):
            return
        new = self._cells.done & ~self._saved
        if new.any():
            arrays = {"cells": np.argwhere(new).astype(np.uint32)}
            for i, x in enumerate(self._cells.values.values()):
                arrays[f"output{i}"] = x[new].astype(np.float32) if x.dtype.kind == "V" else x[new]
            self._count += 1
            path = self._folder / f"batch-{self._count:08}-{uuid.uuid4().hex[:8]}.npz"
            write_archive(path, FORMAT, VERSION, self._header, arrays)
            self._saved |= new
        self._written = time.monotonic()

    def _refuse(self, cause: str, remedy: str = "") -> ValueError:
        return ValueError(
            f"The store {self._folder} is from {cause}. It was left as it is. Use a new folder, "
            f"or read this one with load_sweep.{remedy}"
        )

    def _restore(self, paths: set[Path]) -> None:
        header, cells = self._header, self._cells
        shapes = {name: x.shape for name, x in cells.outputs.items()}
        verdicts, changed = set(), []
        batches = list(read_batches(paths, self._damaged))
        header["grid"] = labels.as_stored(header["grid"], stored_axes(batches))
        for batch in batches:
            if batch.header["key"] != header["key"]:
                raise self._refuse("another seed")
            if set(batch.header["grid"]) != set(header["grid"]):
                raise self._refuse(f"a grid with the axes {list(batch.header['grid'])}")
            if {name: x.shape[1:] for name, x in batch.outputs.items()} != shapes:
                raise self._refuse("another computation, with other outputs")
            found = set(map(self._comparison.is_same, batch.header["programs"]))
            verdicts |= found
            changed += [batch] * (False in found)
            batch.copy_into(cells, header["grid"])
        if verdicts == {None}:
            raise self._refuse(_NOTHING_SHARED)
        if changed:
            self._replay(changed)

    def _replay(self, batches: list[Stored]) -> None:
        """Refuse batches with another hash, unless they may be run again and then agree."""
        request = self._request
        if request.rerun is None:
            raise self._refuse(_CHANGED, _REPLAY)
        # Each computation that the store has seen has to agree by itself.
        alike: dict[str, list[Stored]] = {}
        for batch in batches:
            alike.setdefault(json.dumps(batch.header["programs"]), []).append(batch)
        verdicts = []
        for group in alike.values():
            stored = Cells(request.grid, self._cells.done.shape[-1], self._cells.outputs)
            for batch in group:
                batch.copy_into(stored, self._header["grid"])
            if stored.done.any():
                verdicts.append(agrees(stored, request.rerun))
        if not verdicts:
            raise self._refuse(_NOTHING_SHARED)
        if not all(verdicts):
            raise self._refuse("another computation: its replicates come out differently now")


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep out other writers, if the file system has locks. The system frees one after a crash."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / "lock", timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise RuntimeError(f"Another sweep is writing to the store {folder}") from error
    except OSError:  # No two batches have one name, so a second writer only repeats work.
        pass
    try:
        yield
        for path in folder.glob(f".*{PARTIAL_SUFFIX}") if lock.is_locked else ():
            path.unlink()
    finally:
        lock.release()


@contextlib.contextmanager
def open_store(
    folder: str | os.PathLike[str] | None, request: Request, cells: Cells, shared: bool
) -> Iterator[Callable[..., None]]:
    """Fill `cells` from the store, and give `Store.save`.

    If several processes have `shared` the sweep, only the first touches files.
    """
    with contextlib.ExitStack() as stack:
        store = None
        try:
            if folder is not None and not (shared and jax.process_index() > 0):
                checked = Store(Path(folder), request, cells)
                stack.enter_context(_locked(Path(folder)))
                checked.begin()
                store = checked
                stack.callback(store.save)
        finally:
            together = shared and folder is not None
            opened = together and from_first_process(np.array([store is not None]))[0]
        if together:
            if not opened:
                raise RuntimeError(f"Process 0 could not open the store {folder}")
            cells.done[...] = from_first_process(cells.done)
            cells.values |= {name: from_first_process(x) for name, x in cells.values.items()}
        yield store.save if store else lambda only_if_due=False: None
