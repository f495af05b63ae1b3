"""Trains, evaluates and runs a torch.nn.Module in the context's live session."""

from __future__ import annotations

import atexit
import contextlib
import inspect
import math
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from pickle import PicklingError
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
import torch
from google.protobuf import json_format
from numpy.typing import NDArray
from torch import Tensor, nn

from podring import _output, _spark, _tracing
from podring._checkpoint import (
    Checkpoint,
    holds_other_contents,
    read_checkpoint,
    state_of,
    write_state,
)
from podring._context import Context, current_context, in_drivers_pod
from podring._data import Stored
from podring._display import log
from podring._errors import ExistingFileError, InputError, PodringError, local_path, warn
from podring._graphs import TensorFile, Tracer
from podring._optimizing import Optimizing
from podring._options import DataOptions, FitOptions, checked, fill, listed
from podring._preprocessing import Normalizing, by_input
from podring._protocol import Json, Message, as_json
from podring._sources import Call, Source, Sources, anchored, is_uri_or_table
from podring._tables import Table, is_spark, read_predictions
from podring._training import Figures, Training, defined, state_files
from podring.callbacks import Callback
from podring.metrics import Accuracy, counted_as, measure

if TYPE_CHECKING:
    from podring._keras import KerasEstimator

AnyMetric = Callable[[Tensor, Tensor], Any] | str
Predictions = NDArray[np.float32] | list[NDArray[np.float32]] | dict[str, NDArray[np.float32]]
Optimizers = torch.optim.Optimizer | Sequence[torch.optim.Optimizer]
StrPath = str | os.PathLike[str]

DEFAULT_BATCH_SIZE = 32
# The attribute of a fit's error that saves what the fit had trained.
RESCUE = "_podring_rescue"


