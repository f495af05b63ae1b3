"""A Keras model on the command line: in a .keras file, or from a model.py."""

from __future__ import annotations

import json
import sys
import warnings
import zipfile
from pathlib import Path
from typing import Any

from .errors import TraceError
from .keras_library import torch_keras
from .keras_loss import BINARY, SPARSE, KerasLoss
from .keras_refusals import refuse_tensorflow_layers_in
from .keras_training import KerasTraining

OWN_CODE = "return the model from the model_creator of a model.py, which can define its own parts"


def load_keras_file(file: Path) -> Any:
    """As in Keras's safe mode, no code in the file is run."""
    try:
        with zipfile.ZipFile(file) as archive:
            config = json.loads(archive.read("config.json"))
    except (zipfile.BadZipFile, KeyError, ValueError):
        raise TraceError("it is damaged, or no file of Keras 3; write it with model.save") from None
    refuse_tensorflow_layers_in(config)
    with torch_keras() as keras, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return keras.saving.load_model(file)
        except (TypeError, ValueError) as error:
            raise TraceError(f"Keras cannot load it ({first_cause(error)}); {OWN_CODE}") from None


def first_cause(error: BaseException) -> str:
    """Keras wraps an error in one for each enclosing layer, and appends whole configs."""
    while error.__context__ is not None:
        error = error.__context__
    return str(error).strip().partition("\n")[0].partition(". ")[0]


def training_for_flags(model: Any, *, with_loss: bool) -> KerasTraining:
    """Without `with_loss`, --loss takes the place of the model's."""
    training = KerasTraining(model)
    network = training.module.network
    if limit := training.settings.get("clip_norm"):
        raise TraceError(f"compile it without global_clipnorm, and pass --clip-norm {limit}")
    if not with_loss:
        if any(network.links) or network.adds_to_loss():
            raise TraceError("compile the model with its loss, and leave --loss out")
        training.loss = None
    elif training.loss is None:
        if len(network.links) != 1:
            raise TraceError("the model has no loss; compile it")
        # As for any other model, the usual loss is the cross-entropy.
        with torch_keras() as keras:
            on_logits = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        loss = {"softmax": SPARSE, "sigmoid": BINARY}.get(network.links[0], on_logits)
        training.loss = KerasLoss(network, ["output"], loss, None)
    if training.optimizer is not None and int(model.optimizer.iterations.numpy()) > 0:
        sys.stderr.write("The model keeps its weights, but its optimizer starts afresh.\n")
    return training
