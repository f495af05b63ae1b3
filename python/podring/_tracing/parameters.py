"""What the parameters of a model's forward say of the tensors that it takes."""

from __future__ import annotations

import inspect
import re
from collections.abc import Collection

from torch import nn

TARGET_NAME = re.compile(r"(y|y_true|gt|ground_truth|targets?|labels?)_?\d*", re.IGNORECASE)


class Parameters:
    def __init__(self, model: nn.Module) -> None:
        every = inspect.signature(model.forward).parameters.values()
        named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self.names = [p.name for p in named]
        self.required = [p.name for p in named if p.default is p.empty]
        self.positional = [p.name for p in named if p.kind < p.VAR_POSITIONAL]
        # Others are settings, such as `beta=1.0`.
        self.tensors = [p.name for p in named if p.default is p.empty or p.default is None]
        self.rest = next((p.name for p in every if p.kind is p.VAR_POSITIONAL), None)
        self.rest_by_name = next((p.name for p in every if p.kind is p.VAR_KEYWORD), None)

    def for_targets(self, labels: Collection[str], columns: Collection[str]) -> tuple[str, ...]:
        """Those that take the labels, given the names of these and of the other columns."""
        free = [name for name in self.tensors[1:] if name not in columns]
        if labels and all(label in free for label in labels):
            return tuple(labels)
        likely = [name for name in free if TARGET_NAME.fullmatch(name) or name in labels]
        return tuple(likely[: max(len(labels), 1)])

    def name_positions(self, count: int) -> list[str]:
        """For inputs that come in order and without names."""
        rest = f"{self.rest or (self.names or ['input'])[0]}_"
        named = self.positional if self.rest or count <= len(self.positional) else []
        return [*named, *(rest + str(i) for i in range(count))][:count]