class Estimator:
    """Holds the user's own module, optimizer and scheduler, and updates all three in place.

    Data is a URI, a table of pandas, Arrow or Spark, arrays as (*inputs, label) or by name, a
    Dataset, a DataLoader, or a function of (config, batch_size) that returns one of the last three.
    Each call runs such a function, and stores one pass of it: for random transforms, use fit's
    `crop`, `flip` and `erase`.
    """

    _optimizing: Optimizing
    _sources: Sources  # With the model and the loss.

    def __init__(self) -> None:
        """Use from_torch or from_keras."""
        self._metrics: list[AnyMetric] = []
        self._model_dir: Path | None = None
        self._overwrite = False
        self._workers_per_node = 1
        self._own_output: dict[str, int] = {}  # Of the folder that it last wrote or loaded.
        self._schema: tuple[object, Message] = (None, None)  # The last one, also as a message.
        self._weights = TensorFile()
        self._moments = TensorFile()
        for file in (self._weights, self._moments):
            weakref.finalize(self, file.remove).atexit = False  # type: ignore[misc]

    @staticmethod
    def from_keras(model: Any, **options: Any) -> KerasEstimator:
        """Takes a compiled Keras 3 model, or its creator. KerasEstimator.create has the options."""
        from podring._keras import KerasEstimator

        return KerasEstimator.create(model, **options)

    @classmethod
    def from_torch(
        cls,
        *,
        model: nn.Module | Callable[[Any], nn.Module],
        optimizer: Optimizers | Callable[..., Optimizers] | None = None,
        loss: Callable[..., Any] | None = None,
        metrics: AnyMetric | Sequence[AnyMetric] | None = None,
        config: Any = None,
        scheduler_creator: Callable[[Any, Any], Any] | None = None,
        scheduler_step_freq: str | None = None,
        model_dir: StrPath | None = None,
        overwrite: bool = False,
        workers_per_node: int = 1,
        backend: str | None = None,
        use_tqdm: bool = False,
        sync_stats: bool = True,
        log_level: int | None = None,
        log_to_driver: bool = True,
        **orca_options: object,
    ) -> Self:
        """Each of model, optimizer and loss is the thing itself or its creator.

        Those are model(config), optimizer(model, config) and loss(config). A metric is a name
        such as "auc", or a function of (predictions, targets). `model_dir` gets the output folder
        of each fit, and loses another's output only with `overwrite`. `scheduler_step_freq` is
        "batch" or "epoch"; by default the scheduler's kind decides. The last five arguments choose
        among Orca's engines and logs; podring has one of each.
        """
        checked(orca_options, ())
        if scheduler_step_freq not in (None, "batch", "epoch"):
            raise InputError(
                f"scheduler_step_freq must be 'batch' or 'epoch', not {scheduler_step_freq!r}"
            )
        if scheduler_creator and optimizer is None:
            raise InputError("scheduler_creator needs an optimizer; give one")
        self = cls()
        config = {} if config is None else config
        module = _made("model", nn.Module, model, config)
        if type(module).__module__.startswith("keras.") or hasattr(module, "compiled"):
            raise InputError("this is a Keras model; pass it to from_keras")
        if optimizer is not None:
            optimizer = _made("optimizer", torch.optim.Optimizer, optimizer, module, config)
        scheduler = scheduler_creator(optimizer, config) if scheduler_creator else None
        self._optimizing = Optimizing(module, optimizer, scheduler, scheduler_step_freq)
        self._sources = Sources(module, _made_loss(loss, config), config)
        self._metrics = (
            [metrics] if callable(metrics) or isinstance(metrics, str) else list(metrics or ())
        )
        for metric in self._metrics:
            if isinstance(metric, type) or not (callable(metric) or isinstance(metric, str)):
                raise InputError(f"{metric!r} is no metric; give one such as Accuracy()")
        self._place(model_dir, overwrite, workers_per_node)
        return self

    def fit(
        self,
        data: object,
        epochs: int = 1,
        batch_size: int | None = None,
        *,
        validation_data: object = None,
        callbacks: Sequence[object] | None = None,
        **options: Unpack[FitOptions],
    ) -> list[Figures]:
        """Goes on training the module, and returns each epoch's figures.

        The batch size is global: by default a DataLoader's own, or else 32. Training ends after
        `epochs` or `max_steps`, whichever comes first. If it fails or is interrupted, the module
        and its optimizer are left at the last good step.
        """
        return self._fit(data, epochs, batch_size, validation_data, callbacks, options)

    def evaluate(
        self, data: object, batch_size: int = DEFAULT_BATCH_SIZE, **options: Unpack[DataOptions]
    ) -> Figures:
        """Returns num_samples, val_loss, and each metric under its name."""
        given = checked(options, DataOptions.__annotations__)
        with self._calling() as context:
            source, call = self._prepare_to_apply(context, data, batch_size, given)
            stored = source.stored
            metrics = self._counted_metrics(context, counts=stored is None)
            scores = context.session.call("evaluate", call | {"metrics": metrics}).scores
            figures: Figures = {"num_samples": scores.samples, "val_loss": scores.loss}
            predictions = None
            for metric in self._metrics:
                name, counted = self._name_of(metric), counted_as(metric)
                if _is_counted(metric) and not math.isnan(scores.accuracy):
                    figures[name] = scores.accuracy
                elif isinstance(metric, str) or (stored is None and counted in scores.metrics):
                    figures[name] = defined(scores.metrics.get(counted, math.nan))
                elif stored is None or not stored.labels:
                    warn(f"{name} is left out: it needs the targets as arrays or from a loader")
                else:
                    if predictions is None:
                        predictions = torch.from_numpy(next(iter(_predict(context, call).values())))
                    loss = self._sources.loss
                    figures[name] = measure(metric, predictions, stored.first_labels(), loss)
        return figures

    def predict(
        self,
        data: object,
        batch_size: int = DEFAULT_BATCH_SIZE,
        *,
        keep_cols: Sequence[str] | None = None,
        probabilities: bool = False,
        **options: Unpack[DataOptions],
    ) -> Predictions | Table:
        """Returns the module's output for each sample, in their order. They need no targets.

        Several outputs come as a list, or as a dictionary if forward names them. With `keep_cols`
        it returns a table: those columns of the data, and then those of `podring predict`. A Spark
        DataFrame comes back with a column "prediction".
        """
        given = checked(options, DataOptions.__annotations__)
        kept = listed(keep_cols or ())
        if keep_cols is not None and not (kept and is_uri_or_table(data)):
            raise InputError("keep_cols needs some columns of a table or a URI")
        with self._calling() as context:
            folder, rows = _spark.pinned(data, context.session) if is_spark(data) else (None, data)
            _, call = self._prepare_to_apply(context, rows, batch_size, given, keep_cols=kept)
            call["probabilities"] = probabilities
            if kept and folder is None:
                with _predicted(context, call | {"keep_columns": kept}, "parquet") as file:
                    return read_predictions(file, data, kept)
            outputs = _predict(context, call)
        if folder is not None:
            return _spark.with_predictions(data, folder, list(outputs.values()), kept)
        if len(outputs) == 1:
            return outputs.popitem()[1]
        return list(outputs.values()) if "output_0" in outputs else outputs

    def get_model(self, *, raw_input: bool | None = False) -> Any:
        """The module itself, not a copy. With `raw_input`, inside one that normalizes for it.

        With None it does not warn that the module takes normalized values.
        """
        model = self._sources.model
        normalizations = by_input(self._sources.normalization, self._sources.schema)
        if not normalizations or raw_input is None:
            return model
        if not raw_input:
            warn("the module takes normalized values; get_model(raw_input=True) takes the data's")
            return model
        if not all(each.get("divisor") for each in normalizations.values()):
            raise PodringError("the loaded file lacks the normalization's numbers; call fit first")
        return Normalizing(model, normalizations)

    def get_state_dict(self) -> dict[str, Any]:
        """What `save` writes. "models", "optimizers" and "schedulers" list their state_dicts."""
        of, training = self._sources, self._optimizing.state_dict()
        return state_of(
            Checkpoint(of.model.state_dict(), of.normalization, of.class_order, of.schema, training)
        )

    def save(self, model_path: StrPath, entire: bool = False, *, overwrite: bool = False) -> str:
        """Writes all that training goes on from to a file for `load`, and returns its path.

        With `entire`, torch.load gives the module itself. It replaces an earlier file of `save`,
        and any other file only with `overwrite`.
        """
        path = local_path("model_path", model_path)
        if not overwrite and holds_other_contents(path):
            raise ExistingFileError(
                f"{path} exists, and save did not write it; pass overwrite=True, or another path"
            )
        prepare_folder("model_path", path.parent)
        try:
            write_state(self.get_state_dict(), path, self._sources.model if entire else None)
        except (AttributeError, PicklingError, RuntimeError, TypeError) as error:
            fix = "; try it without entire=True" if entire else ""
            raise PodringError(f"cannot save {path}: {_tracing.describe(error)}{fix}") from error
        return os.fspath(model_path)

    def load(self, model_path: StrPath) -> None:
        """Takes a file of `save`, Orca's too, a state_dict, safetensors, or an output folder."""
        path = local_path("model_path", model_path)
        if path.name == "model.safetensors" and path.with_name("model.podring").exists():
            path = path.parent  # The folder knows the normalization.
        saved = _output.read_trained(path) if path.is_dir() else read_checkpoint(path)
        weights = dict(saved.weights)
        model = self._sources.model
        own = model.state_dict()
        if weights.keys() != own.keys():
            nn.modules.utils.consume_prefix_in_state_dict_if_present(weights, "module.")
        # Beforehand, because load_state_dict would stop halfway.
        for name in [*own, *weights]:
            if isinstance(own.get(name), nn.UninitializedParameter | nn.UninitializedBuffer):
                continue
            shapes = [getattr(of.get(name), "shape", None) for of in (weights, own)]
            if shapes[0] != shapes[1]:
                there, here = ("absent" if shape is None else list(shape) for shape in shapes)
                raise InputError(f"{path} is of another model: {name} is {there}, not {here}")
        model.load_state_dict(weights)
        self._optimizing.load(saved.training, saved.moments)
        self._sources.restore(saved)
        if path.is_dir() and self._model_dir and path.resolve() == self._model_dir.resolve():
            self._own_output = _output.stamp(path)

    save_checkpoint = save
    load_checkpoint = load

    def shutdown(self) -> None:
        """Removes its files from the session. The executors last until stop_context."""
        self._weights.remove()
        self._moments.remove()

    def fingerprint_parts(self) -> object:
        """A model's code may name its estimator, whose state is no part of the model."""
        return id(self)

    def _place(self, model_dir: StrPath | None, overwrite: bool, workers_per_node: int) -> None:
        self._model_dir = None if model_dir is None else local_path("model_dir", model_dir)
        self._overwrite = overwrite
        self._workers_per_node = workers_per_node

    @contextlib.contextmanager
    def _calling(self) -> Iterator[Context]:
        context = current_context()
        with context.lock:
            context.session.refuse_nested_call()
            yield context.ready()

    def _fit(
        self,
        data: object,
        epochs: int | None,
        batch_size: int | None,
        validation_data: object,
        callbacks: Sequence[object] | None,
        options: Mapping[str, object],
        check_steps: Callable[[int], None] | None = None,
    ) -> list[Figures]:
        """With None for `epochs`, it takes as many as `max_steps` needs."""
        hooks = [self._as_callback(each) for each in _as_list(callbacks)]
        given = checked(options, FitOptions.__annotations__)
        for callback in hooks:
            given = callback.fit_options() | given
        validates = validation_data is not None or "validation_split" in given
        if validation_data is not None and is_uri_or_table(validation_data) != is_uri_or_table(
            data
        ):
            raise InputError("data and validation_data must both be URIs or tables, or neither")
        later = [self._name_of(metric) for metric in self._metrics if not counted_as(metric)]
        if validates and later:
            warn(f"fit validates by podring's own metrics; only evaluate gives {', '.join(later)}")
        self._check_model_dir()

        with self._calling() as context, _scratch(context) as scratch:
            session, optimizing = context.session, self._optimizing
            with Tracer(context.models, self._sources.model, self._sources.loss) as tracer:
                source = self._sources.open(
                    Call(context, tracer, training=True),
                    data,
                    batch_size or DEFAULT_BATCH_SIZE,
                    given,
                    validation_data=validation_data,
                )
                graph = tracer.graph(source.signature, optimizing.trained(), self._model_name)
            settings = {"seed": optimizing.seed, "shuffle": True} | self._own_settings() | given
            settings |= {"epochs": 1 if epochs is None else epochs}
            settings["batch_size"] = _batching(source.stored, batch_size, settings)
            if self._workers_per_node != 1:
                settings.setdefault("replicas", session.opened.executors * self._workers_per_node)
            if "checkpoint_dir" in settings:
                settings["checkpoint_dir"] = anchored(context, settings["checkpoint_dir"])
            reading = source.options | {"validation_split": settings.pop("validation_split", None)}
            call = {
                "model": self._model_of(context, graph, source),
                "data": fill(session.message("session.Data", {}), reading),
                "training": fill(session.message("session.Training", {}), settings),
                "metrics": self._counted_metrics(context, counts=validates),
                "provisional_checkpoints": os.fsencode(scratch),
            }
            recipe = self._plan(context, call, epochs, check_steps, pauses=bool(hooks))
            if call["training"].epochs > 1 and source.stored is not None and source.stored.redrawn:
                raise InputError(
                    f"the data is read once, so all epochs would get the first one's draws, as "
                    f"{source.stored.redrawn}, or call fit for one epoch at a time"
                )
            start = optimizing.position
            call["earlier"] = {
                **vars(start),
                "plateau": optimizing.plateau_state(),
                "course": optimizing.course,
            }
            if moments := optimizing.moments():
                call["optimizer_state"] = self._moments.path_for(moments, session)
            if self._model_dir is not None:
                call["output"] = os.fsencode(self._model_dir)

            def take_state(state: Message) -> None:
                optimizing.seed, optimizing.course = call["training"].seed, as_json(state.course)
                self._take_state(state, source)

            params = settings | {"epochs": call["training"].epochs}
            training = Training(self, context, hooks, params=params, take_state=take_state)
            try:
                figures = training.run(call, recipe)
            except BaseException as error:
                steps = optimizing.position.steps - start.steps
                self._explain_stop(error, steps, scratch, keeps_best=call["training"].keep_best)
                raise
            if self._model_dir is not None:
                self._own_output = _output.stamp(self._model_dir)
        return figures

    def _plan(
        self,
        context: Context,
        call: Json,
        epochs: int | None,
        check_steps: Callable[[int], None] | None,
        *,
        pauses: bool,
    ) -> Json:
        """Settles the call's epochs and the optimizer's part of its recipe, which it returns."""
        training, optimizing = call["training"], self._optimizing
        is_replaced = training.HasField("schedule")
        per_epoch = 1
        if epochs is None or check_steps or (not is_replaced and optimizing.decide_paces(epochs)):
            per_epoch = context.session.call("count_steps", call).steps_per_epoch
        if check_steps is not None:
            check_steps(per_epoch)
        if epochs is None:
            training.epochs = math.ceil(training.max_steps / per_epoch)
        steps = training.epochs * per_epoch
        if training.HasField("max_steps"):
            # Not just max_steps, so that the job can be resumed with more.
            steps = min(steps, max(training.max_steps, _tracing.DEFAULT_STEPS))
        recipe = optimizing.recipe(training.epochs, steps, per_epoch, scheduled=not is_replaced)
        spec = recipe.get("optimizer", {})
        # The driver drops groups that have no settings, and a callback may yet give them some.
        for group in spec.get("groups", ()) if pauses else ():
            group.setdefault("settings", {}).setdefault(
                "learning_rate", spec.get("learning_rate", 0)
            )
        call["model"]["recipe"].MergeFrom(context.session.message("Recipe", recipe))
        return recipe

    def _prepare_to_apply(
        self,
        context: Context,
        data: object,
        batch_size: int,
        options: dict[str, Any],
        keep_cols: Sequence[str] | None = None,
    ) -> tuple[Source, Json]:
        """Returns the fields of an Apply too. It is for prediction if there are `keep_cols`."""
        session = context.session
        with Tracer(context.models, self._sources.model, self._sources.loss) as tracer:
            call = Call(context, tracer, labelled=keep_cols is None)
            source = self._sources.open(call, data, batch_size, options, keep_cols=keep_cols or ())
            graph = tracer.graph(source.signature, self._optimizing.trained(), self._model_name)
        size = fill(session.message("session.Training", {}), {"batch_size": batch_size}).batch_size
        reading = fill(session.message("session.Data", {}), source.options)
        return source, {
            "model": self._model_of(context, graph, source),
            "data": reading,
            "batch_size": size,
        }

    def _model_of(self, context: Context, graph: int, source: Source) -> Json:
        """The fields of a Model, without the optimizer."""
        session = context.session
        schema = _tracing.schema_of(source.signature, source.schema)
        # Vocabularies take long to convert.
        if schema is not self._schema[0]:
            self._schema = schema, json_format.ParseDict(schema, session.message("Schema", {}))
        normalization = source.normalization or self._usual_normalization
        recipe = json_format.ParseDict(
            {"normalization": normalization}, session.message("Recipe", {})
        )
        weights = self._weights.path_for(self._sources.model.state_dict(), session)
        return {"graph": graph, "weights": weights, "recipe": recipe, "schema": self._schema[1]}

    def _take_state(self, state: Message, source: Source) -> None:
        weights, moments = state_files(state)
        self._sources.model.load_state_dict(self._weights.take(weights))
        self._optimizing.take_moments(self._moments.take(moments))
        self._sources.learn(source, as_json(state.normalization), as_json(state.schema))

    def _has_trained_weights(self) -> bool:
        """Whether the model's are still those that the executors last gave it."""
        return self._weights.holds(self._sources.model.state_dict())

    def _explain_stop(
        self, error: BaseException, steps: int, checkpoints: Path, *, keeps_best: bool
    ) -> None:
        if steps > 0 and self._has_trained_weights():
            when = "at its best by" if keeps_best else "after"
            error.add_note(
                f"The model is as it was {when} step {steps} of this fit, and can go on."
            )
            setattr(error, RESCUE, self._rescue)
        elif any(checkpoints.glob("*.checkpoint")):
            kept = self._unfinished_folder()
            for file in checkpoints.glob("*.checkpoint"):
                shutil.move(file, kept)
            error.add_note(f"To go on, call fit as before, with checkpoint_dir={kept!r}.")

    def _rescue(self) -> None:
        path = self.save(Path(self._unfinished_folder()) / "saved.pt")
        log.warning("the training so far is in %s; to go on, pass that to load", path)

    def _unfinished_folder(self) -> str:
        return tempfile.mkdtemp(prefix="podring-unfinished-", dir=self._model_dir)

    def _check_model_dir(self) -> None:
        if self._model_dir is None:
            return
        prepare_folder("model_dir", self._model_dir)
        if not self._overwrite and _output.stamp(self._model_dir) not in ({}, self._own_output):
            raise ExistingFileError(
                f"model_dir {self._model_dir} holds another job's output; pass overwrite=True "
                "beside it, load that folder to go on from it, or choose another"
            )

    def _counted_metrics(self, context: Context, *, counts: bool) -> Message:
        """The executors count the named metrics, and if `counts` all others that they can."""
        named = [metric for metric in self._metrics if isinstance(metric, str)]
        known = [counted_as(metric) for metric in self._metrics if counts]
        metrics = context.session.message("session.Metrics", {})
        kinds = metrics.DESCRIPTOR.fields_by_name["required"].enum_type.values_by_name
        for name in named:
            if name.upper() not in kinds:
                raise InputError(f"{name!r} is no metric; choose among {', '.join(kinds).lower()}")
        metrics.required.extend(kinds[name.upper()].number for name in named)
        metrics.wanted.extend(kinds[name.upper()].number for name in known if name.upper() in kinds)
        return metrics

    # A Keras model differs in these.

    _usual_normalization: Json | None = None

    @property
    def _model_name(self) -> str:
        return f"model {type(self._sources.model).__name__}"

    def _own_settings(self) -> Json:
        return {}

    def _name_of(self, metric: AnyMetric) -> str:
        return (
            metric
            if isinstance(metric, str)
            else getattr(metric, "__name__", type(metric).__name__)
        )

    def _as_callback(self, given: object) -> Callback:
        if not isinstance(given, Callback):
            raise InputError(
                f"podring cannot honour {type(given).__name__}; derive it from "
                "podring.callbacks.Callback"
            )
        if given.every_steps is not None and not (
            isinstance(given.every_steps, int) and given.every_steps > 0
        ):
            raise InputError(
                f"{given.name}.every_steps must be at least 1, not {given.every_steps!r}"
            )
        return given


