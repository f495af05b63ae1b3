"""Orca has had two sets of hooks: on_epoch_end(epoch, logs), and after_train_epoch(runner)."""

from __future__ import annotations

import dis
from typing import Any

from podring import callbacks
from podring._errors import InputError
from podring._training import Figures, Training

# The executors run these parts of a step, and have no Python.
WITHIN_A_STEP = (
    *("on_batch_begin", "before_iter", "before_train_iter", "before_val_iter", "after_val_iter"),
    *("on_iter_forward", "on_train_forward", "on_val_forward", "on_pred_forward"),
    *("on_iter_backward", "on_lr_adjust"),
)
AFTER_A_STEP = ("on_batch_end", "after_iter", "after_train_iter")
# What `pass` compiles to.
IDLE_INSTRUCTIONS = {"RESUME", "NOP", "LOAD_CONST", "RETURN_CONST", "RETURN_VALUE"}


class Runner:
    """What Orca's hooks get. There is one process with callbacks, so its rank is 0."""

    rank = 0

    def __init__(self, training: Training) -> None:
        optimizing = training.estimator._optimizing
        self.model = training.estimator.get_model(raw_input=None)
        self.optimizer = next(iter(optimizing.optimizers), None)
        self.scheduler = next(iter(optimizing.schedulers), None)
        self.num_epochs = training.params["epochs"]
        self.epochs_stats: Figures = {}
        self.metrics_stats: Figures = {}
        self._training = training
        self._pocket: dict[str, Any] = {}

    @property
    def epochs(self) -> int:
        return self._training.epoch

    @property
    def global_step(self) -> int:
        return self._training.step

    @property
    def batch_idx(self) -> int:
        return self._training.batch

    @property
    def stop(self) -> bool:
        return self._training.stop_requested

    @stop.setter
    def stop(self, stop: bool) -> None:
        self._training.stop_requested |= stop

    def put(self, key: str, value: object) -> None:
        self._pocket[key] = value

    def get(self, key: str) -> Any:
        return self._pocket[key]

    def save_checkpoint(self, filepath: str, save_weights_only: bool = False) -> None:
        self._training.estimator.save(filepath)


class Callback(callbacks.Callback):
    """A hook for batches has training wait after every step, unless every_steps says otherwise."""

    def __init_subclass__(cls) -> None:
        for hook in WITHIN_A_STEP:
            if _has_own(cls, hook):
                raise InputError(
                    f"podring cannot honour {cls.__name__}.{hook}, as the executors run no Python; "
                    "put it into the model or the loss, or use a hook after the step"
                )
        if cls.every_steps is None and any(_has_own(cls, hook) for hook in AFTER_A_STEP):
            cls.every_steps = 1

    def before_run(self, runner: Runner) -> None:
        pass

    def before_epoch(self, runner: Runner) -> None:
        pass

    def after_iter(self, runner: Runner) -> None:
        pass

    def after_epoch(self, runner: Runner) -> None:
        pass

    def after_run(self, runner: Runner) -> None:
        pass

    def before_train_epoch(self, runner: Runner) -> None:
        self.before_epoch(runner)

    def after_train_iter(self, runner: Runner) -> None:
        self.after_iter(runner)

    def before_val_epoch(self, runner: Runner) -> None:
        """The executors have validated by now."""
        self.before_epoch(runner)

    def after_val_epoch(self, runner: Runner) -> None:
        self.after_epoch(runner)

    def after_train_epoch(self, runner: Runner) -> None:
        self.after_epoch(runner)

    def on_batch_end(self, batch: int, logs: Figures | None = None) -> None:
        pass

    def on_train_begin(self) -> None:
        self.before_run(self._runner)

    def on_epoch_begin(self, epoch: int) -> None:
        self.before_train_epoch(self._runner)

    def on_step_end(self, step: int, logs: Figures) -> None:
        self._runner.metrics_stats = logs
        self.on_batch_end(self.training.batch, logs)
        self.after_train_iter(self._runner)

    def on_epoch_end(self, epoch: int, logs: Figures) -> None:
        self._runner.epochs_stats = logs
        if "val_loss" in logs:
            self.before_val_epoch(self._runner)
            self.after_val_epoch(self._runner)
        self.after_train_epoch(self._runner)

    def on_train_end(self, logs: Figures) -> None:
        self.after_run(self._runner)

    @property
    def _runner(self) -> Runner:
        """A fit has one, since callbacks leave things on it for each other."""
        shared = self.training.shared
        if "runner" not in shared:
            shared["runner"] = Runner(self.training)
        runner: Runner = shared["runner"]
        return runner


def _has_own(kind: type[Callback], hook: str) -> bool:
    """Orca's hooks were once abstract, so scripts have many that do nothing."""
    method: Any = getattr(kind, hook, None)
    if method is getattr(Callback, hook, None):
        return False
    return not {each.opname for each in dis.get_instructions(method)} <= IDLE_INSTRUCTIONS


class MainCallback(Callback):
    """Orca lets it replace the forward and backward passes, which podring refuses by name."""
