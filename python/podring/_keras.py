"""Trains, evaluates and runs a Keras 3 model, by way of a PyTorch module that mirrors it."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import math
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, Unpack

import keras
import numpy as np

from podring import _tracing
from podring._checkpoint import Checkpoint
from podring._context import Context
from podring._data import Stored
from podring._errors import (
    ExistingFileError,
    InputError,
    MissingFileError,
    PodringError,
    local_path,
    warn,
)
from podring._estimator import (
    DEFAULT_BATCH_SIZE,
    Estimator,
    StrPath,
    _as_list,
    _predict,
    prepare_folder,
)
from podring._keras_callbacks import KerasCallbacks
from podring._optimizing import Optimizing, Position
from podring._options import DataOptions, checked
from podring._preprocessing import by_input
from podring._protocol import Json, Message
from podring._sources import Source, Sources
from podring._tracing import Parameters
from podring._tracing.catalog import FEATURES
from podring._tracing.keras_loss import BINARY, CATEGORICAL, SPARSE
from podring._tracing.keras_training import KerasTraining
from podring._training import Figures

# The metrics that executors count, by the kind of output for which they give Keras's figure.
COUNTED_FOR_ANY = {keras.metrics.MeanAbsoluteError: "mae", keras.metrics.MeanSquaredError: "mse"}
COUNTED_FOR_ONE_NUMBER = COUNTED_FOR_ANY | {
    keras.metrics.AUC: "auc",
    keras.metrics.BinaryAccuracy: "accuracy",
    keras.metrics.Precision: "precision",
    keras.metrics.Recall: "recall",
    keras.metrics.RootMeanSquaredError: "rmse",
}
COUNTED_FOR_CLASSES = {
    keras.metrics.CategoricalAccuracy: "accuracy",
    keras.metrics.SparseCategoricalAccuracy: "accuracy",
    keras.metrics.SparseTopKCategoricalAccuracy: "top5",
}
# Beside Keras's own contents, a saved file has what else training goes on from under this name.
RECORD = "podring.json"
RECORD_VERSION = 1
# Keras does not restore an optimizer from an HDF5 file, so its variables are in this group too.
OPTIMIZER_GROUP = "podring_optimizer"


@dataclass(frozen=True)
class CompiledMetric:
    name: str  # As in Keras's logs.
    counted_as: str  # The executors' name for it, if they count it.
    direction: str | None  # "up" or "down", for a better value.


class KerasEstimator(Estimator):
    """Holds the user's own Keras model, and updates it and its optimizer in place.

    Each call starts from the model as it is then. Data is as for a PyTorch model, or a batched
    tf.data.Dataset or PyDataset, of which one pass is stored.
    """

    _usual_normalization = {"kind": "NONE"}  # noqa: RUF012

    def __init__(self) -> None:
        """Use Estimator.from_keras."""
        super().__init__()
        self._model: Any = None
        self._config: Any = {}
        self._mirror: KerasTraining | None = None
        self._mirrored_settings: Json = {}
        self._written: list[Any] = []  # The weights that the executors last gave the model.

    @classmethod
    def create(
        cls,
        model: Any,
        *,
        config: Any = None,
        model_dir: StrPath | None = None,
        overwrite: bool = False,
        workers_per_node: int = 1,
        **others: object,
    ) -> Self:
        """`model` is a compiled model or its creator. The options are as in from_torch."""
        if others:
            raise InputError(
                f"{min(others)} is no option of from_keras, which takes config, model_dir, "
                "overwrite and workers_per_node; the optimizer, loss and metrics are compile's"
            )
        self = cls()
        self._config = {} if config is None else config
        self._place(model_dir, overwrite, workers_per_node)
        self._adopt(made_model(model, self._config))
        return self

    def evaluate(
        self, data: object, batch_size: int = DEFAULT_BATCH_SIZE, **options: Unpack[DataOptions]
    ) -> Figures:
        """Returns num_samples, val_loss, and each of compile's metrics under Keras's name."""
        given = checked(options, DataOptions.__annotations__)
        _refuse_separate_targets("evaluate", batch_size)
        self._require_compiled("evaluate")
        with self._calling() as context:
            source, call = self._prepare_to_apply(context, data, batch_size, given)
            wanted = self._counted_metrics(context, counts=True)
            scores = context.session.call("evaluate", call | {"metrics": wanted}).scores
            counted = {"accuracy": scores.accuracy, **scores.metrics}
            values = {m.name: counted.get(m.counted_as, math.nan) for m in self._compiled_metrics()}
            figures = {name: value for name, value in values.items() if not math.isnan(value)}
            lacking = [name for name in values if name not in figures]
            if lacking and source.stored is not None and source.stored.labels:
                figures = self._measure(_predict(context, call), source.stored) | figures
            elif lacking:
                warn(f"{', '.join(lacking)} is left out: it needs the targets as arrays")
        return {"num_samples": scores.samples, "val_loss": scores.loss} | figures

    def get_model(self, *, raw_input: bool | None = False) -> Any:
        """The Keras model itself, not a copy."""
        model = self._required_model()
        if raw_input is not None and by_input(self._sources.normalization, self._sources.schema):
            if raw_input:
                raise InputError(
                    "podring cannot put its normalization into a Keras model; train with "
                    "normalize='none', and give the model a Normalization or Rescaling layer"
                )
            warn("the model takes normalized values, as podring gave it in training")
        return model

    def get_state_dict(self) -> dict[str, Any]:
        raise InputError("a Keras model has no state_dict; use save, or get_model().get_weights()")

    def save(self, model_path: StrPath, entire: bool = True, *, overwrite: bool = False) -> str:
        """Writes a file for Keras's load_model, with all that training goes on from.

        A name that ends in .h5 gives HDF5, and any other Keras's own format. It replaces an earlier
        file of `save`, and any other file only with `overwrite`.
        """
        path, model = local_path("model_path", model_path), self._required_model()
        if not overwrite and path.is_file() and path.stat().st_size and not _record_in(path):
            raise ExistingFileError(
                f"{path} exists, and save did not write it; pass overwrite=True, or another path"
            )
        prepare_folder("model_path", path.parent)
        try:
            _write(model, self._record(), path)
        except (NotImplementedError, OSError, TypeError, ValueError) as error:
            raise PodringError(f"cannot save {path}: {_tracing.describe(error)}") from error
        return str(model_path)

    def load(self, model_path: StrPath) -> None:
        """Takes the weights and the optimizer's state from a Keras file or an output folder."""
        path, model = local_path("model_path", model_path), self._required_model()
        if path.is_dir() or path.suffix == ".safetensors":
            mirror = self._follow_model()
            super().load(path)
            mirror.write(self._optimizing.position.steps)
            # The old one's scheduler would take the loaded steps a second time.
            self._make_mirror()
            return
        with _keras_file(path) as file:
            record = _record_in(file)
            _read_variables(model, file, path)
        self._take_record(record)

    save_checkpoint = save
    load_checkpoint = load

    def _adopt(self, model: Any) -> None:
        self._model, self._mirror = model, None
        self._follow_model()

    def _required_model(self) -> Any:
        if self._model is None:
            raise InputError("the estimator has no model; give it a model_creator, or call load")
        return self._model

    def _require_compiled(self, method: str) -> None:
        if not self._required_model().compiled:
            raise InputError(f"{method} needs a loss and an optimizer; compile the model first")

    def _follow_model(self) -> KerasTraining:
        """Brings the mirror up to date with whatever the user has done to the model."""
        mirror = self._current_mirror()
        self._optimizing.position = replace(self._optimizing.position, steps=mirror.read())
        return mirror

    def _current_mirror(self) -> KerasTraining:
        """A new one, if the model has been compiled again or has other trainable weights."""
        mirror, settings = self._mirror, _settings_of(self._required_model())
        if mirror is not None and mirror.is_current() and settings == self._mirrored_settings:
            return mirror
        return self._make_mirror()

    def _make_mirror(self) -> KerasTraining:
        record = {} if self._mirror is None else self._record()
        try:
            mirror = self._mirror = KerasTraining(self._model)
        except _tracing.TraceError as error:
            raise InputError(str(error)) from error
        self._mirrored_settings = _settings_of(self._model)
        self._optimizing = Optimizing(mirror.module, mirror.optimizer, mirror.scheduler, "batch")
        self._sources = Sources(mirror.module, mirror.loss, self._config)
        self._take_record(record)
        return mirror

    def _record(self) -> Json:
        """What training goes on from, apart from the model and its optimizer."""
        sources, optimizing = self._sources, self._optimizing
        return {
            "version": RECORD_VERSION,
            "epoch": optimizing.position.epochs,
            "seed": optimizing.seed,
            "plateau": optimizing.plateau,
            "course": optimizing.course,
            "normalization": sources.normalization,
            "class_order": sources.class_order,
            "schema": sources.schema,
        }

    def _take_record(self, record: Json) -> None:
        """A file that Keras wrote has an empty one."""
        optimizing = self._optimizing
        optimizing.position = Position(record.get("epoch", 0))
        optimizing.seed, optimizing.plateau = record.get("seed", 0), record.get("plateau")
        optimizing.course = record.get("course")
        schema = _with_input_names(record.get("schema"), Parameters(self._sources.model).names)
        self._sources.restore(
            Checkpoint({}, record.get("normalization"), record.get("class_order"), schema)
        )

    @contextlib.contextmanager
    def _calling(self) -> Iterator[Context]:
        with super()._calling() as context:
            self._follow_model()
            yield context

    def _fit(
        self,
        data: object,
        epochs: int | None,
        batch_size: int | None,
        validation_data: object,
        callbacks: Sequence[object] | None,
        options: Mapping[str, object],
        check_steps: Callable[[int], None] | None = None,
        initial_epoch: int | None = None,
    ) -> list[Figures]:
        """Keras's callbacks count epochs from `initial_epoch`, or else on from earlier fits."""
        _refuse_separate_targets("fit", epochs)
        self._require_compiled("fit")
        self._current_mirror()  # The metrics depend on its loss.
        earlier = self._optimizing.position.epochs
        first = earlier if initial_epoch is None else initial_epoch
        given = _as_list(callbacks)
        theirs = [each for each in given if isinstance(each, keras.callbacks.Callback)]
        own = [each for each in given if not isinstance(each, keras.callbacks.Callback)]
        validates = validation_data is not None or bool(options.get("validation_split"))
        self._check_metrics(theirs, validates=validates)
        adapter = KerasCallbacks(theirs, self._logs_of, first, earlier)
        hooks = [*own, adapter] if theirs else own
        data, validation_data = readable(data), readable(validation_data)
        figures = super()._fit(
            data, epochs, batch_size, validation_data, hooks, options, check_steps
        )
        if theirs and self._model_dir is not None and not self._has_trained_weights():
            warn("model_dir has the weights from before a callback changed them; call save")
        logs = [adapter.logs.get(epoch["epoch"]) or self._logs_of(epoch) for epoch in figures]
        history = self._model.history = keras.callbacks.History()
        history.set_model(self._model)
        history.on_train_begin()
        for number, epoch in enumerate(logs, first):
            history.on_epoch_end(number, epoch)
        return [own | in_keras for own, in_keras in zip(figures, logs, strict=True)]

    def _prepare_to_apply(
        self, context: Context, data: object, *arguments: Any, **options: Any
    ) -> tuple[Source, Json]:
        return super()._prepare_to_apply(context, readable(data), *arguments, **options)

    def _take_state(self, state: Message, source: Source) -> None:
        super()._take_state(state, source)
        assert self._mirror is not None
        self._mirror.write(self._optimizing.position.steps)
        self._written = self._model.get_weights()

    def _has_trained_weights(self) -> bool:
        pairs = zip(self._model.get_weights(), self._written, strict=False)
        return super()._has_trained_weights() and all(
            np.array_equal(now, then, equal_nan=True) for now, then in pairs
        )

    @property
    def _model_name(self) -> str:
        return f"Keras model {self._model.name}"

    def _own_settings(self) -> Json:
        assert self._mirror is not None
        return dict(self._mirror.settings)

    def _compiled_metrics(self) -> list[CompiledMetric]:
        compiled = self._model._compile_metrics
        if compiled is None:
            return []
        plain, weighted = (
            [metric for metric in keras.tree.flatten(given) if metric is not None]
            for given in (compiled._user_metrics, compiled._user_weighted_metrics)
        )
        # With both kinds, Keras may rename some.
        counted = {} if plain and weighted else self._counted_for_output()
        return [_described(metric, counted) for metric in plain + weighted]

    def _counted_for_output(self) -> dict[Any, str]:
        loss = self._sources.loss
        if loss is None or loss.outputs != 1:
            return {}
        function, outputs = loss.terms[0].function, getattr(self._model, "outputs", None)
        if function in (SPARSE, CATEGORICAL):
            return COUNTED_FOR_CLASSES
        # A subclass of Model does not tell its output's shape.
        is_one_number = outputs[0].shape[1:] in ((), (1,)) if outputs else function == BINARY
        return COUNTED_FOR_ONE_NUMBER if is_one_number else COUNTED_FOR_ANY

    def _counted_metrics(self, context: Context, *, counts: bool) -> Message:
        names = {metric.counted_as for metric in self._compiled_metrics() if counts}
        wanted = sorted(name.upper() for name in names - {""})
        return context.session.message("session.Metrics", {"wanted": wanted})

    def _check_metrics(self, callbacks: Sequence[Any], *, validates: bool) -> None:
        """Tells of the metrics that fit lacks, and prepares the callbacks that monitor others."""
        metrics = {metric.name: metric for metric in self._compiled_metrics()}
        later = [name for name, metric in metrics.items() if not metric.counted_as]
        built_in = (getattr(self._sources.loss, "built_in", None) or {}).get("kind")
        for callback in callbacks:
            monitor = str(getattr(callback, "monitor", ""))
            if (metric := metrics.get(monitor.removeprefix("val_"))) is None:
                continue
            is_in_training = metric.counted_as == "accuracy" and built_in == "CROSS_ENTROPY"
            if not (is_in_training if monitor == metric.name else metric.counted_as):
                fix = f"val_{metric.name}" if metric.counted_as else "val_loss"
                raise InputError(
                    f"{type(callback).__name__} monitors {monitor}, which the executors do not "
                    f"count; monitor {fix}"
                )
            # Keras finds a metric's direction only after it has run that metric itself.
            if getattr(callback, "mode", None) == "auto" and metric.direction:
                callback.mode = "max" if metric.direction == "up" else "min"
        if validates and later:
            warn(f"fit validates by podring's own metrics; only evaluate gives {', '.join(later)}")

    def _logs_of(self, figures: Figures) -> Figures:
        """An epoch's figures under Keras's names."""
        names = {metric.name: metric.counted_as for metric in self._compiled_metrics()}
        logs = {}
        for prefix, split in (("", "train"), ("val_", "val")):
            for name, counted in sorted((names | {"loss": "loss"}).items()):
                if (key := f"{split}_{counted}") in figures:
                    logs[prefix + name] = math.nan if figures[key] is None else figures[key]
        return logs

    def _measure(self, outputs: Mapping[str, Any], stored: Stored) -> Figures:
        """Has Keras compute all of compile's metrics."""
        labels = {name: np.load(stored.file_of(name)) for name in stored.labels}
        # Keras gives a model's outputs, and so its metrics, as the model has arranged them.
        structure = getattr(self._model, "_outputs_struct", None)
        if structure is None:
            structure = 0 if len(outputs) == 1 else list(outputs)
        names = getattr(self._model, "output_names", None) or list(outputs)
        for order in (list(outputs), names):
            if labels.keys() == set(order):
                labels = {name: labels[name] for name in order}
                break
        targets, predictions = (
            keras.tree.pack_sequence_as(
                structure, list(map(keras.ops.convert_to_tensor, of.values()))
            )
            for of in (labels, outputs)
        )
        compiled = self._model._compile_metrics
        compiled.reset_state()
        compiled.update_state(targets, predictions)
        results = compiled.result().items()
        return {name: keras.ops.convert_to_numpy(value).tolist() for name, value in results}


