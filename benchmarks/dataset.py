"""Reads a folder of IDX files into tensors, as podring sees it."""

from __future__ import annotations

import gzip
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from benchmarks.zoo import Shape


@dataclass(frozen=True)
class Split:
    images: Tensor  # Bytes: samples x 1 x height x width.
    labels: Tensor

    @classmethod
    def read(cls, folder: Path, name: Literal["train", "t10k"]) -> Split:
        images = _read_idx(folder / f"{name}-images-idx3-ubyte")
        labels = _read_idx(folder / f"{name}-labels-idx1-ubyte")
        return cls(images.unsqueeze(1), labels.long())

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> Shape:
        channels, height, width = self.images.shape[1:]
        return channels, height, width

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1


def scale(images: Tensor) -> Tensor:
    """Bytes to float32 in [-1, 1], as podring scales its input."""
    return images.float().div_(255).sub_(0.5).div_(0.5)


def _read_idx(path: Path) -> Tensor:
    if path.exists():
        contents = path.read_bytes()
    else:
        contents = gzip.decompress(path.with_suffix(".gz").read_bytes())
    rank = contents[3]
    dims = struct.unpack_from(f">{rank}I", contents, 4)
    return torch.frombuffer(bytearray(contents), dtype=torch.uint8, offset=4 + 4 * rank).view(dims)
