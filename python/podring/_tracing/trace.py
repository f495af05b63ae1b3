"""Writes the trace of a model and its recipe."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .assignment import assigning_in_place
from .errors import TraceError, describe
from .graph import Json, Variables, batch_value, export
from .objective import plan_loss
from .optimizer import optimizer_recipe
from .probing import EXAMPLE_BATCH, in_mode
from .refusals import refuse_own_backward, refuse_registered_hooks
from .schedule import Span
from .snapshot import preserved
from .state import examine_state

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
    scheduler_step_freq: object = None,
    epochs: int = 1,
    steps: int | None = None,
    first_epoch: int = 0,
    first_step: int = 0,
) -> None:
    """`sample` and `target` are one example's. A `target` that is `sample` means the input itself.

    The last four arguments are those of a Span. The model is left as it was.
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TraceError(f"the model must be a plain torch.nn.Module, not {type(model).__name__}")
    refuse_registered_hooks(model, loss)
    plan = plan_loss(model, loss, sample, target)
    objective, inputs = plan.objective, plan.inputs

    trace: Json = {"format_version": FORMAT_VERSION, "input": batch_value(sample), "recipe": {}}
    try:
        with preserved(objective), in_mode(model, training=True):
            refuse_own_backward(objective, inputs)  # It also gives lazy modules their sizes.
            groups = optimizer.param_groups if optimizer else [{"params": model.parameters()}]
            optimized = {id(p) for group in groups for p in group["params"] if p.requires_grad}
            synchronized = [
                name or type(module).__name__
                for name, module in model.named_modules()
                if isinstance(module, nn.SyncBatchNorm) and module.training
            ]
        reassigned = examine_state(objective, inputs)
        variables = Variables(model, lambda tensor: id(tensor) in optimized)
        for name in ("training", "evaluation"):
            with (
                preserved(objective),
                in_mode(model, training=name == "training"),
                assigning_in_place(objective, reassigned),
            ):
                trace[name], is_fixed = export(objective, inputs, variables)
            if is_fixed:
                trace["fixed_batch"] = EXAMPLE_BATCH
    except Exception as error:
        raise TraceError(f"the model cannot be traced: {describe(error)}") from error

    if optimizer is not None:
        span = Span(epochs, steps, first_epoch, first_step)
        trace["recipe"] = optimizer_recipe(
            optimizer, scheduler, scheduler_step_freq, span, variables
        )
    if synchronized:
        trace["recipe"]["sync_batch_norm"] = synchronized[0]
    plan.add_to(trace)
    trace["variables"] = variables.entries
    Path(path).write_text(json.dumps(trace))