def made_model(given: Any, config: object) -> Any:
    is_creator = callable(given) and not hasattr(given, "layers")
    model = given(config) if is_creator else given
    if not isinstance(model, keras.Model):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise InputError(f"model must be a Keras 3 model or its creator, not {kind}")
    return model


def readable(data: Any) -> Any:
    """Keras's and TensorFlow's datasets as iterators of batches. Other data stays as it is."""
    if callable(data):
        return lambda config, batch_size: readable(data(config, batch_size))
    if is_tf_dataset(data):
        if is_endless(data):
            raise InputError("podring stores one pass of a dataset; leave out its repeat()")
        if data.element_spec and _is_unbatched(data):
            raise InputError("the dataset gives single samples; call its batch()")
        return map(_without_weights, data.as_numpy_iterator())
    if isinstance(data, keras.utils.PyDataset):
        if data.num_batches is None:
            raise InputError("podring stores one pass of a dataset; give it a __len__")
        return (_without_weights(data[index]) for index in range(data.num_batches))
    return data


def is_tf_dataset(data: object) -> bool:
    tensorflow = sys.modules.get("tensorflow")
    return tensorflow is not None and isinstance(data, tensorflow.data.Dataset)


def is_endless(dataset: Any) -> bool:
    return bool(dataset.cardinality() == sys.modules["tensorflow"].data.INFINITE_CARDINALITY)


