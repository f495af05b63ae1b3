"""Callbacks for `fit`. They run in this process while the executors wait: see docs/daily.md."""

from __future__ import annotations

import importlib
import math
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from podring._errors import InputError, PodringError, local_path

if TYPE_CHECKING:
    from podring._training import Figures, Training

__all__ = [
    "Callback",
    "EarlyStopping",
    "LearningRateScheduler",
    "MLflow",
    "ModelCheckpoint",
    "OptunaPruning",
    "ReduceLROnPlateau",
    "TensorBoard",
]

# The figures of an epoch that are no results.
COUNTS = ("epoch", "batch_count", "num_samples", "val_num_samples", "steps")
RISING = ("accuracy", "auc", "precision", "recall", "f1", "iou", "top5")


class Callback:
    """Override the hooks that you need. Epochs count from 1, and on from those of earlier fits."""

    every_steps: int | None = None  # How often on_step_end runs.
    # Whether the model and its optimizer are brought up to date before each hook that ends a step
    # or an epoch. It costs a copy of both.
    reads_weights = True
    training: Training  # Set by fit.

    def on_train_begin(self) -> None:
        pass

    def on_epoch_begin(self, epoch: int) -> None:
        pass

    def on_step_end(self, step: int, logs: Figures) -> None:
        """`logs` has the `train_loss` of the last `steps`, the `epoch` and the `lr`."""

    def on_epoch_end(self, epoch: int, logs: Figures) -> None:
        """`logs` is what fit returns for the epoch."""

    def on_train_end(self, logs: Figures) -> None:
        """`logs` is that of the last epoch, or empty if the fit took no step."""

    def on_train_error(self, error: BaseException) -> None:
        """In place of on_train_end, if fit fails or is interrupted."""

    def state_dict(self) -> dict[str, Any]:
        """What checkpoints keep of it, as JSON. A fit that resumes loads it before any hook."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def fit_options(self) -> dict[str, Any]:
        """Keywords that it gives fit, unless that has its own."""
        return {}

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def model(self) -> Any:
        """The estimator's, unless the callback has assigned another."""
        own = vars(self).get("model")
        return self.training.estimator.get_model(raw_input=None) if own is None else own

    @model.setter
    def model(self, model: Any) -> None:
        vars(self)["model"] = model

    @property
    def learning_rate(self) -> float:
        """The next step's, in the first parameter group. Setting it scales all groups alike."""
        return self.training.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.training.learning_rate = rate

    def stop(self) -> None:
        """Ends the fit after this step, as a success."""
        self.training.stop_requested = True


class _Monitor(Callback):
    """Follows one of an epoch's figures."""

    reads_weights = False

    def __init__(self, monitor: str, mode: str, min_delta: float = 0) -> None:
        if mode not in ("auto", "min", "max"):
            raise InputError(f"mode must be 'auto', 'min' or 'max', not {mode!r}")
        self.monitor = monitor
        self.maximizes = monitor.endswith(RISING) if mode == "auto" else mode == "max"
        self.min_delta = abs(min_delta)
        self.best: float | None = None
        self.wait = 0  # The epochs since the best.

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "wait": self.wait}

    def _improves(self, logs: Figures) -> bool:
        score = _figure(logs, self.monitor, self)
        gain = (
            math.inf if self.best is None else (score - self.best) * (1 if self.maximizes else -1)
        )
        improves = gain > self.min_delta and not math.isnan(score)
        self.best, self.wait = (score, 0) if improves else (self.best, self.wait + 1)
        return improves


class EarlyStopping(_Monitor):
    """Stops after `patience` epochs without a better figure."""

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        mode: str = "auto",
        restore_best_weights: bool = False,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        if restore_best_weights and not monitor.startswith("val_"):
            raise InputError("restore_best_weights needs a monitor of the validation, as val_loss")
        self.patience = patience
        self.restore_best_weights = restore_best_weights

    def fit_options(self) -> dict[str, Any]:
        options = {"keep_best": True, "monitor": self.monitor.removeprefix("val_")}
        return options if self.restore_best_weights else {}

    def on_epoch_end(self, epoch: int, logs: Figures) -> None:
        if not self._improves(logs) and self.wait >= self.patience:
            self.stop()

    def on_train_end(self, logs: Figures) -> None:
        self.best, self.wait = None, 0

    def on_train_error(self, error: BaseException) -> None:
        self.best, self.wait = None, 0


class ReduceLROnPlateau(_Monitor):
    """Keras's, for any model. PyTorch's own is a scheduler, and needs no callback."""

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        if not 0 < factor < 1:
            raise InputError(f"factor must be above 0 and below 1, not {factor!r}")
        self.factor = factor
        self.patience = patience
        self.cooldown = cooldown
        self.min_lr = min_lr
        self.cooling = 0  # The epochs that are left of the cooldown.

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"cooling": self.cooling}

    def on_epoch_end(self, epoch: int, logs: Figures) -> None:
        if self.cooling > 0:
            self.cooling, self.wait = self.cooling - 1, 0
        if self._improves(logs) or self.cooling > 0:
            self.wait = 0
        elif self.wait >= self.patience and self.learning_rate > self.min_lr:
            self.learning_rate = max(self.learning_rate * self.factor, self.min_lr)
            self.cooling, self.wait = self.cooldown, 0


class LearningRateScheduler(Callback):
    """Sets each epoch's rate to schedule(epoch, rate). As in Keras, that epoch counts from 0."""

    reads_weights = False

    def __init__(self, schedule: Callable[[int, float], float]) -> None:
        self.schedule = schedule

    def on_epoch_begin(self, epoch: int) -> None:
        self.learning_rate = self.schedule(epoch - 1, self.learning_rate)


