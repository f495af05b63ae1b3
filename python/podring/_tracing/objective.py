"""Joins a model and its loss into the function that is traced."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .errors import TraceError
from .graph import LOSS, Json
from .keras_loss import KerasLoss
from .labels import WHOLE_NUMBER
from .masks import MaskCrossEntropy
from .outputs import parts_of, tensors_of
from .padding import IGNORED_LABEL
from .parameters import Parameters
from .probing import batch_of, in_mode
from .signature import Signature
from .snapshot import frozen, same


class NoLossError(TraceError):
    """forward was given the target, and returned no loss."""


class Objective(nn.Module):
    """A model and any loss of its own, as one function of the inputs and then the targets.

    It returns the outputs by name, and under LOSS the loss.
    """

    def __init__(
        self, model: nn.Module, loss: Callable[..., Any] | None, signature: Signature
    ) -> None:
        super().__init__()
        self.model = model
        self.loss = loss
        self.signature = signature
        self.takes_target = bool(signature.target_parameters)
        # Whether evaluation calls forward again without its optional target, for the outputs.
        self.predicts_apart = False
        # What a built-in loss gets in training, if that is not the output itself.
        self.training_output: Callable[[Any], Any] | None = None

    def forward(self, *tensors: Tensor) -> dict[str, Tensor]:
        inputs = tensors[: len(self.signature.inputs)]
        targets = tensors[len(inputs) :] or inputs[:1]
        if (ignored := self.signature.ignore_index) is not None:
            targets = tuple(y.masked_fill(y == IGNORED_LABEL, ignored) for y in targets)
        output = self.signature.call(self.model, inputs, targets)
        if self.training_output is not None and self.model.training:
            output = self.training_output(output)
        scalars = {name: tensor for name, tensor in tensors_of(output) if tensor.dim() == 0}
        count = sum(tensor.dim() == 0 for _, tensor in tensors_of(output))
        if isinstance(self.loss, KerasLoss):
            names = self.signature.label_names if len(targets) > 1 else ("label",)
            loss = self.loss(output, dict(zip(names, targets, strict=True)))
        elif self.loss is not None:
            loss = self.loss(*_loss_arguments(self.loss, output, targets))
            if not isinstance(loss, Tensor) or loss.dim() != 0:
                raise TraceError("the loss must return one number; end it with .mean()")
        elif count > 1 and "loss" not in scalars:
            raise TraceError("forward returns several numbers; return one loss, or name it 'loss'")
        else:
            loss = scalars.get("loss", next(iter(scalars.values()), None))
        if loss is None and self.takes_target:
            raise NoLossError(
                "forward takes a target, but returns no loss; return one, or give one"
            )
        if self.predicts_apart and not self.model.training:
            output = self.signature.call(self.model, inputs, ())
        return _predictions(output, inputs) | ({} if loss is None else {LOSS: loss})


def _predictions(output: Any, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
    """The tensors that have a row for each sample. Any others are for the loss alone."""
    distinct: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in tensors_of(output):
        distinct.setdefault(id(tensor), (name, tensor))
    every = [(name, tensor) for name, tensor in distinct.values() if tensor.dim() > 0]
    kept = [
        (name, tensor)
        for name, tensor in every
        if any(statically_known_true(tensor.shape[0] == x.shape[0]) for x in inputs)
    ] or every[:1]
    unnamed = "output" if len(kept) == 1 else "output_{}"
    return {
        name or unnamed.format(position): tensor if tensor.is_floating_point() else tensor.float()
        for position, (name, tensor) in enumerate(kept)
    }


def loss_arity(loss: Any) -> int | None:
    """The arguments that a loss requires. None if it takes any number."""
    if is_torchs(loss):
        return 2
    function = loss.forward if isinstance(loss, nn.Module) else loss
    parameters = inspect.signature(function).parameters.values()
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return None
    return sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)


def is_torchs(loss: Any) -> bool:
    return (getattr(loss, "__module__", None) or "").split(".")[0] == "torch"


def _loss_arguments(loss: Any, output: Any, targets: Sequence[Tensor]) -> list[Any]:
    """loss(*outputs, *targets), unless it has just one parameter for the outputs or the targets."""
    parts = parts_of(output)
    if is_torchs(loss):
        output = dict(parts).get("logits", output)
    arity = loss_arity(loss)
    spread = [*([part for _, part in parts] or [output]), *targets]
    if arity == 2:
        return [output, targets[0] if len(targets) == 1 else tuple(targets)]
    if arity == 1 + len(targets):
        return [output, *targets]
    if arity in (None, len(spread)):
        return spread
    raise TraceError(
        f"the loss takes {arity} arguments, but there are {len(spread) - len(targets)} of the "
        f"outputs and {len(targets)} of the labels; name each label with --label-column"
    )


def built_in_loss(loss: Any) -> Json | None:
    """The settings of podring's own kernel for a loss, if it has one."""
    if isinstance(loss, KerasLoss):
        return loss.built_in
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
    """The function to trace, and what the trace says of the loss."""

    objective: Objective
    built_in: Json | None
    aim: str
    labels: dict[str, Tensor]  # One sample of each that the function takes.

    def batches(self) -> tuple[Tensor, ...]:
        samples = [*self.objective.signature.inputs.values(), *self.labels.values()]
        return tuple(map(batch_of, samples))

    def add_to(self, trace: Json) -> None:
        """Completes a trace that has its functions and its recipe."""
        spec = {"kind": "MODEL"} if "loss" in trace["training"] else self.built_in
        if isinstance(self.objective.loss, MaskCrossEntropy):
            spec = {"kind": "MODEL", **self.objective.loss.spec}
        if spec:
            trace["recipe"]["loss"] = {**spec, "target": self.aim}
        if spec and self.aim == "INPUT":
            # A forward that returns its loss without taking a target leaves no choice. Otherwise
            # the program's --target says whether the input was asked for.
            has_choice = self.built_in or self.objective.loss or self.objective.takes_target
            trace["recipe"]["input_asked_for"] = not has_choice