def _is_unbatched(dataset: Any) -> bool:
    return any(spec.shape.rank == 0 for spec in keras.tree.flatten(dataset.element_spec))


def _without_weights(batch: Any) -> Any:
    if isinstance(batch, tuple) and len(batch) == 3:
        raise InputError("podring cannot honour sample weights; give batches of (inputs, targets)")
    return batch


def _refuse_separate_targets(method: str, second_argument: object) -> None:
    if isinstance(second_argument, Sized):
        raise InputError(f"{method} takes the inputs with their targets; write {method}((x, y))")


def _settings_of(model: Any) -> Json:
    """Those of its optimizer that a mirror has built in: a schedule, but no plain rate."""
    optimizer = getattr(model, "optimizer", None)
    settings: Json = {} if optimizer is None else optimizer.get_config()
    if not isinstance(settings.get("learning_rate"), dict):
        settings.pop("learning_rate", None)
    return settings


def _with_input_names(schema: Json | None, names: Sequence[str]) -> Json | None:
    """Keras numbers unnamed inputs anew for each model, so saved ones match by position."""
    fields = (schema or {}).get("inputs", [])
    saved = {field.get("name") for field in fields}
    if schema is None or len(fields) != len(names) or saved in ({FEATURES}, set(names)):
        return schema
    return schema | {"inputs": [f | {"name": n} for f, n in zip(fields, names, strict=True)]}


