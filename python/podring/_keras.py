"""Trains, evaluates and runs a Keras 3 model, by way of a PyTorch module that mirrors it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from types import FunctionType
from typing import Any, Self, Unpack

import keras
import numpy as np

from podring import _tracing
from podring._checkpoint import Checkpoint
from podring._context import Context
from podring._errors import (
    ExistingFileError,
    InputError,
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
from podring._keras_data import readable
from podring._keras_files import RECORD_VERSION, keras_file, read_variables, record_in, write_model
from podring._keras_metrics import CompiledMetric, check_monitors, compiled_metrics, measured
from podring._optimizing import Optimizing, Position
from podring._options import DataOptions, checked
from podring._preprocessing import by_input
from podring._protocol import Json, Message
from podring._sources import Source, Sources
from podring._tracing import Parameters
from podring._tracing.catalog import FEATURES
from podring._tracing.keras_training import KerasTraining
from podring._training import Figures

# Attributes of a layer or a model that do not change what it computes.
UNBUILT = ("_", "stop_", "train_function", "test_function", "predict_function")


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
            if figures.keys() != values.keys() and source.stored and source.stored.labels:
                figures = measured(self._model, _predict(context, call), source.stored) | figures
            # With several outputs, Keras puts each one's name in front.
            if lacking := [
                name for name in values if not any(key.endswith(name) for key in figures)
            ]:
                warn(
                    f"{', '.join(lacking)} is left out: it needs arrays for all targets, "
                    "and no mask; Keras's own evaluate gives it"
                )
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
        if not overwrite and path.is_file() and path.stat().st_size and not record_in(path):
            raise ExistingFileError(
                f"{path} exists, and save did not write it; pass overwrite=True, or another path"
            )
        prepare_folder("model_path", path.parent)
        try:
            write_model(model, self._record(), path)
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
        with keras_file(path) as file:
            record = record_in(file)
            read_variables(model, file, path)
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
        check_monitors(self._model, self._sources.loss, theirs, validates=validates)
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
        return compiled_metrics(self._model, self._sources.loss)

    def _counted_metrics(self, context: Context, *, counts: bool) -> Message:
        names = {metric.counted_as for metric in self._compiled_metrics() if counts}
        wanted = sorted(name.upper() for name in names - {""})
        return context.session.message("session.Metrics", {"wanted": wanted})

    def _logs_of(self, figures: Figures) -> Figures:
        """An epoch's figures under Keras's names."""
        names = {metric.name: metric.counted_as for metric in self._compiled_metrics()}
        logs = {}
        for prefix, split in (("", "train"), ("val_", "val")):
            for name, counted in sorted((names | {"loss": "loss"}).items()):
                if (key := f"{split}_{counted}") in figures:
                    logs[prefix + name] = math.nan if figures[key] is None else figures[key]
        return logs


def made_model(given: Any, config: object) -> Any:
    is_creator = callable(given) and not hasattr(given, "layers")
    model = given(config) if is_creator else given
    if not isinstance(model, keras.Model):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise InputError(f"model must be a Keras 3 model or its creator, not {kind}")
    return model


def _refuse_separate_targets(method: str, second_argument: object) -> None:
    if isinstance(second_argument, Sized):
        raise InputError(f"{method} takes the inputs with their targets; write {method}((x, y))")


def _settings_of(model: Any) -> Json:
    """Those that a mirror has built in: its layers', and its optimizer's but a plain rate."""
    optimizer = getattr(model, "optimizer", None)
    settings: Json = {} if optimizer is None else optimizer.get_config()
    if not isinstance(settings.get("learning_rate"), dict):
        settings.pop("learning_rate", None)
    layers = [
        {
            name: value
            for name, value in vars(layer).items()
            if isinstance(value, int | float | str | FunctionType) and not name.startswith(UNBUILT)
        }
        for layer in model._flatten_layers()
    ]
    return {"optimizer": settings, "layers": layers}


def _with_input_names(schema: Json | None, names: Sequence[str]) -> Json | None:
    """Keras numbers unnamed inputs anew for each model, so saved ones match by position."""
    fields = (schema or {}).get("inputs", [])
    saved = {field.get("name") for field in fields}
    if schema is None or len(fields) != len(names) or saved in ({FEATURES}, set(names)):
        return schema
    return schema | {"inputs": [f | {"name": n} for f, n in zip(fields, names, strict=True)]}
