"""The file of Estimator.save, which is laid out as Orca's is, and the other weights that load."""

import inspect
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn
from torch.nn import functional

from podring._errors import PodringError

FORMAT_VERSION = 1  # Of this file, and so far of model.safetensors and summary.json too.
VERSION_KEY = "podring_format_version"
NORMALIZATION_KEY = "podring_normalization"


@dataclass(frozen=True)
class Checkpoint:
    weights: dict[str, Any]
    epochs: int = 0
    normalize: str | None = None  # For --normalize, if training resolved it.
    steps: int = 0
    class_order: str | None = None  # For --class-order, if it was trained on a URI.


def state_of(checkpoint: Checkpoint) -> dict[str, Any]:
    return {
        VERSION_KEY: FORMAT_VERSION,
        "models": [checkpoint.weights],
        "epoch": checkpoint.epochs,
        "normalize": checkpoint.normalize,
        "steps": checkpoint.steps,
        "class_order": checkpoint.class_order,
    }


def write_whole(contents: object, path: Path) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            torch.save(contents, file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def holds_other_contents(path: Path, model: nn.Module) -> bool:
    """Whether there is a file that `save` did not write, for this or another state of `model`."""
    if not path.is_file() or path.stat().st_size == 0:
        return False
    try:
        contents = _unpickle(path, list(model.modules()))
    except Exception:
        return True
    if isinstance(contents, nn.Module):
        return contents.state_dict().keys() != model.state_dict().keys()
    return not isinstance(contents, dict) or VERSION_KEY not in contents


def read_checkpoint(path: Path, layers: Sequence[nn.Module] = ()) -> Checkpoint:
    """From `save`, Orca's too, a saved state_dict, a module of such `layers`, or safetensors."""
    try:
        if path.suffix == ".safetensors" and not _is_zip(path):
            contents = _load_safetensors(path)
        else:
            contents = _unpickle(path, layers)
    except OSError as error:
        raise PodringError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:
        raise PodringError(f"{path} is damaged, or holds more than weights") from error
    if isinstance(contents, nn.Module):
        return Checkpoint(contents.state_dict())
    if not isinstance(contents, dict):
        raise PodringError(f"{path} holds no state_dict")
    check_version(path, contents.pop(VERSION_KEY, FORMAT_VERSION))
    if not isinstance(contents.get("models"), list):
        return Checkpoint(contents)
    if len(contents["models"]) != 1:
        raise PodringError(f"{path} holds {len(contents['models'])} models, not one")
    epochs, steps = contents.get("epoch", 0), contents.get("steps", 0)
    normalize = contents.get("normalize")
    # A file of `save` without the key is from a time when there was only one order.
    only_order = "number" if normalize and "epoch" in contents else None
    class_order = contents.get("class_order", only_order)
    return Checkpoint(contents["models"][0], epochs, normalize, steps, class_order)


def normalize_flag(resolved: dict[str, Any]) -> str:
    """From a Normalization of proto/job.proto, as JSON."""
    kind = resolved.get("kind", "auto").lower()
    if kind in ("auto", "none"):
        return str(kind)
    return "/".join(",".join(map(repr, resolved[key])) for key in ("mean", "std"))


def check_version(path: Path, version: object) -> None:
    if str(version) != str(FORMAT_VERSION):
        raise PodringError(f"{path} was saved by a newer podring; upgrade this one")


def _unpickle(path: Path, layers: Sequence[nn.Module]) -> Any:
    """Of the code that a pickle can name, it allows only those layers and their activations."""
    allowed: set[Any] = set(map(type, layers))
    for layer in layers:
        attributes = filter(inspect.isroutine, vars(layer).values())
        allowed |= {one for one in attributes if getattr(functional, one.__name__, None) is one}
    with path.open("rb") as file, torch.serialization.safe_globals(list(allowed)):
        return torch.load(file, map_location="cpu", weights_only=True)


def _load_safetensors(path: Path) -> dict[str, Any]:
    weights = safetensors.torch.load(path.read_bytes())
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
    contents = {"models": [weights], VERSION_KEY: metadata.get(VERSION_KEY, FORMAT_VERSION)}
    if NORMALIZATION_KEY in metadata:
        contents["normalize"] = normalize_flag(json.loads(metadata[NORMALIZATION_KEY]))
    return contents


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"
