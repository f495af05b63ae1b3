"""Runs Keras's own callbacks in the pauses of a fit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import keras

from podring._errors import InputError, warn
from podring._tracing.keras_optimizer import is_scheduled, rate_of
from podring._training import Figures
from podring.callbacks import Callback

BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
VALIDATION_BATCH_HOOKS = ("on_test_batch_begin", "on_test_batch_end")
# What EarlyStopping, ReduceLROnPlateau and ModelCheckpoint remember from epoch to epoch.
REMEMBERED = ("best", "best_epoch", "cooldown_counter", "wait")


class KerasCallbacks(Callback):
    """All of a fit's Keras callbacks. They share each epoch's logs, and may add to them."""

    def __init__(
        self,
        callbacks: Sequence[Any],
        logs_of: Callable[[Figures], Figures],
        initial_epoch: int,
        earlier_epochs: int,
    ) -> None:
        """`initial_epoch` is Keras's number for the epoch that follows the `earlier_epochs`."""
        for callback in callbacks:
            _refuse_unsupported(callback)
        self.logs: dict[int, Figures] = {}  # By podring's epoch, as the callbacks left them.
        self._callbacks = callbacks
        self._stepping = [callback for callback in callbacks if _needs_batches(callback)]
        self.every_steps = 1 if self._stepping else None
        self._logs_of = logs_of
        self._initial_epoch = initial_epoch
        self._epoch_offset = initial_epoch - earlier_epochs - 1
        self._losses = (0.0, 0)  # The sum and the count of this epoch's steps.
        self._resumed: list[dict[str, Any]] = []

    def on_train_begin(self) -> None:
        epochs = self._initial_epoch + self.training.params["epochs"]
        params = {"verbose": 0, "epochs": epochs, "steps": self.training.steps_per_epoch}
        self.model.stop_training = False
        for callback in self._callbacks:
            callback.set_model(self.model)
            callback.set_params(params)
        self._tell(self._callbacks, "on_train_begin", {})
        # Only now, because on_train_begin resets them.
        for callback, state in zip(self._callbacks, self._resumed, strict=False):
            vars(callback).update(state)
            if getattr(callback, "restore_best_weights", False):
                warn("this fit resumes, so restore_best_weights knows only the epochs from here on")

    def on_epoch_begin(self, epoch: int) -> None:
        self._losses = (0.0, 0)
        self._tell(self._callbacks, "on_epoch_begin", epoch + self._epoch_offset, {})
        self._tell(self._stepping, "on_train_batch_begin", 0, {})

    def on_step_end(self, step: int, logs: Figures) -> None:
        # Keras gives the mean of the epoch so far.
        total, count = self._losses = self._losses[0] + logs["train_loss"], self._losses[1] + 1
        batch = self.training.batch
        self._tell(self._stepping, "on_train_batch_end", batch, {"loss": total / count})
        if batch + 1 < self.training.steps_per_epoch and not self.training.stop_requested:
            self._tell(self._stepping, "on_train_batch_begin", batch + 1, {})

    def on_epoch_end(self, epoch: int, logs: Figures) -> None:
        logs = self.logs[epoch] = self._logs_of(logs)
        if scores := {n.removeprefix("val_"): v for n, v in logs.items() if n.startswith("val_")}:
            self._tell(self._callbacks, "on_test_begin", {})
            self._tell(self._callbacks, "on_test_end", scores)
        self._tell(self._callbacks, "on_epoch_end", epoch + self._epoch_offset, logs)

    def on_train_end(self, logs: Figures) -> None:
        for callback in self._callbacks:
            callback.on_train_end(self.logs.get(logs.get("epoch", 0)) or self._logs_of(logs))

    def state_dict(self) -> dict[str, Any]:
        return {"callbacks": [_remembered_by(callback) for callback in self._callbacks]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if len(state["callbacks"]) == len(self._callbacks):
            self._resumed = state["callbacks"]

    def _tell(self, callbacks: Sequence[Any], hook: str, *arguments: object) -> None:
        """Calls a hook, and passes on what it has done to the rate and to `stop_training`."""
        if not callbacks:
            return
        optimizer, optimizing = self.model.optimizer, self.training.estimator._optimizing
        # Keras itself refuses to set the rate of an optimizer that has a schedule.
        before = None
        if not is_scheduled(optimizer):
            optimizer.learning_rate = optimizing.rates[0]  # podring's callbacks may have set it.
            before = rate_of(optimizer)
        for callback in callbacks:
            getattr(callback, hook)(*arguments)
        if before is not None and (rate := rate_of(optimizer)) != before:
            optimizing.rates = [rate] * len(optimizing.rates)
        if self.model.stop_training:
            self.stop()


def _remembered_by(callback: Any) -> dict[str, float]:
    values = {name: getattr(callback, name, None) for name in REMEMBERED}
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def _has_own(callback: Any, hooks: Sequence[str]) -> list[str]:
    """Those of the hooks that do something. Keras's own callbacks have some that stay idle."""
    kinds = keras.callbacks
    idle = [kinds.Callback, kinds.TerminateOnNaN]  # A fit that diverges ends with an error anyway.
    if getattr(callback, "save_freq", None) == "epoch":
        idle.append(kinds.ModelCheckpoint)
    if hooks == VALIDATION_BATCH_HOOKS or getattr(callback, "update_freq", None) == "epoch":
        idle.append(kinds.TensorBoard)
    return [
        hook
        for hook in hooks
        if getattr(getattr(callback, hook), "__func__", None)
        not in [getattr(kind, hook) for kind in idle]
    ]


def _needs_batches(callback: Any) -> bool:
    return bool(_has_own(callback, BATCH_HOOKS))


def _refuse_unsupported(callback: Any) -> None:
    name, kinds = type(callback).__name__, keras.callbacks
    if isinstance(callback, kinds.BackupAndRestore):
        raise InputError(f"podring cannot honour {name}; pass checkpoint_dir to fit instead")
    if isinstance(callback, kinds.ProgbarLogger):
        raise InputError(f"podring cannot honour {name}; leave it out, as fit draws its own bar")
    if isinstance(callback, kinds.TensorBoard) and callback._should_trace:
        raise InputError("podring cannot honour TensorBoard's profile_batch; leave it out")
    if hooks := _has_own(callback, VALIDATION_BATCH_HOOKS):
        raise InputError(
            f"podring cannot honour {name}.{hooks[0]}, because the executors validate without a "
            "pause; use on_test_end"
        )
