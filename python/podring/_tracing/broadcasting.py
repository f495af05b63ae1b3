"""Notices a loss that runs on a target only because torch broadcasts it."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from .probing import EXAMPLE_BATCH

ARITHMETIC = {"add", "div", "mul", "rsub", "sub", "subtract", "truediv"}


class BroadcastWatcher(TorchFunctionMode):
    """Follows one example's target into arithmetic with the model's values."""

    def __init__(self, target: Tensor) -> None:
        super().__init__()
        self.crosses_samples = False  # As in [batch, 1] - [batch], which pairs all with all.
        self.repeats_label = False  # As in [batch, 784] - [batch, 1].
        self._is_one_number = target.numel() == 1
        self._derived = {id(target): target}  # Held, so that no id is used again.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not isinstance(result, Tensor) or not args:
            return result
        batches = [x for x in args if isinstance(x, Tensor) and x.shape[:1] == (EXAMPLE_BATCH,)]
        targets = [x for x in batches if id(x) in self._derived]
        others = [x for x in batches if id(x) not in self._derived]
        is_arithmetic = getattr(func, "__name__", "").strip("_") in ARITHMETIC
        if is_arithmetic and targets and others:
            self.crosses_samples |= targets[0].dim() != others[0].dim()
            self.repeats_label |= self._is_one_number and targets[0].numel() < result.numel()
        elif id(args[0]) in self._derived or (is_arithmetic and targets):
            self._derived[id(result)] = result
        return result
