"""Metrics for Estimator.from_torch, under Orca's names.

Executors count Accuracy for a model of classes. evaluate computes the others from predictions.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from podring._errors import PodringError

__all__ = [
    "MAE",
    "MSE",
    "Accuracy",
    "BinaryAccuracy",
    "CategoricalAccuracy",
    "F1Score",
    "Metric",
    "Precision",
    "Recall",
    "SparseCategoricalAccuracy",
    "Top5Accuracy",
]


class Metric(ABC):
    @abstractmethod
    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        """The figure for a whole dataset."""


class _OfProbabilities(Metric):
    """evaluate gives it probabilities if the loss takes logits."""


class Accuracy(_OfProbabilities):
    """By the largest output, or, with an output for each target, by whether it exceeds 0.5."""

    def __init__(self, zero_based_label: bool = True) -> None:
        if not zero_based_label:
            raise PodringError("zero_based_label must be True; subtract 1 from the labels")

    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        binary = predictions.numel() == targets.numel()
        chosen = predictions > 0.5 if binary else predictions.argmax(-1)
        return (chosen.flatten() == targets.flatten()).float().mean()


class SparseCategoricalAccuracy(Accuracy):
    pass


class BinaryAccuracy(Accuracy):
    pass


class CategoricalAccuracy(Metric):
    """For one-hot targets."""

    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        return (predictions.argmax(-1) == targets.argmax(-1)).float().mean()


class Top5Accuracy(Metric):
    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        best = predictions.topk(min(5, predictions.shape[-1])).indices
        return (best == targets.reshape(-1, 1)).any(-1).float().mean()


class MAE(Metric):
    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        return (predictions - targets.reshape_as(predictions)).abs().mean()


class MSE(Metric):
    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        return (predictions - targets.reshape_as(predictions)).square().mean()


class Precision(_OfProbabilities):
    """Like Recall and F1Score, for targets of 0 and 1."""

    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        hits, chosen, _ = _count_positives(predictions, targets)
        return hits.div(chosen.clamp(min=1))


class Recall(_OfProbabilities):
    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        hits, _, actual = _count_positives(predictions, targets)
        return hits.div(actual.clamp(min=1))


class F1Score(_OfProbabilities):
    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        hits, chosen, actual = _count_positives(predictions, targets)
        return hits.mul(2).div((chosen + actual).clamp(min=1))


def measure(metric: Callable[..., Any], predictions: Tensor, targets: Tensor, loss: Any) -> float:
    if isinstance(metric, _OfProbabilities) and predictions.numel() == targets.numel():
        with _SigmoidWatcher() as watcher, contextlib.suppress(Exception):
            loss(predictions, targets.reshape_as(predictions).float())
        predictions = predictions.sigmoid() if watcher.seen else predictions
    return float(metric(predictions, targets))


class _SigmoidWatcher(TorchFunctionMode):
    """Notices that a loss takes logits."""

    seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        self.seen |= any(word in name for word in ("sigmoid", "softplus", "with_logits"))
        return func(*args, **(kwargs or {}))


def _count_positives(predictions: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
    """Those that were found, those that were predicted, and those that there are."""
    if predictions.shape[1:] == (2,) and targets.numel() == len(predictions):
        predictions = predictions.argmax(1)
    if predictions.numel() != targets.numel():
        raise PodringError("Precision, Recall and F1Score need one output for each 0 or 1 target")
    chosen, actual = predictions.flatten() > 0.5, targets.flatten() > 0.5
    return (chosen & actual).sum(), chosen.sum(), actual.sum()
