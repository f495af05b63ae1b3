"""A dataset's labels, and the forms in which a loss may take them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

CLASS = torch.tensor(0)
# One integer that need not be a class, such as an ignore_index. It is told from CLASS by identity.
WHOLE_NUMBER = torch.tensor(0)


@dataclass(frozen=True)
class Labels:
    """As an entry of a Catalog. The default stands for none, or for unknown ones."""

    size: int = 0
    whole: bool = False
    classes: bool = False
    least: float = 0
    most: float = 0
    dims: tuple[int, ...] | None = None  # Of one label, if the user gave an array.
    name: str = "label"

    @classmethod
    def of_entry(cls, entry: dict[str, Any]) -> Labels:
        whole, classes, least, most = (entry[key] for key in ("whole", "classes", "least", "most"))
        size = math.prod(map(int, entry["field"]["dims"]))
        return cls(size, whole, classes, float(least), float(most), name=entry["field"]["name"])

    @classmethod
    def joined(cls, labels: Sequence[Labels]) -> Labels:
        """Several as one row of numbers."""
        if len(labels) < 2:
            return labels[0] if labels else cls()
        return cls(
            sum(label.size for label in labels),
            all(label.whole for label in labels),
            least=min(label.least for label in labels),
            most=max(label.most for label in labels),
        )

    @classmethod
    def of(cls, labels: Tensor, name: str = "label") -> Labels:
        """Of a batch. Floats are never classes, but may be a class for each pixel."""
        size = labels[0].numel()
        least, most = float(labels.min()), float(labels.max())
        is_integer = not labels.is_floating_point()
        whole = is_integer or (size > 1 and bool((labels == labels.trunc()).all()))
        classes = is_integer and size == 1 and least >= 0
        return cls(size, whole, classes, least, most, tuple(labels.shape[1:]), name)

    def forms(self, sample: Sequence[int], output: Sequence[int] | None) -> list[Tensor]:
        """One label as numbers in each likely form, given the shapes of a sample and its output."""
        shapes = [] if self.dims is None else [self.dims]
        if output is not None:
            shapes += [tuple(output), tuple(output[1:])]
        image = tuple(sample[-2:])
        shapes += [tuple(sample), image, (1, *image), (self.size,), ()]
        # Like the sample but for one axis, as a forecast's horizon is.
        for axis, length in enumerate(sample):
            if (other_length := self.size * length // math.prod(sample)) > 1:
                shapes.append((*sample[:axis], other_length, *sample[axis + 1 :]))
        fitting = [shape for shape in dict.fromkeys(shapes) if math.prod(shape) == self.size]
        forms = []
        for shape in fitting:
            forms.append(torch.zeros(shape))
            if self.whole and self.size > 1:
                forms.append(torch.zeros(shape, dtype=torch.int64))
        return [*forms, WHOLE_NUMBER] if self.whole and self.size == 1 else forms
