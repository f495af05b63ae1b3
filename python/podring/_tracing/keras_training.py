"""A Keras model and what it was compiled with, in the terms in which PyTorch's are trained."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, optim

from .errors import TraceError
from .graph import Json
from .keras_loss import compiled_loss
from .keras_model import KerasModule
from .keras_optimizer import rate_of, slots_of, torch_optimizer
from .keras_weights import Weight
from .optimizer import RefusedOptimizer


class KerasTraining:
    """Takes a model of any backend. It starts with the model's weights and a fresh optimizer.

    An optimizer that podring cannot honour is refused only when training needs it.
    """

    def __init__(self, model: Any) -> None:
        self.module = KerasModule(model)
        self.loss = compiled_loss(model, self.module.network)
        self.optimizer: optim.Optimizer | None = None
        self.scheduler: optim.lr_scheduler.LambdaLR | None = None  # It counts batches.
        self.settings: Json = {}  # Options of fit.
        self._model = model
        self._compiled = self._compilation()
        self._keras_optimizer: Any = getattr(model, "optimizer", None)
        trained = [(variable, tensor) for _, variable, tensor in self._trained()]
        if self._keras_optimizer is not None and trained:
            variables, tensors = zip(*trained, strict=True)
            self.optimizer, self.scheduler = torch_optimizer(
                self._keras_optimizer, variables, tensors
            )
            if limit := self._keras_optimizer.global_clipnorm:
                self.settings["clip_norm"] = limit

    def is_current(self) -> bool:
        """False once the model was compiled again, or a layer was frozen or thawed."""
        now = self._compilation()
        return len(now) == len(self._compiled) and all(
            a is b for a, b in zip(now, self._compiled, strict=True)
        )

    def read(self) -> int:
        """Takes the Keras side's weights, rate and optimizer state, and returns its iterations."""
        if not self.is_current():
            raise TraceError("the model was compiled again, or frozen; make a new estimator for it")
        for weight, variable, tensor in self._weights():
            _update(tensor, weight.stored(variable))
        theirs, ours = self._keras_optimizer, self.optimizer
        if ours is None or isinstance(ours, RefusedOptimizer):
            return 0
        iterations = int(theirs.iterations.numpy())
        if self.scheduler is not None:
            self.scheduler.last_epoch = iterations
        for position, group in enumerate(ours.param_groups):
            if self.scheduler is not None:
                group["lr"] = group["initial_lr"] * self.scheduler.lr_lambdas[position](iterations)
            elif torch.tensor(group["lr"]) != torch.tensor(rate_of(theirs)):
                group["lr"] = rate_of(theirs)
        if not (theirs.built and iterations):
            ours.state.clear()
            return iterations
        for weight, variable, tensor in self._trained():
            state = ours.state[tensor]
            for key, slot, factor in slots_of(theirs, variable):
                value = weight.stored(slot) * factor
                _update(state.setdefault(key, value), value)
            if not isinstance(ours, optim.SGD) and int(state.get("step", 0)) != iterations:
                state["step"] = torch.tensor(iterations, dtype=torch.float64)
        return iterations

    def write(self, iterations: int) -> None:
        """Gives the Keras model and its optimizer what the torch side has."""
        for weight, variable, tensor in self._weights():
            weight.assign(variable, tensor)
        theirs, ours = self._keras_optimizer, self.optimizer
        if ours is None or isinstance(ours, RefusedOptimizer):
            return
        if not theirs.built:
            theirs.build(self._model.trainable_variables)
        theirs.iterations.assign(iterations)
        if self.scheduler is None:
            theirs.learning_rate = float(ours.param_groups[0]["lr"])
        for weight, variable, tensor in self._trained():
            state = ours.state.get(tensor, {})
            fresh = ours.defaults.get("initial_accumulator_value", 0.0)
            for key, slot, factor in slots_of(theirs, variable):
                value = state[key] * factor if key in state else torch.full_like(tensor, fresh)
                weight.assign(slot, value)

    def _compilation(self) -> list[object]:
        parts = [getattr(self._model, name, None) for name in ("optimizer", "_compile_loss")]
        return [*parts, *(bool(variable.trainable) for variable in self.module.variables)]

    def _weights(self) -> list[tuple[Weight, Any, Tensor]]:
        """With the user's variable and the module's tensor for each."""
        module = self.module
        return list(zip(module.network.weights, module.variables, module.tensors(), strict=True))

    def _trained(self) -> list[tuple[Weight, Any, Tensor]]:
        return [entry for entry in self._weights() if entry[2].requires_grad]


def _update(tensor: Tensor, value: Tensor) -> None:
    if not torch.equal(tensor, value):
        with torch.no_grad():
            tensor.copy_(value)
