"""An estimator's optimizers and schedulers, which each fit leaves as PyTorch's own loop would."""

import contextlib
import copy
import io
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from podring import _tracing
from podring._errors import InputError, warn
from podring._protocol import Json
from podring._tracing.errors import quietly
from podring._tracing.graph import Variables
from podring._tracing.optimizer import KINDS, optimizer_recipe, optimizers_in, parameters_of
from podring._tracing.schedule import Span

MOMENTS = ("exp_avg", "exp_avg_sq", "momentum_buffer", "square_avg", "sum")


@dataclass(frozen=True)
class Position:
    """How far training has come."""

    epochs: int = 0  # With those that were cut short.
    steps: int = 0


class Optimizing:
    def __init__(
        self, model: nn.Module, optimizers: Any, schedulers: Any, step_freq: str | None
    ) -> None:
        self.position = Position()
        self.seed = 0
        self.plateau: Json | None = None  # The last Plateau.State.
        self.course: Json | None = None  # The last fit's schedule, and since when it applies.
        self.schedulers = optimizers_in(schedulers)
        self._model = model
        self._optimizers = optimizers_in(optimizers)
        self._is_given = bool(self._optimizers)
        self._step_freq = step_freq
        self._per_batch: dict[int, bool] = {}  # By scheduler, once that is decided.
        self._owed = Position()  # By which a loaded file is ahead of the schedulers.
        self._fresh = copy.deepcopy(self._settings())

    @property
    def optimizers(self) -> list[Any]:
        """Without any of the user's, podring's usual one."""
        if not self._optimizers and (parameters := list(self._model.parameters())):
            self._optimizers = [torch.optim.SGD(parameters, lr=0.01, momentum=0.9)]
        return self._optimizers

    @property
    def groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    @property
    def rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.groups]

    @rates.setter
    def rates(self, rates: list[float]) -> None:
        for group, rate in zip(self.groups, rates, strict=True):
            group["lr"] = rate

    def trained(self) -> set[int]:
        return parameters_of(self._optimizers, self._model)

    def decide_paces(self, epochs: int) -> bool:
        """For a fit of that many epochs. Returns whether any scheduler steps after each batch."""
        for scheduler in self.schedulers:
            # The recipe reports a scheduler's fault.
            with contextlib.suppress(_tracing.TraceError):
                if (
                    not isinstance(scheduler, ReduceLROnPlateau)
                    and id(scheduler) not in self._per_batch
                ):
                    total = self.position.epochs + epochs
                    self._per_batch[id(scheduler)] = _tracing.steps_per_batch(
                        scheduler, self._step_freq, total
                    )
        return any(self._per_batch.values())

    def recipe(self, epochs: int, steps: int, steps_per_epoch: int, *, scheduled: bool) -> Json:
        """For a fit from here. Its steps matter only if a scheduler counts batches."""
        if not self.optimizers:
            return {}
        if not scheduled:
            self.rates = [float(group.get("initial_lr", group["lr"])) for group in self.groups]
        else:
            self.decide_paces(epochs)
        # Files of Orca and of older releases count only epochs.
        owed, self._owed = self._owed, Position()
        self.advance(owed.epochs, owed.steps or owed.epochs * steps_per_epoch)
        trained = self.trained()
        span = Span(epochs, steps, self.position.epochs, 0, is_live=True, block=steps_per_epoch)
        try:
            variables = Variables(self._model, lambda tensor: id(tensor) in trained)
            schedulers = self.schedulers if scheduled else None
            return optimizer_recipe(self.optimizers, schedulers, self._pace(), span, variables)
        except _tracing.TraceError as error:
            raise InputError(str(error)) from error

    def advance(self, epochs: int, steps: int) -> None:
        """Has each scheduler take the steps that it would have had in that much training."""
        for scheduler in self.schedulers if epochs or steps else ():
            if isinstance(scheduler, ReduceLROnPlateau):
                scheduler.last_epoch += epochs
                continue
            count = steps if self._per_batch.get(id(scheduler)) else epochs
            # OneCycleLR refuses to go past its end.
            with quietly(), contextlib.suppress(ValueError):
                for _ in range(count):
                    scheduler.step()

    def bookmark(self) -> Callable[[], None]:
        """Returns a function that puts the counts, rates and schedulers back as they are now."""
        position, rates, plateau = self.position, self.rates, self.plateau
        settings = copy.deepcopy(self._settings())

        def go_back() -> None:
            self._restore_settings(settings)
            self.position, self.rates, self.plateau = position, rates, plateau

        return go_back

    def plateau_state(self) -> Json | None:
        """As a Plateau.State."""
        for scheduler in self.schedulers:
            if isinstance(scheduler, ReduceLROnPlateau):
                best = float(scheduler.best) if math.isfinite(scheduler.best) else None
                bad, cooldown = scheduler.num_bad_epochs, scheduler.cooldown_counter
                return (self.plateau or {}) | {
                    "best": best,
                    "bad_epochs": bad,
                    "cooldown": cooldown,
                }
        return self.plateau

    def take_plateau(self, state: Json) -> None:
        own: list[Any] = [one for one in self.schedulers if isinstance(one, ReduceLROnPlateau)]
        self.plateau = state
        for scheduler in own:
            scheduler.best = state.get("best", scheduler.best)
            scheduler.num_bad_epochs = state.get("bad_epochs", 0)
            scheduler.cooldown_counter = state.get("cooldown", 0)
            scheduler._last_lr = self.rates

    def moments(self) -> dict[str, Tensor]:
        """As models/files/optimizer_state.h has them."""
        tensors: dict[str, Tensor] = {}
        for name, optimizer, parameter in self._parameters():
            state = optimizer.state.get(parameter, {})
            steps = int(state.get("step", 0))
            if "step" in state and steps == 0:
                continue  # Adagrad's, before any step.
            tensors |= {
                f"{name}.{key}": state[key].to_dense()
                for key in MOMENTS
                if state.get(key) is not None
            }
            if steps > 0:
                tensors[f"{name}.step"] = torch.tensor(steps)
        return tensors

    def take_moments(self, tensors: Mapping[str, Tensor]) -> None:
        for name, optimizer, parameter in self._parameters():
            if f"{name}.step" not in tensors:
                continue
            steps = int(tensors[f"{name}.step"])
            state: dict[str, Any] = {
                key: tensors[f"{name}.{key}"].clone()
                for key in MOMENTS
                if f"{name}.{key}" in tensors
            }
            if isinstance(optimizer, torch.optim.SparseAdam):
                state["step"] = steps
            elif not isinstance(optimizer, torch.optim.SGD):
                # A float32 could not count past 16 million.
                state["step"] = torch.tensor(
                    steps, dtype=torch.float32 if steps < 2**24 else torch.float64
                )
            if state:
                optimizer.state[parameter] = state

    def state_dict(self) -> dict[str, Any]:
        """Orca's keys, and then podring's."""
        schedulers = [scheduler.state_dict() for scheduler in self.schedulers]
        return {
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "schedulers": schedulers
            if self._owed == Position() and _loads_safely(schedulers)
            else [],
            "epoch": self.position.epochs,
            "steps": self.position.steps,
            "seed": self.seed,
            "plateau": self.plateau,
            "course": self.course,
        }

    def load(self, saved: Mapping[str, Any], moments: Mapping[str, Tensor]) -> None:
        """Takes a state_dict, or what an output folder has. What that lacks starts afresh."""
        self._restore_settings(copy.deepcopy(self._fresh))
        fresh = self._settings()
        self.position = Position(saved.get("epoch", 0), saved.get("steps", 0))
        self.seed, self.plateau = saved.get("seed", 0), saved.get("plateau")
        self.course = saved.get("course")
        for optimizer in self._optimizers:
            optimizer.state.clear()
        fits = self._take_output(saved, moments) if "kind" in saved else self._take_states(saved)
        if not fits and self._is_given:
            warn(
                "the saved optimizer is of another kind, or has other parameters, so this one "
                "starts afresh"
            )
        states = saved.get("schedulers") or ()
        has_schedulers = (
            fits
            and len(states) == len(self.schedulers)
            and all(
                state.keys() <= scheduler.state_dict().keys() | {"verbose"}
                for scheduler, state in zip(self.schedulers, states, strict=True)
            )
        )
        if has_schedulers:
            self._restore_settings((self._settings()[0], states))
        elif not all(isinstance(one, ReduceLROnPlateau) for one in self.schedulers):
            self._restore_settings(fresh)
        self._owed = Position() if has_schedulers else self.position

    def _take_states(self, saved: Mapping[str, Any]) -> bool:
        def outline(groups: list[Json]) -> object:
            return [
                (len(g["params"]), g.keys() & {"betas", "alpha", "lr_decay", "nesterov"})
                for g in groups
            ]

        states = list(filter(None, saved.get("optimizers") or ()))
        if not states:
            return True
        if [outline(one["param_groups"]) for one in states] != [
            outline(one.param_groups) for one in self.optimizers
        ]:
            return False
        for optimizer, state in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict(state)
        return True

    def _take_output(self, saved: Mapping[str, Any], moments: Mapping[str, Tensor]) -> bool:
        if not self.optimizers or _family(KINDS.get(type(self.optimizers[0]))) != _family(
            saved["kind"]
        ):
            return False
        self.take_moments(moments)
        given, rates = (of[1:] or of[:1] * len(self.groups) for of in saved["rates"])
        # The same rate as before must not undo what a plateau or a callback has made of it.
        if given == self.rates:
            self.rates = rates
        if saved["plateau"] is not None:
            self.take_plateau(saved["plateau"])
        return True

    def _pace(self) -> str | None:
        """A scheduler that has been stepped may no longer show what it counts."""
        paces = {self._per_batch.get(id(scheduler)) for scheduler in self.schedulers}
        if len(paces) != 1 or None in paces:
            return self._step_freq
        return "batch" if paces.pop() else "epoch"

    def _parameters(self) -> list[tuple[str, Any, Tensor]]:
        """With their first names in the state_dict, and their optimizers."""
        names = {
            id(t): name for name, t in reversed(self._model.state_dict(keep_vars=True).items())
        }
        return [
            (names[id(parameter)], optimizer, parameter)
            for optimizer in self.optimizers
            for group in optimizer.param_groups
            for parameter in group["params"]
            if id(parameter) in names
        ]

    def _settings(self) -> tuple[list[Json], list[Json]]:
        groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        return (
            [{key: value for key, value in group.items() if key != "params"} for group in groups],
            [scheduler.state_dict() for scheduler in self.schedulers],
        )

    def _restore_settings(self, settings: tuple[list[Json], Any]) -> None:
        if not self.schedulers:
            return
        for scheduler, state in zip(self.schedulers, settings[1], strict=True):
            scheduler.load_state_dict(state)
        for group, own in zip(self.groups, settings[0], strict=False):
            group.update(own)


def _family(kind: str | None) -> str | None:
    """Of the kinds that keep the same state."""
    return "ADAM" if kind == "ADAMW" else kind


def _loads_safely(value: object) -> bool:
    """A scheduler of the user's own may hold objects that `load` would refuse."""
    try:
        torch.save(value, file := io.BytesIO())
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except Exception:
        return False
    return True
