"""Notices a loss that runs on a target only because torch broadcasts it."""

from __future__ import annotations

import itertools
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from .probing import EXAMPLE_BATCH

ARITHMETIC = {"add", "div", "mul", "rsub", "sub", "subtract", "truediv"}
# These read another tensor for its type alone.
CASTS = {"to", "type_as"}


class BroadcastWatcher(TorchFunctionMode):
    """Follows a batch of targets into arithmetic with the model's values."""

    def __init__(self, target: Tensor) -> None:
        super().__init__()
        self.crosses_samples = False  # As in [batch, 1] - [batch], which pairs all with all.
        self.repeats_label = False  # As in [batch, 784] - [batch, 1].
        self._is_one_number = target.numel() == EXAMPLE_BATCH
        self._derived = {id(target): target}  # Held, so that no id is used again.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "").strip("_")
        tensors = [x for x in (*args, *(kwargs or {}).values()) if isinstance(x, Tensor)]
        batches = [x for x in tensors if x.shape[:1] == (EXAMPLE_BATCH,)]
        targets = [x for x in batches if id(x) in self._derived]
        others = [x for x in batches if id(x) not in self._derived]
        # Only an integer can be an index, so whatever meets a real number with a row repeats it.
        if self._is_one_number and name not in CASTS:
            self.repeats_label |= any(
                target.is_floating_point() and target.numel() < other.numel()
                for target, other in itertools.product(targets, others)
            )
        if not isinstance(result, Tensor) or not args:
            return result
        is_arithmetic = name in ARITHMETIC
        if is_arithmetic and targets and others:
            self.crosses_samples |= targets[0].dim() != others[0].dim()
            self.repeats_label |= self._is_one_number and targets[0].numel() < result.numel()
        elif id(args[0]) in self._derived or (is_arithmetic and targets):
            self._derived[id(result)] = result
        return result
