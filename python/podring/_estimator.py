"""Trains, evaluates and runs a torch.nn.Module through podring's commands."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import math
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from pickle import PicklingError
from typing import Any, Self, Unpack

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from podring import _output, _tracing
from podring._checkpoint import (
    Checkpoint,
    holds_other_contents,
    read_checkpoint,
    state_of,
    write_state,
)
from podring._context import current_context
from podring._data import Stored
from podring._errors import PodringError, local_path, warn
from podring._glance import inspect_uri
from podring._job import Job
from podring._launch import Launch
from podring._options import DataOptions, FitOptions, checked
from podring._output import Figures
from podring._preprocessing import Normalizing, by_input
from podring._sources import Source, Sources, is_uri_or_table
from podring._tables import Table, listed, read_predictions
from podring._tracing.optimizer import optimizers_in
from podring.metrics import Accuracy, counted_as, measure

AnyMetric = Callable[[Tensor, Tensor], Any] | str
Predictions = NDArray[np.float32] | list[NDArray[np.float32]] | dict[str, NDArray[np.float32]]
Optimizers = torch.optim.Optimizer | Sequence[torch.optim.Optimizer]
StrPath = str | os.PathLike[str]

DEFAULT_BATCH_SIZE = 32


class Estimator:
    """Holds the user's own module. Each call traces it as it then is, and starts executors.

    Data is a URI, a table of pandas or Arrow, arrays as (*inputs, label) or by name, a Dataset, a
    DataLoader, or a function of (config, batch_size) that returns one of the last three. Each call
    runs such a function, and stores one pass of it: for random transforms, use fit's `crop`, `flip`
    and `erase`.
    """

    _model: nn.Module
    _optimizer: Any  # One, several or None.
    _scheduler: Any
    _scheduler_step_freq: str | None
    _loss: Any
    _metrics: list[AnyMetric]
    _sources: Sources
    _model_dir: Path | None
    _overwrite: bool
    _workers_per_node: int

    def __init__(self) -> None:
        """Use from_torch."""
        self._epochs = 0
        self._steps = 0
        self._own_output: dict[str, int] = {}  # Of the folder that it last wrote or loaded.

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
            raise PodringError(
                f"scheduler_step_freq must be 'batch' or 'epoch', not {scheduler_step_freq!r}"
            )
        if scheduler_creator and optimizer is None:
            raise PodringError("scheduler_creator needs an optimizer; give one")
        self = cls()
        config = {} if config is None else config
        self._model = _made("model", nn.Module, model, config)
        self._optimizer = (
            None
            if optimizer is None
            else _made("optimizer", torch.optim.Optimizer, optimizer, self._model, config)
        )
        self._scheduler = scheduler_creator(self._optimizer, config) if scheduler_creator else None
        self._scheduler_step_freq = scheduler_step_freq
        self._loss = _made_loss(loss, config)
        self._sources = Sources(self._model, self._loss, config)
        self._metrics = (
            [metrics] if callable(metrics) or isinstance(metrics, str) else list(metrics or ())
        )
        for metric in self._metrics:
            if isinstance(metric, type) or not (callable(metric) or isinstance(metric, str)):
                raise PodringError(f"{metric!r} is no metric; give one such as Accuracy()")
        self._overwrite = overwrite
        self._model_dir = None if model_dir is None else local_path("model_dir", model_dir)
        self._workers_per_node = workers_per_node
        return self

    def fit(
        self,
        data: object,
        epochs: int = 1,
        batch_size: int | None = None,
        *,
        validation_data: object = None,
        **options: Unpack[FitOptions],
    ) -> list[Figures]:
        """Trains the module in place, and returns each epoch's figures.

        The batch size is global: by default a DataLoader's own, or else 32. Training ends after
        `epochs` or `max_steps`, whichever comes first.
        """
        return self._fit(data, epochs, batch_size, validation_data, options)

    def _fit(
        self,
        data: object,
        epochs: int | None,
        batch_size: int | None,
        validation_data: object,
        options: Mapping[str, object],
    ) -> list[Figures]:
        """With None for `epochs`, it takes as many as `max_steps` needs."""
        given = checked(options, FitOptions.__annotations__)
        validates = validation_data is not None or "validation_split" in given
        if validation_data is not None and is_uri_or_table(validation_data) != is_uri_or_table(
            data
        ):
            raise PodringError("data and validation_data must both be URIs or tables, or neither")
        self._warn_before_fit(validates)
        if self._model_dir is not None:
            _prepare_folder("model_dir", self._model_dir)
            if not self._overwrite and _output.stamp(self._model_dir) not in ({}, self._own_output):
                raise PodringError(
                    f"model_dir {self._model_dir} holds another job's output; pass from_torch "
                    "overwrite=True, load that folder to go on from it, or choose another"
                )

        launch = current_context().launch
        with Job(launch) as job:
            source = self._sources.open(
                job,
                data,
                batch_size or DEFAULT_BATCH_SIZE,
                given,
                training=True,
                validation_data=validation_data,
            )
            batch_size = _batching(source.stored, batch_size, given)
            epochs, span = self._span(source, epochs, batch_size, given)
            if epochs > 1 and source.stored is not None and source.stored.redrawn:
                raise PodringError(
                    f"the data is read once, so all epochs would get the first one's draws, as "
                    f"{source.stored.redrawn}, or call fit for one epoch at a time"
                )
            given["freeze"] = listed(given.get("freeze", ()))
            given["no_shuffle"] = not given.pop("shuffle", True)
            given.setdefault("seed", self._epochs)  # So that a later fit draws anew.
            if self._workers_per_node != 1:
                nodes = launch.settings["num_executors"]
                given.setdefault("replicas", nodes * self._workers_per_node)
            model = self._trace(
                job,
                source,
                optimizer=self._optimizer,
                scheduler=self._scheduler,
                scheduler_step_freq=self._scheduler_step_freq,
                epochs=epochs,
                first_epoch=self._epochs,
                **span,
            )
            output = job.folder / "output"
            given |= source.flags | {"epochs": epochs, "batch_size": batch_size}
            with _output.keeping_unfinished(output, self._model_dir):
                self._run_counting(
                    job, "train", given | {"model": model, "output": output}, counts=validates
                )

            trained = _output.read_trained(output)
            self._model.load_state_dict(trained.weights)
            self._sources.learn(source, trained)
            figures = _output.read_epochs(output, self._epochs)
            self._epochs += len(figures)
            self._steps = span.get("first_step", self._steps)
            self._steps += sum(epoch["batch_count"] for epoch in figures)
            if self._model_dir is not None:
                _output.copy(output, self._model_dir)
                self._own_output = _output.stamp(self._model_dir)
        return figures

    def evaluate(
        self, data: object, batch_size: int = DEFAULT_BATCH_SIZE, **options: Unpack[DataOptions]
    ) -> Figures:
        """Returns num_samples, val_loss, and each metric under its name."""
        given = checked(options, DataOptions.__annotations__)
        with Job(current_context().launch) as job:
            source = self._sources.open(job, data, batch_size, given)
            given = source.flags | {"model": self._trace(job, source), "batch_size": batch_size}
            output = {"output": job.folder / "scores.json"}
            self._run_counting(job, "evaluate", given | output, counts=source.stored is None)
            scores = json.loads((job.folder / "scores.json").read_text())
            figures = {"num_samples": scores["samples"], "val_loss": scores["loss"]}
            counted = scores["metrics"] | scores
            predictions = None
            for metric in self._metrics:
                name = _name_of(metric)
                if _is_counted(metric) and scores["accuracy"] is not None:
                    figures[name] = scores["accuracy"]
                elif isinstance(metric, str) or (
                    source.stored is None and counted_as(metric) in counted
                ):
                    figures[name] = counted.get(counted_as(metric))
                elif source.stored is None or not source.stored.labels:
                    warn(f"{name} is left out: it needs the targets as arrays or from a loader")
                else:
                    if predictions is None:
                        predictions = torch.from_numpy(next(iter(_predict(job, given).values())))
                    figures[name] = measure(
                        metric, predictions, source.stored.first_labels(), self._loss
                    )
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
        it returns a table: those columns of the data, and then those of `podring predict`.
        """
        given = checked(options, DataOptions.__annotations__)
        with Job(current_context().launch) as job:
            kept = listed(keep_cols or ())
            if keep_cols is not None and not (kept and is_uri_or_table(data)):
                raise PodringError("keep_cols needs some columns of a table or a URI")
            source = self._sources.open(
                job, data, batch_size, given, labelled=False, keep_cols=kept
            )
            given = source.flags | {"model": self._trace(job, source), "batch_size": batch_size}
            given["probabilities"] = probabilities or None
            if kept:
                file = job.folder / "predictions.parquet"
                job.run("predict", output=file, keep_columns=",".join(kept), **given)
                return read_predictions(file, data, kept)
            outputs = _predict(job, given)
        if len(outputs) == 1:
            return outputs.popitem()[1]
        return list(outputs.values()) if "output_0" in outputs else outputs

    def get_model(self, *, raw_input: bool = False) -> nn.Module:
        """The module itself, not a copy. With `raw_input`, inside one that normalizes for it."""
        normalizations = by_input(self._sources.normalization, self._sources.schema)
        if not normalizations:
            return self._model
        if not raw_input:
            warn("the module takes normalized values; get_model(raw_input=True) takes the data's")
            return self._model
        if not all(each.get("divisor") for each in normalizations.values()):
            raise PodringError("the loaded file lacks the normalization's numbers; call fit first")
        return Normalizing(self._model, normalizations)

    def get_state_dict(self) -> dict[str, Any]:
        """What `save` writes, in Orca's layout: "models" holds the module's state_dict."""
        of = self._sources
        weights = self._model.state_dict()
        return state_of(
            Checkpoint(
                weights, self._epochs, of.normalization, self._steps, of.class_order, of.schema
            )
        )

    def save(self, model_path: StrPath, entire: bool = False, *, overwrite: bool = False) -> str:
        """Writes the weights and the count of epochs to a file for `load`, and returns its path.

        With `entire`, torch.load gives the module itself. It replaces an earlier file of `save`,
        and any other file only with `overwrite`.
        """
        path = local_path("model_path", model_path)
        if not overwrite and holds_other_contents(path):
            raise PodringError(
                f"{path} exists, and save did not write it; pass overwrite=True, or another path"
            )
        _prepare_folder("model_path", path.parent)
        try:
            write_state(self.get_state_dict(), path, self._model if entire else None)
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
        own = self._model.state_dict()
        if weights.keys() != own.keys():
            nn.modules.utils.consume_prefix_in_state_dict_if_present(weights, "module.")
        # Beforehand, because load_state_dict would stop halfway.
        for name in [*own, *weights]:
            if isinstance(own.get(name), nn.UninitializedParameter | nn.UninitializedBuffer):
                continue
            shapes = [getattr(of.get(name), "shape", None) for of in (weights, own)]
            if shapes[0] != shapes[1]:
                there, here = ("absent" if shape is None else list(shape) for shape in shapes)
                raise PodringError(f"{path} is of another model: {name} is {there}, not {here}")
        self._model.load_state_dict(weights)
        self._epochs, self._steps = saved.epochs, saved.steps
        self._sources.restore(saved)
        if path.is_dir() and self._model_dir and path.resolve() == self._model_dir.resolve():
            self._own_output = _output.stamp(path)

    save_checkpoint = save
    load_checkpoint = load

    def shutdown(self) -> None:
        """For scripts that call it. No executor or stored data outlasts a call."""

    def _span(
        self, source: Source, epochs: int | None, batch_size: int, options: dict[str, Any]
    ) -> tuple[int, dict[str, int]]:
        """The epochs of a fit, and which steps it takes if the scheduler needs to know."""
        per_epoch = functools.cache(lambda: _steps_per_epoch(source, batch_size, options))
        if epochs is None:
            epochs = math.ceil(options["max_steps"] / per_epoch())
        span = {}
        # Tracing reports a scheduler's fault, and the driver one that is followed too briefly.
        with contextlib.suppress(_tracing.TraceError, PodringError):
            if self._scheduler is not None and _tracing.steps_per_batch(
                self._scheduler, self._scheduler_step_freq, self._epochs + epochs
            ):
                # Not just max_steps, so that the job can be resumed with more.
                most = max(options.get("max_steps", 0), _tracing.DEFAULT_STEPS)
                span = {"first_step": self._steps, "steps": most}
                steps = epochs * per_epoch()
                span["steps"] = min(steps, most) if "max_steps" in options else steps
                # Files of Orca and of older releases count only epochs.
                span["first_step"] = self._steps or self._epochs * per_epoch()
        return epochs, span

    def _warn_before_fit(self, validates: bool) -> None:
        stateless = self._optimizer is not None and all(
            type(one) is torch.optim.SGD
            and not any(group["momentum"] for group in one.param_groups)
            for one in optimizers_in(self._optimizer)
        )
        if not stateless and self._epochs > 0:
            warn(
                "this fit goes on from the weights, but the optimizer's state (momentum and "
                "moments) starts afresh; to keep it, train all epochs in one fit"
            )
        later = [_name_of(metric) for metric in self._metrics if not counted_as(metric)]
        if validates and later:
            warn(f"fit validates by podring's own metrics; only evaluate gives {', '.join(later)}")

    def _run_counting(
        self, job: Job, command: str, options: dict[str, Any], *, counts: bool
    ) -> None:
        """Has the executors count the named metrics, and if `counts` all that they can."""
        named = [metric for metric in self._metrics if isinstance(metric, str)]
        known = [
            counted_as(metric)
            for metric in self._metrics
            if counts and counted_as(metric) not in ("", "roc")
        ]
        try:
            job.run(command, metrics=",".join(named + known) or None, **options)
        except PodringError as error:
            # They cannot read every loss, where evaluate can still go by the predictions.
            if not known or "choose another for --metrics" not in str(error):
                raise
            job.run(command, metrics=",".join(named) or None, **options)

    def _trace(self, job: Job, source: Source, **training: Any) -> Path:
        path = job.folder / f"{type(self._model).__name__}.trace"
        try:
            with _tracing.preserved(self._model, large_weights=True):
                _tracing.write_trace(
                    path,
                    self._model,
                    source.signature,
                    schema=source.schema,
                    normalization=source.normalization,
                    loss=self._loss,
                    **training,
                )
        except _tracing.TraceError as error:
            raise PodringError(str(error)) from error
        return path


