"""Traces a user's model.py or .keras file on behalf of driver/job/importer.cc."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import json
import os
import random
import sys
import threading
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .binding import bind
from .catalog import Catalog
from .errors import TraceError
from .graph import Json
from .keras_file import load_keras_file, training_for_flags
from .keras_library import is_keras_model
from .masks import mask_loss
from .optimizer import optimizers_in
from .request import answer_request
from .schedule import DEFAULT_STEPS
from .size import created_if_fits
from .target import with_targets
from .trace import write_trace


class VocabularySizes(dict[str, int]):
    def __missing__(self, column: str) -> int:
        raise TraceError(f"column {column!r} has no vocabulary; name it in --categorical")


def trace_file(request: Json) -> None:
    """Traces what the creator functions of a model.py return."""
    # Collections skip all that is loaded, and are rare, since an export makes many objects.
    gc.freeze()
    gc.set_threshold(200_000)
    gc.enable()
    torch.set_num_threads(1)
    file = Path(request["model"])
    sys.path[:1] = [str(file.resolve().parent), *request["py_files"]]
    random.seed(request["seed"])
    torch.manual_seed(request["seed"])
    if file.suffix.lower() == ".keras":
        trace_keras_model(load_keras_file(file), request)
        return
    spec: Any = importlib.util.spec_from_file_location(file.stem, file)
    module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(request["seed"] % 2**32)
    if not hasattr(module, "model_creator"):
        raise TraceError("it has no model_creator(config); add one that returns the nn.Module")

    config = {key: config_value(text) for key, text in request["config"].items()}
    if sizes := request["catalog"].get("vocabulary_sizes"):
        config.setdefault("vocabulary_sizes", VocabularySizes(sorted(sizes.items())))

    def create(name: str, *arguments: object) -> Any:
        creator = getattr(module, f"{name}_creator", None)
        return None if creator is None else creator(*arguments, config)

    model = created_if_fits(create, request["most_weights"], request["executor_bytes"])
    if is_keras_model(model):
        for name in ("loss_creator", "optimizer_creator", "scheduler_creator"):
            if hasattr(module, name):
                raise TraceError(f"a Keras model takes no {name}; pass all that to its compile")
        trace_keras_model(model, request)
        return
    if not isinstance(model, nn.Module):
        raise TraceError(f"model_creator returns {type(model).__name__}, not a torch.nn.Module")
    model = getattr(model, "_orig_mod", model)  # What torch.compile has wrapped.
    catalog = Catalog.of_message(request["catalog"])
    loss = create("loss") if request["with_loss"] else None
    signature = bind(model, catalog, has_loss=loss is not None or not request["with_loss"])
    if loss is None and request["mask_loss"] is not None:
        loss = mask_loss(model, signature, catalog.labels, request["mask_loss"])
    optimizer = create("optimizer", model)
    if optimizer is None and hasattr(module, "scheduler_creator"):
        raise TraceError("scheduler_creator needs an optimizer_creator(model, config); add one")
    if not all(isinstance(one, torch.optim.Optimizer) for one in optimizers_in(optimizer)):
        raise TraceError(f"optimizer_creator returns {type(optimizer).__name__}, not an optimizer")
    write_trace(
        request["output"],
        model,
        with_targets(request["target"], model, loss, signature, catalog.labels),
        loss=loss,
        optimizer=optimizer,
        scheduler=create("scheduler", optimizer),
        scheduler_step_freq=getattr(module, "scheduler_step_freq", None),
        **job_settings(request),
    )


def trace_keras_model(model: Any, request: Json) -> None:
    training = training_for_flags(model, with_loss=request["with_loss"])
    catalog = Catalog.of_message(request["catalog"])
    module, loss = training.module, training.loss
    signature = bind(module, catalog, has_loss=True)
    write_trace(
        request["output"],
        module,
        with_targets(request["target"], module, loss, signature, catalog.labels),
        normalization={"kind": "NONE"},  # As in Keras, the model gets the values that are stored.
        loss=loss,
        optimizer=training.optimizer,
        scheduler=training.scheduler,
        scheduler_step_freq="batch",
        **job_settings(request),
    )


def job_settings(request: Json) -> Json:
    """Those of write_trace's arguments that do not depend on the model."""
    return {
        "epochs": request["epochs"],
        "first_epoch": request["earlier_epochs"],
        "first_step": request["earlier_steps"],
        "steps": max(request["steps"], DEFAULT_STEPS),
        "may_fork": torch.get_num_threads() == threading.active_count() == 1,
    }


def config_value(text: str) -> object:
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def note_opened_files(request: Json) -> set[str]:
    """Returns those of the user's that tracing may depend on, and adds those that it opens."""
    given = [Path(request["model"]).parent, *map(Path, request["py_files"])]
    # A library of compiled code opens files unseen, and these are its likeliest.
    files = {str(file) for folder in given for file in folder.glob("*.*") if file.is_file()}
    files |= {
        str(value)
        for value in map(config_value, request["config"].values())
        if isinstance(value, str)
    }
    others = (
        sys.prefix,
        sys.base_prefix,
        str(Path(request["output"]).parent),
        "/proc/",
        "/sys/",
        "/dev/",
    )

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            path = os.path.abspath(arguments[0])  # noqa: PTH100
            if not path.startswith(others) and not arguments[2] & os.O_WRONLY:
                files.add(path)
                if path.endswith(".pyc"):
                    with contextlib.suppress(ValueError):
                        files.add(importlib.util.source_from_cache(path))

    sys.addaudithook(note)
    return files


def trace_and_list_files(request: Json) -> None:
    files = note_opened_files(request)
    trace_file(request)
    listed = b"".join(os.fsencode(file) + b"\0" for file in sorted(files))
    Path(request["opened"]).write_bytes(listed)


def main() -> None:
    answer_request(trace_and_list_files, hint_for)


def hint_for(error: BaseException) -> str:
    if error.args == ("vocabulary_sizes",) and type(error) is KeyError:
        return "; no column has a vocabulary, so name some in --categorical"
    hints: dict[type, str] = {
        ModuleNotFoundError: "; pass it with --py-files, or set PODRING_PYTHON",
        KeyError: "; pass it as --config KEY=VALUE",
    }
    return hints.get(type(error), "")
