"""Traces a user's model.py on behalf of driver/job/importer.cc."""

from __future__ import annotations

import atexit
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
from .errors import TraceError, describe
from .graph import Json
from .masks import mask_loss
from .optimizer import optimizers_in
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
        epochs=request["epochs"],
        steps=max(request["steps"], DEFAULT_STEPS),
        may_fork=torch.get_num_threads() == threading.active_count() == 1,
    )


def config_value(text: str) -> object:
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def main() -> None:
    """The only argument is the path of the request."""
    request = json.loads(Path(sys.argv[1]).read_text())
    try:
        trace_file(request)
    except (Exception, SystemExit) as error:
        hints = {
            ModuleNotFoundError: "; pass it with --py-files, or set PODRING_PYTHON",
            KeyError: "; pass it as --config KEY=VALUE",
        }
        if error.args == ("vocabulary_sizes",):
            hints[KeyError] = "; no column has a vocabulary, so name some in --categorical"
        Path(request["fault"]).write_text(describe(error) + hints.get(type(error), ""))
        sys.exit(2)
    # Unloading torch takes most of a second.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
