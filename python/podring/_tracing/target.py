"""Chooses what a model's output is compared with."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from .errors import TraceError, describe
from .objective import Objective, built_in_loss
from .probing import first_that_runs, try_out


def target_for(aim: str, model: nn.Module, loss: Any, sample: Tensor) -> Tensor | None:
    """A target of the kind that --target names, or else of the kind that the loss takes.

    None stands for a class.
    """
    objective = Objective(model, loss)
    if aim == "INPUT":
        return sample
    if aim == "CLASS" or (not aim and loss is None and not objective.takes_target):
        return None
    label, numbers = torch.tensor(0), torch.zeros(1)
    if not objective.takes_target:
        output = try_out(model, model, sample)
        numbers = torch.zeros((output if isinstance(output, Tensor) else output[0]).shape[1:])
    pixel_classes = torch.zeros(numbers.shape[1:], dtype=torch.int64)
    reconstructs = objective.takes_target or numbers.numel() == sample.numel()

    kind = (built_in_loss(loss) or {}).get("kind")
    if kind in ("CROSS_ENTROPY", "NLL"):
        return pixel_classes if pixel_classes.numel() > 1 else numbers if aim else None
    candidates = [numbers, pixel_classes] if numbers.dim() > 1 else [numbers]
    if not aim:
        candidates = [*([] if kind else [label]), *([sample] if reconstructs else []), *candidates]
    if kind:
        return candidates[0]
    try:
        target = first_that_runs(candidates, lambda y: try_out(model, objective, sample, y))
    except Exception as error:
        raise TraceError(f"the model cannot be traced: {describe(error)}") from error
    return None if target is label else target
