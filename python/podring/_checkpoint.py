"""The file of Estimator.save, which is laid out as Orca's is, and the other weights that load."""

import io
import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from podring._errors import InputError
from podring._preprocessing import Normalization

FORMAT_VERSION = 2
VERSION_KEY = "podring_format_version"
NORMALIZATION_KEY = "podring_normalization"
TRAINING_KEYS = ("optimizers", "schedulers", "epoch", "steps", "seed", "plateau", "course")
# Beside a pickled module, so that loading it runs none of the file's code.
STATE_MEMBER = "archive/podring_state.pt"


@dataclass(frozen=True)
class Checkpoint:
    weights: dict[str, Any]
    normalization: Normalization | None = None  # If training resolved it.
    class_order: str | None = None  # If it was trained on a URI.
    schema: dict[str, Any] | None = None
    training: dict[str, Any] = field(default_factory=dict)  # As Optimizing.state_dict gives it.
    moments: dict[str, Any] = field(default_factory=dict)  # An output folder's, in place of those.


def state_of(checkpoint: Checkpoint) -> dict[str, Any]:
    return {
        VERSION_KEY: FORMAT_VERSION,
        "models": [checkpoint.weights],
        **checkpoint.training,
        "normalization": checkpoint.normalization,
        "class_order": checkpoint.class_order,
        "schema": checkpoint.schema,
    }


def write_state(state: dict[str, Any], path: Path, entire: nn.Module | None = None) -> None:
    """With `entire`, torch.load gives that module, and the state is a member of its archive."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            torch.save(state if entire is None else entire, file)
        if entire is not None:
            with (
                zipfile.ZipFile(partial, "a") as archive,
                archive.open(STATE_MEMBER, "w", force_zip64=True) as member,
            ):
                torch.save(state, member)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def holds_other_contents(path: Path) -> bool:
    """Whether there is a file that write_state did not write."""
    if not path.is_file() or path.stat().st_size == 0:
        return False
    try:
        contents = _load_weights_only(path)
    except Exception:
        return True
    return not isinstance(contents, dict) or VERSION_KEY not in contents


def read_checkpoint(path: Path) -> Checkpoint:
    """From write_state, Orca's save, a saved state_dict or a safetensors file."""
    try:
        is_safetensors = path.suffix == ".safetensors" and not _is_zip(path)
        contents = _load_safetensors(path) if is_safetensors else _load_weights_only(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:
        raise InputError(f"{path} is damaged, or holds more than weights") from error
    if not isinstance(contents, dict):
        raise InputError(f"{path} holds no state_dict")
    check_version(
        path, contents.pop(VERSION_KEY, 1), newest=1 if is_safetensors else FORMAT_VERSION
    )
    if not isinstance(contents.get("models"), list):
        return Checkpoint(contents)
    if len(contents["models"]) != 1:
        raise InputError(f"{path} holds {len(contents['models'])} models, not one")
    contents = _from_version_1(contents) if contents.get("normalize") else contents
    return Checkpoint(
        contents["models"][0],
        contents.get("normalization"),
        contents.get("class_order"),
        contents.get("schema"),
        {key: contents[key] for key in TRAINING_KEYS if key in contents},
    )


def check_version(path: Path, version: object, newest: int) -> None:
    if str(version) not in map(str, range(1, newest + 1)):
        raise InputError(f"{path} was saved by a newer podring; upgrade this one")


def _from_version_1(contents: dict[str, Any]) -> dict[str, Any]:
    """It has the text of --normalize, and may be from a time when there was one class order."""
    normalization: Normalization = {"kind": contents["normalize"].upper()}
    if "/" in contents["normalize"]:
        mean, std = (json.loads(f"[{part}]") for part in contents["normalize"].split("/"))
        normalization = {"kind": "GIVEN", "mean": mean, "std": std}
    return {"class_order": "number", "normalization": normalization, **contents}


def _load_weights_only(path: Path) -> Any:
    if _is_zip(path) and (member := zipfile.Path(path, STATE_MEMBER)).exists():
        return torch.load(io.BytesIO(member.read_bytes()), map_location="cpu", weights_only=True)
    with path.open("rb") as file:
        return torch.load(file, map_location="cpu", weights_only=True)


def _load_safetensors(path: Path) -> dict[str, Any]:
    weights = safetensors.torch.load(path.read_bytes())
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
    contents = {"models": [weights], VERSION_KEY: metadata.get(VERSION_KEY, 1)}
    if NORMALIZATION_KEY in metadata:
        contents["normalization"] = json.loads(metadata[NORMALIZATION_KEY])
    return contents


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"