class ModelCheckpoint(_Monitor):
    """Calls the estimator's `save` after each epoch. The path may have such as {epoch:02d}."""

    reads_weights = True

    def __init__(
        self,
        filepath: str | os.PathLike[str],
        monitor: str = "val_loss",
        save_best_only: bool = False,
        mode: str = "auto",
    ) -> None:
        super().__init__(monitor, mode)
        self.filepath = os.fspath(filepath)
        self.save_best_only = save_best_only

    def on_epoch_end(self, epoch: int, logs: Figures) -> None:
        if not self.save_best_only or self._improves(logs):
            self.training.estimator.save(fill_in(self.filepath, logs, self))


class TensorBoard(Callback):
    """Writes each epoch's figures, and with `every_steps` the loss, through PyTorch's writer."""

    reads_weights = False

    def __init__(
        self, log_dir: str | os.PathLike[str], every_steps: int | None = None, **options: Any
    ) -> None:
        """`options` go to the SummaryWriter."""
        self._options = options
        self.log_dir = local_path("log_dir", log_dir)
        self.every_steps = every_steps
        self._library = _library("torch.utils.tensorboard", "tensorboard")
        self._writer: Any = None

    def on_train_begin(self) -> None:
        self._writer = self._library.SummaryWriter(str(self.log_dir), **self._options)

    def on_step_end(self, step: int, logs: Figures) -> None:
        self._writer.add_scalar("step/train_loss", logs["train_loss"], step)

    def on_epoch_end(self, epoch: int, logs: Figures) -> None:
        for name, value in _results(logs).items():
            self._writer.add_scalar(name, value, epoch)
        self._writer.flush()

    def on_train_end(self, logs: Figures) -> None:
        self._writer.close()

    def on_train_error(self, error: BaseException) -> None:
        if self._writer is not None:
            self._writer.close()


class MLflow(Callback):
    """Logs fit's settings and figures to MLflow's active run, or else to a run of its own.

    A fit that resumes goes on in the run that it had. MLflow's own functions and variables choose
    the server and the experiment.
    """

    reads_weights = False

    def __init__(self, run_name: str | None = None, every_steps: int | None = None) -> None:
        self.run_name = run_name
        self.every_steps = every_steps
        self.run_id: str | None = None
        self._mlflow = _library("mlflow", "mlflow")
        self._resumes = False
        self._owns_run = False

    def state_dict(self) -> dict[str, Any]:
        return {"run_id": self.run_id}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.run_id, self._resumes = state["run_id"], True

    def on_train_begin(self) -> None:
        self._owns_run = (run := self._mlflow.active_run()) is None
        if run is None:
            resumed = self.run_id if self._resumes else None
            run = self._mlflow.start_run(run_id=resumed, run_name=self.run_name)
        self.run_id, self._resumes = run.info.run_id, False
        # A run's parameters cannot change, so of several fits it has the first's.
        known = self._mlflow.get_run(self.run_id).data.params
        params = self.training.params | {"lr": self.learning_rate}
        self._mlflow.log_params({name: params[name] for name in params.keys() - known.keys()})

    def on_step_end(self, step: int, logs: Figures) -> None:
        self._mlflow.log_metric("step_train_loss", logs["train_loss"], step=step)

    def on_epoch_end(self, epoch: int, logs: Figures) -> None:
        self._mlflow.log_metrics(_results(logs), step=epoch)

    def on_train_end(self, logs: Figures) -> None:
        self._end("FINISHED")

    def on_train_error(self, error: BaseException) -> None:
        is_stopped = not isinstance(error, Exception) or type(error).__name__ == "TrialPruned"
        self._end("KILLED" if is_stopped else "FAILED")

    def _end(self, status: str) -> None:
        if self._owns_run:
            self._owns_run = False
            self._mlflow.end_run(status)


class OptunaPruning(Callback):
    """Reports a figure to the trial after each epoch. fit raises TrialPruned if Optuna says so."""

    reads_weights = False

    def __init__(self, trial: Any, monitor: str = "val_loss") -> None:
        self.trial = trial
        self.monitor = monitor
        self._optuna = _library("optuna", "optuna")

    def on_epoch_end(self, epoch: int, logs: Figures) -> None:
        # Optuna's pruners count steps from 0.
        self.trial.report(_figure(logs, self.monitor, self), epoch - 1)
        if self.trial.should_prune():
            raise self._optuna.TrialPruned(f"pruned after epoch {epoch}")


def fill_in(pattern: str, logs: Figures, callback: Callback) -> str:
    """Puts figures into a path such as "net-{epoch:02d}.pt"."""
    try:
        return pattern.format(**{"loss": logs["train_loss"]} | logs)
    except KeyError as error:
        raise _lacking(logs, error.args[0], callback) from None


def _results(logs: Mapping[str, Any]) -> dict[str, float]:
    return {name: value for name, value in logs.items() if name not in COUNTS and value is not None}


def _figure(logs: Figures, name: str, callback: Callback) -> float:
    key = {"loss": "train_loss", "accuracy": "train_accuracy"}.get(name, name)
    if key not in logs:
        raise _lacking(logs, name, callback)
    return math.nan if logs[key] is None else float(logs[key])


def _lacking(logs: Figures, name: str, callback: Callback) -> InputError:
    fix = "" if "val_loss" in logs else "; the others need validation_data"
    return InputError(
        f"{callback.name} needs {name!r}, but fit has {', '.join(_results(logs))}{fix}"
    )


def _library(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PodringError(f"this callback needs the package {package}; install it") from error
