"""Refuses the parts of a Keras model that podring would not run as Keras does."""

from __future__ import annotations

from typing import Any

from .errors import TraceError
from .keras_library import built_in_name
from .keras_weights import layers_of

FOR_IDS = "give the model ids, which podring makes of the columns that --categorical names"
TENSORFLOW_ONLY = {
    "TextVectorization": "tokenize the text beforehand, and give the model the ids",
    "StringLookup": FOR_IDS,
    "IntegerLookup": FOR_IDS,
    "Hashing": "give the model ids, as hash_buckets in a --schema makes them",
    "HashedCrossing": "cross the columns beforehand, and give the model ids",
    "FeatureSpace": FOR_IDS,
    "TFSMLayer": "build that part from Keras's layers",
}


def spoken(layer: Any) -> str:
    return f"layer {layer.name!r} ({type(layer).__name__})"


def refuse_tensorflow_layer(kind: str, name: str) -> None:
    if kind in TENSORFLOW_ONLY:
        raise TraceError(f"only TensorFlow runs layer {name!r} ({kind}); {TENSORFLOW_ONLY[kind]}")


def refuse_tensorflow_layers_in(config: Any) -> None:
    """Without TensorFlow, Keras could not even load them."""
    if isinstance(config, dict) and isinstance(config.get("config"), dict):
        refuse_tensorflow_layer(config.get("class_name", ""), config["config"].get("name", ""))
    if isinstance(config, dict | list):
        for part in config.values() if isinstance(config, dict) else config:
            refuse_tensorflow_layers_in(part)


def refuse_unsupported(model: Any) -> None:
    layers = layers_of(model)
    for layer in layers:
        refuse_tensorflow_layer(built_in_name(layer), layer.name)
    if not model.built:
        raise TraceError("the Keras model is not built; begin it with keras.Input, or call it once")
    for method in ("train_step", "compute_loss"):
        if not built_in_name(getattr(type(model), method)):
            raise TraceError(
                f"podring cannot honour the model's own {method}; use compile's loss and add_loss"
            )
    for layer in layers:
        policy = layer.dtype_policy.name
        if policy.startswith(("mixed_", "float16", "bfloat16")) or "_from_" in policy:
            raise TraceError(f"{spoken(layer)} has the dtype {policy}; build it in float32")
        if built_in_name(layer) == "TorchModuleWrapper":
            raise TraceError(f"{spoken(layer)} wraps a PyTorch module; use Keras's layers")
        if getattr(layer, "stateful", False):
            raise TraceError(f"{spoken(layer)} is stateful, but batches are split; remove that")
        if getattr(layer, "synchronized", False):
            raise TraceError(f"podring cannot honour synchronized=True in {spoken(layer)}")
        for variable in layer._trainable_variables:
            if variable.trainable and variable.constraint is not None:
                raise TraceError(
                    f"podring cannot honour the constraint on the {variable.name} of "
                    f"{spoken(layer)}; remove it, or use a regularizer"
                )
