"""Describes a torch optimizer as an OptimizerSpec of proto/job.proto."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn, optim

from .errors import TraceError, describe
from .graph import Json, Variables
from .schedule import Span, plateau_of, scheduled_groups

KINDS = {
    optim.SGD: "SGD",
    optim.Adam: "ADAM",
    optim.AdamW: "ADAMW",
    optim.RMSprop: "RMSPROP",
    optim.Adagrad: "ADAGRAD",
    optim.SparseAdam: "SPARSE_ADAM",
}


class RefusedOptimizer(optim.SGD):
    """Stands for one that podring cannot honour, which matters only if training comes to use it."""

    def __init__(self, parameters: Iterable[Tensor], fault: str) -> None:
        super().__init__(parameters)
        self.fault = fault


def optimizers_in(given: Any) -> list[Any]:
    """A model may have several, as for its embeddings and for the rest. So for schedulers."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def parameters_of(optimizers: Any, model: nn.Module) -> set[int]:
    """The ids of those that are trained. Without an optimizer, they are all that are not frozen."""
    groups = [group for one in optimizers_in(optimizers) for group in one.param_groups]
    groups = groups or [{"params": model.parameters()}]
    return {id(p) for group in groups for p in group["params"] if p.requires_grad}


def hyperparameters(kind: str, group: Json) -> Json:
    settings: Json = {
        "learning_rate": float(group["lr"]),
        "weight_decay": float(group.get("weight_decay", 0)),
    }
    if group.get("keras"):
        settings["keras"] = True
    if kind == "SGD":
        return settings | {"momentum": group["momentum"], "nesterov": bool(group["nesterov"])}
    settings["epsilon"] = group["eps"]
    if kind == "ADAGRAD":
        start = group["initial_accumulator_value"]
        return settings | {"rate_decay": group["lr_decay"], "initial_accumulator": start}
    if kind == "RMSPROP":
        return settings | {"momentum": group["momentum"], "beta2": group["alpha"]}
    return settings | {"beta1": float(group["betas"][0]), "beta2": float(group["betas"][1])}


def kind_of(optimizer: Any) -> str:
    if isinstance(optimizer, RefusedOptimizer):
        raise TraceError(optimizer.fault)
    kind = KINDS.get(type(optimizer))
    if kind is None:
        base = next((known.__name__ for known in KINDS if isinstance(optimizer, known)), None)
        name = type(optimizer).__name__ + (f", a subclass of {base}" if base else "")
        raise TraceError(
            f"podring has torch's SGD, Adam, AdamW, RMSprop, Adagrad and SparseAdam, not {name}"
        )
    if kind not in ("ADAM", "ADAMW"):
        return kind
    decoupled = {
        bool(group.get("decoupled_weight_decay", kind == "ADAMW"))
        for group in [group for group in optimizer.param_groups if group["weight_decay"]]
        or [optimizer.defaults]
    }
    if len(decoupled) > 1:
        raise TraceError("podring cannot honour decoupled_weight_decay in only some groups")
    return "ADAMW" if decoupled.pop() else "ADAM"


def refuse_extras(optimizer: Any, *, takes_state: bool) -> None:
    """Refuses all that makes an optimizer's step other than that of a new one of its class."""
    everywhere = sys.modules[optim.Optimizer.__module__]
    # A scheduler wraps `step` too, but only to count the calls.
    step = vars(optimizer).get("step")
    parameters = [id(p) for group in optimizer.param_groups for p in group["params"]]
    has_stepped = any(state and state.get("step", 1) != 0 for state in optimizer.state.values())
    extras = {
        "the optimizer's step pre-hook": optimizer._optimizer_step_pre_hooks,
        "the optimizer's step post-hook": optimizer._optimizer_step_post_hooks,
        "a global optimizer step pre-hook": everywhere._global_optimizer_pre_hooks,
        "a global optimizer step post-hook": everywhere._global_optimizer_post_hooks,
        "an optimizer whose step method was replaced": step is not None
        and getattr(step, "__wrapped__", None) is not type(optimizer).step,
        "an optimizer that has a parameter twice": len(set(parameters)) < len(parameters),
        "the optimizer's state from earlier steps (optimizer.state.clear() drops it)": (
            has_stepped and not takes_state
        ),
    }
    for group in optimizer.param_groups:
        for name in ("maximize", "amsgrad", "centered", "dampening"):
            extras[f"the optimizer's {name}={group.get(name)}"] = group.get(name)
    for extra, present in extras.items():
        if present:
            raise TraceError(f"podring cannot honour {extra}")