@atexit.register
def _rescue_from_uncaught_error() -> None:
    """A script that dies of a fit's error would take the trained model with it."""
    if rescue := getattr(getattr(sys, "last_value", None), RESCUE, None):
        rescue()


def _made(name: str, kind: type, given: Any, *arguments: object) -> Any:
    try:
        made = given(*arguments) if callable(given) and not isinstance(given, kind) else given
    except KeyError as error:
        if error.args != ("vocabulary_sizes",):
            raise
        raise InputError(
            "from_torch makes the model before it sees data, so give vocabulary_sizes in config; "
            "a column needs table[column].nunique() + 1 rows"
        ) from error
    several = kind is torch.optim.Optimizer and isinstance(made, list | tuple) and made
    if not all(isinstance(one, kind) for one in (made if several else [made])):
        raise InputError(
            f"{name} must be one torch {kind.__name__} or its creator, not {type(made).__name__}"
        )
    return made


def _made_loss(loss: Any, config: object) -> Any:
    if loss is None or isinstance(loss, nn.Module):
        return loss
    if isinstance(loss, type):
        return loss()
    if not callable(loss):
        raise InputError(f"loss must be such as nn.CrossEntropyLoss(), not {loss!r}")
    try:
        inspect.signature(loss).bind(config)
    except (TypeError, ValueError):
        return loss  # It takes predictions and targets.
    return loss(config)


