"""Joins a model and its loss into the function that is traced."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from .errors import TraceError
from .graph import Json, batch_value
from .labels import CLASS, WHOLE_NUMBER
from .probing import batch_of


class Objective(nn.Module):
    """A model and any loss of its own, as one function that returns tensors by their roles."""

    def __init__(self, model: nn.Module, loss: Callable[..., Any] | None) -> None:
        super().__init__()
        self.model = model
        self.loss = loss
        parameters = inspect.signature(model.forward).parameters.values()
        required = [
            p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL
        ]
        if len(required) > 2:
            raise TraceError(f"forward takes {', '.join(required)}; give it one input")
        self.takes_target = len(required) == 2

    def forward(self, x: Tensor, y: Tensor | None = None) -> dict[str, Tensor]:
        target = x if y is None else y
        output = self.model(x, target) if self.takes_target else self.model(x)
        parts = output if isinstance(output, (tuple, list)) else [output]
        tensors = [part for part in parts if isinstance(part, Tensor)]
        batches = [tensor for tensor in tensors if tensor.dim() > 0]
        scalars = [tensor for tensor in tensors if tensor.dim() == 0]
        if self.loss is not None:
            scalars = [self.loss(output, target)]
            if not isinstance(scalars[0], Tensor) or scalars[0].dim() != 0:
                raise TraceError("the loss must return one number; end it with .mean()")
        elif len(scalars) != 1 and (self.takes_target or len(parts) != 1 or not batches):
            raise TraceError(
                "forward must take one input and return one tensor, or else take a target without "
                "a default and return a loss; for several outputs, give a loss that takes them"
            )
        return dict(zip(["prediction"], batches, strict=False)) | dict(
            zip(["loss"], scalars, strict=False)
        )


def built_in_loss(loss: Any) -> Json | None:
    """The settings of podring's own kernel for a loss, if it has one."""
    kinds = {
        nn.CrossEntropyLoss: "CROSS_ENTROPY",
        nn.NLLLoss: "NLL",
        nn.MSELoss: "MSE",
        nn.BCELoss: "BCE",
        nn.BCEWithLogitsLoss: "BCE_WITH_LOGITS",
    }
    functions: dict[object, str] = {
        nn.functional.cross_entropy: "CROSS_ENTROPY",
        nn.functional.nll_loss: "NLL",
        nn.functional.mse_loss: "MSE",
    }
    if inspect.isfunction(loss) and loss in functions:
        return {"kind": functions[loss]}
    kind = kinds.get(type(loss))
    if kind is None or loss.reduction != "mean" or getattr(loss, "ignore_index", -1) >= 0:
        return None
    weights = getattr(loss, "weight", None)
    if kind in ("CROSS_ENTROPY", "NLL"):
        return {
            "kind": kind,
            "label_smoothing": getattr(loss, "label_smoothing", 0),
            "class_weights": [] if weights is None else weights.tolist(),
        }
    return {"kind": kind} if weights is None and getattr(loss, "pos_weight", None) is None else None


@dataclass(frozen=True)
class LossPlan:
    """The function to trace, its example inputs, and what the trace says of the loss."""

    objective: Objective
    inputs: tuple[Tensor, ...]
    built_in: Json | None
    aim: str
    target: Tensor | None  # One example's, if the function takes it.

    def add_to(self, trace: Json) -> None:
        """Completes a trace that has its functions and its recipe."""
        spec = {"kind": "MODEL"} if "loss" in trace["training"] else self.built_in
        if spec:
            trace["recipe"]["loss"] = {**spec, "target": self.aim}
        if spec and self.aim == "INPUT":
            # A forward that returns its loss without taking a target leaves no choice. Otherwise
            # the program's --target says whether the input was asked for.
            has_choice = self.built_in or self.objective.loss or self.objective.takes_target
            trace["recipe"]["input_asked_for"] = not has_choice
        if self.target is not None:
            trace["target"] = batch_value(self.target)


def plan_loss(model: nn.Module, loss: Any, sample: Tensor, target: Tensor | None) -> LossPlan:
    """Uses podring's own kernel for the loss if there is one, and else traces the loss too."""
    if target is None:
        target = CLASS
    is_class = target.numel() == 1 and not target.is_floating_point() and target is not WHOLE_NUMBER
    aim = "INPUT" if target is sample else "CLASS" if is_class else "NUMBERS"
    loss_spec = built_in_loss(loss)
    if loss_spec and (loss_spec["kind"] in ("CROSS_ENTROPY", "NLL")) != (aim == "CLASS"):
        loss_spec, aim = (loss_spec, "NUMBERS") if aim == "CLASS" else (None, aim)
    objective = Objective(model, None if loss_spec else loss)
    needs_target = aim != "INPUT" and (objective.takes_target or objective.loss is not None)
    inputs = tuple(map(batch_of, [sample, target] if needs_target else [sample]))
    return LossPlan(objective, inputs, loss_spec, aim, target if needs_target else None)
