"""Turns an estimator's data into options for the driver, and a way to call the model."""

import math
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import nn
from torch.utils.data import DataLoader, Dataset

from podring import _tracing
from podring._batches import Splitter
from podring._checkpoint import Checkpoint
from podring._context import Context
from podring._data import Stored, contents_of, store
from podring._errors import InputError, PodringError
from podring._fingerprint import fingerprint
from podring._glance import WINDOWS, catalog_at, catalog_of, catalog_of_schema, resizing_options
from podring._graphs import Tracer
from podring._options import DataOptions, listed
from podring._padding import pad, padded_columns, schema_after
from podring._preprocessing import Normalization
from podring._spark import runs_here, write_frame
from podring._tables import inputs_of, is_spark, is_table, require_columns, selected, write_table
from podring._tracing import Catalog, Column, Labels, Signature
from podring._tracing.catalog import FEATURES

SPLITS = ("data", "validation_data")
SIZES = {"resize", "center_crop", "random_resized_crop"}

Schema = dict[str, Any]  # That of proto/schema.proto, as JSON.


@dataclass(frozen=True)
class Source:
    """Data as the driver takes it."""

    options: dict[str, Any]  # For a Data.
    signature: Signature
    schema: Schema | None
    normalization: Normalization | None
    stored: Stored | None = None


@dataclass(frozen=True)
class Call:
    """What one call of an estimator works with."""

    context: Context
    tracer: Tracer
    training: bool = False
    labelled: bool = True