def _batching(stored: Stored | None, batch_size: int | None, options: dict[str, Any]) -> int:
    """Follows a loader's batch size and drop_last, unless fit was given its own."""
    if stored is None or stored.batch_size is None:
        return DEFAULT_BATCH_SIZE if batch_size is None else batch_size
    options.setdefault("drop_last", stored.drop_last)
    if batch_size not in (None, stored.batch_size):
        warn(f"the loader's batch_size={stored.batch_size} gives way to fit's {batch_size}")
    return stored.batch_size if batch_size is None else batch_size


def _is_counted(metric: AnyMetric) -> bool:
    """Whether it is the accuracy that executors always count."""
    return isinstance(metric, Accuracy) and counted_as(metric) == "accuracy"


def _as_list(given: object) -> list[object]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


@contextlib.contextmanager
def _scratch(context: Context) -> Iterator[Path]:
    folder = context.session.new_folder()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _predicted(context: Context, call: Json, suffix: str) -> Iterator[Path]:
    with _scratch(context) as folder:
        file = folder / f"predictions.{suffix}"
        context.session.call("predict", call | {"output": os.fsencode(file)})
        yield file


def _predict(context: Context, call: Json) -> dict[str, NDArray[np.float32]]:
    with _predicted(context, call, "npy") as file:
        rows = np.load(file)
    return {name: rows[name].copy() for name in rows.dtype.names or ()} or {"output": rows}


def prepare_folder(name: str, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise PodringError(f"{name}: cannot write in {folder}: {error.strerror}") from error
    if in_drivers_pod() and any(map(folder.is_relative_to, ("/work", "/tmp"))):
        warn(f"{name} is in {folder}, which ends with the driver's pod; put it on a volume")
