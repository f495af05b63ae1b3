"""Refuses what an exported graph would leave out, such as changes to the backward pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .errors import TraceError

CANNOT_RUN = "which podring cannot run; remove it"


def refuse_registered_hooks(model: nn.Module, loss: object) -> None:
    everywhere = torch.nn.modules.module
    hooks: list[tuple[str, str, object]] = [
        ("every module", "a global backward hook", everywhere._global_backward_hooks),
        ("every module", "a global backward pre-hook", everywhere._global_backward_pre_hooks),
    ]
    modules = [(name or "the model", module) for name, module in model.named_modules()]
    if isinstance(loss, nn.Module):
        modules += [("the loss", module) for module in loss.modules()]
    for name, module in modules:
        hooks.append((name, "a backward hook", module._backward_hooks))
        hooks.append((name, "a backward pre-hook", module._backward_pre_hooks))
    for name, tensor in model.named_parameters():
        hooks.append((name, "a backward hook (register_hook)", tensor._backward_hooks))
        hooks.append((name, "a post-accumulate-grad hook", tensor._post_accumulate_grad_hooks))
    for owner, kind, registered in hooks:
        if registered:
            raise TraceError(f"{owner} has {kind}, {CANNOT_RUN}")


def refuse_cumulative_averages(model: nn.Module) -> None:
    """Their weight is one over num_batches_tracked, which a graph may raise but not read."""
    for name, module in model.named_modules():
        is_norm = isinstance(module, nn.modules.batchnorm._BatchNorm)
        if is_norm and module.track_running_stats and module.momentum is None:
            raise TraceError(
                f"the batch norm {name!r} has momentum=None; give it a number, such as 0.1"
            )


class NoTensorHooks(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.register_hook, Tensor.register_post_accumulate_grad_hook):
            raise TraceError(f"forward adds a backward hook with {func.__name__}, {CANNOT_RUN}")
        return func(*args, **(kwargs or {}))


def backward_nodes(outputs: dict[str, Tensor]) -> Iterator[Any]:
    pending = [tensor.grad_fn for tensor in outputs.values()]
    seen = set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
            yield node


def has_hooks(node: Any) -> bool:
    """A node does not list its hooks, but the handle of a new one refers to them all."""
    for register in (node.register_hook, node.register_prehook):
        with register(lambda *_: None) as handle:
            if len(handle.hooks_dict_ref()) > 1:
                return True
    return False


def refuse_own_backward(objective: nn.Module, inputs: Sequence[Tensor]) -> None:
    """Runs a forward pass, and looks through the backward pass that it sets up."""
    with NoTensorHooks():
        outputs = objective(*inputs)
    for node in backward_nodes(outputs):
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            name = type(node).__name__.removesuffix("Backward")
            raise TraceError(f"{name} has a backward of its own; write it in torch operations")
        if has_hooks(node):
            raise TraceError(f"the grad_fn {node.name()} has a backward hook, {CANNOT_RUN}")
