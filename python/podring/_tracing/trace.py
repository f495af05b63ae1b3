"""Writes the trace of a model and its recipe."""

from __future__ import annotations

import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .assignment import assigning_in_place
from .background import in_background
from .errors import TraceError, describe
from .graph import Json, Variables, batch_value, export
from .keras_model import KerasModule
from .modes import without_dropout
from .objective import Objective, plan_loss
from .optimizer import optimizer_recipe, parameters_of
from .probing import EXAMPLE_BATCH, in_mode
from .refusals import refuse_cumulative_averages, refuse_own_backward, refuse_registered_hooks
from .schedule import Span
from .sequences import sequence_stand_ins
from .signature import Signature
from .snapshot import preserved
from .state import examine_state

FORMAT_VERSION = 2


@sequence_stand_ins()
def write_trace(
    path: str | os.PathLike[str],
    model: nn.Module,
    signature: Signature,
    *,
    schema: Json | None = None,
    normalization: Json | None = None,
    loss: Any = None,
    optimizer: Any = None,
    scheduler: Any = None,
    scheduler_step_freq: object = None,
    epochs: int = 1,
    steps: int | None = None,
    first_epoch: int = 0,
    first_step: int = 0,
    trained: Collection[int] | None = None,
    may_fork: bool = False,
) -> None:
    """`schema` and `normalization` are those of the model's earlier training, if it had any.

    From `epochs` to `first_step`, the arguments are those of a Span. `trained` is for a trace
    without an optimizer, as parameters_of gives it. The model is left as it was.
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TraceError(f"the model must be a plain torch.nn.Module, not {type(model).__name__}")
    refuse_registered_hooks(model, loss)
    refuse_cumulative_averages(model)
    trace: Json = {"format_version": FORMAT_VERSION, "schema": schema_of(signature, schema)}
    if config := getattr(model, "keras_config", None):
        trace["keras_config"] = config
    try:
        plan = plan_loss(model, loss, signature)
        objective, inputs = plan.objective, plan.batches()
        with preserved(objective), in_mode(model, training=True):
            refuse_own_backward(objective, inputs)  # It also gives lazy modules their sizes.
            optimized = parameters_of(optimizer, model) if trained is None else trained
            synchronized = [
                name or type(module).__name__
                for name, module in model.named_modules()
                if isinstance(module, nn.SyncBatchNorm) and module.training
            ]
        reassigned = examine_state(objective, inputs)
        variables = Variables(model, lambda tensor: id(tensor) in optimized)
        trace |= _functions(objective, inputs, variables, reassigned, may_fork=may_fork)
    except Exception as error:
        raise TraceError(f"the model cannot be traced: {describe(error)}") from error

    samples = [*signature.inputs.items(), *plan.labels.items()]
    values = [batch_value(number, *sample) for number, sample in enumerate(samples)]
    trace["inputs"], trace["labels"] = (
        values[: len(signature.inputs)],
        values[len(signature.inputs) :],
    )
    trace["recipe"] = {}
    if optimizer is not None:
        span = Span(epochs, steps, first_epoch, first_step)
        trace["recipe"] = optimizer_recipe(
            optimizer, scheduler, scheduler_step_freq, span, variables
        )
    if synchronized:
        trace["recipe"]["sync_batch_norm"] = synchronized[0]
    if normalization is not None:
        trace["recipe"]["normalization"] = normalization
    if variables.outsiders:
        trace["warnings"] = [
            f"forward uses {variables.outsiders} parameter(s) that the model does not own, so, as "
            "in PyTorch, they are neither trained nor in its state_dict; if they are layers in a "
            "plain list, use nn.ModuleList"
        ]
    plan.add_to(trace)
    trace["variables"] = variables.entries
    with Path(path).open("wb") as file:
        file.write(json.dumps(trace).encode() + b"\n")
        variables.write_data(file)


def schema_of(signature: Signature, trained: Json | None) -> Json:
    """That of any earlier training, with the lists that this data pads."""
    fields = [
        {"name": name, "columns": list(signature.columns.get(name, ()))}
        for name in signature.inputs
    ]
    schema = trained or {"inputs": fields}
    if signature.encodings and not schema.get("encodings"):
        return schema | {
            "encodings": list(signature.encodings),
            "table_width": len(signature.encodings),
        }
    return schema


def _functions(
    objective: Objective,
    inputs: tuple[Tensor, ...],
    variables: Variables,
    reassigned: list[str],
    *,
    may_fork: bool,
) -> Json:
    """Those of training and evaluation, and any batch size that they have fixed."""
    is_keras = isinstance(objective.model, KerasModule)

    def exported(name: str) -> Json:
        with (
            in_mode(objective.model, training=name == "training"),
            preserved(objective),
            assigning_in_place(objective, reassigned),
        ):
            function, is_fixed = export(objective, inputs, variables, simplified=is_keras)
        return {name: function} | ({"fixed_batch": EXAMPLE_BATCH} if is_fixed else {})

    def evaluation_without_constants() -> Json | None:
        """A fork cannot hand back the tensors that it finds."""
        known = len(variables.entries)
        found = exported("evaluation")
        return found if len(variables.entries) == known else None

    if not may_fork:
        found = exported("training")
        derived = None if reassigned else without_dropout(found["training"], objective, inputs)
        return found | ({"evaluation": derived} if derived else exported("evaluation"))
    with in_background(evaluation_without_constants) as evaluation:
        return exported("training") | (evaluation() or exported("evaluation"))
