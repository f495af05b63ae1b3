"""Names the tensors in whatever a model returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor


def parts_of(output: Any) -> list[tuple[str, Any]]:
    """One level of a dictionary, a record or a tuple. A part of a plain tuple has no name."""
    if isinstance(output, Mapping):
        return [(str(key), part) for key, part in output.items()]
    if dataclasses.is_dataclass(output):
        return [(part.name, getattr(output, part.name)) for part in dataclasses.fields(output)]
    if isinstance(output, tuple | list):
        return list(zip(getattr(output, "_fields", [""] * len(output)), output, strict=True))
    return []


def tensors_of(output: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(output, Tensor):
        yield name, output
    for position, (key, part) in enumerate(parts_of(output)):
        yield from tensors_of(part, f"{name}_{key or position}" if name else key)
