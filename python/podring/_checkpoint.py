"""The file of Estimator.save, which is laid out as Orca's is, and the other weights that load."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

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


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    contents = {
        VERSION_KEY: FORMAT_VERSION,
        "models": [checkpoint.weights],
        "epoch": checkpoint.epochs,
        "normalize": checkpoint.normalize,
        "steps": checkpoint.steps,
        "class_order": checkpoint.class_order,
    }
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            torch.save(contents, file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def holds_other_contents(path: Path) -> bool:
    """Whether there is a file that write_checkpoint did not write."""
    if not path.is_file() or path.stat().st_size == 0:
        return False
    try:
        with path.open("rb") as file:
            contents = torch.load(file, map_location="cpu", weights_only=True)
    except Exception:
        return True
    return not isinstance(contents, dict) or VERSION_KEY not in contents


def read_checkpoint(path: Path) -> Checkpoint:
    """From write_checkpoint, Orca's save, a saved state_dict or a safetensors file."""
    try:
        if path.suffix == ".safetensors" and not _is_zip(path):
            contents = _load_safetensors(path)
        else:
            with path.open("rb") as file:
                contents = torch.load(file, map_location="cpu", weights_only=True)
    except OSError as error:
        raise PodringError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:
        raise PodringError(f"{path} is damaged, or holds more than weights") from error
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
