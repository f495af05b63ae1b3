"""The loss that a Keras model was compiled with, and the targets that it takes."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .errors import TraceError
from .graph import Json
from .keras_library import built_in_name, on_torch, torch_keras
from .keras_model import KerasOutputs, Network, arranged
from .labels import CLASS, WHOLE_NUMBER, Labels

SPARSE = "sparse_categorical_crossentropy"
CATEGORICAL = "categorical_crossentropy"
BINARY = "binary_crossentropy"
SQUARED = "mean_squared_error"
LINKS = {SPARSE: "softmax", CATEGORICAL: "softmax", BINARY: "sigmoid"}
HINGE_POWERS = {"hinge": 1, "squared_hinge": 2}
EPSILON = 1e-7  # By which Keras keeps a probability from 0 and 1.


@dataclass(frozen=True)
class Term:
    """The loss of one output."""

    position: int
    name: str
    loss: Any  # A keras.Loss of the PyTorch backend.
    weight: float
    link: str  # What the output ends in.

    @property
    def function(self) -> str:
        """The name of the function of Keras that the loss wraps, if it wraps one."""
        return built_in_name(getattr(self.loss, "fn", None)) if built_in_name(self.loss) else ""

    def setting(self, name: str, default: Any = None) -> Any:
        return getattr(self.loss, "_fn_kwargs", {}).get(name, default)

    @property
    def takes_link(self) -> bool:
        """Whether the loss undoes the output's link, and so is best computed from before it."""
        return self.link == LINKS.get(self.function) and not self.setting("from_logits")

    @property
    def is_usual(self) -> bool:
        """Whether it is the mean of a loss that PyTorch has too."""
        has_logits = self.function in LINKS and (self.takes_link or self.setting("from_logits"))
        return (
            bool(has_logits or self.function == SQUARED)
            and self.setting("axis", -1) == -1
            and self.setting("ignore_class") is None
            and self.loss.reduction != "sum"
        )

    def target(self, aim: str, shape: Sequence[int], labels: Labels) -> Tensor:
        size = math.prod(shape)
        if self.function == SPARSE:
            if len(shape) > 1:
                return torch.zeros(shape[:-1], dtype=torch.int64)
            return CLASS if self.setting("ignore_class") is None else WHOLE_NUMBER
        is_one_hot = labels.whole and (labels.least, labels.most) == (0, 1)
        of_classes = self.function == CATEGORICAL and (is_one_hot or labels.size == 0)
        of_classes |= labels.classes and (aim == "CLASS" or self.link == "softmax")
        if of_classes and len(shape) == 1 and size > 1 and aim != "NUMBERS":
            return CLASS
        if labels.size in (0, size) or self.function:
            return torch.zeros(shape)
        return labels.forms(shape, shape)[0]

    def value(self, outputs: KerasOutputs, target: Tensor) -> Tensor:
        output, mask = list(outputs.values())[self.position], outputs.masks[self.position]
        if self.function != SPARSE:
            target = self._like(output, target)
        if self.is_usual and mask is None:
            return self._usual(self._logits(outputs) if self.takes_link else output, target)
        with torch_keras() as keras:
            compute = self._hinge if self.function in HINGE_POWERS else self.loss.call
            values: Tensor = compute(target.float(), output)
            # A loss that ignores a class marks it so.
            masks = [m for m in (mask, keras.src.backend.get_keras_mask(values)) if m is not None]
        if masks:
            kept = (masks[0] & masks[-1]).float()
            kept = kept.reshape(*kept.shape, *[1] * (values.dim() - kept.dim())).expand_as(values)
            total = (values * kept).sum()
            return total if self.loss.reduction == "sum" else total / kept.sum().clamp(min=1)
        return values.sum() if self.loss.reduction == "sum" else values.mean()

    def _hinge(self, target: Tensor, output: Tensor) -> Tensor:
        """Keras's own branches on whether the labels are 0 and 1, which a trace cannot."""
        signs = torch.where(target == 0, -1.0, target)
        return (1 - signs * output).relu().pow(HINGE_POWERS[self.function]).mean(-1)

    def _like(self, output: Tensor, target: Tensor) -> Tensor:
        if target.dim() == 1 and output.shape[1:] != (1,) and not target.is_floating_point():
            if self.is_usual and self.function == CATEGORICAL:
                return target
            return (target[:, None] == torch.arange(output.shape[1])).float()
        with contextlib.suppress(TraceError):  # The user's loss may take another shape.
            target = arranged(target, tuple(output.shape[1:]))
        return target.float()

    def _logits(self, outputs: KerasOutputs) -> Tensor:
        if (logits := outputs.logits[self.position]) is not None:
            return logits
        chances = list(outputs.values())[self.position].clamp(EPSILON, 1 - EPSILON)
        return chances.log() if self.link == "softmax" else chances.logit()

    def _usual(self, output: Tensor, target: Tensor) -> Tensor:
        smoothing = self.setting("label_smoothing", 0.0)
        if self.function == SQUARED:
            return functional.mse_loss(output, target)
        if self.function == BINARY:
            target = target * (1 - smoothing) + smoothing / 2 if smoothing else target
            return functional.binary_cross_entropy_with_logits(output, target)
        if self.function == SPARSE:
            target = arranged(target, tuple(output.shape[1:-1])).long()
        else:
            target = target.movedim(-1, 1) if target.dim() > 1 else target
        return functional.cross_entropy(output.movedim(-1, 1), target, label_smoothing=smoothing)