def plan_loss(model: nn.Module, loss: Any, signature: Signature) -> LossPlan:
    """Uses podring's own kernel for the loss if there is one, and else traces the loss too."""
    target, *others = targets = signature.targets
    is_class = target.numel() == 1 and not (target.is_floating_point() or target is WHOLE_NUMBER)
    aim = "INPUT" if signature.targets_input else "CLASS" if is_class and not others else "NUMBERS"
    loss_spec = built_in_loss(loss)
    if loss_spec and (loss_spec["kind"] in ("CROSS_ENTROPY", "NLL")) != (aim == "CLASS"):
        loss_spec, aim = (loss_spec, "NUMBERS") if aim == "CLASS" else (None, aim)
    objective = Objective(model, None if loss_spec else loss, signature)
    if loss_spec and isinstance(loss, KerasLoss):
        objective.training_output = loss.training_output
    if aim == "INPUT" or not (objective.takes_target or objective.loss is not None):
        targets = ()
    names = signature.label_names if others else ("label",)
    plan = LossPlan(objective, loss_spec, aim, dict(zip(names, targets, strict=False)))
    if set(signature.target_parameters) - set(Parameters(model).required):
        objective.predicts_apart = _predicts_apart(objective, plan.batches())
    return plan


def _predicts_apart(objective: Objective, batches: Sequence[Tensor]) -> bool:
    """Whether forward gives other outputs without its optional target."""
    inputs = batches[: len(objective.signature.inputs)]
    with in_mode(objective.model, training=False):
        alone = _predictions(objective.signature.call(objective.model, inputs, ()), inputs)
        together = objective(*batches)
    del together[LOSS]
    return not same(frozen(alone), frozen(together))
