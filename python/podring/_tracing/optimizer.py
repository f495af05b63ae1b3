"""Describes a torch optimizer as an OptimizerSpec of proto/job.proto."""

from __future__ import annotations

from typing import Any

import torch

from .errors import TraceError, describe
from .graph import Json, Variables
from .schedule import base_rate, schedule_tables


def hyperparameters(kind: str, group: Json) -> Json:
    for name in ("maximize", "amsgrad", "centered", "dampening"):
        if group.get(name):
            raise TraceError(f"podring cannot honour the optimizer's {name}={group[name]}")
    settings = {"learning_rate": float(group["lr"]), "weight_decay": group["weight_decay"]}
    if kind == "SGD":
        return settings | {"momentum": group["momentum"], "nesterov": group["nesterov"]}
    settings["epsilon"] = group["eps"]
    if kind == "RMSPROP":
        return settings | {"momentum": group["momentum"], "beta2": group["alpha"]}
    return settings | {"beta1": float(group["betas"][0]), "beta2": float(group["betas"][1])}


def optimizer_spec(optimizer: Any, scheduled: bool) -> Json:
    """With a group for each of the optimizer's, which has only the settings that are its own."""
    optim = torch.optim
    kinds = {optim.SGD: "SGD", optim.Adam: "ADAM", optim.AdamW: "ADAMW", optim.RMSprop: "RMSPROP"}
    kind = kinds.get(type(optimizer))
    if kind is None:
        raise TraceError(
            f"podring has SGD, Adam, AdamW and RMSprop, not {type(optimizer).__name__}"
        )
    if kind == "ADAM" and optimizer.defaults.get("decoupled_weight_decay"):
        kind = "ADAMW"
    defaults = hyperparameters(kind, optimizer.defaults)
    groups = []
    for group in optimizer.param_groups:
        own = hyperparameters(kind, group | {"lr": base_rate(group)} if scheduled else group)
        groups.append({"settings": {key: own[key] for key in own if own[key] != defaults[key]}})
    return {"kind": kind, **defaults, "groups": groups}


def optimizer_recipe(
    optimizer: Any, scheduler: Any, variables: Variables, epochs: int, first_epoch: int
) -> Json:
    """What cannot be honoured is only noted, because a flag may yet replace it."""
    recipe: Json = {}
    try:
        spec = optimizer_spec(optimizer, scheduled=scheduler is not None)
    except TraceError as fault:
        recipe["optimizer_fault"] = str(fault)
        spec = {"groups": [{} for _ in optimizer.param_groups]}
    for ours, theirs in zip(spec["groups"], optimizer.param_groups, strict=True):
        ours["parameters"] = [variables.name_of(parameter) for parameter in theirs["params"]]
    if scheduler is not None:
        try:
            tables = schedule_tables(scheduler, epochs, first_epoch)
            spec["groups"] = [a | b for a, b in zip(spec["groups"], tables, strict=True)]
        except Exception as fault:
            recipe["schedule_fault"] = describe(fault)
    return recipe | {"optimizer": spec}
