"""A Keras optimizer's settings, schedule and state, held by the torch optimizer of its kind.

The torch optimizer never takes a step. Its key "keras" has the executors use Keras's arithmetic.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, optim

from .graph import Json
from .keras_library import built_in_name, replaced, users_keras
from .optimizer import RefusedOptimizer

# By kind: the key in torch's state, the list of Keras's variables, and the factor between them.
ADAM_SLOTS = (("exp_avg", "_momentums", 1), ("exp_avg_sq", "_velocities", 1))
SLOTS = {
    "SGD": (("momentum_buffer", "momentums", -1),),
    "Adam": ADAM_SLOTS,
    "AdamW": ADAM_SLOTS,
    "RMSprop": (("square_avg", "_velocities", 1), ("momentum_buffer", "_momentums", 1)),
    "Adagrad": (("sum", "_accumulators", 1),),
}
UNHONOURED = {
    "clipnorm": "use global_clipnorm",
    "clipvalue": "use global_clipnorm",
    "use_ema": "leave it out",
    "amsgrad": "leave it out",
    "centered": "leave it out",
    "loss_scale_factor": "leave it out",
    "gradient_accumulation_steps": "raise the batch size in its place",
}
SCHEDULE_BLOCK = 1000


def fault_of(optimizer: Any) -> str | None:
    kind = built_in_name(optimizer)
    if kind not in SLOTS:
        return (
            f"podring has Keras's SGD, Adam, AdamW, RMSprop and Adagrad, not "
            f"{type(optimizer).__name__}; compile the model with one of them"
        )
    for name, fix in UNHONOURED.items():
        if value := getattr(optimizer, name, None):
            return f"podring cannot honour the optimizer's {name}={value}; {fix}"
    if optimizer.weight_decay and kind not in ("Adam", "AdamW"):
        return f"podring cannot honour weight_decay in Keras's {kind}; use AdamW or a regularizer"
    if not (is_scheduled(optimizer) or hasattr(optimizer._learning_rate, "assign")):
        return "podring cannot honour a function as the learning rate; use a LearningRateSchedule"
    return None


def is_scheduled(optimizer: Any) -> bool:
    schedules = users_keras().optimizers.schedules
    return isinstance(optimizer._learning_rate, schedules.LearningRateSchedule)


def rate_of(optimizer: Any) -> float:
    """The shortest decimal that gives Keras's float32, as 0.001 does."""
    return float(str(optimizer._learning_rate.numpy()))


def torch_optimizer(
    optimizer: Any, variables: Sequence[Any], tensors: Sequence[Tensor]
) -> tuple[optim.Optimizer, optim.lr_scheduler.LambdaLR | None]:
    """Also returns any scheduler, which counts batches. `tensors` stand for the `variables`."""
    if fault := fault_of(optimizer):
        return RefusedOptimizer(tensors, fault), None
    rate_at = _tabulated(optimizer._learning_rate) if is_scheduled(optimizer) else None
    rate = rate_of(optimizer) if rate_at is None else max(map(rate_at, range(SCHEDULE_BLOCK))) or 1
    groups: dict[float, list[Tensor]] = {}
    for variable, tensor in zip(variables, tensors, strict=True):
        decays = optimizer.weight_decay and optimizer._use_weight_decay(variable)
        groups.setdefault(optimizer.weight_decay if decays else 0.0, []).append(tensor)
    kind, settings = _settings_of(optimizer)
    made = kind(
        [{"params": own, "weight_decay": decay, "keras": True} for decay, own in groups.items()],
        lr=rate,
        weight_decay=optimizer.weight_decay or 0.0,
        **settings,
    )
    made.defaults["keras"] = True
    if rate_at is None:
        return made, None
    return made, optim.lr_scheduler.LambdaLR(made, lambda step: rate_at(step) / rate)


def _settings_of(of: Any) -> tuple[Callable[..., optim.Optimizer], Json]:
    kind = built_in_name(of)
    if kind == "SGD":
        return optim.SGD, {"momentum": of.momentum, "nesterov": bool(of.nesterov and of.momentum)}
    if kind == "RMSprop":
        return optim.RMSprop, {"alpha": of.rho, "momentum": of.momentum, "eps": of.epsilon}
    if kind == "Adagrad":
        start = of.initial_accumulator_value
        return optim.Adagrad, {"initial_accumulator_value": start, "eps": of.epsilon}
    # Keras's Adam decays weights as AdamW does.
    settings = {"betas": (float(of.beta_1), float(of.beta_2)), "eps": of.epsilon}
    return (optim.AdamW if of.weight_decay or kind == "AdamW" else optim.Adam), settings


def _tabulated(schedule: Any) -> Callable[[int], float]:
    """A schedule is followed for thousands of steps, and most can take many steps in one call."""
    ops = users_keras().src.ops

    def cond(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        return ops.where(condition, if_true(), if_false())

    def at(steps: Any) -> Any:
        return ops.convert_to_numpy(schedule(steps)).tolist()

    @functools.cache
    def block(number: int) -> list[float]:
        steps = ops.arange(number * SCHEDULE_BLOCK, (number + 1) * SCHEDULE_BLOCK)
        with contextlib.suppress(Exception):
            with replaced(vars(ops), {"cond": cond}):
                rates = [float(rate) for rate in at(steps)]
            ends = torch.tensor([at(steps[0]), at(steps[-1])])
            if len(rates) == SCHEDULE_BLOCK and ends.allclose(torch.tensor(rates)[[0, -1]], atol=0):
                return rates
        return [float(at(step)) for step in steps]

    return lambda step: block(step // SCHEDULE_BLOCK)[step % SCHEDULE_BLOCK]


def slots_of(optimizer: Any, variable: Any) -> list[tuple[str, Any, int]]:
    """Those that a built optimizer has for the variable, as in SLOTS."""
    index = optimizer._get_variable_index(variable)
    lists = [(key, getattr(optimizer, name), f) for key, name, f in SLOTS[built_in_name(optimizer)]]
    if not getattr(optimizer, "momentum", True):
        lists = [entry for entry in lists if entry[0] != "momentum_buffer"]
    return [(key, slots[index], factor) for key, slots, factor in lists]
