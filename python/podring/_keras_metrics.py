"""The metrics of `compile`: those that executors count, and those that Keras must compute."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from podring._data import Stored
from podring._errors import (
    InputError,
    warn,
)
from podring._tracing.keras_loss import BINARY, CATEGORICAL, SPARSE
from podring._training import Figures

# The metrics that executors count, by the kind of output for which they give Keras's figure.
COUNTED_FOR_ANY = {keras.metrics.MeanAbsoluteError: "mae", keras.metrics.MeanSquaredError: "mse"}
COUNTED_FOR_ONE_NUMBER = COUNTED_FOR_ANY | {keras.metrics.RootMeanSquaredError: "rmse"}
COUNTED_FOR_ONE_FLAG = {
    keras.metrics.AUC: "auc",
    keras.metrics.BinaryAccuracy: "accuracy",
    keras.metrics.Precision: "precision",
    keras.metrics.Recall: "recall",
}
COUNTED_FOR_CLASSES = {
    keras.metrics.CategoricalAccuracy: "accuracy",
    keras.metrics.SparseCategoricalAccuracy: "accuracy",
    keras.metrics.SparseTopKCategoricalAccuracy: "top5",
}


@dataclass(frozen=True)
class CompiledMetric:
    name: str  # As in Keras's logs.
    counted_as: str  # The executors' name for it, if they count it.
    direction: str | None  # "up" or "down", for a better value.


def compiled_metrics(model: Any, loss: Any) -> list[CompiledMetric]:
    compiled = model._compile_metrics
    if compiled is None:
        return []
    plain, weighted = (
        [metric for metric in keras.tree.flatten(given) if metric is not None]
        for given in (compiled._user_metrics, compiled._user_weighted_metrics)
    )
    # With both kinds, Keras may rename some.
    counted = {} if plain and weighted else _counted_for_output(model, loss)
    return [_described(metric, counted) for metric in plain + weighted]


def _counted_for_output(model: Any, loss: Any) -> dict[Any, str]:
    if loss is None or loss.outputs != 1 or has_masked_output(model):
        return {}
    term, outputs = loss.terms[0], getattr(model, "outputs", None)
    # A subclass of Model does not tell its output's shape.
    shape = outputs[0].shape[1:] if outputs else None
    if term.function in (SPARSE, CATEGORICAL):
        return COUNTED_FOR_CLASSES if shape is None or len(shape) == 1 else {}
    errors = COUNTED_FOR_ONE_NUMBER if shape in ((), (1,)) else COUNTED_FOR_ANY
    if term.function != BINARY:
        return errors
    flags = COUNTED_FOR_ONE_FLAG if shape in (None, (), (1,)) else {}
    # The executors would take the errors of the probabilities.
    return flags if term.setting("from_logits") else flags | errors


def has_masked_output(model: Any) -> bool:
    """Keras's metrics leave its padding out, of which predictions do not tell."""
    outputs = getattr(model, "outputs", None) or ()
    return any(keras.src.backend.get_keras_mask(output) is not None for output in outputs)


@functools.cache
def _metric_called(name: str) -> Any:
    """Once, because each new metric moves Keras's automatic names on, as from auc_1 to auc_2."""
    return keras.metrics.get(name)


def _described(given: Any, known: Mapping[Any, str]) -> CompiledMetric:
    if isinstance(given, str) and given.lower() in ("accuracy", "acc"):
        return CompiledMetric(given, "accuracy" if "accuracy" in known.values() else "", "up")
    metric = _metric_called(given) if isinstance(given, str) else given
    name = given if isinstance(given, str) else getattr(metric, "name", None) or metric.__name__
    counted = known.get(type(metric), "")
    if counted and metric.get_config() != type(metric)(name=metric.name).get_config():
        counted = ""
    return CompiledMetric(name, counted, getattr(metric, "_direction", None))


def check_monitors(model: Any, loss: Any, callbacks: Sequence[Any], *, validates: bool) -> None:
    """Tells of the metrics that fit lacks, and prepares the callbacks that monitor others."""
    metrics = {metric.name: metric for metric in compiled_metrics(model, loss)}
    later = [name for name, metric in metrics.items() if not metric.counted_as]
    built_in = (getattr(loss, "built_in", None) or {}).get("kind")
    for callback in callbacks:
        monitor = str(getattr(callback, "monitor", ""))
        if (metric := metrics.get(monitor.removeprefix("val_"))) is None:
            continue
        is_in_training = metric.counted_as == "accuracy" and built_in is not None
        if not (is_in_training if monitor == metric.name else metric.counted_as):
            fix = f"val_{metric.name}" if metric.counted_as else "val_loss"
            raise InputError(
                f"{type(callback).__name__} monitors {monitor}, which the executors do not "
                f"count; monitor {fix}"
            )
        # Keras finds a metric's direction only after it has run that metric itself.
        if getattr(callback, "mode", None) == "auto" and metric.direction:
            callback.mode = "max" if metric.direction == "up" else "min"
    if validates and later:
        warn(f"fit validates by podring's own metrics; it leaves out {', '.join(later)}")


def measured(model: Any, outputs: Mapping[str, Any], stored: Stored) -> Figures:
    """Has Keras compute all of compile's metrics, if each output has labels and no mask."""
    if has_masked_output(model) or len(stored.labels) != len(outputs):
        return {}
    labels = {name: np.load(stored.file_of(name)) for name in stored.labels}
    # Keras gives a model's outputs, and so its metrics, as the model has arranged them.
    structure = getattr(model, "_outputs_struct", None)
    if structure is None:
        is_list = "output_0" in outputs
        structure = (
            0 if "output" in outputs else list(outputs) if is_list else dict.fromkeys(outputs, 0)
        )
    names = getattr(model, "output_names", None) or list(outputs)
    for order in (list(outputs), names):
        if labels.keys() == set(order):
            labels = {name: labels[name] for name in order}
            break
    targets, predictions = (
        keras.tree.pack_sequence_as(structure, list(map(keras.ops.convert_to_tensor, of.values())))
        for of in (labels, outputs)
    )
    compiled = model._compile_metrics
    compiled.reset_state()
    compiled.update_state(targets, predictions)
    results = compiled.result().items()
    return {name: keras.ops.convert_to_numpy(value).tolist() for name, value in results}