class Sources:
    """Remembers how the model was trained, so that all later data reaches it in the same way."""

    def __init__(self, model: nn.Module, loss: Any, config: object) -> None:
        self.normalization: Normalization | None = None
        self.schema: Schema | None = None
        self.class_order: str | None = None  # If it was trained on a URI.
        self.model = model
        self.loss = loss
        self._config = config
        self._last: Source | None = None
        self._first_uri: object = None  # Whose usual reading gave it its schema.

    def open(
        self,
        call: Call,
        data: object,
        batch_size: int,
        options: dict[str, Any],
        *,
        keep_cols: Sequence[str] = (),
        validation_data: object = None,
    ) -> Source:
        """Takes the DataOptions out of `options`."""
        reading = {key: options.pop(key) for key in DataOptions.__annotations__ if key in options}
        if reading and not is_uri_or_table(data):
            raise InputError(
                f"{', '.join(reading)} is for a URI or a table, not for arrays or loaders"
            )
        if is_table(data):
            require_columns(data, "keep_cols", keep_cols)
            for keyword in ("feature_cols", "label_cols") if call.labelled else ("feature_cols",):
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
                or inputs_of(features, _tracing.Parameters(self.model))
            )
            if "label_column" in reading and "schema" not in reading:
                wanted = [*features, *listed(reading["label_column"]), *keep_cols]
        if reading.keys() & set(WINDOWS) or (self.schema or {}).get("windowing"):
            wanted = None  # The columns of the time and the id are needed too.
        if reading.get("target", "") not in ("", "class", "numbers", "input"):
            raise InputError(
                f"target must be 'class', 'numbers' or 'input', not {reading['target']!r}"
            )
        if is_uri_or_table(data):
            uri, here = _locate(call, data, "data", wanted)
            validation, reading["validation_data"] = _locate(
                call, validation_data, "validation_data", wanted
            )
            for name in reading.keys() & {"schema", "image_folder"}:
                reading[name] = anchored(call.context, reading[name])
            source = self._at(call, here, reading, options.get("random_resized_crop"))
        else:
            (uri, stored), *others = self._store(call, data, validation_data, batch_size)
            source, validation = self._of(call, stored), others[0][0] if others else None
        source.options.update(uri=uri, validation_data=validation)
        self._last = source
        return source

    def learn(self, source: Source, normalization: Normalization, schema: Schema) -> None:
        """Takes what a fit on this source came to."""
        # Real numbers may have been scaled in any way, which says nothing of a file's.
        if source.stored is None or source.stored.whole:
            self.normalization = normalization
        if source.stored is None:
            self.schema = self.schema if schema == self.schema else schema
            self.class_order = (source.options["class_order"] or "number").lower()
        elif self.schema is None:
            self.schema = schema_after(source.stored, schema["inputs"])

    def restore(self, saved: Checkpoint) -> None:
        self.normalization, self.schema = saved.normalization, saved.schema
        self.class_order, self._first_uri = saved.class_order, None
        if saved.schema is not None:
            self._last = None

    def _as_trained(self, role: str, columns: list[str]) -> dict[str, list[str]]:
        """The columns of each field, if training took just these, in whatever order."""
        fields = (self.schema or {}).get(role, ())
        trained = {field.get("name", ""): field.get("columns", []) for field in fields}
        same = {name for names in trained.values() for name in names} == set(columns)
        return trained if same else {}

    def _store(
        self, call: Call, data: object, validation_data: object, batch_size: int
    ) -> list[tuple[str, Stored]]:
        """Each split with its URI. Arrays that the session has already are not stored again."""
        context = call.context
        splits: list[tuple[Any, Splitter]] = []
        for given in (data, validation_data) if validation_data is not None else (data,):
            first_size = getattr(splits[0][0], "batch_size", None) if splits else None
            made = given(self._config, first_size or batch_size) if callable(given) else given
            splitter = Splitter(
                _tracing.Parameters(self.model),
                self.loss,
                call.labelled or isinstance(made, DataLoader | Dataset),
                None if call.labelled else self._known_inputs(),
                expects_lists=bool(padded_columns(self.schema)),
            )
            splits.append((made, splitter))
        contents = [contents_of(made) for made, _ in splits]
        keys = []
        if all(each is not None for each in contents):
            whole = fingerprint((contents, [splitter for _, splitter in splits]))
            keys = [whole + bytes([number]) for number in range(len(splits))]
        known = [context.datasets.find(key, training=call.training) for key in keys]
        if known and all(known):
            return [(dataset.uri, stored) for dataset, stored in filter(None, known)]

        work = context.session.new_folder()
        try:
            stored = [
                store(made, work / str(n), splitter, training=call.training and n == 0)
                for n, (made, splitter) in enumerate(splits)
            ]
            stored = pad(stored, self.model, self.schema)
            # Padding depends on the model too.
            keys = [] if any(split.pads for split in stored) else keys
            return [
                _keep(call, split, name, next(iter(keys[n:]), None))
                for n, (split, name) in enumerate(zip(stored, SPLITS, strict=False))
            ]
        finally:
            shutil.rmtree(work)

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

    def _of(self, call: Call, stored: Stored) -> Source:
        trained = {field["name"]: field for field in (self.schema or {}).get("inputs", ())}
        if len(trained) == len(stored.inputs) == 1:
            trained = dict(zip(stored.inputs, trained.values(), strict=True))
        catalog = catalog_of(stored, trained)
        padded_label = bool(stored.pads.keys() & stored.labels.keys())
        bound = replace(self._bind(call, catalog), padded_label=padded_label)
        signature = self._aimed(call, "", bound, catalog)
        inputs = [
            {
                "name": name,
                "columns": list(signature.columns.get(name, ())),
                "normalization": trained.get(name, {}).get("normalization"),
            }
            for name in signature.inputs
        ]
        # Fractions for a model of pixels are pixels that have been scaled already.
        normalization = self.normalization
        if not (normalization and (stored.whole or normalization.get("divisor") == 1)):
            normalization = {"kind": "NONE"}
        options = {"shape": stored.shape, "label_column": stored.label_column}
        return Source(options, signature, {"inputs": inputs}, normalization, stored)

    def _at(self, call: Call, uri: Any, given: dict[str, Any], crop: int | None) -> Source:
        last, schema = self._last, self.schema
        reading = given | ({"random_resized_crop": crop} if crop else {})
        reshaped = bool(reading.keys() & {"shape", *SIZES})
        if reshaped and schema:
            schema = schema | {"inputs": [field | {"dims": None} for field in schema["inputs"]]}
        trained = [field["name"] for field in schema["inputs"]] if schema else None
        # Arrays may have given the inputs other names than training did.
        is_stale = trained and last and list(last.signature.inputs) != trained
        anew = reshaped or (not schema and reading.keys() & {"inputs", "ignore_columns"})
        # Lists are padded as in training, or else as these need, whatever the last data held.
        is_padded = last and (last.signature.encodings or (last.stored and last.stored.pads))
        last = None if anew or is_stale or is_padded else last
        if self._last is not None and self._last.options.get("target"):
            reading.setdefault("target", self._last.options["target"])
        labels = [c for label in (schema or {}).get("labels", ()) for c in label.get("columns", ())]
        needs_inputs = bool(anew) or not (last or schema)
        if self.schema is None:
            self._first_uri = None if given.keys() & {"label_column", "class_order"} else uri
        # Asked for in the same words as then, it need not be read again.
        as_at_first = uri == self._first_uri
        catalog = self._glance(call, uri, reading, [] if as_at_first else labels, needs_inputs)
        if as_at_first and labels not in ([], list(catalog.label_columns)):
            catalog = self._glance(call, uri, reading, labels, needs_inputs)
        if last is not None:
            signature = last.signature
            schema = schema or last.schema
        else:
            known = catalog_of_schema(schema, catalog.labels) if schema and not anew else catalog
            signature, catalog = self._bind(call, known), replace(catalog, labels=known.labels)
        signature = self._aimed(call, reading.get("target", ""), signature, catalog)
        reading.pop("random_resized_crop", None)
        order = None if as_at_first else self.class_order
        return Source({"class_order": order, **reading}, signature, schema, self.normalization)

    def _glance(
        self,
        call: Call,
        uri: str,
        reading: dict[str, Any],
        labels: list[str],
        needs_inputs: bool,
    ) -> Catalog:
        """`labels` are the columns that training took its labels from."""
        given = _catalog_of_shape(reading["shape"]) if "shape" in reading else None
        needed = needs_inputs and given is None
        # The pods' server may take long to prove out of reach from here.
        session = call.context.session
        if not needed and session.opened.on_kubernetes and "://" in uri:
            return given or Catalog()
        windowing = (self.schema or {}).get("windowing") or {}
        trained = {key: windowing.get(key) or None for key in WINDOWS}
        if not reading.keys() & SIZES:
            trained |= resizing_options((self.schema or {}).get("resizing") or {})
        try:
            return catalog_at(session, uri, {"label_column": labels or None} | trained | reading)
        except PodringError as error:
            if needed:
                fix = "; or give its shape, as in shape='1x28x28'"
                raise type(error)(f"{error}{fix * session.opened.on_kubernetes}") from None
        # The executors say what is wrong, or that labels would have fitted.
        return given or Catalog()

    def _bind(self, call: Call, catalog: Catalog) -> Signature:
        return call.tracer.ask(
            catalog, lambda: _tracing.bind(self.model, catalog, has_loss=self.loss is not None)
        )

    def _aimed(self, call: Call, aim: str, signature: Signature, catalog: Catalog) -> Signature:
        """Data without labels gets the targets of the last data."""
        labels = catalog.labels
        if not labels and (labels := self._padded_labels(signature)):
            signature = replace(signature, padded_label=True)
        if labels or aim or self._last is None:
            return call.tracer.ask(
                (aim, signature, labels),
                lambda: _tracing.with_targets(
                    aim.upper(), self.model, self.loss, signature, labels
                ),
            )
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