def optimizer_spec(optimizer: Any, rates: list[float], *, takes_state: bool) -> Json:
    """With a group for each of the optimizer's, which has only the settings that are its own."""
    kind = kind_of(optimizer)
    refuse_extras(optimizer, takes_state=takes_state)
    defaults = hyperparameters(kind, optimizer.defaults)
    groups = []
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        own = hyperparameters(kind, group | {"lr": rate})
        groups.append({"settings": {key: own[key] for key in own if own[key] != defaults[key]}})
    return {"kind": kind, **defaults, "groups": groups}


def optimizer_recipe(
    optimizers: Any, schedulers: Any, step_freq: object, span: Span, variables: Variables
) -> Json:
    """What cannot be honoured is only noted, because a flag may yet replace it."""
    optimizers, schedulers = optimizers_in(optimizers), optimizers_in(schedulers)
    owners = [getattr(scheduler, "optimizer", None) for scheduler in schedulers]
    recipes = []
    for optimizer in optimizers:
        # One that belongs to no optimizer goes to each, which reports it.
        own = [
            s
            for s, of in zip(schedulers, owners, strict=True)
            if of is optimizer or of not in optimizers
        ]
        recipes.append(_recipe_of(optimizer, next(iter(own), None), step_freq, span, variables))
        if len(own) > 1:
            recipes[-1]["schedule_fault"] = (
                "it has several schedulers for one optimizer; use ChainedScheduler"
            )
        if "plateau" in recipes[-1] and len(optimizers) > 1:
            del recipes[-1]["plateau"]
            recipes[-1]["schedule_fault"] = "ReduceLROnPlateau needs a model of one optimizer"
    recipe, *others = recipes
    for other in others:
        spec = other.pop("optimizer")
        for group in spec.pop("groups"):
            recipe["optimizer"]["groups"].append(
                group | {"settings": spec | group.get("settings", {})}
            )
        recipe |= other
    names = [
        name for group in recipe["optimizer"]["groups"] for name in group["parameters"] if name
    ]
    if others and len(set(names)) < len(names):
        recipe["optimizer_fault"] = "podring cannot honour a parameter that two optimizers have"
    return recipe


def _recipe_of(
    optimizer: Any, scheduler: Any, step_freq: object, span: Span, variables: Variables
) -> Json:
    recipe: Json = {}
    groups = optimizer.param_groups
    scheduled: list[tuple[float, Json]] = [(group.get("lr", 0), {}) for group in groups]
    if scheduler is not None:
        try:
            scheduled = scheduled_groups(scheduler, optimizer, step_freq, span)
            if isinstance(scheduler, optim.lr_scheduler.ReduceLROnPlateau):
                recipe["plateau"] = plateau_of(scheduler)
        except Exception as fault:
            recipe["schedule_fault"] = describe(fault)
            scheduled = [(group.get("initial_lr", group.get("lr", 0)), {}) for group in groups]
    try:
        spec = optimizer_spec(optimizer, [rate for rate, _ in scheduled], takes_state=span.is_live)
    except TraceError as fault:
        recipe["optimizer_fault"] = str(fault)
        spec = {"groups": [{} for _ in groups]}
    for ours, theirs, (_, tables) in zip(spec["groups"], groups, scheduled, strict=True):
        ours |= tables | {"parameters": [variables.name_of(p) for p in theirs["params"]]}
    return recipe | {"optimizer": spec}
