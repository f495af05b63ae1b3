"""Writes a trained model as a .keras file, on behalf of driver/job/importer.cc."""

from __future__ import annotations

import json
import math
import struct
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .errors import TraceError
from .graph import Json
from .keras_file import first_cause
from .keras_library import from_config, torch_keras
from .keras_model import Network, arranged
from .request import answer_request


def export_model(request: Json) -> None:
    """Each of the request's `inputs` has a name, the dims of a sample, and a normalization."""
    warnings.simplefilter("ignore")
    with torch_keras() as keras:
        model = _built(keras, request["config"])
        network = Network(model)
        tensors = _float_tensors(Path(request["weights"]))
        for weight in network.weights:
            if weight.variable.dtype == "float32":
                weight.assign(weight.variable, tensors[weight.name].reshape(weight.layout.stored))
        if normalized := [each for each in request["inputs"] if _changes_values(each)]:
            model = _normalizing(keras, network, normalized)
        file = Path(request["output"]).with_suffix(".keras")
        model.save(file)
    file.rename(request["output"])


def _built(keras: Any, config: str) -> Any:
    """It is compiled too, unless that takes the user's own code."""
    for compiled in (True, False):
        try:
            return from_config(keras, config, compiled=compiled)
        except (TypeError, ValueError) as error:
            cause = first_cause(error)
    raise TraceError(
        f"Keras cannot build it without your code ({cause}); in Python, give the model to "
        "Estimator.from_keras, load this folder, and save it"
    )


def _float_tensors(file: Path) -> dict[str, Tensor]:
    """The flat tensors of a safetensors file, whose library this Python need not have."""
    contents = bytearray(file.read_bytes())
    (length,) = struct.unpack_from("<Q", contents)
    return {
        name: torch.frombuffer(
            contents,
            dtype=torch.float32,
            count=math.prod(entry["shape"]),
            offset=8 + length + entry["data_offsets"][0],
        )
        for name, entry in json.loads(contents[8 : 8 + length]).items()
        if entry.get("dtype") == "F32"
    }


def _changes_values(described: Json) -> bool:
    normalization = described["normalization"]
    numbers = [normalization[key] for key in ("divisor", "mean", "std")]
    return all(numbers) and numbers != [1, [0], [1]]


def _normalizing(keras: Any, network: Network, normalized: list[Json]) -> Any:
    """The model behind a Rescaling layer for each of those inputs."""
    model, graph, names = network.model, network.graph, network.input_names()
    if graph is None:
        raise TraceError("a subclass of Model cannot be given a normalization; leave it out")
    by_name = {names[0] if len(names) == 1 else each["name"]: each for each in normalized}
    if not by_name.keys() <= set(names):
        raise TraceError("its inputs were not bound by name, so it cannot be given a normalization")
    raw = [keras.Input(x.shape[1:], dtype=x.dtype, name=x.name) for x in graph.inputs]
    scaled = [
        keras.layers.Rescaling(*_affine(by_name[name], x.shape[1:]))(x) if name in by_name else x
        for name, x in zip(names, raw, strict=True)
    ]
    inputs, given = (keras.tree.pack_sequence_as(graph._inputs_struct, x) for x in (raw, scaled))
    outer = keras.Model(inputs, model(given), name=f"{model.name}_on_raw_input")
    if model.compiled and len(graph.outputs) == 1:
        outer.compile_from_config(model.get_compile_config())
    return outer


def _affine(described: Json, shape: tuple[int | None, ...]) -> list[Any]:
    """The scale and the offset, as numbers or as lists that broadcast over Keras's samples."""
    normalization, dims = described["normalization"], described["dims"]
    mean, std = (torch.tensor(normalization[key], dtype=torch.float64) for key in ("mean", "std"))
    numbers = []
    for by_channel in (1 / (normalization["divisor"] * std), -mean / std):
        by_value = by_channel.repeat_interleave(math.prod(dims) // len(by_channel))
        values = arranged(by_value.reshape(1, *dims), shape)[0]
        while values.dim() > 0 and (values == values[0]).all():
            values = values[0]
        numbers.append(values.tolist())
    return numbers


def main() -> None:
    answer_request(export_model, lambda _: "")
