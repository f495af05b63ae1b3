"""Keras's own files, with what else training goes on from."""

from __future__ import annotations

import contextlib
import importlib
import json
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras

from podring import _tracing
from podring._errors import (
    InputError,
    MissingFileError,
    warn,
)
from podring._protocol import Json

# Beside Keras's own contents, a saved file has what else training goes on from under this name.
RECORD = "podring.json"
RECORD_VERSION = 1
# Keras does not restore an optimizer from an HDF5 file, so its variables are in this group too.
OPTIMIZER_GROUP = "podring_optimizer"


def write_model(model: Any, record: Json, path: Path) -> None:
    """The file appears whole or not at all."""
    suffix = next((s for s in (".weights.h5", ".h5", ".hdf5") if path.name.endswith(s)), ".keras")
    with tempfile.TemporaryDirectory(prefix=".podring-", dir=path.parent) as folder:
        file = Path(folder, f"model{suffix}")
        if suffix == ".weights.h5":
            model.save_weights(file)
        else:
            _save_whole(model, file)
        if suffix == ".keras":
            with zipfile.ZipFile(file, "a") as archive:
                archive.writestr(RECORD, json.dumps(record))
        else:
            # Keras's HDF5 has its own account of compile, which loses the metrics' names.
            record = record | {"compile": model.get_compile_config() if model.compiled else None}
            with _h5py().File(file, "a") as contents:
                contents.attrs[RECORD] = json.dumps(record)
                if suffix != ".weights.h5":
                    for number, variable in enumerate(_optimizer_variables(model)):
                        contents[f"{OPTIMIZER_GROUP}/{number}"] = variable.numpy()
        file.replace(path)


def _save_whole(model: Any, file: Path) -> None:
    """To write HDF5, Keras takes the optimizer out of the model's own record of `compile`."""
    compiled = model._compile_config.config if model.compiled else {}
    before = dict(compiled)
    try:
        model.save(file)
    finally:
        compiled.update(before)


def model_in(path: Path, custom_objects: Mapping[str, Any] | None, *, compiled: bool) -> Any:
    """The model of a file. Its optimizer's state is left for `load`."""
    with keras_file(path) as file, keras.saving.custom_object_scope(custom_objects or {}):
        settings = record_in(file).get("compile") if compiled else None
        try:
            model = keras.saving.load_model(file, compile=compiled and not settings)
            if settings:
                model.compile_from_config(settings)
            elif model.compiled and file.suffix == ".h5":
                # Keras has built this optimizer for no variables.
                model.optimizer = type(model.optimizer).from_config(model.optimizer.get_config())
        except Exception as error:
            raise InputError(f"Keras cannot load {path}: {_tracing.describe(error)}") from error
    return model


@contextlib.contextmanager
def keras_file(path: Path) -> Iterator[Path]:
    """The file under a name by which Keras knows its format."""
    if not path.exists():
        raise MissingFileError(f"{path} does not exist")
    if path.is_file() and _h5py().is_hdf5(path):
        with _h5py().File(path) as contents:
            is_legacy = "model_weights" in contents or "layer_names" in contents.attrs
        suffix = ".h5" if is_legacy else ".weights.h5"
    elif zipfile.is_zipfile(path) and zipfile.Path(path, "config.json").exists():
        suffix = ".keras"
    else:
        raise InputError(f"{path} is damaged, or is no .keras or .h5 file")
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, f"model{suffix}")).symlink_to(path)
        yield link


def record_in(file: Path) -> Json:
    text = "{}"
    if _h5py().is_hdf5(file):
        with _h5py().File(file) as contents:
            text = contents.attrs.get(RECORD, text)
    elif zipfile.is_zipfile(file) and (member := zipfile.Path(file, RECORD)).exists():
        text = member.read_text()
    record: Json = json.loads(text)
    if record.get("version", RECORD_VERSION) > RECORD_VERSION:
        raise InputError(f"{file.resolve()} was saved by a newer podring; upgrade this one")
    return record


def read_variables(model: Any, file: Path, name: Path) -> None:
    """Sets those of the model and of its optimizer, or none. `file` comes from keras_file."""
    slots = _optimizer_variables(model)
    before = [(variable, variable.numpy().copy()) for variable in (*model.weights, *slots)]
    try:
        model.load_weights(file)
    except Exception as error:
        for variable, value in before:
            variable.assign(value)
        raise InputError(f"{name} is of another model: {_tracing.describe(error)}") from error
    if file.name != "model.h5" or not slots:
        return
    with _h5py().File(file) as contents:
        group = contents.get(OPTIMIZER_GROUP, {})
        saved = [group[str(number)][()] for number in range(len(group))]
    if [value.shape for value in saved] == [tuple(slot.shape) for slot in slots]:
        model.optimizer.set_weights(saved)
    else:
        warn(f"{name} has no state for this optimizer, which keeps its own")


def _optimizer_variables(model: Any) -> list[Any]:
    """Keras skips the saved state of an optimizer that is not built, so this builds it."""
    if (optimizer := getattr(model, "optimizer", None)) is None:
        return []
    if not optimizer.built:
        optimizer.build(model.trainable_variables)
    return list(optimizer.variables)


def _h5py() -> Any:
    return importlib.import_module("h5py")  # Keras requires it.
