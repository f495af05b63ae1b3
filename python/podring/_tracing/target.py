"""Chooses what a model's output is compared with.

Labels that fit are the target. The input is the target only if it is asked for, or if none fits.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from .broadcasting import BroadcastWatcher
from .errors import TraceError, describe
from .keras_loss import KerasLoss
from .labels import CLASS, WHOLE_NUMBER, Labels
from .objective import NoLossError, Objective, built_in_loss, is_torchs, loss_arity
from .outputs import tensors_of
from .padding import IGNORED_LABEL, ignore_index_in
from .parameters import Parameters
from .probing import batch_of, first_that_runs, in_mode, try_out
from .search import search
from .sequences import sequence_stand_ins
from .signature import Signature

CATEGORICAL = (nn.CrossEntropyLoss, nn.NLLLoss, nn.functional.cross_entropy, nn.functional.nll_loss)


@sequence_stand_ins()
def with_targets(
    aim: str, model: nn.Module, loss: Any, signature: Signature, labels: Sequence[Labels]
) -> Signature:
    """Gives a signature the targets of the kind that --target names, or else the first that fit."""
    if isinstance(loss, KerasLoss) and aim != "INPUT":
        named = loss.targets(aim, _outputs(Objective(model, loss, signature)), labels)
        names = tuple(label.name for label in labels) or tuple(named)
        return replace(signature, targets=tuple(named.values()), label_names=names)
    try:
        targets = _targets(aim, Objective(model, loss, signature), labels)
    except TraceError as error:
        is_optional = set(signature.target_parameters) - set(Parameters(model).required)
        if not (is_optional and isinstance(error.__cause__, NoLossError)):
            raise
        return with_targets(aim, model, loss, replace(signature, target_parameters=()), labels)
    names = tuple(label.name for label in labels)
    signature = replace(signature, targets=targets, label_names=names)
    if signature.padded_label and labels and not signature.targets_input:
        return replace(signature, ignore_index=_other_ignore_index(model, loss, signature))
    return signature


def _other_ignore_index(model: nn.Module, loss: Any, signature: Signature) -> int | None:
    """What the padding of a label must become for the loss to leave it out, if it must change."""
    batches = map(batch_of, (*signature.inputs.values(), *signature.targets))
    try:
        found = ignore_index_in(lambda: try_out(Objective(model, loss, signature), *batches))
    except Exception as error:
        raise TraceError(f"the model cannot be traced: {describe(error)}") from error
    if found is None and is_torchs(loss):
        raise TraceError(
            f"the labels are lists that are padded with {IGNORED_LABEL}, which this loss would "
            f"take for a target; write one that leaves out `labels == {IGNORED_LABEL}`"
        )
    return None if found == IGNORED_LABEL else found


def _targets(aim: str, objective: Objective, labels: Sequence[Labels]) -> tuple[Tensor, ...]:
    """Several labels are each a tensor if the loss has room for that, and else one row."""
    signature = objective.signature
    if aim == "INPUT" and len(signature.inputs) > 1:
        raise TraceError("--target input is for a model of one input; name a label column")
    if aim == "INPUT":
        return (signature.sample,)
    failure = None
    if len(labels) > 1 and _takes_several(objective):
        inputs = list(map(batch_of, signature.inputs.values()))
        forms = [label.forms(signature.sample.shape, None) for label in labels]
        try:
            return tuple(search(forms, lambda targets: try_out(objective, *inputs, *targets)))
        except Exception as error:
            failure = TraceError(f"the model cannot be traced: {describe(error)}")
    try:
        return (_lone_target(aim, objective, Labels.joined(labels)),)
    except TraceError as error:
        raise failure or error from error.__cause__


def _takes_several(objective: Objective) -> bool:
    if objective.loss is None:
        return len(objective.signature.target_parameters) > 1
    return loss_arity(objective.loss) != 2 or len(_outputs(objective)) > 1


def _lone_target(aim: str, objective: Objective, labels: Labels) -> Tensor:
    loss, sample = objective.loss, objective.signature.sample
    if loss is None and not objective.takes_target:
        return torch.zeros(1) if aim == "NUMBERS" else CLASS
    output = None if objective.takes_target else _outputs(objective)[0].shape[1:]
    if output and (type(loss) in CATEGORICAL or loss in CATEGORICAL):
        return _categorical_target(aim, loss, output, labels)
    if aim == "CLASS" and _kind(loss):
        return CLASS

    numbers = torch.zeros(1 if output is None else output)
    # An autoencoder's loader may give classes, but real numbers are given to be learned.
    insists = bool(aim) or (labels.dims is not None and not labels.whole)
    insists |= len(objective.signature.inputs) > 1
    reconstructs = not insists and (output is None or numbers.numel() == sample.numel())
    if _kind(loss):
        return sample if reconstructs and labels.size != numbers.numel() else numbers

    fitting = labels.forms(sample.shape, output)
    # These are for data without labels, and for the program to say why the labels do not fit.
    others = [numbers]
    if numbers.dim() > 1:
        others.append(torch.zeros(numbers.shape[1:], dtype=torch.int64))
    if aim == "CLASS":
        fitting, others = [CLASS, torch.zeros(1, dtype=torch.int64)], []
    elif aim == "NUMBERS":
        others.append(WHOLE_NUMBER)
    elif labels.classes or labels.size == 0:
        fitting.insert(0, CLASS)
    else:
        others.append(CLASS)
    # One number may be compared with several outputs, as with quantiles. A class may not.
    repeatable = fitting if aim or not labels.classes or labels.dims == (1,) else []
    exact = [*fitting, sample] if reconstructs else fitting
    return _first_that_fits(objective, sample, exact, repeatable, others)


def _kind(loss: Any) -> str | None:
    return (built_in_loss(loss) or {}).get("kind")


def _outputs(objective: Objective) -> list[Tensor]:
    """Of a forward that needs no target, with any logits first."""
    model, signature = objective.model, objective.signature
    if objective.takes_target:
        return []
    with in_mode(model, training=True):
        output = signature.call(model, list(map(batch_of, signature.inputs.values())), ())
    named = sorted(tensors_of(output), key=lambda pair: pair[0] != "logits")
    if not named:
        raise TraceError(f"forward returns {type(output).__name__}, which holds no tensor")
    return [tensor for _, tensor in named]


def _categorical_target(aim: str, loss: Any, output: Sequence[int], labels: Labels) -> Tensor:
    """For torch's own cross-entropy and NLL."""
    probabilities = torch.zeros(output)
    pixel_classes = torch.zeros(output[1:], dtype=torch.int64)
    if aim == "CLASS":
        return CLASS
    if labels.size == probabilities.numel() > 1 and (aim or not labels.classes):
        return probabilities
    if pixel_classes.numel() > 1:
        return pixel_classes
    if aim:
        return WHOLE_NUMBER if labels.size == 1 else probabilities
    ignored = getattr(loss, "ignore_index", -100)
    is_no_class = ignored in (labels.least, labels.most) and not 0 <= ignored < output[0]
    return WHOLE_NUMBER if labels.whole and is_no_class else CLASS


def _first_that_fits(
    objective: Objective,
    sample: Tensor,
    exact: list[Tensor],
    repeatable: list[Tensor],
    others: list[Tensor],
) -> Tensor:
    """A target that the loss has to broadcast comes after those that it takes as they are."""

    def run(target: Tensor, *, may_repeat: bool, may_cross: bool) -> None:
        inputs = list(map(batch_of, objective.signature.inputs.values()))
        batch = batch_of(target)
        watcher = BroadcastWatcher(batch)
        with contextlib.nullcontext() if target is sample else watcher:
            try_out(objective, *inputs, batch)
        if watcher.crosses_samples > may_cross or watcher.repeats_label > may_repeat:
            raise TraceError("the loss broadcasts its target")

    for candidates, may_repeat in ((exact, False), (repeatable + others, True)):
        with contextlib.suppress(Exception):
            attempt = functools.partial(run, may_repeat=may_repeat, may_cross=False)
            return first_that_runs(candidates, attempt)
    try:
        attempt = functools.partial(run, may_repeat=True, may_cross=True)
        return first_that_runs(exact + others, attempt)
    except Exception as error:
        raise TraceError(f"the model cannot be traced: {describe(error)}") from error
