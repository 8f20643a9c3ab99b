"""Read, check and fetch the four IDX files of MNIST and Fashion-MNIST.

MNIST is by LeCun, Cortes and Burges. Fashion-MNIST is by Xiao, Rasul and Vollgraf (MIT licence).
"""

import gzip
import hashlib
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pooch

from experiments.report import InputError

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


@dataclass(frozen=True)
class Source:
    """Where a data set is published, and the MD5 of each file, packed and unpacked."""

    url: str
    packed: tuple[str, ...]
    unpacked: tuple[str, ...]


SOURCES = {
    "mnist": Source(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
        (
            "6bbc9ace898e44ae57da46a324031adb",
            "a25bea736e30d166cdddb491f175f624",
            "2646ac647ad5339dbf082846283269ea",
            "27ae3e4e09519cfbb04c329615203637",
        ),
    ),
    "fashion_mnist": Source(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        (
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        (
            "f4a8712d7a061bf5bd6d2ca38dc4d50a",
            "9018921c3c673c538a1fc5bad174d6f9",
            "8181f5470baa50b63fa0f6fddb340f0a",
            "15d484375f8d13e6eb1aabb0c3f46965",
        ),
    ),
}


@dataclass(frozen=True)
class Images:
    """A data set. `name` is a key of `SOURCES`, or says which folder an unknown one came from."""

    name: str
    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray


def datasets(folders: Sequence[Path]) -> dict[str, Images]:
    """The data sets in these folders by name. With no folders, both known sets are fetched."""
    cache = Path(pooch.os_cache("ssml_jax"))
    folders = folders or [fetch(source, cache / name) for name, source in SOURCES.items()]
    return {data.name: data for data in map(read, folders)}


def fetch(source: Source, folder: Path) -> Path:
    """Download whichever of the four files `folder` lacks, and check them."""
    for stem, checksum in zip(FILES, source.packed, strict=True):
        url = f"{source.url}{stem}.gz"
        try:
            pooch.retrieve(url, f"md5:{checksum}", fname=f"{stem}.gz", path=folder)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Could not fetch {url}: {error}\nPass a folder of the four files as --data-dir."
            ) from error
    return folder


def read(folder: Path) -> Images:
    """The four files of a folder, gzipped or not. A known data set is recognised by content."""
    paths = [_find(folder, stem) for stem in FILES]
    arrays, checksums = zip(*map(_read_file, paths, (3, 1, 3, 1)), strict=True)
    matches = {name: np.equal(source.unpacked, checksums) for name, source in SOURCES.items()}
    name = max(matches, key=lambda name: matches[name].sum())
    if not matches[name].any():
        name = f"other ({folder.resolve().name})"
    elif not matches[name].all():
        wrong = ", ".join(str(p) for p, ok in zip(paths, matches[name], strict=True) if not ok)
        raise InputError(f"{wrong}: not {name}'s data, which the folder's other files are")
    for i in (0, 2):
        if len(arrays[i]) != len(arrays[i + 1]):
            raise InputError(
                f"{paths[i]} has {len(arrays[i])} images, but {paths[i + 1]} has "
                f"{len(arrays[i + 1])} labels"
            )
    if arrays[0].shape[1:] != arrays[2].shape[1:]:
        raise InputError(f"{paths[0]} and {paths[2]} hold images of different sizes")
    return Images(name, *arrays)


def _find(folder: Path, stem: str) -> Path:
    for path in (folder / f"{stem}.gz", folder / stem):
        if path.is_file():
            return path
    raise InputError(f"{folder / stem}.gz is missing")


def _read_file(path: Path, axes: int) -> tuple[np.ndarray, str]:
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is cut off or damaged: {error}") from error
    start = 4 + 4 * axes
    if len(data) < start or data[:4] != bytes([0, 0, 8, axes]):
        raise InputError(f"{path} is not an IDX file of {'images' if axes == 3 else 'labels'}")
    shape = np.frombuffer(data, ">u4", axes, offset=4).tolist()
    if len(data) - start != math.prod(shape):
        raise InputError(
            f"{path} is cut off or damaged: it has {len(data) - start} values, but its header "
            f"promises {math.prod(shape)}"
        )
    checksum = hashlib.md5(data, usedforsecurity=False).hexdigest()
    return np.frombuffer(data, np.uint8, offset=start).reshape(shape), checksum