def _made(name: str, kind: type, given: Any, *arguments: object) -> Any:
    try:
        made = given(*arguments) if callable(given) and not isinstance(given, kind) else given
    except KeyError as error:
        if error.args != ("vocabulary_sizes",):
            raise
        raise PodringError(
            "from_torch makes the model before it sees data, so give vocabulary_sizes in config; "
            "a column needs table[column].nunique() + 1 rows"
        ) from error
    several = kind is torch.optim.Optimizer and isinstance(made, list | tuple) and made
    if not all(isinstance(one, kind) for one in (made if several else [made])):
        raise PodringError(
            f"{name} must be one torch {kind.__name__} or its creator, not {type(made).__name__}"
        )
    return made


def _made_loss(loss: Any, config: object) -> Any:
    if loss is None or isinstance(loss, nn.Module):
        return loss
    if isinstance(loss, type):
        return loss()
    if not callable(loss):
        raise PodringError(f"loss must be such as nn.CrossEntropyLoss(), not {loss!r}")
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


def _steps_per_epoch(source: Source, batch_size: int, options: dict[str, Any]) -> int:
    if source.stored is not None:
        samples = source.stored.samples
    else:
        facts = inspect_uri(source.uri, source.flags)
        samples = int(re.findall(r"^(?:samples +|(?=\d+ rows? of))(\d+)", facts, re.MULTILINE)[0])
    samples -= math.floor(options.get("validation_split", 0) * samples + 0.5)
    batches: float = samples / max(batch_size, 1)
    return max(math.floor(batches) if options.get("drop_last") else math.ceil(batches), 1)


def _is_counted(metric: AnyMetric) -> bool:
    """Whether it is the accuracy that executors always count."""
    return isinstance(metric, Accuracy) and counted_as(metric) == "accuracy"


def _name_of(metric: AnyMetric) -> str:
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)


def _predict(job: Job, options: dict[str, Any]) -> dict[str, NDArray[np.float32]]:
    job.run("predict", output=job.folder / "predictions.npy", **options)
    rows = np.load(job.folder / "predictions.npy")
    return {name: rows[name].copy() for name in rows.dtype.names or ()} or {"output": rows}


def _prepare_folder(name: str, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise PodringError(f"{name}: cannot write in {folder}: {error.strerror}") from error
    launch = Launch.inherited()
    if launch and launch.in_pod and any(map(folder.is_relative_to, ("/work", "/tmp"))):
        warn(f"{name} is in {folder}, which ends with the driver's pod; put it on a volume")