class KerasLoss(nn.Module):
    """`loss` and `weights` are as compile takes them. It adds the model's penalties."""

    def __init__(self, network: Network, names: Sequence[str], loss: Any, weights: Any) -> None:
        super().__init__()
        losses, factors = _by_output("loss", loss, names), _by_output("weight", weights, names)
        links = network.links or [""] * len(names)
        self.terms = tuple(
            Term(i, name, _as_loss(losses[i]), 1.0 if factors[i] is None else factors[i], links[i])
            for i, name in enumerate(names)
            if losses[i] is not None
        )
        self.outputs = len(names)
        self.built_in = self._built_in(network)  # As a LossSpec of proto/job.proto.
        self._identity = os.urandom(16)

    def _built_in(self, network: Network) -> Json | None:
        if [len(shape) for shape in network.output_shapes] != [1] or network.adds_to_loss():
            return None
        (term,) = self.terms
        smoothing = term.setting("label_smoothing", 0)
        if not term.is_usual or term.weight != 1 or (smoothing and term.function == BINARY):
            return None
        kind = {SQUARED: "MSE", BINARY: "BCE_WITH_LOGITS"}.get(term.function, "CROSS_ENTROPY")
        spec = {"kind": kind, "label_smoothing": smoothing}
        return spec | ({"predicts_probabilities": True} if term.takes_link else {})

    def training_output(self, outputs: KerasOutputs) -> Any:
        """What the built-in loss gets in training."""
        return self.terms[0]._logits(outputs) if self.terms[0].takes_link else outputs

    def targets(
        self, aim: str, outputs: Sequence[Tensor], labels: Sequence[Labels]
    ) -> dict[str, Tensor]:
        """One sample of each, under the label's name."""
        if len(outputs) != self.outputs:
            raise TraceError(
                f"the model has {len(outputs)} outputs; compile it with a list of losses"
            )
        labels = labels or [Labels(name=term.name) for term in self.terms]
        if len(self.terms) == 1:
            labels = [Labels.joined(labels)]
        if len(labels) != len(self.terms):
            raise TraceError(
                f"the model has losses for {', '.join(term.name for term in self.terms)}, but the "
                f"data has {len(labels)} label(s); name one for each with --label-column"
            )
        terms = self._terms_for([label.name for label in labels])
        return {
            label.name: term.target(aim, outputs[term.position].shape[1:], label)
            for label, term in zip(labels, terms, strict=True)
        }

    def _terms_for(self, labels: Sequence[str]) -> Sequence[Term]:
        """Labels go to the outputs of their names, or else in order."""
        named = {term.name: term for term in self.terms}
        if named.keys() == set(labels):
            return [named[label] for label in labels]
        if any(
            named.get(label, term) is not term
            for label, term in zip(labels, self.terms, strict=True)
        ):
            raise TraceError(
                f"the outputs are {', '.join(named)}, but the labels are {', '.join(labels)}; "
                "name each label after its output"
            )
        return self.terms

    def forward(self, outputs: KerasOutputs, targets: Mapping[str, Tensor]) -> Tensor:
        if len(self.terms) > 1 and self.terms[0].name == "output_0" != next(iter(outputs)):
            raise TraceError("the model returns a dictionary; compile it with one of losses")
        parts = []
        for term, target in zip(self._terms_for(list(targets)), targets.values(), strict=True):
            value = term.value(outputs, target)
            parts.append(value if term.weight == 1 else value * term.weight)
        return sum([*parts[1:], *outputs.penalties], parts[0])

    def fingerprint_parts(self) -> object:
        return self._identity


def compiled_loss(model: Any, network: Network) -> KerasLoss | None:
    loss = getattr(model, "loss", None)
    if loss is None:
        return None
    graph = network.graph
    given = loss if graph is None else graph._outputs_struct
    if isinstance(given, dict):
        names = list(given) if type(given).__name__ == "OrderedDict" else sorted(given)
    elif graph is not None:
        names = list(graph.output_names)
    else:
        names = [f"output_{i}" for i in range(len(loss) if isinstance(loss, list | tuple) else 1)]
    return KerasLoss(network, names, loss, model._compile_loss._user_loss_weights)


def _by_output(what: str, given: Any, names: Sequence[str]) -> list[Any]:
    if isinstance(given, Mapping) and given.keys() <= set(names):
        return [given.get(name) for name in names]
    if isinstance(given, list | tuple) and len(given) == len(names):
        return list(given)
    if isinstance(given, Mapping | list | tuple):
        raise TraceError(f"compile needs one {what} for each of the outputs {', '.join(names)}")
    return [given] * len(names)


def _as_loss(given: Any) -> Any:
    given = on_torch(given, "the loss")
    with torch_keras() as keras:
        loss = keras.losses.get(given)
        if not isinstance(loss, keras.Loss):
            loss = keras.src.losses.LossFunctionWrapper(loss)
    if loss.reduction in (None, "none"):
        raise TraceError("podring cannot honour a loss without a reduction; leave that out")
    return loss
