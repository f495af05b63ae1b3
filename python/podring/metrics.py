"""Metrics for Estimator.from_torch, under Orca's names.

Executors count them in validation, and for tables and URIs. For arrays and loaders, evaluate
computes them from the predictions.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from podring._errors import PodringError

__all__ = [
    "AUC",
    "MAE",
    "MSE",
    "ROC",
    "Accuracy",
    "BinaryAccuracy",
    "BinaryCrossEntropy",
    "CategoricalAccuracy",
    "CategoricalCrossEntropy",
    "F1Score",
    "KLDivergence",
    "Metric",
    "Poisson",
    "Precision",
    "PrecisionRecallCurve",
    "Recall",
    "SparseCategoricalAccuracy",
    "SparseCategoricalCrossEntropy",
    "Top5Accuracy",
]


LEAST = 1e-7  # Of a probability under a logarithm, as in Orca.


class Metric(ABC):
    @abstractmethod
    def __call__(self, predictions: Tensor, targets: Tensor) -> Any:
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


class AUC(_OfProbabilities):
    """Exact, so Orca's count of thresholds has no effect."""

    def __init__(self, threshold_num: int = 200) -> None:
        pass

    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        hits, alarms, _ = _count_by_threshold(predictions, targets)
        zero = hits.new_zeros(1)
        area = torch.trapezoid(torch.cat([zero, hits]), torch.cat([zero, alarms]))
        return area / (hits[-1] * alarms[-1])


class ROC(_OfProbabilities):
    """The false and true positive rates, and their thresholds from the highest down."""

    def __call__(self, predictions: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        hits, alarms, thresholds = _count_by_threshold(predictions, targets)
        return alarms / alarms[-1], hits / hits[-1], thresholds


class PrecisionRecallCurve(_OfProbabilities):
    """The precisions and recalls, and their thresholds from the highest down."""

    def __call__(self, predictions: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        hits, alarms, thresholds = _count_by_threshold(predictions, targets)
        return hits / (hits + alarms), hits / hits[-1], thresholds


class BinaryCrossEntropy(_OfProbabilities):
    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        chances = predictions.double().clamp(LEAST, 1 - LEAST)
        return torch.nn.functional.binary_cross_entropy(
            chances, targets.reshape_as(chances).double()
        )


class CategoricalCrossEntropy(Metric):
    """For one-hot targets, or classes."""

    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        classes = targets.argmax(-1) if targets.shape == predictions.shape else targets.flatten()
        return (
            -_probabilities(predictions)
            .gather(1, classes.long()[:, None])
            .clamp(min=LEAST)
            .log()
            .mean()
        )


class SparseCategoricalCrossEntropy(CategoricalCrossEntropy):
    pass


class KLDivergence(_OfProbabilities):
    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        actual = targets.reshape_as(predictions).clamp(LEAST, 1)
        return (actual * (actual / predictions.clamp(LEAST, 1)).log()).mean()


class Poisson(_OfProbabilities):
    def __call__(self, predictions: Tensor, targets: Tensor) -> Tensor:
        return (predictions - targets.reshape_as(predictions) * (predictions + LEAST).log()).mean()


_COUNTED = {
    Accuracy: "accuracy",
    AUC: "auc",
    BinaryCrossEntropy: "logloss",
    CategoricalCrossEntropy: "logloss",
    F1Score: "f1",
    KLDivergence: "kl_divergence",
    MAE: "mae",
    MSE: "mse",
    Poisson: "poisson",
    Precision: "precision",
    PrecisionRecallCurve: "roc",
    Recall: "recall",
    ROC: "roc",
    Top5Accuracy: "top5",
}


def counted_as(metric: object) -> str:
    """Its name in evaluate's JSON, if any. A user's subclass may compute something else."""
    if isinstance(metric, str):
        return metric.lower()
    return next(
        (name for kind, name in _COUNTED.items() if type(metric).__call__ is kind.__call__), ""
    )


def measure(metric: Callable[..., Any], predictions: Tensor, targets: Tensor, loss: Any) -> Any:
    if isinstance(metric, _OfProbabilities) and predictions.numel() == targets.numel():
        with _SigmoidWatcher() as watcher, contextlib.suppress(Exception):
            loss(predictions, targets.reshape_as(predictions).float())
        predictions = predictions.sigmoid() if watcher.seen else predictions
    figure = metric(predictions, targets)
    return figure if isinstance(figure, tuple) else float(figure)


class _SigmoidWatcher(TorchFunctionMode):
    """Notices that a loss takes logits."""

    seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        self.seen |= any(word in name for word in ("sigmoid", "softplus", "with_logits"))
        return func(*args, **(kwargs or {}))


def _probabilities(scores: Tensor) -> Tensor:
    """Of each class. Scores that are none already are logits, or their log-softmax."""
    normalized = scores.min() >= 0 and torch.allclose(scores.sum(-1), scores.new_ones(()))
    return scores if normalized else scores.softmax(-1)


def _count_by_threshold(predictions: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
    """The positives and negatives that have at least each score, and those scores."""
    if predictions.shape[1:] == (2,) and targets.numel() == len(predictions):
        predictions = _probabilities(predictions)[:, 1]
    if predictions.numel() != targets.numel():
        raise PodringError("AUC and the curves need one output for each 0 or 1 target")
    scores, order = predictions.flatten().sort(descending=True)
    ends = torch.unique_consecutive(scores, return_counts=True)[1].cumsum(0) - 1
    hits = (targets.flatten()[order] > 0.5).double().cumsum(0)[ends]
    return hits, ends + 1 - hits, scores[ends]


def _count_positives(predictions: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
    """Those that were found, those that were predicted, and those that there are."""
    if predictions.shape[1:] == (2,) and targets.numel() == len(predictions):
        predictions = predictions.argmax(1)
    if predictions.numel() != targets.numel():
        raise PodringError("Precision, Recall and F1Score need one output for each 0 or 1 target")
    chosen, actual = predictions.flatten() > 0.5, targets.flatten() > 0.5
    return (chosen & actual).sum(), chosen.sum(), actual.sum()
