"""Turns the data of an estimator's call into flags for a command, and a way to call the model."""

import math
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn
from torch.utils.data import DataLoader, Dataset

from podring import _tracing
from podring._batches import Splitter
from podring._checkpoint import Checkpoint
from podring._context import current_context
from podring._data import Stored, store
from podring._errors import PodringError
from podring._glance import WINDOWS, catalog_at, catalog_of, catalog_of_schema, resizing_flags
from podring._job import Job
from podring._options import DataOptions
from podring._padding import pad, padded_columns, schema_after
from podring._preprocessing import Normalization
from podring._tables import inputs_of, is_table, listed, require_columns, write_table
from podring._tracing import Catalog, Column, Labels, Signature
from podring._tracing.catalog import FEATURES

SIZES = {"resize", "center_crop", "random_resized_crop"}

Schema = dict[str, Any]  # That of proto/schema.proto, as JSON.


@dataclass(frozen=True)
class Source:
    """Data as a command takes it."""

    flags: dict[str, Any]
    signature: Signature
    schema: Schema | None
    normalization: Normalization | None
    stored: Stored | None = None
    uri: str = ""  # For this process, where a pod may have another.


class Sources:
    """Remembers how the model was trained, so that all later data reaches it in the same way."""

    def __init__(self, model: nn.Module, loss: Any, config: object) -> None:
        self.normalization: Normalization | None = None
        self.schema: Schema | None = None
        self.class_order: str | None = None  # For --class-order, if it was trained on a URI.
        self._model = model
        self._loss = loss
        self._config = config
        self._last: Source | None = None

    def open(
        self,
        job: Job,
        data: object,
        batch_size: int,
        options: dict[str, Any],
        *,
        training: bool = False,
        labelled: bool = True,
        keep_cols: Sequence[str] = (),
        validation_data: object = None,
    ) -> Source:
        """Takes the DataOptions out of `options`."""
        reading = {key: options.pop(key) for key in DataOptions.__annotations__ if key in options}
        if reading and not is_uri_or_table(data):
            raise PodringError(
                f"{', '.join(reading)} is for a URI or a table, not for arrays or loaders"
            )
        if is_table(data):
            require_columns(data, "keep_cols", keep_cols)
            for keyword in ("feature_cols", "label_cols") if labelled else ("feature_cols",):
                require_columns(data, keyword, listed(reading.get(keyword, ())))
        wanted = None
        if "label_cols" in reading:
            labels = listed(reading.pop("label_cols"))
            trained = self._as_trained("labels", labels).values()
            reading["label_column"] = [name for names in trained for name in names] or labels
        if "feature_cols" in reading:
            features = listed(reading.pop("feature_cols"))
            reading["inputs"] = (
                reading.get("inputs")
                or self._as_trained("inputs", features)
                or inputs_of(features, _tracing.Parameters(self._model))
            )
            if "label_column" in reading and "schema" not in reading:
                wanted = [*features, *listed(reading["label_column"]), *keep_cols]
        if reading.keys() & set(WINDOWS) or (self.schema or {}).get("windowing"):
            wanted = None  # The columns of the time and the id are needed too.
        if reading.get("target", "") not in ("", "class", "numbers", "input"):
            raise PodringError(
                f"target must be 'class', 'numbers' or 'input', not {reading['target']!r}"
            )
        stored = None
        if is_uri_or_table(data):
            delivered, uri = self._locate(job, data, wanted)
            validation, here = self._locate(job, validation_data, None)
            reading["validation_data"] = here or None
            if "random_resized_crop" in options:
                reading["random_resized_crop"] = options.pop("random_resized_crop")
        else:
            splits = [self._store(job, data, batch_size, training=training, labelled=labelled)]
            if validation_data is not None:
                splits.append(self._store(job, validation_data, splits[0].batch_size or batch_size))
            stored, *others = pad(splits, self._model, self.schema)
            delivered = uri = job.deliver(stored.folder)
            validation = job.deliver(others[0].folder) if others else ""
        try:
            with _tracing.preserved(self._model, large_weights=True):
                source = self._of(uri, stored) if stored else self._at(uri, _as_flags(reading))
        except _tracing.TraceError as error:
            raise PodringError(str(error)) from error
        source.flags.update(data=delivered, validation_data=validation or None)
        self._last = source = replace(source, uri=uri)
        return source

    def learn(self, source: Source, trained: Checkpoint) -> None:
        """Takes what a fit on this source came to."""
        # Real numbers may have been scaled in any way, which says nothing of a file's.
        if source.stored is None or source.stored.whole:
            self.normalization = trained.normalization
        if source.stored is None:
            self.schema, self.class_order = trained.schema, trained.class_order
        elif self.schema is None:
            self.schema = schema_after(source.stored, (trained.schema or {})["inputs"])

    def restore(self, saved: Checkpoint) -> None:
        self.normalization, self.schema = saved.normalization, saved.schema
        self.class_order = saved.class_order
        if saved.schema is not None:
            self._last = None

    def _as_trained(self, role: str, columns: list[str]) -> dict[str, list[str]]:
        """The columns of each field, if training took just these, in whatever order."""
        fields = (self.schema or {}).get(role, ())
        trained = {field.get("name", ""): field.get("columns", []) for field in fields}
        same = {name for names in trained.values() for name in names} == set(columns)
        return trained if same else {}

    def _store(
        self,
        job: Job,
        data: object,
        batch_size: int,
        *,
        training: bool = False,
        labelled: bool = True,
    ) -> Stored:
        if callable(data):
            data = data(self._config, batch_size)
        splitter = Splitter(
            _tracing.Parameters(self._model),
            self._loss,
            labelled or isinstance(data, DataLoader | Dataset),
            None if labelled else self._known_inputs(),
            expects_lists=bool(padded_columns(self.schema)),
        )
        return store(data, Path(tempfile.mkdtemp(dir=job.folder)), splitter, training=training)

    def _known_inputs(self) -> int | None:
        """How many the data has given the model before, without the masks that podring made."""
        if self._last is not None and self._last.stored is not None:
            return len(self._last.stored.inputs) - len(self._last.stored.made)
        if self._last is not None:
            signature = self._last.signature
            sources = [signature.columns.get(name) for name in signature.inputs]
        else:
            sources = [field.get("columns") for field in (self.schema or {}).get("inputs", ())]
        given = [of for of in sources if not (of and of[0].endswith((":mask", ":length")))]
        return len(given) or None

    def _locate(self, job: Job, table: object, wanted: list[str] | None) -> tuple[str, str]:
        """Where the executors find a table, and where it is here. Empty for None."""
        if not is_table(table):
            uri = os.fspath(table) if isinstance(table, str | os.PathLike) else ""
            return uri, uri
        folder = Path(tempfile.mkdtemp(dir=job.folder))
        write_table(table, folder / "table.parquet", wanted)
        return job.deliver(folder), str(folder)

    def _of(self, uri: str, stored: Stored) -> Source:
        trained = {field["name"]: field for field in (self.schema or {}).get("inputs", ())}
        if len(trained) == len(stored.inputs) == 1:
            trained = dict(zip(stored.inputs, trained.values(), strict=True))
        catalog = catalog_of(stored, trained)
        padded_label = bool(stored.pads.keys() & stored.labels.keys())
        signature = self._aimed(
            "", replace(self._bind(catalog), padded_label=padded_label), catalog
        )
        inputs = [
            {
                "name": name,
                "columns": signature.columns.get(name),
                "normalization": trained.get(name, {}).get("normalization"),
            }
            for name in signature.inputs
        ]
        # Fractions for a model of pixels are pixels that have been scaled already.
        normalization = self.normalization
        if not (normalization and (stored.whole or normalization.get("divisor") == 1)):
            normalization = {"kind": "NONE"}
        flags = {"data": uri, "shape": stored.shape, "label_column": stored.label_column}
        return Source(flags, signature, {"inputs": inputs}, normalization, stored)

    def _at(self, uri: str, reading: dict[str, Any]) -> Source:
        last, schema = self._last, self.schema
        reshaped = bool(reading.keys() & {"shape", *SIZES})
        if reshaped and schema:
            schema = schema | {"inputs": [field | {"dims": None} for field in schema["inputs"]]}
        trained = [field["name"] for field in schema["inputs"]] if schema else None
        # Arrays may have given the inputs other names than training did.
        is_stale = trained and last and list(last.signature.inputs) != trained
        anew = reshaped or (not schema and reading.keys() & {"input", "ignore_columns"})
        # Lists are padded as in training, or else as these need, whatever the last data held.
        is_padded = last and (last.signature.encodings or (last.stored and last.stored.pads))
        last = None if anew or is_stale or is_padded else last
        if self._last is not None and self._last.flags.get("target"):
            reading.setdefault("target", self._last.flags["target"])
        labels = [c for label in (schema or {}).get("labels", ()) for c in label.get("columns", ())]
        catalog = self._glance(
            uri, reading, labels, needs_inputs=bool(anew) or not (last or schema)
        )
        if last is not None:
            signature = last.signature
            schema = schema or last.schema
        else:
            known = catalog_of_schema(schema, catalog.labels) if schema and not anew else catalog
            signature, catalog = self._bind(known), replace(catalog, labels=known.labels)
        signature = self._aimed(reading.get("target", ""), signature, catalog)
        flags = {"data": uri, "class_order": self.class_order, **reading}
        return Source(flags, signature, schema, self.normalization)

    def _glance(
        self, uri: str, reading: dict[str, Any], labels: list[str], *, needs_inputs: bool
    ) -> Catalog:
        """`labels` are the columns that training took its labels from."""
        given = _catalog_of_shape(reading["shape"]) if "shape" in reading else None
        needed = needs_inputs and given is None
        # The pods' server may take long to prove out of reach from here.
        if not needed and current_context().launch.on_kubernetes and "://" in uri:
            return given or Catalog()
        windowing = (self.schema or {}).get("windowing") or {}
        trained = {key: windowing.get(key) or None for key in WINDOWS}
        if not reading.keys() & SIZES:
            trained |= resizing_flags((self.schema or {}).get("resizing") or {})
        try:
            return catalog_at(uri, {"label_column": ",".join(labels) or None} | trained | reading)
        except PodringError as error:
            if needed:
                raise PodringError(f"{error}; or give its shape, as in shape='1x28x28'") from None
        # The executors say what is wrong, or that labels would have fitted.
        return given or Catalog()

    def _bind(self, catalog: Catalog) -> Signature:
        return _tracing.bind(self._model, catalog, has_loss=self._loss is not None)

    def _aimed(self, aim: str, signature: Signature, catalog: Catalog) -> Signature:
        """Data without labels gets the targets of the last data."""
        labels = catalog.labels
        if not labels and (labels := self._padded_labels(signature)):
            signature = replace(signature, padded_label=True)
        if labels or aim or self._last is None:
            return _tracing.with_targets(aim.upper(), self._model, self._loss, signature, labels)
        last = self._last.signature
        return replace(
            signature,
            target_parameters=last.target_parameters,
            targets=(signature.sample,) if last.targets_input else last.targets,
            label_names=last.label_names,
        )

    def _padded_labels(self, signature: Signature) -> tuple[Labels, ...]:
        """Those of earlier data. If there was one for each token, they follow the new length."""
        lists = padded_columns(self.schema).values()
        sizes = [encoding["length"] for encoding in lists if encoding["source"].get("label")]
        if self._last is not None and self._last.signature.padded_label:
            size, tokens = (
                self._last.signature.targets[0].numel(),
                self._last.signature.sample.numel(),
            )
        elif self.schema and sizes:
            size, tokens = sizes[0], math.prod(map(int, self.schema["inputs"][0]["dims"]))
        else:
            return ()
        return (Labels(signature.sample.numel() if size == tokens else size, whole=True),)


def is_uri_or_table(data: object) -> bool:
    return isinstance(data, str | os.PathLike) or is_table(data)


def _as_flags(reading: dict[str, Any]) -> dict[str, Any]:
    flags = dict(reading)
    for key in flags.keys() & {"label_column", "ignore_columns", "categorical"}:
        flags[key] = (
            ",".join(listed(flags[key])) if isinstance(flags[key], list | tuple) else flags[key]
        )
    if inputs := flags.pop("inputs", None):
        if not isinstance(inputs, Mapping):
            raise PodringError("inputs must be such as {'parameter': ['column', ...]}")
        flags["input"] = [f"{name}={','.join(listed(columns))}" for name, columns in inputs.items()]
    return flags


def _catalog_of_shape(shape: object) -> Catalog:
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){0,2}", str(shape)):
        raise PodringError(f"shape needs sizes such as '784' or '3x32x32', not {shape!r}")
    dims = tuple(map(int, str(shape).split("x")))
    return Catalog(Column(FEATURES, (1, *dims) if len(dims) == 2 else dims))
