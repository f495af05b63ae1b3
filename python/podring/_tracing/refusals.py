"""Refuses what a model does in PyTorch and an exported graph would leave out."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .errors import TraceError


def refuse_gradient_hooks(model: nn.Module) -> None:
    hooked = [name for name, p in model.named_parameters() if p._backward_hooks]
    hooked += [name or "the model" for name, m in model.named_modules() if m._backward_hooks]
    if hooked:
        raise TraceError(f"{hooked[0]} has a backward hook, which podring cannot run; remove it")


def refuse_own_backward(outputs: dict[str, Tensor]) -> None:
    """An exported graph keeps only the forward of a torch.autograd.Function."""
    pending = [tensor.grad_fn for tensor in outputs.values()]
    seen = set()
    while pending:
        if (node := pending.pop()) is None or node in seen:
            continue
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            name = type(node).__name__.removesuffix("Backward")
            raise TraceError(f"{name} has a backward of its own; write it in torch operations")
        seen.add(node)
        pending += [following for following, _ in node.next_functions]
