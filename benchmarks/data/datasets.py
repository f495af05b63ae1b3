"""Makes datasets from the training split in a folder of IDX files.

It works in small pieces and without NumPy, as this process's peak memory is its children's floor.
"""

import gzip
import io
import math
import shutil
import struct
from collections.abc import Sequence
from pathlib import Path

IMAGES = "train-images-idx3-ubyte"
LABELS = "train-labels-idx1-ubyte"

# How a CSV spells each value of a pixel.
AS_BYTES = [str(value) for value in range(256)]
AS_FLOATS = [f"{value / 255:.8g}" for value in range(256)]


def pixel_bytes(folder: Path) -> int:
    with _open(folder / IMAGES) as images:
        return math.prod(_read_dimensions(images))


def write_copies(source: Path, folder: Path, copies: int) -> Path:
    """Writes plain IDX files that hold the samples `copies` times over, and returns the folder."""
    folder.mkdir(parents=True)
    for name in (IMAGES, LABELS):
        once = folder / "once"
        with _open(source / name) as original, once.open("wb") as values:
            count, *shape = _read_dimensions(original)
            shutil.copyfileobj(original, values)
        with once.open("rb") as values, (folder / name).open("wb") as file:
            rank = 1 + len(shape)
            file.write(struct.pack(f">HBB{rank}I", 0, 0x08, rank, count * copies, *shape))
            for _ in range(copies):
                values.seek(0)
                shutil.copyfileobj(values, file)
        once.unlink()
    return folder


def write_csv(source: Path, path: Path, spellings: Sequence[str]) -> Path:
    """Writes a row of the label and the pixels for each sample, and returns the path."""
    with _open(source / IMAGES) as images, _open(source / LABELS) as labels, path.open("w") as file:
        pixels = math.prod(_read_dimensions(images)[1:])
        _read_dimensions(labels)
        for label in labels.read():
            file.write(f"{label},{','.join([spellings[value] for value in images.read(pixels)])}\n")
    return path


def _open(path: Path) -> io.BufferedIOBase:
    return path.open("rb") if path.exists() else gzip.open(path.with_suffix(".gz"))


def _read_dimensions(file: io.BufferedIOBase) -> tuple[int, ...]:
    rank = file.read(4)[3]
    return struct.unpack(f">{rank}I", file.read(4 * rank))
