"""One fit from the client's side: its progress, its pauses for callbacks, and its result."""

from __future__ import annotations

import contextlib
import json
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch.optim.lr_scheduler import ReduceLROnPlateau

from podring._context import Context
from podring._display import ProgressDisplay, show_page
from podring._errors import InputError
from podring._optimizing import Optimizing, Position
from podring._protocol import Json, Message, as_json
from podring._session import uninterrupted

if TYPE_CHECKING:
    from podring._estimator import Estimator
    from podring.callbacks import Callback

Figures = dict[str, Any]

# A scheduler's curve is this close to the scheduler itself.
SAME_RATE = 1e-5


@dataclass(frozen=True)
class _Totals:
    """Of a fit, up to one of its pauses."""

    steps: int = 0
    samples: int = 0
    loss: float = 0  # Summed over the samples.


class _StoppedAtOnceError(Exception):
    """Cancels a fit that a callback has stopped before its first step."""


class Training:
    """A fit that is running, as its callbacks see it."""

    def __init__(
        self,
        estimator: Estimator,
        context: Context,
        callbacks: Sequence[Callback],
        *,
        params: Json,
        take_state: Callable[[Message], None],
    ) -> None:
        self.estimator = estimator
        self.params = params  # fit's own settings.
        self.steps_per_epoch = 1
        self.stop_requested = False
        self.figures: list[Figures] = []
        self.shared: dict[str, Any] = {}  # What callbacks leave for each other.
        self._context = context
        self._callbacks = callbacks
        self._take_state = take_state
        self._optimizing: Optimizing = estimator._optimizing
        self._start = self._optimizing.position
        # Whether the groups' rates are a scheduler's results. Otherwise they come before any
        # schedule of fit's own.
        self._is_scheduled = "schedule" not in params and any(
            not isinstance(one, ReduceLROnPlateau) for one in self._optimizing.schedulers
        )
        self._followed = Position()  # How far into this fit the schedulers are.
        self._base_rates: list[float] = []  # Each group's, as the executors have them.
        self._factors: list[float] = []  # What their schedules make of those for the next step.
        self._has_changed_rates = False
        self._sent_state = b""
        self._last_end: Message = None  # The Progress at the end of the last epoch.
        self._paused_step = 0
        self._totals = _Totals()
        self._told: dict[int | None, _Totals] = {}  # At the last on_step_end of each period.
        self._shares: list[float] = []  # Each group's rate over the first's, before that became 0.
        self._go_back: Callable[[], None] | None = None  # To the step of the model's weights.
        self._display = ProgressDisplay(self._start.epochs)

    @property
    def epoch(self) -> int:
        """The one in hand or just ended, from 1, and with those of earlier fits."""
        return self._optimizing.position.epochs

    @property
    def step(self) -> int:
        """The steps so far, with those of earlier fits."""
        return self._optimizing.position.steps

    @property
    def batch(self) -> int:
        """The last step's place in its epoch, from 0."""
        return (self._paused_step - 1) % self.steps_per_epoch

    @property
    def learning_rate(self) -> float:
        """The next step's, in the first parameter group. Setting it scales all groups alike."""
        return self._optimizing.rates[0] * (1 if self._is_scheduled else self._factors[0])

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        rates, now = self._optimizing.rates, self.learning_rate
        first = float(rate) * (rates[0] / now if now else 1)
        if rates[0]:
            self._shares = [own / rates[0] for own in rates]
        self._optimizing.rates = [first * share for share in self._shares or [1] * len(rates)]

    def run(self, call: Json, recipe: Json) -> list[Figures]:
        """`call` has the fields of a Fit, whose model has this recipe."""
        spec = recipe.get("optimizer", {})
        own = [group.get("settings", {}) for group in spec.get("groups", ())]
        self._base_rates = [one.get("learning_rate", spec.get("learning_rate", 0)) for one in own]
        self._factors = [
            rate / base if self._is_scheduled and base else 1
            for rate, base in zip(self._optimizing.rates, self._base_rates, strict=True)
        ]
        if self._callbacks:
            periods = {each.every_steps for each in self._callbacks if each.every_steps}
            call = call | {"pauses": {"epochs": True, "periods": sorted(periods)}}
            self._mark()
        for callback in self._callbacks:
            callback.training = self
        try:
            with contextlib.suppress(_StoppedAtOnceError):
                self._call(call)
            last = self.figures[-1] if self.figures else {}
            # No pause ends an epoch that was cut short.
            if last and last["batch_count"] < self.steps_per_epoch:
                self._tell("on_epoch_end", self.epoch, dict(last))
            self._tell("on_train_end", dict(last))
        except BaseException as error:
            self._tell("on_train_error", error)
            raise
        return self.figures

    def _call(self, call: Json) -> None:
        try:
            self._context.session.call(
                "fit", call, on_event=self._on_event, on_reply=self._on_reply
            )
        finally:
            self._display.close()
            if self._go_back is not None:
                self._go_back()

    def _mark(self) -> None:
        """Pauses move the counts and schedulers on, but a fit may die with its weights."""
        self._go_back = self._optimizing.bookmark()

    def _on_event(self, event: Message) -> None:
        if event.HasField("started"):
            self._on_started(event.started)
        elif event.HasField("pause"):
            self._on_pause(event.pause)
        elif event.HasField("progress"):
            progress = event.progress
            scores = _scores_of(progress) if progress.HasField("validation") else {}
            self._display.show(progress, {n: v for n, v in scores.items() if isinstance(v, float)})
            if progress.epoch_ended:
                self.figures.append(self._figures_of(progress, self._last_end))
                self._last_end = progress

    def _on_started(self, started: Message) -> None:
        self.steps_per_epoch = started.steps_per_epoch
        if started.page and started.page != self._context.shown_page:
            self._context.shown_page = started.page
            show_page(started.page)
        if not self._callbacks:
            return
        if started.callback_state:
            self._restore(json.loads(started.callback_state), started.decided_steps)
        before = self._optimizing.rates
        self._tell("on_train_begin")
        if not (started.resumes or self.stop_requested):
            self._tell("on_epoch_begin", self.epoch + 1)
        if self.stop_requested:
            raise _StoppedAtOnceError
        self._decide(before)

    def _restore(self, saved: Json, steps: int) -> None:
        """The callbacks of a job that resumes go on from where they were."""
        self._follow(steps)
        self._paused_step = steps
        self._has_changed_rates = True
        if len(saved["rates"]) == len(self._base_rates):
            self._optimizing.rates = saved["rates"]
        unused = list(saved["callbacks"])
        for callback in self._callbacks:
            entry = next((one for one in unused if one[0] == callback.name), None)
            if entry is not None:
                unused.remove(entry)
                callback.load_state_dict(entry[1])

    def _on_pause(self, pause: Message) -> None:
        progress = pause.progress
        self._paused_step = progress.step
        self._follow(progress.step)
        self._take_rates(pause)
        self._factors = self._by_group(pause.rate_factors)
        stepping = [c for c in self._callbacks if c.every_steps and self.step % c.every_steps == 0]
        due = self._callbacks if progress.epoch_ended else stepping
        reads = any(callback.reads_weights for callback in due)
        if reads:
            state = self._context.session.peek()
            with uninterrupted():
                self._take_state(state)
                self._mark()
        before = self._optimizing.rates
        self._end_step(stepping, progress)
        if progress.epoch_ended:
            self._tell("on_epoch_end", self.epoch, dict(self.figures[-1]))
            if progress.step < progress.total_steps and not self.stop_requested:
                self._tell("on_epoch_begin", self.epoch + 1)
        if reads and not self.estimator._has_trained_weights():
            raise InputError("a callback has changed the weights, which the executors cannot take")
        self._decide(before)
        if reads and self._optimizing.rates != before:
            self._mark()

    def _end_step(self, stepping: Sequence[Callback], progress: Message) -> None:
        """Each gets the mean loss of its own period, whatever other pauses lay within it."""
        recent = progress.recent_loss * (progress.samples - self._totals.samples)
        now = self._totals = _Totals(progress.step, progress.samples, self._totals.loss + recent)
        for callback in stepping:
            then = self._told.get(callback.every_steps, _Totals())
            logs = {
                "epoch": self.epoch,
                "train_loss": (now.loss - then.loss) / (now.samples - then.samples),
                "steps": now.steps - then.steps,
                "lr": progress.learning_rate,
            }
            callback.on_step_end(self.step, logs)
        self._told |= {callback.every_steps: now for callback in stepping}

    def _decide(self, before: list[float]) -> None:
        rates = self._optimizing.rates
        for rate in rates:
            if not 0 <= rate < math.inf:
                raise InputError(f"a callback has set the learning rate to {rate}")
        self._has_changed_rates |= rates != before
        wanted = rates
        if self._is_scheduled:
            # After a callback's change, a scheduler may go on from it or return to its own course.
            wanted = [
                rate / factor
                if self._has_changed_rates
                and factor
                and not math.isclose(rate, base * factor, rel_tol=SAME_RATE)
                else base
                for rate, base, factor in zip(rates, self._base_rates, self._factors, strict=True)
            ]
        decision: Json = {"stop": self.stop_requested}
        if wanted != self._base_rates:
            decision["rates"], self._base_rates = wanted[:1] + wanted, wanted
        states = [(callback.name, callback.state_dict()) for callback in self._callbacks]
        try:
            state = json.dumps({"rates": rates, "callbacks": states}).encode()
        except (TypeError, ValueError) as error:
            raise InputError(f"a callback's state_dict must be fit for JSON: {error}") from error
        if state != self._sent_state:
            decision["callback_state"] = self._sent_state = state
        self._context.session.send("decision", decision)

    def _on_reply(self, reply: Message) -> None:
        if not reply.HasField("trained"):
            return
        trained, self._go_back = reply.trained, None
        self._follow(trained.state.steps, ends_epoch=not reply.HasField("failure"))
        self._take_rates(trained.state)
        self._take_state(trained.state)
        ends = list(trained.epochs)
        self.figures = list(map(self._figures_of, ends, [None, *ends]))

    def _follow(self, steps: int, *, ends_epoch: bool = False) -> None:
        """Brings the counts and the schedulers to that step of this fit."""
        begun = math.ceil(steps / self.steps_per_epoch)
        reached = Position(begun if ends_epoch else steps // self.steps_per_epoch, steps)
        if "schedule" not in self.params:
            behind = reached.epochs - self._followed.epochs, steps - self._followed.steps
            self._optimizing.advance(*(max(count, 0) for count in behind))
        self._followed = reached
        self._optimizing.position = Position(self._start.epochs + begun, self._start.steps + steps)

    def _take_rates(self, message: Message) -> None:
        self._base_rates = self._by_group(message.rates)
        if not self._is_scheduled:
            self._optimizing.rates = self._base_rates
        if message.HasField("plateau"):
            self._optimizing.take_plateau(as_json(message.plateau))

    def _by_group(self, values: Sequence[float]) -> list[float]:
        """The driver drops groups that have no settings of their own."""
        return list(values[1:]) or [values[0]] * len(self._optimizing.groups)

    def _figures_of(self, end: Message, start: Message) -> Figures:
        """Under Orca's names."""
        figures = {
            "epoch": self._start.epochs + end.epoch,
            "batch_count": end.step - (start.step if start else 0),
            "num_samples": end.samples - (start.samples if start else 0),
            "train_loss": end.epoch_loss,
            "lr": end.learning_rate,
        }
        if not math.isnan(end.epoch_accuracy):
            figures["train_accuracy"] = end.epoch_accuracy
        return figures | (_scores_of(end) if end.HasField("validation") else {})

    def _tell(self, hook: str, *arguments: object) -> None:
        for callback in self._callbacks:
            getattr(callback, hook)(*arguments)


def _scores_of(progress: Message) -> Figures:
    scores = progress.validation
    figures = {"val_num_samples": scores.samples, "val_loss": scores.loss}
    if not math.isnan(scores.accuracy):
        figures["val_accuracy"] = scores.accuracy
    return figures | {
        f"val_{name}": defined(value) for name, value in sorted(scores.metrics.items())
    }


def defined(value: float) -> float | None:
    """None for a metric that the labels leave undefined."""
    return None if math.isnan(value) else value


def state_files(state: Message) -> tuple[Path, Path]:
    return Path(os.fsdecode(state.weights)), Path(os.fsdecode(state.optimizer_state))
