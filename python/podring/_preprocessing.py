"""The normalization that a model was trained with, for data that reaches it from Python."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from podring._tracing.catalog import FEATURES

Normalization = dict[str, Any]  # That of proto/schema.proto, as JSON.


def changes_values(normalization: Normalization) -> bool:
    numbers = [normalization.get(key) for key in ("divisor", "mean", "std")]
    return normalization.get("kind") != "NONE" and numbers != [1, [0], [1]]


def by_input(
    normalization: Normalization | None, schema: Mapping[str, Any] | None
) -> dict[str, Normalization]:
    """Those that change any value."""
    fields: Any = schema["inputs"] if schema else [{"name": FEATURES}]
    found = {f["name"]: f.get("normalization") if fields[1:] else normalization for f in fields}
    return {name: each for name, each in found.items() if each and changes_values(each)}


class Normalizing(nn.Module):
    """Gives `model` its inputs as training did."""

    def __init__(self, model: nn.Module, normalizations: Mapping[str, Normalization]) -> None:
        super().__init__()
        self.model = model
        self.normalizations = dict(normalizations)
        self.training = model.training

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(self.model.forward).bind(*args, **kwargs)
        first = next(iter(bound.arguments))
        for name, normalization in self.normalizations.items():
            given = bound.arguments
            if name not in given and isinstance(given[first], Mapping):
                given[first] = dict(given[first])
                given = given[first]
            key = name if name in given else first
            given[key] = _normalized(given[key], normalization)
        return self.model(*bound.args, **bound.kwargs)


def _normalized(batch: Tensor, normalization: Normalization) -> Tensor:
    mean, std = (torch.tensor(normalization[key]).float()[:, None] for key in ("mean", "std"))
    channels = batch.float().reshape(len(batch), len(mean), -1)
    return ((channels / float(normalization["divisor"]) - mean) / std).reshape(batch.shape)
