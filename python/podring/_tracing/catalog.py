"""What a dataset offers a model, as the Catalog of proto/schema.proto has it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .labels import Labels

FEATURES = "input"  # The name of an input that gets all features.


@dataclass(frozen=True)
class Column:
    """Values that could be one input."""

    name: str
    dims: tuple[int, ...]
    sources: tuple[str, ...] = ()  # The file's columns that make it up.
    dtype: torch.dtype = torch.float32
    exact: bool = False  # Whether the user gave an array, whose dimensions stand.
    fault: str = ""

    @classmethod
    def of_entry(cls, entry: dict[str, Any]) -> Column:
        facts = entry["field"]
        return cls(
            facts["name"],
            tuple(map(int, facts.get("dims", ()))),
            tuple(facts.get("columns", ())),
            torch.int64 if entry.get("integers") else torch.float32,
            fault=entry.get("fault", ""),
        )

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    def forms(self, *, lone: bool) -> list[Tensor]:
        """One sample in each form in which a model may take it, the likeliest first."""
        squeezed = tuple(length for length in self.dims if length != 1)
        flat = (self.size,)
        side = math.isqrt(self.size)
        if self.exact:
            shapes = [self.dims]
        elif not lone:
            shapes = [squeezed, self.dims, flat]
        elif self.dims[0] != self.size or len(self.dims) == 2:
            shapes = [self.dims, squeezed, flat]
        else:
            shapes = [flat, (1, side, side) if side**2 == self.size > 1 else squeezed]
        # A file's lone input is real numbers if it can be, so that it can be normalized.
        first = torch.float32 if lone and not self.exact else self.dtype
        return [
            torch.zeros(shape, dtype=dtype)
            for dtype in dict.fromkeys((first, torch.float32, torch.int64, torch.bool))
            for shape in dict.fromkeys(shapes)
        ]


@dataclass(frozen=True)
class Catalog:
    features: Column | None = None  # All of them as one tensor.
    columns: dict[str, Column] = field(default_factory=dict)
    labels: tuple[Labels, ...] = ()
    padded: dict[str, int] = field(default_factory=dict)  # The length of each list, by column.
    label_columns: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def of_message(cls, message: dict[str, Any]) -> Catalog:
        features = message.get("features", {})
        columns = list(map(Column.of_entry, message.get("columns", ())))
        padded = {c.name.removesuffix(":mask"): c.size for c in columns if c.name.endswith(":mask")}
        derived = {f"{name}:{part}" for name in padded for part in ("mask", "length")}
        return cls(
            Column.of_entry(features) if "field" in features else None,
            {column.name: column for column in columns if column.name not in derived},
            tuple(map(Labels.of_entry, message.get("labels", ()))),
            padded,
            tuple(
                c
                for one in message.get("labels", ())
                for c in one.get("field", {}).get("columns", ())
            ),
        )

    def is_list(self, column: Column | None) -> bool:
        return column is not None and len(column.sources) == 1 and column.sources[0] in self.padded