def anchored(context: Context, uri: str | os.PathLike[str]) -> str:
    """The driver has the working folder that this process had then. A pod has its own."""
    text = os.fspath(uri)
    stays = "://" in text or text in ("", "none") or context.session.opened.on_kubernetes
    return text if stays else os.path.abspath(text)  # noqa: PTH100


def _locate(
    call: Call, data: object, name: str, wanted: list[str] | None
) -> tuple[str | None, str | None]:
    """Where the executors find a URI or a table, and where it is here."""
    context = call.context
    if not is_table(data):
        uri = anchored(context, data) if isinstance(data, str | os.PathLike) else None
        return uri, uri
    table = selected(data, wanted)
    if is_spark(table):
        folder, key = write_frame(table, context.session), None
        if not runs_here(table):
            return str(folder), str(folder)
    else:
        key = fingerprint(table)
        if known := context.datasets.find(key, training=call.training):
            return known[0].uri, str(known[0].folder)
        folder = context.session.new_folder()
        write_table(table, folder / "table.parquet")
    dataset = context.datasets.add(folder, name, training=call.training)
    if key is not None:
        context.datasets.remember(key, dataset)
    return dataset.uri, str(dataset.folder)


def _keep(call: Call, stored: Stored, name: str, key: bytes | None) -> tuple[str, Stored]:
    datasets = call.context.datasets
    folder = stored.folder.replace(call.context.session.new_folder())
    dataset = datasets.add(folder, name, training=call.training)
    stored = replace(stored, folder=dataset.folder)
    if key is not None:
        datasets.remember(key, dataset, stored)
    return dataset.uri, stored


def _catalog_of_shape(shape: object) -> Catalog:
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){0,2}", str(shape)):
        raise InputError(f"shape needs sizes such as '784' or '3x32x32', not {shape!r}")
    dims = tuple(map(int, str(shape).split("x")))
    return Catalog(Column(FEATURES, (1, *dims) if len(dims) == 2 else dims))
