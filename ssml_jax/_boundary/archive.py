"""Versioned `.npz` files with no pickle, written atomically. docs/formats.md describes them."""

import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

PARTIAL_SUFFIX = ".partial"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError)


class DamagedFileError(ValueError):
    """A file that is cut off or changed, or was never an archive."""


def write_archive(
    path: Path, kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    """Replace `path` in one step, or raise and leave it as it was."""
    text = json.dumps({"format": kind, "version": version, "arrays": list(arrays), **header})
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            np.savez(file, header=np.array(text), **arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def read_archive(
    path: Path, kind: str, version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays of a file of this kind, at this version or an earlier one."""
    content = io.BytesIO(path.read_bytes())
    try:
        with zipfile.ZipFile(content) as archive:

            def member(name: str) -> np.ndarray:  # Reading it whole checks its CRC.
                return np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)

            header = json.loads(str(member("header")))
            found, stored = header["format"], header["version"]
            if found == kind and stored <= version:
                return header, {name: member(name) for name in header["arrays"]}
    except (*_DAMAGE, TypeError) as error:
        raise DamagedFileError(f"{path} is damaged, or is no {kind} file: {error}") from error
    if found != kind:
        raise ValueError(f"{path} has the format {found!r}, but needs {kind!r}")
    raise ValueError(
        f"{path} has format version {stored}, but this ssml_jax reads up to {version}: upgrade it"
    )
