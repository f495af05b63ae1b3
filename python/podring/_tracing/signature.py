"""How a model is called: which tensor goes to which parameter of its forward."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from .labels import CLASS

# What a parameter gets: the input of that name, or several in a tuple or under their names.
Argument = str | tuple[str, ...] | frozenset[str]


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, Tensor]  # One sample of each.
    arguments: dict[str, Argument]  # By parameter.
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)  # By input, where known.
    target_parameters: tuple[str, ...] = ()  # Those of forward that take the targets.
    targets: tuple[Tensor, ...] = (CLASS,)  # One sample of each. It may be the lone input itself.
    label_names: tuple[str, ...] = ()
    # Of lists that are padded:
    encodings: tuple[dict[str, Any], ...] = ()  # Those of a table's columns.
    padded_label: bool = False
    ignore_index: int | None = None  # The loss's, if it is not what the label is padded with.

    @property
    def sample(self) -> Tensor:
        return next(iter(self.inputs.values()))

    @property
    def targets_input(self) -> bool:
        return self.targets[0] is self.sample

    def call(self, model: nn.Module, inputs: Sequence[Tensor], targets: Sequence[Tensor]) -> Any:
        """Runs the model on batches. Without targets, their parameters keep their defaults."""
        named = dict(zip(self.inputs, inputs, strict=True))

        def filled(argument: Argument) -> object:
            if isinstance(argument, str):
                return named[argument]
            if isinstance(argument, tuple):
                return tuple(named[name] for name in argument)
            return {name: batch for name, batch in named.items() if name in argument}

        bound = inspect.signature(model.forward).bind_partial()
        bound.arguments.update({name: filled(given) for name, given in self.arguments.items()})
        bound.arguments.update(zip(self.target_parameters, targets, strict=False))
        return model(*bound.args, **bound.kwargs)
