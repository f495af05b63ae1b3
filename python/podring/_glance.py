"""What the tracer needs to know of data before any executor reads it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from podring._data import Stored
from podring._options import fill
from podring._padding import padded_columns
from podring._protocol import as_json
from podring._session import Session
from podring._tracing import Catalog, Column, Labels
from podring._tracing.catalog import FEATURES
from podring._tracing.padding import made_dtype

SUMMARIZED_NUMBERS = 1 << 22
# The options that decide what a dataset offers.
WINDOWS = ("time_column", "series_column", "window", "horizon")
CHOOSING = ("label_column", "shape", "inputs", "ignore_columns", "categorical", "schema", *WINDOWS)
IMAGES = ("resize", "center_crop", "image_folder")


def resizing_options(resizing: Mapping[str, int]) -> dict[str, object]:
    """Of a Resizing of proto/schema.proto."""

    def size(height: str, width: str) -> str | None:
        return f"{resizing[height]}x{resizing[width]}" if resizing.get(height) else None

    return {
        "resize": str(side) if (side := resizing.get("shorter_side")) else size("height", "width"),
        "center_crop": size("crop_height", "crop_width"),
    }


def catalog_at(session: Session, uri: str, reading: Mapping[str, Any]) -> Catalog:
    """Lists are padded to a length that has room for those of any validation_data."""
    chosen = {key: reading.get(key) for key in (*CHOOSING, *IMAGES, "validation_data")}
    # A random crop gives samples of the size that a centre crop does.
    if side := reading.get("random_resized_crop"):
        chosen["center_crop"] = chosen["center_crop"] or str(side)
    data = fill(session.message("session.Data", {}), {"uri": uri, **chosen})
    return Catalog.of_message(as_json(session.call("describe", data).catalog))


def catalog_of(stored: Stored, trained: Mapping[str, Mapping[str, Any]]) -> Catalog:
    """What training took as real numbers stays so, since only those are normalized."""
    reals = {name for name, field in trained.items() if field.get("type") != "INTEGERS"}
    columns = {
        name: Column(
            name,
            tuple(sample.shape),
            (stored.column_of(name),),
            torch.float32 if name in reals else sample.dtype,
            exact=True,
        )
        for name, sample in stored.inputs.items()
    }
    columns |= {name: replace(columns[name], dtype=made_dtype(name)) for name in stored.made}
    labels = []
    for name, label in stored.labels.items():
        rows = max(SUMMARIZED_NUMBERS // max(label.numel(), 1), 1)
        first = np.load(stored.file_of(name), mmap_mode="r")[:rows]
        labels.append(Labels.of(torch.tensor(first), name))
    return _catalog(columns, tuple(labels))


def catalog_of_schema(schema: Mapping[str, Any], labels: tuple[Labels, ...]) -> Catalog:
    """The inputs that a model was trained on."""
    entries = [{"field": f, "integers": f.get("type") == "INTEGERS"} for f in schema["inputs"]]
    columns = {column.name: column for column in map(Column.of_entry, entries)}
    for name, column in columns.items():
        if any(source.endswith(":mask") for source in column.sources):
            columns[name] = replace(column, dtype=made_dtype(name))
    padded = {name: encoding["length"] for name, encoding in padded_columns(schema).items()}
    labels = tuple(replace(label, size=padded.get(label.name, label.size)) for label in labels)
    return replace(_catalog(columns, labels), padded=padded)


def _catalog(columns: dict[str, Column], labels: tuple[Labels, ...]) -> Catalog:
    is_all = list(columns) == [FEATURES]
    return Catalog(columns[FEATURES], {}, labels) if is_all else Catalog(None, columns, labels)
