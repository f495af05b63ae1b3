"""Orca has had two sets of hooks: on_epoch_end(epoch, logs), and after_train_epoch(runner)."""

from __future__ import annotations

from podring import callbacks
from podring._errors import InputError
from podring._training import Figures

# The executors run these parts of a step, and have no Python.
WITHIN_A_STEP = {"on_iter_forward", "on_iter_backward", "on_train_forward", "on_val_forward"}
WITHIN_A_STEP |= {"on_pred_forward", "on_lr_adjust", "before_train_iter", "after_val_iter"}


class Runner:
    """What Orca's hooks get. There is one process with callbacks, so its rank is 0."""

    rank = 0

    def __init__(self, callback: Callback, stats: Figures) -> None:
        training = callback.training
        optimizing = training.estimator._optimizing
        self._callback = callback
        self.model = callback.training.estimator.get_model(raw_input=None)
        self.optimizer = next(iter(optimizing.optimizers), None)
        self.scheduler = next(iter(optimizing.schedulers), None)
        self.epochs, self.global_step = training.epoch, training.step
        self.num_epochs = training.params["epochs"]
        self.epochs_stats = self.epoch_stats = self.metrics_stats = stats

    @property
    def stop(self) -> bool:
        return self._callback.training.stop_requested

    @stop.setter
    def stop(self, stop: bool) -> None:
        self._callback.training.stop_requested |= stop

    def save_checkpoint(self, filepath: str, save_weights_only: bool = False) -> None:
        self._callback.training.estimator.save(filepath)


class Callback(callbacks.Callback):
    """A hook for batches has training wait after every step, unless every_steps says otherwise."""

    def __init_subclass__(cls) -> None:
        for hook in WITHIN_A_STEP:
            if hasattr(cls, hook):
                raise InputError(
                    f"podring cannot honour {cls.__name__}.{hook}; put it into the model or the loss"
                )
        steps = {"on_batch_end", "after_train_iter"} & vars(cls).keys()
        if steps and "every_steps" not in vars(cls):
            cls.every_steps = 1

    def before_run(self, runner: Runner) -> None:
        pass

    def before_train_epoch(self, runner: Runner) -> None:
        pass

    def after_train_iter(self, runner: Runner) -> None:
        pass

    def after_train_epoch(self, runner: Runner) -> None:
        pass

    def after_val_epoch(self, runner: Runner) -> None:
        pass

    def after_run(self, runner: Runner) -> None:
        pass

    def on_batch_end(self, batch: int, logs: Figures | None = None) -> None:
        pass

    def on_train_begin(self) -> None:
        self.before_run(Runner(self, {}))

    def on_epoch_begin(self, epoch: int) -> None:
        self.before_train_epoch(Runner(self, {}))

    def on_step_end(self, step: int, logs: Figures) -> None:
        self.on_batch_end(self.training.batch, logs)
        self.after_train_iter(Runner(self, logs))

    def on_epoch_end(self, epoch: int, logs: Figures) -> None:
        self.after_train_epoch(Runner(self, logs))
        if "val_loss" in logs:
            self.after_val_epoch(Runner(self, logs))

    def on_train_end(self, logs: Figures) -> None:
        self.after_run(Runner(self, logs))


class MainCallback(Callback):
    """Orca lets it replace the forward and backward passes, which podring refuses by name."""