@functools.cache
def _metric_called(name: str) -> Any:
    """Once, because each new metric moves Keras's automatic names on, as from auc_1 to auc_2."""
    return keras.metrics.get(name)


def _described(given: Any, known: Mapping[Any, str]) -> CompiledMetric:
    if isinstance(given, str) and given.lower() in ("accuracy", "acc"):
        return CompiledMetric(given, "accuracy" if "accuracy" in known.values() else "", "up")
    metric = _metric_called(given) if isinstance(given, str) else given
    name = given if isinstance(given, str) else getattr(metric, "name", None) or metric.__name__
    counted = known.get(type(metric), "")
    if counted and metric.get_config() != type(metric)(name=metric.name).get_config():
        counted = ""
    return CompiledMetric(name, counted, getattr(metric, "_direction", None))


def _write(model: Any, record: Json, path: Path) -> None:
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
    with _keras_file(path) as file, keras.saving.custom_object_scope(custom_objects or {}):
        settings = _record_in(file).get("compile") if compiled else None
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
def _keras_file(path: Path) -> Iterator[Path]:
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


def _record_in(file: Path) -> Json:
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


def _read_variables(model: Any, file: Path, name: Path) -> None:
    """Sets those of the model and of its optimizer, or none. `file` comes from _keras_file."""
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
