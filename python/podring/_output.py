"""Reads the output folder of `podring train`."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from podring._checkpoint import Checkpoint, check_version, read_checkpoint
from podring._errors import PodringError, warn
from podring._program import flags, run

Figures = dict[str, Any]

ORCA_NAMES = {
    "train_loss": "train_loss",
    "validation_loss": "val_loss",
    "validation_accuracy": "val_accuracy",
    "validation_samples": "val_num_samples",
}


FILES = ("model.safetensors", "model.podring", "metrics.jsonl", "report.html", "summary.json")


def stamp(folder: Path) -> dict[str, int]:
    """When each of an output's files in the folder was written. Empty if there is none."""
    return {name: (folder / name).stat().st_mtime_ns for name in FILES if (folder / name).exists()}


def read_trained(folder: Path) -> Checkpoint:
    saved = read_checkpoint(folder / "model.safetensors")
    if (folder / "summary.json").exists():
        summary = _summary(folder)
        spec = summary["spec"]
        return Checkpoint(
            saved.weights,
            normalization=saved.normalization
            or {"kind": "AUTO", **spec["training"].get("normalization", {})},
            class_order="text" if spec["data"].get("class_order") == "TEXT" else "number",
            schema=_whole_schema(folder, summary.get("schema")),
        )
    if saved.normalization is None:
        warn(f"{folder} has no summary.json; pass the `normalize` of its training with any URI")
    return saved


def read_epochs(folder: Path, epochs_before: int) -> list[Figures]:
    """Each epoch's figures under Orca's names, with any that max_steps cut short."""
    records = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    ends = [record for record in records if record["type"] == "epoch"]
    summary = _summary(folder)
    if not ends or ends[-1]["step"] < summary["steps"]:
        partial = {key: summary[key] for key in ("train_samples", "train_loss")}
        ends.append({"step": summary["steps"], **partial})
    starts = [{"step": 0, "train_samples": 0}, *ends]
    return [
        {
            "epoch": epoch,
            "batch_count": end["step"] - start["step"],
            "num_samples": end["train_samples"] - start["train_samples"],
            **{name: end[key] for key, name in ORCA_NAMES.items() if end.get(key) is not None},
            **{f"val_{name}": value for name, value in end.get("validation_metrics", {}).items()},
        }
        for epoch, (start, end) in enumerate(zip(starts, ends, strict=False), epochs_before + 1)
    ]


def copy(folder: Path, destination: Path) -> None:
    """Replaces nothing until all is copied, and the summary last, as `podring train` does."""
    files = sorted(folder.iterdir(), key=lambda file: file.name == "summary.json")
    copies = [shutil.copyfile(file, destination / f".{file.name}.partial") for file in files]
    for file, partial in zip(files, copies, strict=True):
        partial.replace(destination / file.name)


@contextlib.contextmanager
def keeping_unfinished(output: Path, parent: Path | None) -> Iterator[None]:
    """If the job fails or is interrupted, moves what it has trained out of the temporary folder."""
    try:
        yield
    except BaseException as error:
        # A job that is interrupted at its very end still finishes.
        folder = output if (output / "summary.json").exists() else output / "unfinished"
        has_weights = (folder / "model.safetensors").exists()
        if not has_weights and not any(folder.glob("*.checkpoint")):
            raise
        kept = tempfile.mkdtemp(prefix="podring-unfinished-", dir=parent)
        for file in folder.iterdir():
            shutil.move(file, kept)
        if isinstance(error, PodringError):
            error.args = (str(error).replace(str(folder), kept),)
        error.add_note(
            f"The module is as it was. To take the weights so far, call load({kept!r})."
            if has_weights
            else f"To go on, call fit as before, with checkpoint_dir={kept!r}."
        )
        raise


def _whole_schema(folder: Path, summarized: Any) -> Any:
    """A summary leaves out a table's vocabularies."""
    if not (summarized or {}).get("table_width"):
        return summarized
    with tempfile.TemporaryDirectory(prefix="podring-") as scratch:
        file = Path(scratch) / "schema.json"
        run(["export", *flags(model=folder, output=file)], dict(os.environ))
        return json.loads(file.read_text())


def _summary(folder: Path) -> Any:
    summary = json.loads((folder / "summary.json").read_text())
    check_version(folder / "summary.json", summary["format_version"], newest=1)
    return summary
