"""Names a Keras model's weights, and lays them out as PyTorch's layers and the tuned stages do."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .keras_library import built_in_name

CONVOLUTIONS = {
    f"{kind}Conv{rank}D" for kind in ("", "Depthwise", "Separable") for rank in (1, 2)
} | {"Conv1DTranspose", "Conv2DTranspose"}


@dataclass(frozen=True)
class Layout:
    """A Keras tensor is reshaped to `split`, permuted by `axes`, and reshaped to `stored`."""

    shape: tuple[int, ...]
    split: tuple[int, ...]
    axes: tuple[int, ...]
    stored: tuple[int, ...]

    @classmethod
    def permuted(cls, shape: tuple[int, ...], *axes: int) -> Layout:
        axes = axes or tuple(range(len(shape)))
        return cls(shape, shape, axes, tuple(shape[axis] for axis in axes))

    def to_torch(self, tensor: Tensor) -> Tensor:
        return tensor.reshape(self.split).permute(self.axes).reshape(self.stored).contiguous()

    def to_keras(self, tensor: Tensor) -> Tensor:
        if list(self.axes) == sorted(self.axes):
            return tensor
        back = [self.axes.index(axis) for axis in range(len(self.axes))]
        unstored = tensor.reshape([self.split[axis] for axis in self.axes])
        return unstored.permute(back).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Weight:
    name: str  # In the state_dict. Keras's own paths depend on what else the process has built.
    variable: Any
    layout: Layout

    def stored(self, variable: Any) -> Tensor:
        """The value of a Keras variable of this weight's shape, on any backend."""
        return self.layout.to_torch(torch.tensor(variable.numpy()))

    def assign(self, variable: Any, stored: Tensor) -> None:
        variable.assign(self.layout.to_keras(stored.detach()).contiguous().numpy())


def layers_of(model: Any) -> list[Any]:
    """The model and all layers within it, each once."""
    found: dict[int, Any] = {}

    def visit(layer: Any) -> None:
        if id(layer) not in found:
            found[id(layer)] = layer
            for inner in layer._layers:
                visit(inner)

    visit(model)
    return list(found.values())


def weights_of(model: Any) -> list[Weight]:
    known: set[int] = set()
    weights: list[Weight] = []
    owners = 0
    for layer in layers_of(model):
        own = [*layer._trainable_variables, *layer._non_trainable_variables]
        own = [variable for variable in own if id(variable) not in known]
        known.update(map(id, own))
        for variable, name in zip(own, _names_of(own), strict=True):
            weights.append(Weight(f"{owners}.{name}", variable, _layout_of(layer, variable)))
        owners += bool(own)
    return weights


def _names_of(variables: list[Any]) -> Iterator[str]:
    names = [re.sub(r"^variable_\d+$|\W", "_", variable.name) for variable in variables]
    for position, name in enumerate(names):
        is_free = name != "_" and names.count(name) == 1 and not hasattr(torch.nn.Module, name)
        yield name if is_free else f"variable_{position}"


def is_plain(layer: Any) -> bool:
    """Whether it has only its usual weights."""
    return not getattr(layer, "lora_enabled", False)


def _layout_of(layer: Any, variable: Any) -> Layout:
    shape, kind = tuple(variable.shape), built_in_name(layer)
    if not (variable.name.endswith("kernel") and is_plain(layer)):
        return Layout.permuted(shape)
    last = len(shape) - 1
    if kind in CONVOLUTIONS:
        if kind.startswith("Depthwise") or variable.name == "depthwise_kernel":
            stored = (math.prod(shape[-2:]), 1, *shape[:-2])
            return Layout(shape, shape, (last - 1, last, *range(last - 1)), stored)
        return Layout.permuted(shape, last, last - 1, *range(last - 1))
    if kind == "Dense" and (maps := _flattened_maps(layer)):
        rank = len(maps)
        return Layout(shape, (*maps, shape[1]), (rank, rank - 1, *range(rank - 1)), shape[::-1])
    is_transposed = kind in ("Dense", "LSTMCell", "GRUCell")
    return Layout.permuted(shape, 1, 0) if is_transposed else Layout.permuted(shape)


def _flattened_maps(dense: Any) -> tuple[int, ...]:
    """The shape of a convolution's feature maps, if a Dense layer gets them flattened.

    Its kernel is then stored with the channels first, so that the maps need not be transposed.
    """
    source = _source_of(dense)
    while built_in_name(source) in ("Dropout", "Activation", "ReLU"):
        source = _source_of(source)
    if built_in_name(source) != "Flatten":
        return ()
    maps = tuple(source._inbound_nodes[-1].input_tensors[0].shape[1:])
    if len(maps) < 2 or None in maps or math.prod(maps) != dense._kernel.shape[0]:
        return ()
    while source is not None and built_in_name(source) not in CONVOLUTIONS:
        source = _source_of(source)
    return maps if source is not None and source.data_format == "channels_last" else ()


def _source_of(operation: Any) -> Any:
    """What gives the operation its first input. None for a model's input."""
    nodes = operation._inbound_nodes
    tensors = nodes[-1].input_tensors if nodes else ()
    return tensors[0]._keras_history.operation if tensors else None
