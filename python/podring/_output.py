"""Reads the output folder of `podring train`."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch

from podring._checkpoint import VERSION_KEY, Checkpoint, check_version, read_checkpoint
from podring._context import current_context
from podring._errors import InputError, warn
from podring._protocol import as_json

FILES = ("model.safetensors", "model.podring", "metrics.jsonl", "report.html", "summary.json")


def stamp(folder: Path) -> dict[str, int]:
    """When each of an output's files in the folder was written. Empty if there is none."""
    return {name: (folder / name).stat().st_mtime_ns for name in FILES if (folder / name).exists()}


def read_trained(folder: Path) -> Checkpoint:
    saved = _with_optimizer(read_checkpoint(folder / "model.safetensors"), folder)
    if not (folder / "summary.json").exists():
        if saved.normalization is None:
            warn(f"{folder} has no summary.json; pass the `normalize` of its training with any URI")
        return saved
    summary = json.loads((folder / "summary.json").read_text())
    check_version(folder / "summary.json", summary["format_version"], newest=1)
    spec = summary["spec"]
    return replace(
        saved,
        normalization=saved.normalization
        or {"kind": "AUTO", **spec["training"].get("normalization", {})},
        class_order="text" if spec["data"].get("class_order") == "TEXT" else "number",
        schema=_whole_schema(folder, summary.get("schema")),
    )


def _with_optimizer(saved: Checkpoint, folder: Path) -> Checkpoint:
    """models/files/optimizer_state.h describes its file."""
    path = folder / "optimizer.safetensors"
    if not path.exists():
        return saved
    try:
        moments = safetensors.torch.load(path.read_bytes())
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata()
        record = json.loads(metadata["podring_continuation"])
    except Exception as error:
        raise InputError(f"{path} is damaged; copy it again") from error
    check_version(path, metadata.get(VERSION_KEY), newest=1)
    training = {
        "epoch": record.get("epochs", 0),
        "steps": int(record.get("steps", 0)),
        "seed": int(record["training"].get("seed", 0)),
        "plateau": record.get("plateau"),
        "course": record.get("course"),
        "kind": record["training"]["optimizer"].get("kind"),
        "rates": (record.get("given_rates", []), record.get("rates", [])),
    }
    return replace(saved, training=training, moments=moments)


def _whole_schema(folder: Path, summarized: Any) -> Any:
    """A summary leaves out a table's vocabularies."""
    if not (summarized or {}).get("table_width"):
        return summarized
    context = current_context()
    with context.lock:
        return as_json(context.ready().session.call("read_schema", os.fsencode(folder)).schema)
