"""The loss of a model that scores each pixel for each class, and has no loss of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .errors import TraceError
from .graph import Json
from .labels import Labels
from .outputs import tensors_of
from .padding import IGNORED_LABEL
from .probing import batch_of, in_mode
from .signature import Signature

VOID = 255  # As in Pascal VOC and Cityscapes.


class MaskCrossEntropy(nn.Module):
    """Of the first output. `spec` has its settings, as a LossSpec of proto/job.proto."""

    def __init__(self, spec: Json) -> None:
        super().__init__()
        self.spec = spec
        weights = spec["class_weights"]
        self.weight = torch.tensor(weights, dtype=torch.float32) if weights else None

    def forward(self, output: Any, mask: Tensor) -> Tensor:
        return nn.functional.cross_entropy(
            next(tensors_of(output))[1],
            mask,
            self.weight,
            ignore_index=self.spec.get("ignore_index", IGNORED_LABEL),
            label_smoothing=self.spec["label_smoothing"],
        )


def mask_loss(
    model: nn.Module, signature: Signature, labels: Sequence[Labels], flags: Json
) -> MaskCrossEntropy | None:
    """None unless the label is a mask for the model's output. `flags` are part of a LossSpec."""
    if signature.target_parameters or len(labels) != 1:
        return None
    label = labels[0]
    if not label.whole or label.size < 2:
        return None
    with in_mode(model, training=True):
        output = signature.call(model, list(map(batch_of, signature.inputs.values())), ())
    shapes = [tensor.shape[1:] for _, tensor in tensors_of(output)]
    if not shapes or len(shapes[0]) != 3:
        return None
    classes, height, width = shapes[0]
    if classes < 2 or height * width != label.size:
        return None

    spec: dict[str, Any] = {"supplied": True}
    spec |= ({"ignore_index": VOID} if classes <= VOID else {}) | flags
    for value in (label.least, label.most):
        if not 0 <= value < classes and value != spec.get("ignore_index", IGNORED_LABEL):
            raise TraceError(
                f"it scores {classes} classes, but a mask has the value {value:.0f}; give its last "
                f"layer a channel for each class, or pass --ignore-index {value:.0f}"
            )
    if len(spec["class_weights"]) not in (0, classes):
        raise TraceError(
            f"it scores {classes} classes, but --class-weights has "
            f"{len(spec['class_weights'])}; give one for each"
        )
    return MaskCrossEntropy(spec)
