"""Writes the trace of a model and its recipe."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .errors import TraceError, describe
from .graph import Json, Variables, batch_value, export
from .objective import plan_loss
from .optimizer import optimizer_recipe
from .probing import EXAMPLE_BATCH, in_mode
from .refusals import refuse_gradient_hooks, refuse_own_backward

FORMAT_VERSION = 1


def write_trace(
    path: str | os.PathLike[str],
    model: nn.Module,
    *,
    sample: Tensor,
    target: Tensor | None = None,
    loss: Any = None,
    optimizer: Any = None,
    scheduler: Any = None,
    epochs: int = 1,
    first_epoch: int = 0,
) -> None:
    """`sample` and `target` are one example's. A `target` that is `sample` means the input itself.

    The scheduler steps once after each epoch. The model is left as it was.
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TraceError(f"the model must be a plain torch.nn.Module, not {type(model).__name__}")
    refuse_gradient_hooks(model)
    plan = plan_loss(model, loss, sample, target)
    objective, inputs = plan.objective, plan.inputs

    trace: Json = {"format_version": FORMAT_VERSION, "input": batch_value(sample), "recipe": {}}
    try:
        with in_mode(model, training=True):
            refuse_own_backward(objective(*inputs))  # It also gives lazy modules their sizes.
        groups = optimizer.param_groups if optimizer else [{"params": model.parameters()}]
        optimized = {id(p) for group in groups for p in group["params"] if p.requires_grad}
        variables = Variables(model, lambda tensor: id(tensor) in optimized)
        for name in ("training", "evaluation"):
            with in_mode(model, training=name == "training"):
                trace[name], is_fixed = export(objective, inputs, variables)
            if is_fixed:
                trace["fixed_batch"] = EXAMPLE_BATCH
    except Exception as error:
        raise TraceError(f"the model cannot be traced: {describe(error)}") from error

    if optimizer is not None:
        trace["recipe"] = optimizer_recipe(optimizer, scheduler, variables, epochs, first_epoch)
    plan.add_to(trace)
    trace["variables"] = variables.entries
    Path(path).write_text(json.dumps(trace))
